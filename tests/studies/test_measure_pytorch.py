"""The PyTorch calls, on the CPU. PyTorch's own counter says whether they do the work described."""

import pytest

import clustersim
from clustersim.ops.kernels import Attention, Elementwise, Gemm
from clustersim.studies.measure import CannotRunError

torch = pytest.importorskip("torch")

from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from clustersim.studies.measure_pytorch import launches_of, open_device  # noqa: E402

CPU = torch.device("cpu")
GEMM = Gemm("gemm", 16, 32, 48, "bf16", "bf16")
ATTENTION = Attention("attention", 2, 8, 8, 4, 2, 16, 16, visible=0.5, library="flash")


@pytest.mark.parametrize(
    ("changes", "products", "launches"),
    [
        ({}, 1, 1),
        ({"dtype": "fp8"}, 1, 1),
        ({"accumulate": True}, 1, 1),
        ({"batch": 3}, 3, 1),
        ({"batch": 3, "accumulate": True}, 3, 1),
        ({"batch": 3, "grouped": True}, 3, 3),
    ],
)
def test_a_gemm_does_its_flops(changes, products, launches):
    calls = launches_of(GEMM._replace(**changes), CPU)
    with FlopCounterMode(display=False) as counter:
        for call in calls:
            call()
    assert (counter.get_total_flops(), len(calls)) == (2 * 16 * 32 * 48 * products, launches)


def test_layouts_are_those_of_a_linear_layer():
    x, weight, gradient = torch.empty(16, 48), torch.empty(32, 48), torch.empty(16, 32)
    for layout, a, b in [("TN", x, weight.T), ("NN", gradient, weight), ("NT", gradient.T, x)]:
        (call,) = launches_of(Gemm("", len(a), b.shape[1], len(b), "fp32", "fp32", layout), CPU)
        assert [operand.stride() for operand in call.args] == [a.stride(), b.stride()]


def test_accumulation_adds_to_the_output():
    (call,) = launches_of(GEMM._replace(dtype="fp32", out_dtype="fp32", accumulate=True), CPU)
    out, a, b = call.args
    expected = out + 2 * a @ b
    call()
    torch.testing.assert_close(call(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("visible", "sees_later_keys"), [(0.5, False), (1.0, True)])
def test_attention_backward_has_the_mask_and_the_shared_heads(visible, sees_later_keys):
    (call,) = launches_of(ATTENTION._replace(visible=visible, backward=True), CPU)
    call.args[2][:, :, 1:] = 0  # only the first query gets a gradient
    call()
    queries, keys, values = call()
    assert (queries.shape, keys.shape) == ((2, 4, 8, 16), (2, 2, 8, 16))
    assert values[:, :, 1:].any() == sees_later_keys


def test_an_elementwise_kernel_reads_half_its_bytes_and_writes_half():
    (call,) = launches_of(Elementwise("", 4096), CPU)
    assert call().nbytes == 2048


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (ATTENTION._replace(library="cudnn"), "no cudnn attention"),
        (GEMM._replace(out_dtype="fp32", accumulate=True), "PyTorch: Could not run"),
        (Elementwise("", 2**40), "too large"),
    ],
)
def test_what_the_device_lacks_is_refused_and_not_replaced(kernel, reason):
    with pytest.raises(CannotRunError, match=reason):
        open_device("cpu").load(kernel, 1)(1)


@pytest.mark.parametrize(("name", "problem"), [("gpu", "write cuda:0 or cpu"), ("cuda:0", "finds no GPU")])
def test_a_device_that_is_not_there_is_bad_input(name, problem, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(clustersim.InputError, match=problem):
        open_device(name)


def test_a_tiny_workload_is_measured_whole():
    tiny = {
        "model": {"layers": 1, "hidden": 64, "heads": 2, "vocab": 128},
        "batch": {"sequence": 16},
        "fusion": {"attention": "flash", "grad_accumulation": False},
    }
    measurement = clustersim.measure(clustersim.Workload.from_dict(tiny), device="cpu", seconds=0.002)
    assert not measurement.skipped
    assert {type(kernel) for kernel in measurement.seconds} == {Gemm, Attention, Elementwise}
    assert "not for calibrating a GPU" in measurement.warnings[-1]
