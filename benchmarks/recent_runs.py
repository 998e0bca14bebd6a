"""Simulates published runs of 2025 and 2026, as shipped and with each model left out of the fit.

It is a part of benchmarks/accuracy.py. The runs and their sources are described in docs/accuracy.md.
"""

import json
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clustersim import InputError, Topology, load_topology, simulate
from clustersim.formats import workload_from_args
from clustersim.result.uncertainty import resolution
from clustersim.studies.workers import Workers

RUNS = Path(__file__).resolve().parent / "data" / "runs-2026.jsonl"
STATISTICS = {
    "mean": np.mean,
    "median": np.median,
    "nine in ten": lambda x: np.quantile(x, 0.9),
    "worst": max,
}
# Of the peak of allocated memory in `memory`, and of the step time in the others.
TARGETS = {
    "dense": {"mean": 0.05, "worst": 0.15},
    "moe": {"mean": 0.09, "nine in ten": 0.20},
    "hybrid": {"mean": 0.08},
    "long-context": {"mean": 0.08},
    "memory": {"median": 0.02, "nine in ten": 0.08},
}
LEFT_OUT_TARGETS = {"dense": 0.06, "moe": 0.10, "hybrid": 0.08, "long-context": 0.08}
HELD, HALF_WIDTH = (0.75, 0.90), 0.15


class Outcome(NamedTuple):
    run: dict
    error: float | None = None  # of what its set measures
    fits: bool = True
    refusal: str = ""
    step_s: float = 0.0
    range_s: tuple[float, float] = (0.0, 0.0)

    @property
    def is_held(self) -> bool:
        return self.range_s[0] <= self.run["step_time_s"] <= self.range_s[1]


def read_runs() -> list[dict]:
    return [json.loads(line) for line in RUNS.read_text(encoding="utf-8").splitlines()]


def predict(run: dict, topology: Topology | None = None) -> Outcome:
    try:
        topology = topology or load_topology(run["topology"], run.get("topology_set"))
        result = simulate(workload_from_args(run["args"]), topology, gpus=run["gpus"])
    except InputError as error:
        return Outcome(run, refusal=" ".join(str(error).split()))
    if run["set"] == "memory":  # the last rank is the one that logs it
        return Outcome(run, result.stages[-1].peak_allocated_gib / run["peak_allocated_gib"] - 1, result.fits)
    measured, step = run.get("step_time_s"), result.step_time_s
    return Outcome(run, measured and step / measured - 1, result.fits, "", step, result.step_time_range_s)


def _predict_on(task: tuple[dict, Topology]) -> Outcome:
    return predict(*task)


def _errors(outcomes: list[Outcome], name: str) -> list[float]:
    return [abs(each.error) for each in outcomes if each.run["set"] == name and each.error is not None]


def verdicts(outcomes: list[Outcome]) -> Iterator[tuple[str, bool]]:
    """A line for each target, and whether it is met."""
    for name, targets in TARGETS.items():
        errors = _errors(outcomes, name)
        for statistic, target in targets.items() if errors else ():
            figure = STATISTICS[statistic](errors)
            yield (
                f"{name}, {len(errors)} runs: {statistic} {figure:.1%}, target {target:.0%}",
                figure <= target,
            )
    refused, too_large = sum(bool(each.refusal) for each in outcomes), sum(not each.fits for each in outcomes)
    yield f"refused: {refused} of {len(outcomes)}", not refused
    yield f"ran, and are said not to fit: {too_large}", not too_large


def left_out_verdicts(outcomes: list[Outcome]) -> Iterator[tuple[str, bool]]:
    for name, target in LEFT_OUT_TARGETS.items():
        if errors := _errors(outcomes, name):
            figures = f"mean {np.mean(errors):.1%} (worst {max(errors):.1%}), target {target:.0%}"
            yield f"{name}, its model left out: {figures}", np.mean(errors) <= target
    held = np.mean([each.is_held for each in outcomes])
    yield (
        f"the range holds {held:.0%} of {len(outcomes)} left-out runs, target {HELD[0]:.0%} to {HELD[1]:.0%}",
        HELD[0] <= held <= HELD[1],
    )
    half = np.median([(each.range_s[1] - each.range_s[0]) / (2 * each.step_s) for each in outcomes])
    yield f"its median half-width is {half:.1%}, target {HALF_WIDTH:.0%}", half <= HALF_WIDTH
    for is_same, which in ((True, "one device"), (False, "two devices")):
        if pairs := list(_resolved(outcomes, is_same)):
            share = np.mean(pairs)
            line = f"{share:.0%} of {len(pairs)} ratios of a model's steps on {which} are as near as we say"
            yield f"{line}, target {HELD[0]:.0%}", share >= HELD[0]


def _resolved(outcomes: list[Outcome], same_device: bool) -> Iterator[bool]:
    """For each pair of runs of a model, whether their predicted ratio is as near as we claim."""
    for one, other in combinations((each for each in outcomes if each.run.get("routing") != "real"), 2):
        is_same = one.run["topology"] == other.run["topology"]
        if one.run["model"] == other.run["model"] and is_same == same_device:
            least = resolution((one.step_s, one.range_s[0]), (other.step_s, other.range_s[0]), same_device)
            yield abs(np.log1p(one.error) - np.log1p(other.error)) <= np.log1p(least)


def check_recent_runs(workers: Workers, left_out: Mapping[str, Topology]) -> tuple[list[Outcome], bool]:
    """`left_out` has, by run, a topology that was fitted without its model. It is empty to skip that."""
    runs = read_runs()
    outcomes = workers.map(predict, runs)
    unseen = workers.map(_predict_on, [(run, left_out[run["id"]]) for run in runs if run["id"] in left_out])
    by_id = {each.run["id"]: each for each in unseen}
    print(f"{'set':13}{'error':>8}{'left out':>10}  run")
    for each in outcomes:
        errors = (
            "" if own is None or own.error is None else f"{own.error:+.1%}"
            for own in (each, by_id.get(each.run["id"]))
        )
        notes = "DOES NOT FIT" * (not each.fits) + each.refusal[:80]
        print("{:13}{:>8}{:>10}  {}  {}".format(each.run["set"], *errors, each.run["id"], notes))
    print()
    found = [*verdicts(outcomes), *(left_out_verdicts(unseen) if unseen else ())]
    for line, is_met in found:
        print(line + "  MISSED" * (not is_met))
    return unseen, all(is_met for _, is_met in found)
