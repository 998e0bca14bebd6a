"""Simulates published runs of 2025 and 2026, to which nothing is fitted, and fails if a target is missed.

    python benchmarks/recent_runs.py

The runs and their sources are described in docs/accuracy.md.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clustersim import InputError, load_topology, simulate
from clustersim.formats import workload_from_args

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


class Outcome(NamedTuple):
    run: dict
    error: float | None = None  # of what its set measures
    fits: bool = True
    refusal: str = ""


def read_runs() -> list[dict]:
    return [json.loads(line) for line in RUNS.read_text(encoding="utf-8").splitlines()]


def predict(run: dict) -> Outcome:
    try:
        topology = load_topology(run["topology"], run.get("topology_set"))
        result = simulate(workload_from_args(run["args"]), topology, gpus=run["gpus"])
    except InputError as error:
        return Outcome(run, refusal=" ".join(str(error).split()))
    if run["set"] == "memory":  # the last rank is the one that logs it
        return Outcome(run, result.stages[-1].peak_allocated_gib / run["peak_allocated_gib"] - 1, result.fits)
    measured = run.get("step_time_s")
    return Outcome(run, measured and result.step_time_s / measured - 1, result.fits)


def verdicts(outcomes: list[Outcome]) -> Iterator[tuple[str, bool]]:
    """A line for each target, and whether it is met."""
    for name, targets in TARGETS.items():
        errors = [abs(each.error) for each in outcomes if each.run["set"] == name and each.error is not None]
        for statistic, target in targets.items() if errors else ():
            figure = STATISTICS[statistic](errors)
            yield (
                f"{name}, {len(errors)} runs: {statistic} {figure:.1%}, target {target:.0%}",
                figure <= target,
            )
    refused, too_large = sum(bool(each.refusal) for each in outcomes), sum(not each.fits for each in outcomes)
    yield f"refused: {refused} of {len(outcomes)}", not refused
    yield f"ran, and are said not to fit: {too_large}", not too_large


def check_recent_runs() -> bool:
    outcomes = []
    for run in read_runs():
        outcomes.append(each := predict(run))
        error = "" if each.error is None else f"{each.error:+.1%}"
        print(
            f"{run['set']:13}{error:>8}  {run['id']}  {'DOES NOT FIT' * (not each.fits)}{each.refusal[:80]}"
        )
    print()
    found = list(verdicts(outcomes))
    for line, is_met in found:
        print(line + "  MISSED" * (not is_met))
    return all(is_met for _, is_met in found)


if __name__ == "__main__":
    sys.exit(int(not check_recent_runs()))
