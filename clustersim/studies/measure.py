"""`measure`: time a workload's kernels on a real GPU, as in training: hot, interleaved, from cold caches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Protocol

from clustersim.formats.timings import KernelTiming, kernel_csv
from clustersim.hardware.kernels import library_of
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel, Roofline, mask_of, single_call
from clustersim.ops.steps import flatten
from clustersim.plan.plan import Plan, make_plan
from clustersim.result.result import SCHEMA_VERSION
from clustersim.simulation.simulate import own_topology
from clustersim.spec.errors import InputError, check_seed, require
from clustersim.spec.job import job_for
from clustersim.spec.topology import Device, Topology
from clustersim.spec.workload import Workload

DEFAULT_DEVICE = "cuda:0"
DEFAULT_SECONDS = 2.0
_PER_TENSOR_RECIPES = ("delayed", "tensorwise")

# Runs a number of laps back to back, and returns the device's seconds. A lap makes one call on each copy.
Laps = Callable[[int], float]
Progress = Callable[[str, float], object]  # what is under way, and the share of the whole that is done

ROUNDS = 5
_WARM_UP_SHARE = 1 / 3  # of a turn, untimed: clocks rise while the device waits for operands to be made
_CACHE_TURNOVERS = 4  # between two uses of an operand, since a cache need not evict its oldest line
_MOST_COPIES = 1024  # kernels that would need more are so small that their time is all launch
_HEATER = Gemm("heater", 8192, 8192, 8192, "bf16", "bf16")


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


class CannotRunError(Exception):
    """A kernel cannot be run as it is described. The message says why."""


class Backend(Protocol):
    name: str
    cache_bytes: int
    heating_s: float  # how long it takes under load to reach a steady temperature

    def load(self, kernel: Kernel, copies: int) -> Laps:
        """Make `copies` of the kernel's operands, which are freed with the function that is returned."""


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
    kernels = distinct_kernels(make_plan(job, topology.device.kernels, seed), topology.device)
    refused = {kernel: reason for kernel in kernels if (reason := _why_unsupported(kernel, workload))}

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
    """A call of each shape that any rank runs. They keep the step's order, so the GPU heats as in a step."""
    shared = {id(task.steps): task.steps for program in plan.programs.distinct for task in program.tasks}
    by_shape: dict[Kernel, Kernel] = {}
    for steps in shared.values():
        for kernel in (single_call(step) for step in flatten(steps) if isinstance(step, Kernel)):
            if isinstance(kernel, Attention):
                kernel = kernel._replace(library=library_of(device, kernel))
            if kernel.bytes:
                by_shape.setdefault(kernel._replace(name="", issued_by="kernel"), kernel)
    return list(by_shape.values())


def _why_unsupported(kernel: Kernel, workload: Workload) -> str | None:
    """Why PyTorch has no call that matches this kernel, on any device."""
    if isinstance(kernel, Roofline):
        return "PyTorch has no such kernel"
    if isinstance(kernel, Elementwise) and kernel.strided:
        return "only a contiguous copy is timed, and this kernel is strided"
    if isinstance(kernel, Attention):
        if kernel.scores.packed:
            return "scaled_dot_product_attention has no packed documents"
        if mask_of(kernel) == "window":
            return "scaled_dot_product_attention has no sliding window"
        if mask_of(kernel) == "causal" and kernel.queries != kernel.keys:
            return "scaled_dot_product_attention has no causal mask for a rank's share of the queries"
    if isinstance(kernel, Gemm) and kernel.dtype in ("fp8", "fp4"):
        if workload.precision.recipe not in _PER_TENSOR_RECIPES:
            return f"only per-tensor FP8 scaling is timed, not {workload.precision.recipe}"
        if kernel.accumulate:
            return "torch._scaled_mm cannot add to its output"
    return None


def _open_backend(device: str) -> Backend:
    try:
        from clustersim.studies.measure_pytorch import open_device
    except (ImportError, OSError) as error:
        advice = "install it with pip install 'clustersim[measure]'"
        raise InputError("PyTorch", f"did not load ({error}), and measuring needs it; {advice}") from None
    return open_device(device)


def time_kernels(
    backend: Backend, kernels: Sequence[Kernel], seconds_each: float, progress: Progress
) -> tuple[dict[Kernel, float], dict[Kernel, str]]:
    """The median seconds of a call of each kernel that ran, and why each of the others did not."""
    if not kernels:
        return {}, {}
    whole_s = backend.heating_s + seconds_each * len(kernels)
    _heat(backend, lambda heated_s: progress("heating", heated_s / whole_s))

    turn_s = seconds_each / ROUNDS
    samples: dict[Kernel, list[float]] = {kernel: [] for kernel in kernels}
    skipped: dict[Kernel, str] = {}
    for turn, kernel in enumerate(list(kernels) * ROUNDS):
        label = f"round {turn // len(kernels) + 1} of {ROUNDS}"
        progress(label, (backend.heating_s + turn * turn_s) / whole_s)
        if kernel not in skipped:
            try:
                samples[kernel].append(_take_turn(backend, kernel, turn_s))
            except CannotRunError as error:
                skipped[kernel] = str(error)
    return {kernel: median(samples[kernel]) for kernel in kernels if kernel not in skipped}, skipped


def _heat(backend: Backend, report: Callable[[float], object]) -> None:
    if not backend.heating_s:
        return
    try:
        run, heated_s = backend.load(_HEATER, 1), 0.0
        while heated_s < backend.heating_s:
            report(heated_s)
            heated_s += run(100)
    except CannotRunError as error:
        raise InputError("device", f"cannot run a plain bf16 GEMM: {error}; choose another") from None


def _take_turn(backend: Backend, kernel: Kernel, seconds: float) -> float:
    """Operands are made afresh for each turn, so a shape has to fit in memory only by itself."""
    copies = min(math.ceil(_CACHE_TURNOVERS * backend.cache_bytes / max(kernel.bytes, 1)), _MOST_COPIES)
    run = backend.load(kernel, copies)
    lap_s = _warm_up(run, seconds * _WARM_UP_SHARE)
    laps = math.ceil(seconds * (1 - _WARM_UP_SHARE) / lap_s)
    return run(laps) / (laps * copies)


def _warm_up(run: Laps, seconds: float) -> float:
    """Run for about this long, and return the time of a lap."""
    first_s = run(1)
    laps = math.ceil(seconds / first_s)
    return run(laps) / laps if laps > 1 else first_s
