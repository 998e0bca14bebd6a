"""The parameters that calibration may move, and robust least squares on their logarithms."""

import math
import random
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from clustersim.hardware.network import Floats
from clustersim.spec.fields import Spec
from clustersim.spec.topology import Topology

_Section = TypeVar("_Section", bound=Spec)
Mask = NDArray[np.bool_]

IDENTIFIABLE = 0.015  # a parameter is fitted only if doubling it changes some time by this much

_TYPICAL_ERROR = 0.05  # beyond this an error counts linearly, so that a stray timing cannot steer the fit
_PRIOR = 0.1  # moving a parameter by 50% costs as much as missing one timing by 5%
_DIGITS = 3


class Parameter(NamedTuple):
    """A key of the topology, with the range that is physically possible."""

    key: str
    low: float
    high: float
    prior_weight: float = 1.0  # of the penalty for leaving the starting value

    def start(self, topology: Topology) -> float:
        """Fits are in logarithms, so a value of zero starts from the middle of the range."""
        return value_of(topology, self.key) or math.sqrt(self.low * self.high)


def _share(key: str) -> Parameter:
    return Parameter(key, 0.01, 1.0)


LATENCY = Parameter("device.kernels.latency", 0.5e-6, 50e-6)
MEMORY_EFFICIENCY = _share("device.kernels.memory_efficiency")
GEMM_EFFICIENCY = _share("device.kernels.gemm_efficiency")
SUSTAINED_SHARE = _share("device.kernels.sustained_share")
# These are relative to 16-bit GEMMs, which draw more power for each FLOP of their peak.
FP8_EFFICIENCY = Parameter("device.kernels.fp8_efficiency", 0.01, 2.0)
FP4_EFFICIENCY = Parameter("device.kernels.fp4_efficiency", 0.01, 2.0)

GEMM_CURVE = (
    Parameter("device.kernels.tile_startup", 0.02e-6, 50e-6),
    Parameter("device.kernels.small_tile_cost", 0.01, 2.0),
    _share("device.kernels.partial_wave_cost"),
    LATENCY,
)
GEMM_VARIANTS = (
    FP8_EFFICIENCY,
    _share("device.kernels.block_scaled_efficiency"),
    _share("device.kernels.grouped_efficiency"),
    _share("device.kernels.unaligned_efficiency"),
)
# Fitted to sustained GEMMs only: bursts all have 16-bit outputs, which confounds it with tile_startup.
EXPOSED_OUTPUT = _share("device.kernels.exposed_output")

COLLECTIVE_LATENCY = Parameter("collectives.latency", 1e-6, 200e-6)
WITHIN_NODE = (
    _share("node.scale_up.efficiency"),
    Parameter("node.scale_up.latency", 0.05e-6, 20e-6),
    COLLECTIVE_LATENCY,
    Parameter("collectives.local_step", 0.05, 0.5),  # memory is more than twice as fast as any link
    Parameter("collectives.pipeline_fill", 0.5e6, 32e6),
    Parameter("collectives.ll_bandwidth", 1e9, 1e12),
    _share("collectives.send_efficiency"),
    _share("collectives.in_switch_efficiency"),
)
ACROSS_NODES = (
    _share("node.nic.efficiency"),
    Parameter("node.nic.latency", 0.1e-6, 50e-6),
    _share("collectives.tree_efficiency"),
    COLLECTIVE_LATENCY,
)

HOST_LAUNCH = Parameter("node.host.launch", 2e-6, 200e-6, prior_weight=0.5)
HOST_LIBRARY_CALL = Parameter("node.host.library_call", 5e-6, 2e-3, prior_weight=0.5)

# All that whole steps may move, each with the factor used for its finite difference.
WHOLE_STEP = {
    SUSTAINED_SHARE: 0.9,
    FP8_EFFICIENCY: 0.9,
    FP4_EFFICIENCY: 0.9,
    MEMORY_EFFICIENCY: 0.9,
    HOST_LAUNCH: 1.3,
    HOST_LIBRARY_CALL: 1.3,
}


# The most that a sound cluster is taken to fall short of a calibrated topology, as factors on its values: for
# a lower power cap or older libraries, and for a slower CPU. Assumed.
WORST_HEALTHY = {SUSTAINED_SHARE: 0.75, MEMORY_EFFICIENCY: 0.8, HOST_LAUNCH: 2.5, HOST_LIBRARY_CALL: 2.5}
UNCALIBRATED_POWER = 3  # of those factors, where the GEMM rate is only a data-sheet estimate. Assumed


def attention_parameters(library: str) -> tuple[Parameter, ...]:
    return (
        _share(f"device.kernels.{library}.efficiency"),
        Parameter(f"device.kernels.{library}.backward_rate", 0.1, 2.0),
        Parameter(f"device.kernels.{library}.wide_head_rate", 0.1, 2.0),
        Parameter(f"device.kernels.{library}.startup_keys", 64, 2000),  # half the diagonal block is masked
    )


def value_of(topology: Topology, key: str) -> Any:
    return reduce(getattr, key.split("."), topology)


def with_values(section: _Section, values: Mapping[str, object]) -> _Section:
    """A copy with these dotted keys replaced. Nothing is validated, so it is cheap in a fit's loop."""
    for key, value in values.items():
        name, _, rest = key.partition(".")
        inner = with_values(getattr(section, name), {rest: value}) if rest else value
        section = section.model_copy(update={name: inner})
    return section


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
        return float(np.hypot(_TYPICAL_ERROR, self._with_prior(point, errors)).sum())

    def solve(self, errors: Callable[[Floats], Floats], guess: Floats, radius: float = np.inf) -> Floats:
        """The best point within `radius` of `guess`. `errors` gives logarithms of predicted over measured."""
        from scipy.optimize import least_squares  # type: ignore[import-untyped]

        if not self.parameters:
            return guess
        low, high = self.bounds
        # Solved for the move from `guess`, offset by 1, so that the solver's relative steps are all alike.
        origin = guess - 1
        found = least_squares(
            lambda move: self._with_prior(origin + move, errors(origin + move)),
            np.ones(len(guess)),
            bounds=(1 + np.maximum(low - guess, -radius), 1 + np.minimum(high - guess, radius)),
            loss="soft_l1",
            f_scale=_TYPICAL_ERROR,
            diff_step=1e-3,
            ftol=1e-5,
            max_nfev=50,
        )
        best: Floats = np.clip(origin + found.x, low, high)
        return best

    def _with_prior(self, point: Floats, errors: Floats) -> Floats:
        prior_weight = np.array([each.prior_weight for each in self.parameters])
        return np.concatenate([errors, _PRIOR * prior_weight * (point - self.start)])


def folds(groups: Sequence[Hashable], most: int | None = None) -> list[Mask]:
    """The timings to hold out in each of at most `most` folds. A group stays in one fold."""
    distinct = list(dict.fromkeys(groups))
    random.Random(0).shuffle(distinct)
    count = min(len(distinct), most or len(distinct))
    fold_of = {group: number % count for number, group in enumerate(distinct)}
    fold = np.array([fold_of[group] for group in groups])
    return [fold == number for number in range(count)] if count > 1 else []
