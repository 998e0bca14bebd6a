"""`search`: the fastest layouts of a workload that fit on a cluster."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from clustersim.plan.schedules import build_schedule
from clustersim.simulation.simulate import own_topology
from clustersim.spec import limits
from clustersim.spec.errors import InputError, check_seed, require
from clustersim.spec.job import Job
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.search.findings import Found, Point, Refusal, Room, Search
from clustersim.studies.search.journal import Journal
from clustersim.studies.search.layout import Shape, departures, warnings_of_any_layout
from clustersim.studies.search.space import KEYS, Space, read_limits
from clustersim.studies.search.tree import Tree
from clustersim.studies.search.trials import Trials
from clustersim.studies.search.tuning import assumed
from clustersim.studies.search.uncontended import Prices
from clustersim.studies.search.watch import OutOfTimeError, Watch
from clustersim.studies.workers import Progress, Workers

_REASONS_LISTED = 4
_ASSUMED = "as is assumed for a model with no layout; --set overrules each"


class SearchInterrupted(KeyboardInterrupt):
    """Ctrl-C, with what the search had found by then."""

    def __init__(self, so_far: Search) -> None:
        super().__init__()
        self.so_far = so_far


def search(
    workload: Workload,
    topology: Topology | None = None,
    *,
    gpus: int | None = None,
    top: int = 5,
    only: Mapping[str, object] | None = None,
    all_schedules: bool = False,
    memory_margin_gib: float = 0.0,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: str | Path | None = None,
    progress: Progress | None = None,
    time_limit_s: float | None = None,
    allow_tight: bool = False,
) -> Search:
    """Find the `top` fastest layouts that fit, at the workload's batch.

    They fit by more than our error, unless `allow_tight`, or `memory_margin_gib` says what to leave free.
    A bare model, such as a config.json, gets the usual overlaps and fusions, which each layout names.
    `only` limits keys to a value or a list of values, as in `{"parallel.tensor": [4, 8]}`. Unless it or
    `all_schedules` says otherwise, the choices are those of stock Megatron-LM. Simulations are run by `jobs`
    processes or by the Dask cluster at `scheduler`, and are kept in the file `resume` for a later call.
    After `time_limit_s` the answer is the best found so far, and is not `complete`.
    Ctrl-C raises a KeyboardInterrupt whose `so_far` is the search up to then.
    """
    check_time_limit(time_limit_s)
    watch = Watch(time_limit_s, progress)
    topology = topology or own_topology(workload)
    own = _pinned_down(workload, gpus)
    gpus = own.cluster.gpus or 0
    require(top >= 1, "top", f"must be 1 or more, not {top}")
    check_seed(seed)
    space, prices = Space(own, gpus, read_limits(only or {}), all_schedules), Prices(topology, gpus, seed)
    require(
        0 <= memory_margin_gib < prices.capacity_gib,
        "memory-margin",
        f"must be from 0 to less than a GPU's {prices.capacity_gib:g} GiB, not {memory_margin_gib:g} GiB",
    )
    workers = Workers(jobs, scheduler)
    room = Room(memory_margin_gib, allow_tight or memory_margin_gib > 0)
    tree = Tree(space, prices, room)
    journal = Journal(resume, own, topology, gpus, seed)
    trials = Trials(topology, seed, journal, top, room, watch)
    baseline, closest, on_more_gpus, warnings = None, None, None, warnings_of_any_layout(own)
    if own.is_bare and workload.batch.total is None:
        warnings.append(f"no global batch was given, so batch.total is {own.batch.total}")

    def named(found: Found) -> Found:
        return replace(found, assumed=tuple(assumed(own, found.workload)))

    def findings(complete: bool) -> Search:
        # Workers start a few more layouts before the news reaches them, which must not change the answer.
        up_to_s = trials.to_beat_s if complete else math.inf
        simulated, census = trials.simulated(up_to_s), tree.census(up_to_s)
        fit = list(filter(room.holds, simulated))
        best = list(map(named, sorted(fit, key=lambda found: found.step_time_s)[:top]))
        by_name = {f"layout {number}": found for number, found in enumerate(best, 1)}
        changed = unkept(own, by_name | {"the closest layout": closest, "that on more GPUs": on_more_gpus})
        return Search(
            workload=own.name,
            topology=topology.name,
            gpus=gpus,
            capacity_gib=prices.capacity_gib,
            margin_gib=memory_margin_gib,
            layouts=tuple(best),
            own=baseline,
            illegal=census.illegal,
            considered=census.considered,
            fitting=census.fitting - (len(simulated) - len(fit)),
            simulated=len(simulated),
            times=tuple(Point(found.step_time_s, found.required_gib) for found in fit),
            bounds=census.bounds,
            complete=complete,
            closest=closest,
            on_more_gpus=on_more_gpus,
            warnings=tuple(
                dict.fromkeys([*warnings, *changed, *(each for one in best for each in one.warnings)])
            ),
            allows_tight=room.allows_tight,
        )

    try:
        with workers, watch.alarm():
            if problem := _problem_with(own, gpus):
                warnings.append(f"the workload's own layout cannot run here, so no gain is shown: {problem}")
            else:
                baseline = trials.simulate(own)
            trials.run(tree, workers, Shape.of(own))
            if not (found := findings(complete=True)).considered:
                raise _none_is_legal(found.illegal)
            if not found.layouts:
                closest = (least := trials.closest(space)) and named(least)
                on_more_gpus = (larger := trials.on_fewest_gpus(space)) and named(larger)
        return findings(complete=True)
    except OutOfTimeError:
        warnings.append(
            f"the time limit of {time_limit_s:g} s ran out, so a faster layout may have been missed"
        )
        return findings(complete=False)
    except KeyboardInterrupt:
        warnings.append("the search was interrupted, so a faster layout may have been missed")
        raise SearchInterrupted(findings(complete=False)) from None


def check_time_limit(seconds: float | None) -> None:
    require(seconds is None or seconds > 0, "time-limit", f"must be above 0 s, not {seconds} s; try 30 s")


def retuned(workload: Workload, topology: Topology, gpus: int | None, given: Set[str], seed: int) -> Found:
    """The workload in its best layout, so that hardware is compared at its best.

    The `given` keys keep their values. The workload's own layout stays if no other is better.
    """
    only = {key: [attrgetter(key)(workload)] for key in KEYS if key in given}
    try:
        found = search(workload, topology, gpus=gpus, top=1, only=only, seed=seed, jobs=1)
    except SearchInterrupted:
        raise KeyboardInterrupt from None  # its findings are of one combination only
    contenders = [each for each in (*found.layouts, found.closest, found.own) if each]
    best = min(contenders, key=lambda each: (0, each.step_time_s) if each.fits() else (1, each.required_gib))
    warnings = (*workload.warnings, *unkept(workload, {"the retuned layout": best}))
    return replace(best, workload=best.workload.model_copy(update={"warnings": warnings}))


def unkept(own: Workload, layouts: Mapping[str, Found | None]) -> list[str]:
    """A warning for each of the user's settings that some of these layouts, by name, do not keep.

    Those that name what was switched on for a bare model come first.
    """
    having, lacking, sharing = defaultdict(list), defaultdict(list), defaultdict(list)
    for name, found in layouts.items():
        if found:
            for setting in found.assumed:
                having[setting].append(name)
            known = (*KEYS, "batch.total", *(setting.partition("=")[0] for setting in found.assumed))
            for phrase in departures(own, found.workload, known):
                lacking[phrase].append(name)

    def run(names: Sequence[str]) -> str:
        return f"{', '.join(names)} run{'s' * (len(names) == 1)}"

    def who_assumes(names: Sequence[str]) -> str:
        return "every layout runs" if 1 < len(names) == sum(map(bool, layouts.values())) else run(names)

    for setting, names in having.items():
        sharing[who_assumes(names)].append(setting)
    return [
        *(f"{who} with {', '.join(settings)}, {_ASSUMED}" for who, settings in sharing.items()),
        *(f"{run(names)} {phrase}" for phrase, names in lacking.items()),
    ]


def _pinned_down(workload: Workload, gpus: int | None) -> Workload:
    """With the GPU count and the global batch written in, so that no layout can change them."""
    gpus = workload.cluster.gpus if gpus is None else gpus
    if gpus is None:
        raise InputError("gpus", "the workload names no number of GPUs; give one")
    require(1 <= gpus <= limits.GPUS, "gpus", f"must be from 1 to {limits.GPUS}, not {gpus}")
    batch = workload.batch.model_copy(
        update={"total": workload.batch.total or Job(workload, gpus).global_batch}
    )
    cluster = workload.cluster.model_copy(update={"gpus": gpus})
    return workload.model_copy(update={"batch": batch, "cluster": cluster})


def _problem_with(workload: Workload, gpus: int) -> InputError | None:
    try:
        build_schedule(Job(workload, gpus))
    except InputError as error:
        return error
    return None


def _none_is_legal(illegal: Sequence[Refusal]) -> InputError:
    lines = [f"  {key}: {example}" for key, _, example in illegal[:_REASONS_LISTED]]
    return InputError(
        "", "\n".join(["no layout is legal; loosen the limits, or change the GPUs or the batch", *lines])
    )
