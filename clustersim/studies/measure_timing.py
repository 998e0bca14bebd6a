"""How kernels are timed so that they run as they do in training: hot, interleaved and from cold caches."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import Protocol

from clustersim.ops.kernels import Gemm, Kernel
from clustersim.spec.errors import InputError

# Runs a number of laps back to back, and returns the device's seconds. A lap makes one call on each copy.
Laps = Callable[[int], float]
Progress = Callable[[str, float], None]  # what is under way, and the share of the whole that is done

ROUNDS = 5
_SETTLING_SHARE = 1 / 3  # of a turn, untimed: clocks rise while the device waits for operands to be made
_CACHE_TURNOVERS = 4  # between two uses of an operand, since a cache need not evict its oldest line
_MOST_COPIES = 1024  # kernels that would need more are so small that their time is all launch
_HEATER = Gemm("heater", 8192, 8192, 8192, "bf16", "bf16")


class CannotRunError(Exception):
    """A kernel cannot be run as it is described. The message says why."""


class Backend(Protocol):
    name: str
    cache_bytes: int
    heating_s: float  # how long it takes under load to reach a steady temperature

    def load(self, kernel: Kernel, copies: int) -> Laps:
        """Make `copies` of the kernel's operands, which last as long as the answer does."""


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


def _heat(backend: Backend, report: Callable[[float], None]) -> None:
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
    lap_s = _settle(run, seconds * _SETTLING_SHARE)
    laps = math.ceil(seconds * (1 - _SETTLING_SHARE) / lap_s)
    return run(laps) / (laps * copies)


def _settle(run: Laps, seconds: float) -> float:
    """Run for about this long, and return the time of a lap."""
    first_s = run(1)
    laps = math.ceil(seconds / first_s)
    return run(laps) / laps if laps > 1 else first_s
