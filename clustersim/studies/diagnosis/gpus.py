"""Slow GPUs: those on which the same kernels take longer than on others.

Kernels are compared one by one, so a rank with more layers or more tokens is not slow, nor is one that waits.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from statistics import median_low
from typing import NamedTuple

import numpy as np

from clustersim.formats.profiles import Profile, ProfiledKernel
from clustersim.studies.diagnosis.outcome import Suspect

_COMMUNICATION = re.compile(r"[nr]ccl|msccl|nvshmem|deep_ep::|dpsk::ep::|userbuffers", re.IGNORECASE)
_SHORTEST = 5e-6  # below this, the launch and the profiler's resolution outweigh the GPU's speed
_FEWEST_WORKS = 3
_SLOW = 0.95
_DEVIATIONS = 3.5
_FEWEST_FOR_SPREAD = 8
_SIGMA_PER_MAD = 1.4826  # of a normal distribution


class Work(NamedTuple):
    """Kernels that should take equally long."""

    model: str
    name: str
    grid: str
    after: tuple[str, str]  # the previous kernel's name and grid, as a GEMM's own grid says nothing of its k
    beside: int  # communication kernels, which take SMs even while they wait


class Timing(NamedTuple):
    seconds: float
    calls: int


class Speed(NamedTuple):
    fraction: float
    works: int  # that it rests on


def communicates(kernel: ProfiledKernel) -> bool:
    return kernel.message is not None or bool(_COMMUNICATION.search(kernel.name))


def time_works(profile: Profile) -> dict[Work, Timing]:
    transfers = {each for each in profile.kernels if communicates(each)}
    starts = sorted(each.start for each in transfers)
    ends = sorted(each.start + each.seconds for each in transfers)
    durations: dict[Work, list[float]] = defaultdict(list)
    previous: dict[str, tuple[str, str]] = defaultdict(lambda: ("", ""))
    for kernel in profile.kernels:
        if kernel in transfers:
            continue
        # A little inside its ends, so that a neighbour that only touches it does not count.
        first, last = kernel.start + 0.1 * kernel.seconds, kernel.start + 0.9 * kernel.seconds
        throughout = bisect_right(starts, first) - bisect_left(ends, last)
        ever = bisect_right(starts, last) - bisect_left(ends, first)
        if throughout == ever:
            work = Work(profile.model, kernel.name, kernel.grid, previous[kernel.stream], ever)
            durations[work].append(kernel.seconds)
        previous[kernel.stream] = kernel.name, kernel.grid
    return {work: Timing(median_low(seconds), len(seconds)) for work, seconds in durations.items()}


def gpu_speeds(timings: Mapping[int, Mapping[Work, Timing]]) -> dict[int, Speed]:
    """The speed of each rank that has enough work in common with others."""
    everyones: dict[Work, list[float]] = defaultdict(list)
    for own in timings.values():
        for work, timing in own.items():
            everyones[work].append(timing.seconds)
    usual = {work: median_low(seconds) for work, seconds in everyones.items() if len(seconds) > 1}

    speeds = {}
    for rank, own in timings.items():
        shared = [(usual[work], *timing) for work, timing in own.items() if usual.get(work, 0) >= _SHORTEST]
        if len(shared) >= _FEWEST_WORKS:
            expected, taken, calls = np.array(shared).T
            # By the root of their time, so that neither the many small kernels nor a few long ones decide.
            weights = np.sqrt(expected * calls)
            slowness = np.quantile(taken / expected, 0.5, weights=weights, method="inverted_cdf")
            speeds[rank] = Speed(1 / float(slowness or 1), len(shared))
    return speeds


def slow_gpus(speeds: Mapping[int, Speed]) -> list[Suspect]:
    """Those clearly slower than the rest, and by more than the rest differ among themselves."""
    limit = _SLOW
    if len(speeds) >= _FEWEST_FOR_SPREAD:
        fractions = np.array([each.fraction for each in speeds.values()])
        spread = _SIGMA_PER_MAD * float(np.median(abs(fractions - np.median(fractions))))
        limit = min(limit, 1 - _DEVIATIONS * spread)
    return [
        Suspect((rank,), "gpu", speed, f"{works} kinds of kernel, against the same on other ranks")
        for rank, (speed, works) in speeds.items()
        if speed < limit
    ]
