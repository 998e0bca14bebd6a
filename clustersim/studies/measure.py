"""`measure`: time the kernels that a workload runs, on a real GPU."""

import math
from dataclasses import dataclass
from typing import Any

from clustersim.formats.timings import KernelTiming, kernel_csv
from clustersim.hardware.attention import library_of
from clustersim.ops.kernels import Attention, Gemm, Kernel, mask_of, single_call
from clustersim.ops.steps import flatten
from clustersim.plan.plan import Plan, make_plan
from clustersim.result.result import SCHEMA_VERSION
from clustersim.simulation.simulate import own_topology
from clustersim.spec.errors import InputError, check_seed, require
from clustersim.spec.job import job_for
from clustersim.spec.topology import Device, Topology
from clustersim.spec.workload import Workload
from clustersim.studies.measure_timing import Backend, Progress, time_kernels

DEFAULT_DEVICE = "cuda:0"
DEFAULT_SECONDS = 2.0
_PER_TENSOR_RECIPES = ("delayed", "tensorwise")


@dataclass(frozen=True)
class Measurement:
    """A kernel here is one call of a shape, and is named for the first operation that has that shape."""

    device: str
    seconds: dict[Kernel, float]
    skipped: dict[Kernel, str]  # with the reason
    warnings: tuple[str, ...]

    def to_csv(self) -> str:
        """The file that `calibrate` reads."""
        timings = [
            KernelTiming((kernel,), seconds, sustained=True) for kernel, seconds in self.seconds.items()
        ]
        return kernel_csv(timings, self.device)

    def to_dict(self) -> dict[str, Any]:
        """What `clustersim measure --json` prints."""
        return {
            "schema_version": SCHEMA_VERSION,
            "device": self.device,
            "kernels": [{"name": k.name, "shape": k.shape, "time_s": s} for k, s in self.seconds.items()],
            "skipped": [{"name": k.name, "shape": k.shape, "reason": r} for k, r in self.skipped.items()],
            "warnings": list(self.warnings),
        }


def measure(
    workload: Workload,
    topology: Topology | None = None,
    *,
    gpus: int | None = None,
    device: str = DEFAULT_DEVICE,
    seconds: float = DEFAULT_SECONDS,
    seed: int = 0,
    progress: Progress = lambda activity, done: None,
) -> Measurement:
    """Time each distinct kernel of the workload for about `seconds`, on one `device`. It needs PyTorch.

    `topology`, `gpus` and `seed` mean what they mean to `simulate`. The topology only names the attention
    library, where the workload does not. `progress` is told what is under way and the share that is done.
    """
    require(0 < seconds < math.inf, "seconds", f"must be more than 0; try {DEFAULT_SECONDS:g}")
    check_seed(seed)
    topology = topology or own_topology(workload)
    job = job_for(workload, gpus)
    kernels = distinct_kernels(make_plan(job, seed=seed), topology.device)
    refused = {kernel: reason for kernel in kernels if (reason := _why_unfaithful(kernel, workload))}

    backend = _open_backend(device)
    timed, failed = time_kernels(
        backend, [each for each in kernels if each not in refused], seconds, progress
    )
    skipped = refused | failed
    if not timed:
        kernel, reason = next(reversed(skipped.items()))
        raise InputError("device", f"{backend.name} ran none of the kernels. {kernel.name}: {reason}")
    warnings = list(workload.warnings)
    if device == "cpu":
        warnings.append("these are a CPU's times: good for trying things out, and not for calibrating a GPU")
    return Measurement(backend.name, timed, skipped, tuple(warnings))


def distinct_kernels(plan: Plan, device: Device) -> list[Kernel]:
    """A call of each shape that any rank runs. They keep the step's order, and so its mix of hot and cool."""
    shared = {id(task.steps): task.steps for variant in plan.programs.distinct for task in variant.tasks}
    by_shape: dict[Kernel, Kernel] = {}
    for steps in shared.values():
        for kernel in (single_call(step) for step in flatten(steps) if isinstance(step, Kernel)):
            if isinstance(kernel, Attention):
                kernel = kernel._replace(library=library_of(device, kernel))
            if kernel.bytes:
                by_shape.setdefault(kernel._replace(name=""), kernel)
    return list(by_shape.values())


def _why_unfaithful(kernel: Kernel, workload: Workload) -> str | None:
    """Why PyTorch's nearest call would not be this kernel, on any device."""
    if isinstance(kernel, Attention):
        if mask_of(kernel) == "window":
            return "scaled_dot_product_attention has no sliding window"
        if mask_of(kernel) == "causal" and kernel.queries != kernel.keys:
            return "scaled_dot_product_attention has no causal mask for a rank's share of the queries"
    if isinstance(kernel, Gemm) and kernel.dtype == "fp8":
        if workload.precision.fp8 not in _PER_TENSOR_RECIPES:
            return f"only per-tensor FP8 scaling is timed, not {workload.precision.fp8}"
        if kernel.accumulate:
            return "torch._scaled_mm cannot add to its output"
    return None


def _open_backend(device: str) -> Backend:
    try:
        from clustersim.studies.measure_devices import open_device
    except (ImportError, OSError) as error:
        advice = "install it with pip install 'clustersim[measure]'"
        raise InputError("PyTorch", f"did not load ({error}), and measuring needs it; {advice}") from None
    return open_device(device)
