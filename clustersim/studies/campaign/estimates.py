"""The mean of the runs, its margin, and the spread of single runs.

Runs that all miss a rare, costly failure agree closely, and are all wrong. So a few stress runs are played
with each kind of fault made more frequent, and are weighted back by their likelihood (importance sampling,
with the balance heuristic). They never move the mean. They only widen its margin.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clustersim.studies.campaign.failures import Kind

CONFIDENCE = 0.95
RANGE = 0.8  # of single runs, as a step's range is of real ones
STRESS_RUNS = 48  # for each kind of fault
_COMMON = 50  # faults of a kind in a run, past which no one of them matters
_BEYOND_CHANCE = 1.25  # times the runs' own deviation, from which the stress runs' is believed
_NEGLIGIBLE = 2.5e-5  # a standard error over its mean, whose margin would print as 0.00%


class Estimate(NamedTuple):
    mean: float
    standard_error: float | None = None
    margin: float | None = None
    deviation: float | None = None  # of single runs
    range: tuple[float, float] | None = None
    weighted_mean: float | None = None  # with the stress runs, if they widened the margin


def stress_factors(expected: Mapping[Kind, float]) -> dict[Kind, float]:
    """By how much to raise each rate: by one fault a run, and one and a half standard deviations."""
    return {
        kind: 1 + (1 + 1.5 * math.sqrt(count)) / count for kind, count in expected.items() if count < _COMMON
    }


def stress_weights(
    expected: Mapping[Kind, float], runs: int, drawn: Sequence[Mapping[Kind, int]]
) -> list[float]:
    """The share of real runs that each stands for, from its count of faults. Ordinary `runs` come first."""
    density = np.full(len(drawn), math.log(runs))  # logarithms, relative to the true rates'
    for kind, factor in stress_factors(expected).items():
        counts = np.array([each.get(kind, 0) for each in drawn])
        likelihood = counts * math.log(factor) - (factor - 1) * expected[kind]  # of two Poisson processes
        density = np.logaddexp(density, math.log(STRESS_RUNS) + likelihood)
    weights = np.exp(-density)
    shares: list[float] = (weights / weights.sum()).tolist()
    return shares


def estimate(
    samples: Sequence[float], stressed: Sequence[float] = (), weights: Sequence[float] = ()
) -> Estimate:
    """`weights` are those of the samples and then of the stress runs."""
    from scipy.special import stdtrit  # type: ignore[import-untyped]

    if (count := len(samples)) == 1:
        return Estimate(samples[0])
    mean, deviation = statistics.fmean(samples), statistics.stdev(samples)
    tails = [(1 - RANGE) / 2, (1 + RANGE) / 2]
    low, high = np.quantile(samples, tails).tolist()
    weighted_mean = None
    if stressed:
        values = np.array([*samples, *stressed])
        centre = float(np.average(values, weights=weights))
        wider = math.sqrt(np.average((values - centre) ** 2, weights=weights))
        if wider > _BEYOND_CHANCE * deviation and wider / math.sqrt(count) > _NEGLIGIBLE * mean:
            weighted_mean, deviation = centre, wider
            low, high = np.quantile(values, tails, weights=np.array(weights), method="inverted_cdf").tolist()
    error = deviation / math.sqrt(count)
    student_t = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2))
    return Estimate(mean, error, error * student_t, deviation, (low, high), weighted_mean)


def combined_range(centre: float, *ranges: tuple[float, float]) -> tuple[float, float]:
    """Of a positive figure with independent errors: on each side, the root of the squares of their logs."""
    below = math.hypot(*(math.log(centre / min(low, centre)) for low, _ in ranges))
    above = math.hypot(*(math.log(max(high, centre) / centre) for _, high in ranges))
    return centre / math.exp(below), centre * math.exp(above)
