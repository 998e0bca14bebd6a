"""Simulates published training runs, prints each error, and fails if a target is missed.

    python benchmarks/accuracy.py [SET...] [--data FOLDER] [--no-refit] [--plot FILE]

The runs and their sources are described in docs/accuracy.md.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from clustersim import Topology, Workload, load_topology, simulate
from clustersim.formats import workload_from_args
from clustersim.formats.settings import resolved, with_keys
from clustersim.formats.timings import StepTiming, read_timings
from clustersim.formats.torchtitan.reader import settings_of
from clustersim.studies.calibration.steps import fit_steps
from clustersim.studies.workers import Workers

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that worker processes find these too
from benchmarks import collectives, fitting, parts, recent_runs

RUNS = Path(__file__).resolve().parent / "data" / "runs.jsonl"
TORCHTITAN_RUNS = RUNS.with_name("torchtitan.jsonl")
TARGETS = {
    "b200": {mean: 0.03, max: 0.07},
    "selene": {mean: 0.035, max: 0.08},
    "h100": {mean: 0.04, max: 0.12},
    "layouts": {median: 0.07, mean: 0.11},
    "torchtitan": {mean: 0.08},
}
LEFT_OUT_TARGETS = TARGETS | {"b200": {mean: 0.05}}  # with the run's model left out of the fit
MEMORY_TARGET = 0.01
RANKING_TARGET = 0.07
PEERS = {"SimuMax": "simumax_step_time_s", "Calculon": "calculon_step_time_s"}


# The A100 is fitted by itself: on these runs, from these values. benchmarks/fitting.py fits the newer GPUs.
A100_RUNS = {"model": ["gpt-22b", "gpt-175b"]}
A100_START = {"device.kernels.sustained_share": 0.88, "device.kernels.memory_efficiency": 0.8}


class Prediction(NamedTuple):
    run: dict
    step_time_s: float
    stage_gib: list[float]
    range_s: tuple[float, float]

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


def predict(run: dict, topology: Topology | None = None) -> Prediction:
    topology = topology or load_topology(run["topology"], run.get("topology_set"))
    result = simulate(_workload(run), topology, gpus=run["gpus"])
    memory = [stage.peak_allocated_gib for stage in result.stages]
    return Prediction(run, result.step_time_s, memory, result.step_time_range_s)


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


def left_out_errors(
    predictions: list[Prediction], topologies: Mapping[str, Topology], jobs: int
) -> dict[str, list[float]]:
    """By set, each run's error with parameters that were fitted without its model.

    `topologies` has those of the runs in the joint fit. No fit has seen the runs that are in neither.
    """
    errors, a100 = defaultdict(list), read_timings([RUNS], only=A100_RUNS).steps
    if any(each.run["set"] == "selene" for each in predictions):
        refit = fit_steps(load_topology("dgx-a100", A100_START), a100, list(A100_START), jobs)
        errors["selene"] += abs(refit.left_out).tolist()
    for each in predictions:
        if topology := topologies.get(each.run["id"]):
            errors[each.run["set"]].append(abs(predict(each.run, topology).error))
        elif each.run["model"] not in A100_RUNS["model"]:
            errors[each.run["set"]].append(abs(each.error))
    return errors


def with_their_own_gpu(predictions: list[Prediction], jobs: int) -> str:
    """What torchtitan's 96 GB H100s give once calibrated. No preset ships that, so no target counts it."""
    runs = [each.run for each in predictions if "topology_set" in each.run]
    steps = [
        StepTiming(workload=_workload(run), gpus=run["gpus"], seconds=run["step_time_s"], model=run["model"])
        for run in runs
    ]
    topology = load_topology(runs[0]["topology"], runs[0]["topology_set"])
    fit = fit_steps(topology, steps, [fitting.SUSTAINED], jobs)
    share = fit.values[fitting.SUSTAINED]
    return (
        f"96 GB H100 with sustained_share fitted, to {share}; its model left out: "
        f"{_spread(abs(fit.left_out).tolist())}"
    )


