"""`search`: the fastest layouts of a workload that fit on a cluster."""

from collections.abc import Mapping
from pathlib import Path

from clustersim.plan.schedules import build_schedule
from clustersim.simulation.run import collector_paused
from clustersim.simulation.simulate import own_topology
from clustersim.spec import limits
from clustersim.spec.errors import InputError, check_seed, require
from clustersim.spec.job import Job
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.search.findings import Found, Point, Search
from clustersim.studies.search.journal import Journal
from clustersim.studies.search.layout import Template
from clustersim.studies.search.screen import Screen
from clustersim.studies.search.shortage import Shortage
from clustersim.studies.search.space import Space, read_limits
from clustersim.studies.search.survey import Survey
from clustersim.studies.search.trials import Trials
from clustersim.studies.workers import Progress, Workers

_REASONS_LISTED = 4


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
) -> Search:
    """Find the `top` fastest layouts that fit with `memory_margin_gib` to spare, at the workload's batch.

    `only` limits keys to a value or a list of values, as in `{"parallel.tensor": [4, 8]}`. Unless it or
    `all_schedules` says otherwise, the choices are those of stock Megatron-LM. Simulations are run by `jobs`
    processes or by the Dask cluster at `scheduler`, and are kept in the file `resume` for a later call.
    Ctrl-C raises a KeyboardInterrupt whose `so_far` is the search up to then.
    """
    topology = topology or own_topology(workload)
    own = _pinned_down(workload, gpus)
    gpus = own.cluster.gpus or 0
    require(top >= 1, "top", f"must be 1 or more, not {top}")
    check_seed(seed)
    space, template = Space(own, gpus, read_limits(only or {}), all_schedules), Template(own, gpus)
    screen = Screen(template, topology, seed)
    require(
        0 <= memory_margin_gib < screen.capacity_gib,
        "memory-margin",
        f"must be from 0 to less than a GPU's {screen.capacity_gib:g} GiB, not {memory_margin_gib:g} GiB",
    )
    workers = Workers(jobs, scheduler)
    survey = Survey(space, template, screen, screen.capacity_gib - memory_margin_gib)
    trials = Trials(topology, seed, Journal(resume, own, topology, gpus, seed), top, memory_margin_gib)
    baseline, warnings = None, list(own.warnings)

    def findings(complete: bool, closest: Found | None = None, on_more_gpus: Found | None = None) -> Search:
        simulated = trials.needed()
        fit = [found for found in simulated if found.fits(memory_margin_gib)]
        best = sorted(fit, key=lambda found: found.step_time_s)[:top]
        return Search(
            workload=own.name,
            topology=topology.name,
            gpus=gpus,
            capacity_gib=screen.capacity_gib,
            margin_gib=memory_margin_gib,
            layouts=tuple(best),
            own=baseline,
            illegal=survey.illegal,
            considered=survey.considered,
            fitting=len(survey.fitting) - (len(simulated) - len(fit)),
            simulated=len(simulated),
            times=tuple(Point(found.step_time_s, found.required_gib) for found in fit),
            bounds=tuple(Point(each.least_s, each.required_gib) for each in survey.fitting),
            complete=complete,
            closest=closest,
            on_more_gpus=on_more_gpus,
            warnings=tuple(dict.fromkeys([*warnings, *(each for one in best for each in one.warnings)])),
        )

    try:
        if problem := _problem_with(own, gpus):
            warnings.append(f"the workload's own layout cannot run here, so no gain is shown: {problem}")
        else:
            baseline = trials.simulate(own)
        with collector_paused():
            survey.carry_out(progress)
        if not survey.considered:
            raise _none_is_legal(survey)
        candidates = ((each.least_s, template.job(each.layout).workload) for each in survey.by_bound())
        with workers:
            trials.run(candidates, workers, progress)
        if (found := findings(complete=True)).layouts:
            return found
        shortage = Shortage(space, topology, seed, trials, memory_margin_gib)
        return findings(True, shortage.closest(), shortage.on_fewest_gpus())
    except KeyboardInterrupt:
        warnings.append("the search was interrupted, so a faster layout may have been missed")
        raise SearchInterrupted(findings(complete=False)) from None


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


def _none_is_legal(survey: Survey) -> InputError:
    lines = [f"  {key}: {example}" for key, _, example in survey.illegal[:_REASONS_LISTED]]
    return InputError(
        "", "\n".join(["no layout is legal; loosen the limits, or change the GPUs or the batch", *lines])
    )
