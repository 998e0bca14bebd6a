"""Fits the Hopper and Blackwell presets to whole steps, all at once, since they share libraries and hosts.

    python benchmarks/fitting.py

It prints the values to put in topologies/. A factor multiplies some settings of some presets, and starts from
what part timings gave. As in `clustersim calibrate`, a step's logarithm is taken as linear in theirs.
"""

import json
from collections import Counter
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from clustersim import Faults, Topology, load_topology
from clustersim.formats import workload_from_args
from clustersim.hardware.placement import place
from clustersim.plan.plan import make_plan
from clustersim.result.uncertainty import traits
from clustersim.simulation.run import Options, run_programs
from clustersim.spec.job import job_for
from clustersim.studies.calibration.fitting import with_values
from clustersim.studies.workers import Workers

DATA = Path(__file__).resolve().parent / "data"
SETS = ("dense", "moe", "hybrid", "long-context", "b200", "h100")
SUSTAINED, MEMORY = "device.kernels.sustained_share", "device.kernels.memory_efficiency"
FP8, FP4 = "device.kernels.fp8_efficiency", "device.kernels.fp4_efficiency"
SLICE, OUTPUT = "device.kernels.slice_latency", "device.kernels.exposed_output"
ATTENTION = "device.kernels.cudnn.efficiency"
LAUNCH, CALL = "node.host.launch", "node.host.library_call"

# docs/accuracy.md says where each starting value comes from.
_ALL = {SLICE: 10e-6, LAUNCH: 15e-6, CALL: 150e-6}
_BLACKWELL = _ALL | {SUSTAINED: 0.681, FP8: 1.24, FP4: 0.72, MEMORY: 0.68, ATTENTION: 0.751}
START = {
    "dgx-h100": _ALL | {SUSTAINED: 0.82, FP8: 0.88, OUTPUT: 0.4},
    "dgx-b200": _BLACKWELL,
    "dgx-b300": _BLACKWELL,
    "gb200-nvl72": _BLACKWELL,
    "gb300-nvl72": _BLACKWELL | {ATTENTION: 0.886},
}
HOPPER, DGX, GRACE = ("dgx-h100",), ("dgx-b200", "dgx-b300"), ("gb200-nvl72", "gb300-nvl72")
_SIXTEEN_BIT = {SUSTAINED: 1, FP8: -1, FP4: -1}  # the quantised rates stay as they are
# The presets that each factor applies to, and its power in each setting.
FACTORS = {
    "H100: sustained rate": (HOPPER, {SUSTAINED: 1}),
    "H100: FP8": (HOPPER, {FP8: 1}),
    "H100: exposed output": (HOPPER, {OUTPUT: 1}),
    "H100: host": (HOPPER, {LAUNCH: 1, CALL: 1}),
    "Blackwell: FP8 and FP4": (DGX + GRACE, {FP8: 1, FP4: 1}),
    "Blackwell: FP4": (DGX + GRACE, {FP4: 1}),
    "Blackwell: memory": (DGX + GRACE, {MEMORY: 1}),
    "B200: 16 bits": (DGX[:1], _SIXTEEN_BIT),  # its timed kernels ran far slower than a B300's
    "B300, GB200, GB300: 16 bits": (DGX[1:] + GRACE, _SIXTEEN_BIT),
    "GB300: clock": (GRACE[1:], {SUSTAINED: 1, MEMORY: 1, ATTENTION: -1}),  # its attention was timed
    "a slice": (tuple(START), {SLICE: 1}),
    "a launch": (tuple(START), {LAUNCH: 1}),
    "a library call": (tuple(START), {CALL: 1}),
}
# No more than all of a GEMM's output can be exposed.
_LARGEST = [-np.log(START["dgx-h100"][OUTPUT]) if OUTPUT in own else np.inf for _, own in FACTORS.values()]
_NUDGE = 0.05  # in the logarithm, for a slope
_PULL = 0.03  # towards the start: the error that a factor of e is worth
_ROBUST = 0.04  # errors beyond this count linearly
_ROUNDS = 3


def settings(preset: str, point: np.ndarray) -> dict[str, float]:
    """The preset's fitted settings, where `point` has the logarithms of the factors."""
    values = dict(START[preset])
    for (presets, powers), logarithm in zip(FACTORS.values(), point, strict=True):
        for key, power in powers.items() if preset in presets else ():
            values[key] *= float(np.exp(power * logarithm))
    return values | {OUTPUT: min(1.0, values[OUTPUT])} if OUTPUT in values else values


def shipped() -> np.ndarray:
    """The point that comes nearest to the presets as they are."""
    keys = [(preset, key) for preset in START for key in START[preset]]
    topologies = {preset: load_topology(preset) for preset in START}
    moved = [reduce(getattr, key.split("."), topologies[preset]) / START[preset][key] for preset, key in keys]
    powers = [[own.get(key, 0) * (preset in on) for on, own in FACTORS.values()] for preset, key in keys]
    return np.linalg.lstsq(np.array(powers), np.log(moved), rcond=None)[0]


