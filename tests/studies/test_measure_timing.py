import pytest

from clustersim import InputError
from clustersim.ops.kernels import Elementwise
from clustersim.studies.measure import time_kernels
from tests.studies.fake_gpu import FakeGpu

MIB = 2**20
A, B = Elementwise("a", 10 * MIB), Elementwise("b", 1000 * MIB)


def timed(gpu, kernels=(A, B), progress=lambda activity, done: None):
    return time_kernels(gpu, kernels, 1.5, progress)


def test_a_time_is_that_of_one_call():
    gpu = FakeGpu(lambda kernel, now: {"a": 5e-6, "b": 4e-4}[kernel.name])
    assert timed(gpu) == ({A: pytest.approx(5e-6), B: pytest.approx(4e-4)}, {})
    assert gpu.now == pytest.approx(2 * 1.5, rel=0.02)


def test_nothing_is_timed_until_the_gpu_is_hot():
    gpu = FakeGpu(lambda kernel, now: 1e-3 if now < 30 else 1.25e-3, heating_s=30)
    assert timed(gpu)[0] == pytest.approx({A: 1.25e-3, B: 1.25e-3})


def test_the_burst_after_a_pause_is_not_timed():
    class Bursting(FakeGpu):
        def load(self, kernel, copies):
            self.now = 0.0
            return super().load(kernel, copies)

    gpu = Bursting(lambda kernel, now: 1e-3 if now < 0.05 else 2e-3)
    assert timed(gpu, [B])[0] == pytest.approx({B: 2e-3})


def test_shapes_take_turns():
    timed(gpu := FakeGpu())
    assert "".join(name for name, _ in gpu.loads) == "ababababab"


def test_one_disturbed_turn_does_not_move_the_answer():
    gpu = FakeGpu(lambda kernel, now: 9e-3 if len(gpu.loads) == 2 else 1e-3)
    assert timed(gpu, [B])[0] == pytest.approx({B: 1e-3})


def test_operands_rotate_through_four_times_the_cache():
    timed(gpu := FakeGpu(), [A, B, Elementwise("tiny", 4)])
    assert dict(gpu.loads) == {"a": 20, "b": 1, "tiny": 1024}


def test_a_kernel_longer_than_a_turn_is_still_timed():
    assert timed(FakeGpu(lambda kernel, now: 7.0), [B])[0] == {B: 7.0}


def test_a_shape_that_fails_in_any_round_is_skipped_and_not_tried_again():
    gpu = FakeGpu(lambda kernel, now: "out of memory" if kernel == B and now > 0.7 else 1e-3)
    assert timed(gpu) == ({A: pytest.approx(1e-3)}, {B: "out of memory"})
    assert "".join(name for name, _ in gpu.loads) == "ababaaa"


def test_a_gpu_that_cannot_be_heated_is_refused():
    with pytest.raises(InputError, match="out of memory"):
        timed(FakeGpu(lambda kernel, now: "out of memory", heating_s=30))


def test_progress_only_advances():
    seen = []
    timed(FakeGpu(heating_s=1), progress=lambda *news: seen.append(news))
    activities, shares = zip(*seen, strict=True)
    assert (activities[0], activities[-1]) == ("heating", "round 5 of 5")
    assert list(shares) == sorted(shares)
    assert 0.9 < shares[-1] < 1