def plot(outcomes: list[recent_runs.Outcome], path: Path) -> None:
    """Each run of 2025 and 2026 against its range, with its model left out of the fit."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.subplots()
    ordered = sorted(outcomes, key=lambda each: (each.run["set"], each.run["model"], each.run["topology"]))
    low, high = ([100 * (each.range_s[end] / each.step_s - 1) for each in ordered] for end in (0, 1))
    axes.fill_between(range(len(ordered)), low, high, step="mid", color="#e3e8ef", label="the range")
    axes.axhline(0, color="grey", linewidth=0.8)
    for topology in sorted({each.run["topology"] for each in ordered}):
        own = {at: each for at, each in enumerate(ordered) if each.run["topology"] == topology}
        axes.scatter(
            list(own), [100 * (1 / (1 + each.error) - 1) for each in own.values()], s=14, label=topology
        )
    labels = [each.run["model"] + " long" * (each.run["set"] == "long-context") for each in ordered]
    middles = {
        name: median(at for at, each in enumerate(labels) if each == name) for name in dict.fromkeys(labels)
    }
    axes.set_xticks(list(middles.values()), list(middles), rotation=35, ha="right")
    axes.set(ylabel="measured step over predicted (%)", xlim=(-1, len(ordered)))
    figure.legend(frameon=False, loc="outside upper center", ncols=6)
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
    parser.add_argument("--plot", type=Path, help="draw the left-out runs and their ranges")
    parser.add_argument("--jobs", type=int, default=2, help="processes")
    options = parser.parse_args()
    if options.plot and (options.sets or options.no_refit):
        parser.error("--plot needs every set, and the fits")
    if unknown := set(options.sets) - set(TARGETS):
        parser.error(f"unknown set {', '.join(sorted(unknown))}")

    is_joint = not options.no_refit and (not options.sets or set(options.sets) & set(fitting.SETS))
    topologies = fitting.left_out(options.jobs) if is_joint else {}
    with Workers(options.jobs) as workers:
        predictions = workers.map(
            predict, [run for run in read_runs() if run["set"] in (options.sets or TARGETS)]
        )
    print(f"{'set':11}{'run':46}{'measured':>9}{'predicted':>10}{'error':>8}  memory by stage")
    for each in predictions:
        run, memory = each.run, " ".join(f"{error:+.2%}" for error in each.memory_errors)
        times = f"{run['step_time_s']:9.3f}{each.step_time_s:10.3f}{each.error:+8.1%}"
        print(f"{run['set']:11}{run['id']:46}{times}  {memory}")

    left_out = None if options.no_refit else left_out_errors(predictions, topologies, options.jobs)
    passed = True
    for name, members in _by(predictions, "set").items():
        print(f"\n{name}: {_spread([abs(each.error) for each in members])}")
        for what, figure, target in verdicts(name, members, None if left_out is None else left_out[name]):
            passed &= figure <= target
            print(f"  {what:36}{figure:7.2%}  target {target:.1%}{'  MISSED' * (figure > target)}")
        unseen = "not checked" if left_out is None else _spread(left_out[name])
        print(f"  its model left out of the fit: {unseen}")
        if name == "torchtitan" and left_out is not None:
            print(f"  {with_their_own_gpu(members, options.jobs)}")
        held = mean(each.range_s[0] <= each.run["step_time_s"] <= each.range_s[1] for each in members)
        print(f"  the range holds {held:.0%}")
        for peer, key in PEERS.items():
            if theirs := [
                abs(each.run[key] / each.run["step_time_s"] - 1) for each in members if each.run.get(key)
            ]:
                print(f"  {peer}: {_spread(theirs)}")
    print()
    passed &= parts.check_parts(options.data)
    if not options.sets:
        print()
        passed &= collectives.check_collectives(refit=not options.no_refit)
        print()
        with Workers(options.jobs) as workers:
            unseen, are_met = recent_runs.check_recent_runs(workers, topologies)
        passed &= are_met
        if options.plot:
            plot(unseen, options.plot)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
