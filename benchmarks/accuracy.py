"""Simulates published training runs, prints each error, and fails if a target is missed.

    python benchmarks/accuracy.py [SET...] [--data FOLDER] [--no-refit] [--plot FILE]

The runs and their sources are described in docs/accuracy.md.
"""

import argparse
import json
import runpy
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from clustersim import Workload, load_topology, simulate
from clustersim.formats import workload_from_args
from clustersim.formats.settings import resolved, with_keys
from clustersim.formats.timings import read_timings
from clustersim.formats.torchtitan.reader import settings_of
from clustersim.studies.calibration.steps import fit_steps
from clustersim.studies.workers import Workers

RUNS = Path(__file__).resolve().parent / "data" / "runs.jsonl"
TORCHTITAN_RUNS = RUNS.with_name("torchtitan.jsonl")
TARGETS = {
    "b200": {mean: 0.03, max: 0.07},
    "selene": {mean: 0.035, max: 0.08},
    "h100": {mean: 0.04, max: 0.12},
    "layouts": {median: 0.07, mean: 0.11},
    "torchtitan": {mean: 0.08},
}
# With the run's model left out of the fit. b200 has two models, so each is predicted from the other alone:
# its limits only keep that error from growing.
LEFT_OUT_TARGETS = TARGETS | {"b200": {mean: 0.09, max: 0.18}}
MEMORY_TARGET = 0.01
RANKING_TARGET = 0.07
PEERS = {"SimuMax": "simumax_step_time_s", "Calculon": "calculon_step_time_s"}


class Fit(NamedTuple):
    """How a preset was fitted to whole steps: on which runs, and from which values of which parameters."""

    only: dict[str, str | list[str]]
    start: dict[str, float]


_KERNELS, _HOST = "device.kernels", "node.host"
_MEMORY = {f"{_KERNELS}.memory_efficiency": 0.8}
FITS = {
    "dgx-b200": Fit(
        {"set": "b200"},
        {
            f"{_KERNELS}.sustained_share": 0.681,
            **_MEMORY,
            f"{_HOST}.launch": 15e-6,
            f"{_HOST}.library_call": 1e-4,
        },
    ),
    "dgx-a100": Fit({"model": ["gpt-22b", "gpt-175b"]}, {f"{_KERNELS}.sustained_share": 0.88, **_MEMORY}),
    "dgx-h100": Fit(
        {"set": "h100", "gpus": ["32", "256", "1024"]},
        {f"{_KERNELS}.sustained_share": 0.82, f"{_KERNELS}.fp8_efficiency": 0.88},
    ),
}


class Prediction(NamedTuple):
    run: dict
    step_time_s: float
    stage_gib: list[float]

    @property
    def error(self) -> float:
        return self.step_time_s / self.run["step_time_s"] - 1

    @property
    def memory_errors(self) -> list[float]:
        measured = self.run.get("stage_allocated_gib", ())
        return [ours / theirs - 1 for ours, theirs in zip(self.stage_gib, measured, strict=False)]


