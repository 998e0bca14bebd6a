"""benchmarks/parts.py, on timings made here: the published ones are not in the repository."""

from benchmarks import parts
from clustersim import load_topology
from clustersim.formats.timings import KernelTiming, kernel_csv
from clustersim.hardware.kernels import kernel_time
from clustersim.ops.kernels import Gemm


def test_kernels_are_judged_before_whole_steps_slowed_them(tmp_path, monkeypatch):
    gemm = Gemm("", 8192, 8192, 8192, "bf16", "bf16")
    seconds = kernel_time(load_topology("dgx-b200", parts.BEFORE_STEPS["dgx-b200"]).device, gemm).seconds
    monkeypatch.setattr(parts, "KERNELS", [("kernels.csv", "b200", "dgx-b200", 0.01)])
    monkeypatch.setattr(parts, "COLLECTIVES", [])

    for slower, passes in ((1.0, True), (1.1, False)):
        (tmp_path / "kernels.csv").write_text(kernel_csv([KernelTiming((gemm,), seconds * slower)], "b200"))
        assert parts.check_parts(tmp_path) is passes
