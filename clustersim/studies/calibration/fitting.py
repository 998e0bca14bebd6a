"""Robust least squares in logarithms, with a gentle pull towards the starting values."""

import random
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clustersim.hardware.network import Floats
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.parameters import Parameter, with_values

Mask = NDArray[np.bool_]

NOTICEABLE = 0.015  # the data sees a parameter if doubling it would change some time by this much

_TYPICAL_ERROR = 0.05  # beyond this an error counts linearly, so that a stray timing cannot steer the fit
_PULL = 0.1  # moving a parameter by 50% costs as much as missing one timing by 5%
_DIGITS = 3


class Fit(NamedTuple):
    """Errors are predicted over measured, less 1, for each timing in order."""

    values: dict[str, float]  # by dotted key
    before: Floats
    after: Floats
    left_out: Floats | None  # each from a fit without that timing's group; None if there is only one group
    unseen: tuple[str, ...]  # the keys that were left alone, because no timing depends on them
    at_limit: tuple[str, ...]


@dataclass(frozen=True)
class Space:
    """Some parameters of a topology, as a vector of their logarithms."""

    topology: Topology
    parameters: Sequence[Parameter]

    @property
    def start(self) -> Floats:
        return np.log([each.start(self.topology) for each in self.parameters])

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        low, high = np.log([[each.low, each.high] for each in self.parameters]).reshape(-1, 2).T
        return np.minimum(low, self.start), np.maximum(high, self.start)

    def values(self, point: Floats) -> dict[str, float]:
        return {each.key: float(value) for each, value in zip(self.parameters, np.exp(point), strict=True)}

    def rounded(self, point: Floats) -> dict[str, float]:
        return {key: float(f"{value:.{_DIGITS}g}") for key, value in self.values(point).items()}

    def at(self, point: Floats) -> Topology:
        return with_values(self.topology, self.values(point))

    def at_limit(self, point: Floats) -> tuple[str, ...]:
        """The keys that ran from elsewhere into an end of their range."""
        stopped = np.isclose(self.bounds, point, rtol=0, atol=1e-3).any(axis=0)
        moved = abs(point - self.start) > 1e-2
        return tuple(each.key for each, hit in zip(self.parameters, stopped & moved, strict=True) if hit)

    def cost(self, point: Floats, errors: Floats) -> float:
        """What `solve` minimises."""
        return float(np.hypot(_TYPICAL_ERROR, self._with_pull(point, errors)).sum())

    def solve(self, errors: Callable[[Floats], Floats], guess: Floats, reach: float = np.inf) -> Floats:
        """The best point within `reach` of `guess`. `errors` gives logarithms of predicted over measured."""
        from scipy.optimize import least_squares  # type: ignore[import-untyped]

        if not self.parameters:
            return guess
        low, high = self.bounds
        # Solved for the move from `guess`, offset by 1, so that the solver's relative steps are all alike.
        origin = guess - 1
        found = least_squares(
            lambda move: self._with_pull(origin + move, errors(origin + move)),
            np.ones(len(guess)),
            bounds=(1 + np.maximum(low - guess, -reach), 1 + np.minimum(high - guess, reach)),
            loss="soft_l1",
            f_scale=_TYPICAL_ERROR,
            diff_step=1e-3,
            ftol=1e-5,
            max_nfev=50,
        )
        best: Floats = np.clip(origin + found.x, low, high)
        return best

    def _with_pull(self, point: Floats, errors: Floats) -> Floats:
        firmness = np.array([each.firmness for each in self.parameters])
        return np.concatenate([errors, _PULL * firmness * (point - self.start)])


def folds(groups: Sequence[Hashable], most: int | None = None) -> list[Mask]:
    """The timings to leave out in each turn. A group stays together; past `most`, groups share turns."""
    distinct = list(dict.fromkeys(groups))
    random.Random(0).shuffle(distinct)
    turns = min(len(distinct), most or len(distinct))
    turn_of = {group: number % turns for number, group in enumerate(distinct)}
    turn = np.array([turn_of[group] for group in groups])
    return [turn == number for number in range(turns)] if turns > 1 else []
