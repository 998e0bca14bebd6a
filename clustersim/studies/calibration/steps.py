"""Fits a few device-wide parameters to whole steps, with as few simulations as will do.

A step's logarithm is nearly linear in those of the parameters. So each run is simulated once per parameter
for the Jacobian, and the Gauss-Newton rounds and the cross-validation are all solved on that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import NamedTuple

import numpy as np

from clustersim.formats import load_topology
from clustersim.formats.timings import StepTiming
from clustersim.hardware.network import Floats
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import InputError, blaming, did_you_mean, require
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.fitting import (
    FP4_EFFICIENCY,
    FP8_EFFICIENCY,
    IDENTIFIABLE,
    UNCALIBRATED_POWER,
    WHOLE_STEP,
    WORST_HEALTHY,
    Fit,
    Mask,
    Parameter,
    Space,
    folds,
    with_values,
)
from clustersim.studies.workers import Workers

Progress = Callable[[str], object]
StepErrors = Callable[[Sequence[Topology], Sequence[StepTiming]], Floats]

_ROUNDS = 4
_MUCH_SLOWER = 2.5
_TRUST_RADIUS = np.log(2)  # how far the slopes are trusted in one round
_SLOPES_HOLD = 0.15  # after a longer move than this, they are measured again
_SETTLED = 0.002  # a round that would change no step by more than this is not run


@contextmanager
def _simulator(
    start: Topology, runs: Sequence[StepTiming], jobs: int, progress: Progress
) -> Iterator[StepErrors]:
    """A function from topologies and runs, in pairs, to the logarithms of simulated over measured."""
    networks = _other_networks(start, runs)

    def on_its_network(topology: Topology, run: StepTiming) -> Topology:
        if run.topology not in networks:
            return topology
        return with_values(
            networks[run.topology], {"device": topology.device, "node.host": topology.node.host}
        )

    def errors(topologies: Sequence[Topology], chosen: Sequence[StepTiming]) -> Floats:
        progress(f"simulating {len(chosen)} steps")
        pairs = zip(map(on_its_network, topologies, chosen), chosen, strict=True)
        return np.array(workers.map(_error, list(pairs)))

    with Workers(jobs) as workers:
        yield errors


def _other_networks(topology: Topology, runs: Sequence[StepTiming]) -> dict[str, Topology]:
    """Runs from several clusters of one device are fitted together, each on its own network."""
    named = {run.topology: run for run in runs if run.topology}
    networks = {}
    for name, run in named.items():
        if len(named) > 1 and name != topology.name:
            networks[name] = load_topology(name)
            with blaming(str(run.origin)):
                require(
                    networks[name].hardware("gemm") == topology.hardware("gemm"),
                    "topology",
                    f"{name} has another device than {topology.name}; fit each device by itself",
                )
    return networks


def _error(pair: tuple[Topology, StepTiming]) -> float:
    topology, run = pair
    with blaming(str(run.origin)):
        return float(np.log(simulate(run.workload, topology, gpus=run.gpus).step_time_s / run.seconds))


class _Iterate(NamedTuple):
    """A point in parameter space, with each run's error and the Jacobian there."""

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
    with _simulator(topology, runs, jobs, progress) as errors:
        before = errors([topology] * len(runs), runs)
        space, guess = _explore(errors, topology, runs, chosen, before)
        best = _descend(errors, space, runs, guess)
        if space.cost(best.point, best.errors) > space.cost(space.start, before):
            best = _descend(errors, space, runs, _linearise(errors, space, runs, space.start))

        held_out = folds([run.model or run.origin for run in runs])
        without = [topology] * len(runs)
        for out in held_out:
            fitted = space.at(_solve_on_slopes(space, best, ~out))
            without = [fitted if dropped else other for dropped, other in zip(out, without, strict=True)]
        left_out = np.expm1(errors(without, runs)) if held_out else None

    values = space.rounded(best.point)
    unseen = tuple(each.key for each in chosen if each.key not in values)
    return Fit(values, np.expm1(before), np.expm1(best.errors), left_out, unseen, space.at_limit(best.point))


