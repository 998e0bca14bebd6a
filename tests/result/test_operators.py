import pytest

from clustersim import InputError, load_topology
from clustersim.hardware.kernels import kernel_time
from clustersim.ops.kernels import Attention, Elementwise, Gemm
from clustersim.result.operators import ideal_seconds, main_cause
from tests.jobs import run
from tests.report.jobs import simulate_small

H100 = load_topology("dgx-h100").device


def named(rows, name):
    (row,) = [row for row in rows if row.name == name]
    return row


def test_rows_add_up_to_the_stage_and_come_costliest_first():
    result = simulate_small()
    for number, stage in enumerate(result.stages):
        operators = result.operators(number)
        times = [row.time_s for row in operators.kernels]
        assert times == sorted(times, reverse=True)
        assert sum(times) == pytest.approx(stage.compute_s)
        assert sum(row.exposed_s for row in operators.collectives) == pytest.approx(stage.exposed_comm_s)


def test_the_default_stage_is_the_one_that_computes_most():
    assert simulate_small().operators().stage == 1  # it has the head
    slowed = simulate_small(slow={2: 0.5}).operators()
    assert (slowed.stage, slowed.rank) == (0, 2)


@pytest.mark.parametrize("stage", [-1, 2])
def test_a_stage_that_does_not_exist_is_refused(stage):
    with pytest.raises(InputError, match="use 0 to 1"):
        simulate_small().operators(stage)


def test_a_gemm_row_matches_a_hand_count():
    result = run(batch__total=3)
    row = named(result.operators().kernels, "fc1")
    assert (row.kind, row.shape, row.layout, row.dtype) == ("gemm", "4096x28672x4096", "TN", "bf16")
    assert (row.calls, row.bound, row.measured) == (2 * 3, "compute", False)
    assert row.tflops == pytest.approx(6 * 2 * 4096 * 28672 * 4096 / row.time_s / 1e12)
    assert row.peak_fraction == pytest.approx(row.tflops / 989)
    assert row.step_fraction == pytest.approx(row.time_s / result.step_time_s)


def test_an_elementwise_row_is_held_against_memory_bandwidth():
    row = named(run().operators().kernels, "activation")
    moved = 3 * 4096 * 14336 * 2  # SwiGLU reads two halves and writes one
    assert row.bound == "memory"
    assert row.gb_per_s == pytest.approx(row.calls * moved / row.time_s / 1e9)
    assert row.peak_fraction == pytest.approx(row.gb_per_s / 3350)


def test_an_overlapped_gemm_shows_as_its_last_slice_and_the_others():
    result = run(parallel__tensor=4, parallel__sequence=True, overlap__tensor=True, batch__total=1)
    rows = {(row.shape, row.calls) for row in result.operators().kernels if row.name == "fc1"}
    assert rows == {("3 x 1024x7168x4096", 2), ("1024x7168x4096", 2)}


def test_a_gemm_that_is_quicker_than_the_host_is_launch_bound():
    assert named(simulate_small().operators().kernels, "fc1").bound == "launch"  # 4 GFLOP: under 10 us


def test_bus_bandwidth_is_as_nccl_tests_defines_it():
    row = named(run(parallel__tensor=4, batch__total=1).operators().collectives, "fc2")
    assert (row.kind, row.ranks, row.bytes, row.calls) == ("all_reduce", 4, 4096 * 4096 * 2, 2)
    assert row.busbw_gb_per_s == pytest.approx(1.5 * 2 * row.bytes / row.time_s / 1e9)


def test_a_slow_gpu_shows_as_waste():
    healthy = named(simulate_small().operators(0).kernels, "fc1")
    slowed = named(simulate_small(slow={0: 0.25}).operators(0).kernels, "fc1")
    assert slowed.wasted_s - healthy.wasted_s == pytest.approx(3 * healthy.time_s, rel=1e-3)
    assert "slow GPU" in slowed.waste_cause


def gemm(m, n, k):
    return Gemm("", m, n, k, "bf16", "bf16")


def test_a_large_gemm_wastes_next_to_nothing():
    large = gemm(32768, 16384, 16384)
    assert ideal_seconds(H100, large) == pytest.approx(kernel_time(H100, large).seconds, rel=0.01)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (gemm(8192, 50257, 4096), "not a multiple of 16 bytes"),
        (gemm(1152, 1920, 16384), "partial last wave"),  # 135 tiles of 128 x 128 on 132 SMs
        (gemm(520, 131072, 16384), "do not divide m=520"),
        (gemm(16384, 16384, 512), "k=512 is too short"),
        (gemm(16, 16384, 16384), "waits for memory"),
        (Elementwise("", 4096), "too little work"),
        (Attention("", 16, 16384, 16384, 32, 32, 64, 64, visible=0.5), "heads of 64/64"),
    ],
)
def test_a_bad_shape_is_told_what_is_wrong_with_it(kernel, cause):
    device = load_topology("dgx-h100", {"device.kernels.partial_wave_cost": 0.7}).device
    assert cause in main_cause(device, kernel, kernel_time(device, kernel).seconds)