def read_runs() -> list[dict]:
    files = (RUNS, TORCHTITAN_RUNS)
    return [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").splitlines()]


def _workload(run: dict) -> Workload:
    if "torchtitan" not in run:
        return workload_from_args(run["args"])
    settings = settings_of(with_keys({}, run["torchtitan"]), run["gpus"])
    return Workload.from_dict(resolved(with_keys(settings, run["workload_set"])))


def predict(run: dict) -> Prediction:
    topology = load_topology(run["topology"], run.get("topology_set"))
    result = simulate(_workload(run), topology, gpus=run["gpus"])
    return Prediction(run, result.step_time_s, [stage.peak_allocated_gib for stage in result.stages])


def verdicts(
    name: str, predictions: list[Prediction], left_out: list[float] | None = None
) -> Iterator[tuple[str, float, float]]:
    """What was checked, the figure, and its target."""
    for statistic, target in TARGETS[name].items():
        yield f"step time, {statistic.__name__}", statistic(abs(each.error) for each in predictions), target
    if left_out is not None:
        for statistic, target in LEFT_OUT_TARGETS[name].items():
            yield f"its model left out, {statistic.__name__}", statistic(left_out), target
    if memory := [abs(error) for each in predictions for error in each.memory_errors]:
        yield "memory, max", max(memory), MEMORY_TARGET
    if name == "layouts":
        for model, layouts in _by(predictions, "model").items():
            chosen = min(layouts, key=lambda each: each.step_time_s).run["step_time_s"]
            best = min(each.run["step_time_s"] for each in layouts)
            yield f"{model}: our pick over the best", chosen / best - 1, RANKING_TARGET


def left_out_errors(predictions: list[Prediction], jobs: int) -> dict[str, list[float]]:
    """By set, each run's error with parameters that were fitted without its model."""
    errors, fitted_models = defaultdict(list), set()
    # No fit has seen a torchtitan run, whatever its model.
    set_of = {each.run["model"]: each.run["set"] for each in predictions if "torchtitan" not in each.run}
    for preset, fit in FITS.items():
        runs = read_timings([RUNS], only=fit.only).steps
        fitted_models |= {run.model for run in runs}
        if runs[0].model in set_of:
            refit = fit_steps(load_topology(preset, fit.start), runs, list(fit.start), jobs)
            errors[set_of[runs[0].model]] += abs(refit.left_out).tolist()
    for each in predictions:
        if each.run["model"] not in fitted_models or "torchtitan" in each.run:
            errors[each.run["set"]].append(abs(each.error))
    return errors


def plot(predictions: list[Prediction], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.6), layout="constrained")
    times, errors = figure.subplots(1, 2)
    times.axline((1, 1), (10, 10), color="grey", linewidth=0.8, zorder=0)
    errors.axhspan(-4, 4, color="#eef1f5", zorder=0)
    for name, members in _by(predictions, "set").items():
        measured = [each.run["step_time_s"] for each in members]
        times.scatter(measured, [each.step_time_s for each in members], s=14, label=name)
        errors.scatter(measured, [100 * each.error for each in members], s=14)
    times.set(xscale="log", yscale="log", xlabel="measured step (s)", ylabel="predicted step (s)")
    errors.set(xscale="log", xlabel="measured step (s)", ylabel="error (%); the band is 4%")
    times.legend(frameon=False)
    figure.savefig(path, dpi=100)


def _by(predictions: list[Prediction], key: str) -> dict[str, list[Prediction]]:
    groups = defaultdict(list)
    for each in predictions:
        groups[each.run[key]].append(each)
    return groups


def _spread(errors: list[float]) -> str:
    return (
        f"mean {mean(errors):.1%}, median {median(errors):.1%}, max {max(errors):.1%} over {len(errors)} runs"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"any of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--data", type=Path, help="a folder with the kernel and collective timings")
    parser.add_argument("--no-refit", action="store_true", help="skip the leave-one-model-out fits")
    parser.add_argument("--plot", type=Path, help="draw predicted against measured")
    parser.add_argument("--jobs", type=int, default=2, help="processes")
    options = parser.parse_args()
    if unknown := set(options.sets) - set(TARGETS):
        parser.error(f"unknown set {', '.join(sorted(unknown))}")

    with Workers(options.jobs) as workers:
        predictions = workers.map(
            predict, [run for run in read_runs() if run["set"] in (options.sets or TARGETS)]
        )
    print(f"{'set':11}{'run':46}{'measured':>9}{'predicted':>10}{'error':>8}  memory by stage")
    for each in predictions:
        run, memory = each.run, " ".join(f"{error:+.2%}" for error in each.memory_errors)
        times = f"{run['step_time_s']:9.3f}{each.step_time_s:10.3f}{each.error:+8.1%}"
        print(f"{run['set']:11}{run['id']:46}{times}  {memory}")

    left_out = None if options.no_refit else left_out_errors(predictions, options.jobs)
    passed = True
    for name, members in _by(predictions, "set").items():
        print(f"\n{name}: {_spread([abs(each.error) for each in members])}")
        for what, figure, target in verdicts(name, members, None if left_out is None else left_out[name]):
            passed &= figure <= target
            print(f"  {what:36}{figure:7.2%}  target {target:.1%}{'  MISSED' * (figure > target)}")
        extent = "not checked" if left_out is None else f"{len(left_out[name])} runs"
        print(f"  its model left out of the fit: {extent}")
        for peer, key in PEERS.items():
            if theirs := [
                abs(each.run[key] / each.run["step_time_s"] - 1) for each in members if each.run.get(key)
            ]:
                print(f"  {peer}: {_spread(theirs)}")
    print()
    passed &= runpy.run_path(str(Path(__file__).with_name("parts.py")))["check_parts"](options.data)
    if not options.sets:
        print()
        passed &= runpy.run_path(str(Path(__file__).with_name("recent_runs.py")))["check_recent_runs"]()
    if options.plot:
        plot(predictions, options.plot)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