def too_slow(
    topology: Topology, runs: Sequence[StepTiming], jobs: int, progress: Progress
) -> dict[int, float]:
    """The runs that even the worst healthy hardware would beat: by index, simulated over measured time."""
    evidence = topology.calibration.gemm
    power = 1 if evidence and evidence.hardware == topology.hardware("gemm") else UNCALIBRATED_POWER
    worst = with_values(
        topology, {each.key: each.start(topology) * factor**power for each, factor in WORST_HEALTHY.items()}
    )
    with _simulator(topology, runs, jobs, progress) as errors:
        slow = np.flatnonzero(errors([worst] * len(runs), runs) < 0).tolist()
        ratios = np.exp(errors([topology] * len(slow), [runs[each] for each in slow]))
    return dict(zip(slow, ratios.tolist(), strict=True))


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
) -> tuple[Space, _Iterate]:
    """The parameters that the runs depend on, and where to descend from.

    Launch overheads do nothing until the job is launch-bound, so their slopes can be zero near the true
    value. If a much slower host changes the step time, the descent starts from there.
    """
    slopes = _slopes(errors, topology, runs, chosen, before)
    shown = abs(slopes).max(axis=0) * np.log(2) > IDENTIFIABLE
    hidden = np.zeros_like(shown)
    for column, each in enumerate(chosen):
        if not shown[column] and WHOLE_STEP[each] > 1:
            slower = with_values(topology, {each.key: each.start(topology) * _MUCH_SLOWER})
            hidden[column] = abs(errors([slower] * len(runs), runs) - before).max() > IDENTIFIABLE
    seen = shown | hidden
    space = Space(topology, list(compress(chosen, seen)))
    if not hidden.any():
        return space, _Iterate(space.start, before, slopes[:, seen])
    guess = np.clip(space.start + hidden[seen] * np.log(_MUCH_SLOWER), *space.bounds)
    return space, _linearise(errors, space, runs, guess)


def _linearise(errors: StepErrors, space: Space, runs: Sequence[StepTiming], point: Floats) -> _Iterate:
    point = np.log(list(space.rounded(point).values()))
    current = errors([space.at(point)] * len(runs), runs)
    return _Iterate(point, current, _slopes(errors, space.at(point), runs, space.parameters, current))


def _descend(errors: StepErrors, space: Space, runs: Sequence[StepTiming], last: _Iterate) -> _Iterate:
    radius, slopes_at, every = _TRUST_RADIUS, last.point, np.ones(len(runs), dtype=bool)
    for _ in range(_ROUNDS):
        aim = _solve_on_slopes(space, last, every, radius)
        if abs(last.slopes @ (aim - last.point)).max() < _SETTLED:
            break
        aim = np.log(list(space.rounded(aim).values()))  # so that the errors are those of the saved values
        reached = errors([space.at(aim)] * len(runs), runs)
        if space.cost(aim, reached) > space.cost(last.point, last.errors):
            radius = abs(aim - last.point).max() / 2
        elif abs(aim - slopes_at).max() > _SLOPES_HOLD:
            last = _Iterate(aim, reached, _slopes(errors, space.at(aim), runs, space.parameters, reached))
            slopes_at = aim
        else:
            last = _Iterate(aim, reached, last.slopes)
    return last


def _solve_on_slopes(space: Space, last: _Iterate, kept: Mask, radius: float = _TRUST_RADIUS) -> Floats:
    errors, slopes = last.errors[kept], last.slopes[kept]
    return space.solve(lambda point: errors + slopes @ (point - last.point), last.point, radius)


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
        if each != FP4_EFFICIENCY or run.workload.precision.fp4 != "none"
    ]
    changed = errors([tried[column] for _, column in cells], [runs[row] for row, _ in cells])
    slopes = np.zeros((len(runs), len(chosen)))
    for (row, column), error in zip(cells, changed, strict=True):
        slopes[row, column] = (error - base[row]) / np.log(WHOLE_STEP[chosen[column]])
    return slopes
