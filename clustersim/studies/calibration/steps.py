"""Fits a few device-wide parameters to whole steps, with as few simulations as will do.

A step's logarithm is nearly linear in those of the parameters. So each run is simulated once per parameter
for the slopes, and Gauss-Newton rounds and the leave-out fits are all solved on those.
"""

import concurrent.futures
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from clustersim.formats import load_topology
from clustersim.formats.timings import StepTiming
from clustersim.hardware.network import Floats
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import InputError, blaming, did_you_mean, require
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.fitting import NOTICEABLE, Fit, Mask, Space, folds
from clustersim.studies.calibration.parameters import FP8_EFFICIENCY, WHOLE_STEP, Parameter, with_values

Progress = Callable[[str], object]
_Errors = Callable[[Sequence[Topology], Sequence[StepTiming]], Floats]

_ROUNDS = 3
_REACH = np.log(2)  # how far the slopes are trusted in one round
_SLOPES_HOLD = 0.15  # after a longer move than this, they are measured again
_SETTLED = 0.002  # a round that would change no step by more than this is not run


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
        slopes = _slopes(errors, topology, runs, chosen, before)
        seen = abs(slopes).max(axis=0) * np.log(2) > NOTICEABLE
        space = Space(topology, [each for each, shown in zip(chosen, seen, strict=True) if shown])
        point, after, slopes = _descend(errors, space, runs, before, slopes[:, seen])

        turns = folds([run.model or run.origin for run in runs])
        without = [topology] * len(runs)
        for out in turns:
            fitted = space.at(_solve_on_slopes(space, point, after, slopes, ~out))
            without = [fitted if dropped else other for dropped, other in zip(out, without, strict=True)]
        left_out = np.expm1(errors(without, runs)) if turns else None

    values = space.rounded(point)
    unseen = tuple(each.key for each in chosen if each.key not in values)
    return Fit(values, np.expm1(before), np.expm1(after), left_out, unseen, space.at_limit(point))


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


def _descend(
    errors: _Errors, space: Space, runs: Sequence[StepTiming], current: Floats, slopes: Floats
) -> tuple[Floats, Floats, Floats]:
    """The best point found, with the errors and the slopes there."""
    point, reach, every = space.start, _REACH, np.ones(len(runs), dtype=bool)
    slopes_at = point
    for _ in range(_ROUNDS):
        aim = _solve_on_slopes(space, point, current, slopes, every, reach)
        if abs(slopes @ (aim - point)).max() < _SETTLED:
            break
        aim = np.log(list(space.rounded(aim).values()))  # so that the errors are those of the saved values
        reached = errors([space.at(aim)] * len(runs), runs)
        if space.cost(aim, reached) > space.cost(point, current):
            reach = abs(aim - point).max() / 2
            continue
        point, current = aim, reached
        if abs(point - slopes_at).max() > _SLOPES_HOLD:
            slopes, slopes_at = _slopes(errors, space.at(point), runs, space.parameters, current), point
    return point, current, slopes


def _solve_on_slopes(
    space: Space, point: Floats, current: Floats, slopes: Floats, kept: Mask, reach: float = _REACH
) -> Floats:
    return space.solve(lambda other: current[kept] + slopes[kept] @ (other - point), point, reach)


def _slopes(
    errors: _Errors, topology: Topology, runs: Sequence[StepTiming], chosen: Sequence[Parameter], base: Floats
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


@contextmanager
def _simulator(
    start: Topology, runs: Sequence[StepTiming], jobs: int, progress: Progress
) -> Iterator[_Errors]:
    """A function from topologies and runs, in pairs, to the logarithms of simulated over measured."""
    networks = _other_networks(start, runs)
    pool = concurrent.futures.ProcessPoolExecutor(jobs) if jobs > 1 else None
    apply: Any = pool.map if pool else map

    def on_its_network(topology: Topology, run: StepTiming) -> Topology:
        if run.topology not in networks:
            return topology
        return with_values(
            networks[run.topology], {"device": topology.device, "node.host": topology.node.host}
        )

    def errors(topologies: Sequence[Topology], chosen: Sequence[StepTiming]) -> Floats:
        progress(f"simulating {len(chosen)} steps")
        return np.array(list(apply(_error, map(on_its_network, topologies, chosen), chosen)))

    try:
        yield errors
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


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


def _error(topology: Topology, run: StepTiming) -> float:
    with blaming(str(run.origin)):
        return float(np.log(simulate(run.workload, topology, gpus=run.gpus).step_time_s / run.seconds))
