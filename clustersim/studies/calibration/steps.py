"""Fits a few device-wide parameters to whole steps, with as few simulations as will do.

A step's logarithm is nearly linear in those of the parameters. So each run is simulated once per parameter
for the slopes, and Gauss-Newton rounds and the leave-out fits are all solved on those.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from clustersim.formats.timings import StepTiming
from clustersim.hardware.network import Floats
from clustersim.spec.errors import InputError, did_you_mean
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.fitting import NOTICEABLE, Fit, Mask, Space, folds
from clustersim.studies.calibration.parameters import FP8_EFFICIENCY, WHOLE_STEP, Parameter, with_values
from clustersim.studies.calibration.simulator import Progress, StepErrors, simulator

_ROUNDS = 4
_MUCH_SLOWER = 2.5
_REACH = np.log(2)  # how far the slopes are trusted in one round
_SLOPES_HOLD = 0.15  # after a longer move than this, they are measured again
_SETTLED = 0.002  # a round that would change no step by more than this is not run


class _Spot(NamedTuple):
    """A point among the parameters, with each run's error and slopes there."""

    point: Floats
    errors: Floats
    slopes: Floats


def fit_steps(
    topology: Topology,
    runs: Sequence[StepTiming],
    keys: Sequence[str] = (),
    jobs: int = 1,
    progress: Progress = lambda message: None,
) -> Fit:
    """Fit `keys`, or all of WHOLE_STEP. `left_out` is each run's error when its model is not in the fit."""
    chosen = choose_parameters(keys)
    with simulator(topology, runs, jobs, progress) as errors:
        before = errors([topology] * len(runs), runs)
        space, guess = _explore(errors, topology, runs, chosen, before)
        best = _descend(errors, space, runs, guess)
        if space.cost(best.point, best.errors) > space.cost(space.start, before):
            best = _descend(errors, space, runs, _survey(errors, space, runs, space.start))

        turns = folds([run.model or run.origin for run in runs])
        without = [topology] * len(runs)
        for out in turns:
            fitted = space.at(_solve_on_slopes(space, best, ~out))
            without = [fitted if dropped else other for dropped, other in zip(out, without, strict=True)]
        left_out = np.expm1(errors(without, runs)) if turns else None

    values = space.rounded(best.point)
    unseen = tuple(each.key for each in chosen if each.key not in values)
    return Fit(values, np.expm1(before), np.expm1(best.errors), left_out, unseen, space.at_limit(best.point))


def choose_parameters(keys: Sequence[str]) -> list[Parameter]:
    """A key may be cut to its last words, as in host.launch."""
    chosen = []
    for key in keys:
        matches = [each for each in WHOLE_STEP if f".{each.key}".endswith(f".{key}")]
        if len(matches) != 1:
            names = [each.key.removeprefix("device.kernels.").removeprefix("node.") for each in WHOLE_STEP]
            raise InputError("fit", f"whole steps cannot move {key!r}; {did_you_mean(key, names)}")
        chosen += matches
    return list(dict.fromkeys(chosen or WHOLE_STEP))


def _explore(
    errors: StepErrors,
    topology: Topology,
    runs: Sequence[StepTiming],
    chosen: list[Parameter],
    before: Floats,
) -> tuple[Space, _Spot]:
    """The parameters that the runs depend on, and where to descend from.

    The host's costs do nothing until it falls behind its GPU, so their slopes can be flat just short of the
    truth. If a much slower host does show, the descent starts from that side.
    """
    slopes = _slopes(errors, topology, runs, chosen, before)
    shown = abs(slopes).max(axis=0) * np.log(2) > NOTICEABLE
    hidden = np.zeros_like(shown)
    for column, each in enumerate(chosen):
        if not shown[column] and WHOLE_STEP[each] > 1:
            slower = with_values(topology, {each.key: each.start(topology) * _MUCH_SLOWER})
            hidden[column] = abs(errors([slower] * len(runs), runs) - before).max() > NOTICEABLE
    seen = shown | hidden
    space = Space(topology, list(compress(chosen, seen)))
    if not hidden.any():
        return space, _Spot(space.start, before, slopes[:, seen])
    guess = np.clip(space.start + hidden[seen] * np.log(_MUCH_SLOWER), *space.bounds)
    return space, _survey(errors, space, runs, guess)


def _survey(errors: StepErrors, space: Space, runs: Sequence[StepTiming], point: Floats) -> _Spot:
    point = np.log(list(space.rounded(point).values()))
    current = errors([space.at(point)] * len(runs), runs)
    return _Spot(point, current, _slopes(errors, space.at(point), runs, space.parameters, current))


def _descend(errors: StepErrors, space: Space, runs: Sequence[StepTiming], spot: _Spot) -> _Spot:
    reach, slopes_at, every = _REACH, spot.point, np.ones(len(runs), dtype=bool)
    for _ in range(_ROUNDS):
        aim = _solve_on_slopes(space, spot, every, reach)
        if abs(spot.slopes @ (aim - spot.point)).max() < _SETTLED:
            break
        aim = np.log(list(space.rounded(aim).values()))  # so that the errors are those of the saved values
        reached = errors([space.at(aim)] * len(runs), runs)
        if space.cost(aim, reached) > space.cost(spot.point, spot.errors):
            reach = abs(aim - spot.point).max() / 2
        elif abs(aim - slopes_at).max() > _SLOPES_HOLD:
            spot = _Spot(aim, reached, _slopes(errors, space.at(aim), runs, space.parameters, reached))
            slopes_at = aim
        else:
            spot = _Spot(aim, reached, spot.slopes)
    return spot


def _solve_on_slopes(space: Space, spot: _Spot, kept: Mask, reach: float = _REACH) -> Floats:
    errors, slopes = spot.errors[kept], spot.slopes[kept]
    return space.solve(lambda point: errors + slopes @ (point - spot.point), spot.point, reach)


def _slopes(
    errors: StepErrors,
    topology: Topology,
    runs: Sequence[StepTiming],
    chosen: Sequence[Parameter],
    base: Floats,
) -> Floats:
    """A row per run and a column per parameter."""
    tried = [with_values(topology, {each.key: each.start(topology) * WHOLE_STEP[each]}) for each in chosen]
    cells = [
        (row, column)
        for row, run in enumerate(runs)
        for column, each in enumerate(chosen)
        if each != FP8_EFFICIENCY or run.workload.precision.fp8 != "none"
    ]
    changed = errors([tried[column] for _, column in cells], [runs[row] for row, _ in cells])
    slopes = np.zeros((len(runs), len(chosen)))
    for (row, column), error in zip(cells, changed, strict=True):
        slopes[row, column] = (error - base[row]) / np.log(WHOLE_STEP[chosen[column]])
    return slopes