def read_runs() -> list[dict]:
    lines = (
        line for name in ("runs-2026", "runs") for line in (DATA / f"{name}.jsonl").open(encoding="utf-8")
    )
    return [run for run in map(json.loads, lines) if run["set"] in SETS]


def is_fitted(run: dict) -> bool:
    """A real router's imbalance is not simulated, and the presets must not absorb it."""
    return run.get("routing") != "real"


def topology_at(run: dict, point: np.ndarray) -> Topology:
    return load_topology(run["topology"], run.get("topology_set", {}) | settings(run["topology"], point))


def _error_and_slopes(task: tuple[dict, np.ndarray]) -> list[float]:
    run, point = task
    job, topology = job_for(workload_from_args(run["args"]), run["gpus"]), topology_at(run, point)
    plan = make_plan(job, topology.device.kernels)
    gpus = place(topology, plan.grid.turns(topology.placement.order), 0)

    def error(at: np.ndarray) -> float:
        timeline = run_programs(
            plan.programs, topology_at(run, at), gpus, Faults(), Options(engine="compiled")
        )
        return float(np.log(timeline.end_s / run["step_time_s"]))

    here = error(point)
    slopes = [
        (here - error(point - nudge)) / _NUDGE if run["topology"] in presets else 0.0
        for nudge, (presets, _) in zip(_NUDGE * np.eye(len(point)), FACTORS.values(), strict=True)
    ]
    return [here, *slopes]


class Slopes(NamedTuple):
    """Each run's error at a point, and how it moves with each factor."""

    runs: list[dict]
    point: np.ndarray
    errors: np.ndarray
    slopes: np.ndarray

    @classmethod
    def at(cls, runs: list[dict], point: np.ndarray, jobs: int) -> "Slopes":
        with Workers(jobs) as workers:
            table = np.array(workers.map(_error_and_slopes, [(run, point) for run in runs]))
        return cls(runs, point, table[:, 0], table[:, 1:])

    def fit(self, without: str = "") -> np.ndarray:
        """The best point for the runs of every other model. Runs that are much alike share their weight."""
        kinds = [
            (run["topology"], run["model"], run["set"], "--fp8-format" in run["args"]) for run in self.runs
        ]
        counts = Counter(kinds)
        weights = np.array([counts[kind] ** -0.25 for kind in kinds])
        kept = [is_fitted(run) and family(run) != without for run in self.runs]

        def residuals(point: np.ndarray) -> np.ndarray:
            return np.r_[(weights * (self.errors + self.slopes @ (point - self.point)))[kept], _PULL * point]

        start = np.minimum(self.point, _LARGEST)
        return least_squares(residuals, start, bounds=(-np.inf, _LARGEST), loss="soft_l1", f_scale=_ROBUST).x


def family(run: dict) -> str:
    """The run's model. Llama 3.1 has the shapes of Llama 3, so they are left out together."""
    return run["model"].replace("llama3.1", "llama3")


def left_out(jobs: int) -> dict[str, Topology]:
    """By run, its topology as it would be if no run of its model had been seen: values and record."""
    runs = read_runs()
    slopes = Slopes.at([run for run in runs if is_fitted(run)], shipped(), jobs)
    points = {name: slopes.fit(without=name) for name in set(map(family, runs))}
    had = [(run, set(traits(workload_from_args(run["args"])))) for run in slopes.runs]
    topologies = {}
    for run in runs:
        is_hopper, topology = run["topology"] in HOPPER, topology_at(run, points[family(run)])
        others = (
            own
            for each, own in had
            if family(each) != family(run) and (each["topology"] in HOPPER) == is_hopper
        )
        seen = set().union(*others)
        spreads = [
            each.model_copy(update={"covers": tuple(seen.intersection(each.covers))})
            for each in topology.calibration.steps.spreads
        ]
        topologies[run["id"]] = with_values(topology, {"calibration.steps.spreads": tuple(spreads)})
    return topologies


def main() -> None:
    runs, point = [run for run in read_runs() if is_fitted(run)], shipped()
    for _ in range(_ROUNDS):
        before, point = point, Slopes.at(runs, point, jobs=2).fit()
        if abs(point - before).max() < _NUDGE:
            break
    for name, logarithm in zip(FACTORS, point, strict=True):
        print(f"{name:26}{np.exp(logarithm):6.3f}")
    for preset in START:
        print(
            f"\n{preset}:", ", ".join(f"{key}={value:.3g}" for key, value in settings(preset, point).items())
        )


if __name__ == "__main__":
    main()
