"""`campaign`: play the runs, simulate the states that they met, and add it all up."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, islice

from clustersim.formats.loading import load_campaign
from clustersim.result.result import Result
from clustersim.simulation.simulate import own_topology, simulate
from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.errors import require
from clustersim.spec.job import Job, job_for
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.campaign.caveats import caveats
from clustersim.studies.campaign.outcome import CampaignResult, Interval
from clustersim.studies.campaign.planning import SWEEP, best_every, is_hopeless, runs_in_sweep, set_up
from clustersim.studies.campaign.run import Record, Setup, Trial, play
from clustersim.studies.campaign.states import Step, simulate_state
from clustersim.studies.campaign.tally import Tally, estimate, failures_by_component
from clustersim.studies.campaign.work import State
from clustersim.studies.workers import Progress, Workers

_RUNS_DRAWN = 8
_BATCHES = 32  # a run is too short to be worth a call to a worker
_MOST_STATES = 200


def campaign(
    workload: Workload | Result,
    topology: Topology | None = None,
    *,
    settings: CampaignSettings | Mapping[str, object],
    gpus: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> CampaignResult:
    """Simulate days to months of training, with failures, checkpoints and recovery.

    `settings` come from `load_campaign`, or are its overrides: `{"days": 54, "checkpoint.mode": "async"}`.
    To try many on one job, pass its healthy `Result` as the workload, and it is not simulated again.
    The answer depends on `seed`, and not on `jobs` or `scheduler`.
    """
    if not isinstance(settings, CampaignSettings):
        settings = load_campaign(overrides=settings)
    job, topology = _job_and_topology(workload, topology, gpus)
    setup = set_up(job, topology, settings, seed)
    workers = Workers(jobs, scheduler, _BATCHES)
    healthy = workload if isinstance(workload, Result) else simulate(workload, topology, gpus=gpus, seed=seed)

    best = best_every(setup, healthy.step_time_s)
    every = settings.checkpoint.every or best
    intervals = [best * factor for factor in SWEEP if best * factor >= healthy.step_time_s]
    groups = [
        [Trial(run, every, run < _RUNS_DRAWN or bool(settings.tokens)) for run in range(settings.runs)],
        *([Trial(run, each) for run in range(runs_in_sweep(settings))] for each in intervals),
    ]
    with workers:
        records, *sweep = _play_all(setup, groups, workers, progress)
        steps = _simulate_states(setup, healthy, list(chain(records, *sweep)), workers, progress)

    pace = {state: healthy.step_time_s / step.step_time_s for state, step in steps.items()}
    tally = Tally(pace, healthy.tokens_per_s, setup.checkpoints.cadence(every), setup.horizon)
    goodput, scale = tally.goodput(records), settings.seconds / setup.horizon
    never_finishes = is_hopeless(setup)
    tokens = goodput.mean * settings.seconds * healthy.tokens_per_s
    time_to_tokens = None
    if settings.tokens and tokens > (settings.tokens if never_finishes else 0):
        time_to_tokens = estimate([tally.time_to(settings.tokens, each, goodput.mean) for each in records])
    return CampaignResult(
        gpus=job.gpus,
        runs=settings.runs,
        duration_s=settings.seconds,
        fits=healthy.fits,
        never_finishes=never_finishes,
        goodput=goodput.mean,
        goodput_standard_error=goodput.standard_error,
        goodput_margin=goodput.margin,
        tokens=tokens,
        time_to_tokens_s=time_to_tokens.mean if time_to_tokens else None,
        time_to_tokens_margin_s=time_to_tokens.margin if time_to_tokens else None,
        lost_s=tally.lost(records, scale),
        failures=sum(each.failures.total() for each in records) * scale / len(records),
        failures_by_component=failures_by_component(records, scale),
        evictions=sum(each.evictions for each in records) * scale / len(records),
        spares_needed=setup.hazards.spares_needed(setup.horizon),
        checkpoint_bytes=setup.checkpoints.size,
        checkpoint_stall_s=tally.cadence.stall,
        checkpoint_every_s=every,
        best_checkpoint_every_s=best,
        intervals=tuple(
            Interval(interval, found.mean, found.margin)
            for interval, found in zip(intervals, map(tally.goodput, sweep), strict=True)
        ),
        step_time_s=healthy.step_time_s,
        states=tuple(steps.values()),
        warnings=(
            *caveats(setup, healthy, steps.values(), every, tokens),
            *settings.warnings,
            *healthy.warnings,
        ),
        curves=tuple(map(tally.curve, records[:_RUNS_DRAWN])),
        settings=settings,
        healthy=healthy,
    )


def _job_and_topology(
    workload: Workload | Result, topology: Topology | None, gpus: int | None
) -> tuple[Job, Topology]:
    if isinstance(workload, Result):
        require(topology is None and gpus is None, "workload", "a result has its own topology and gpus")
        return Job(workload.workload, workload.gpus), workload.topology
    job = job_for(workload, gpus)
    return job, topology or own_topology(workload)


def _play_all(
    setup: Setup, groups: list[list[Trial]], workers: Workers, progress: Progress | None
) -> list[list[Record]]:
    trials = list(chain(*groups))
    size = -(-len(trials) // _BATCHES)
    batches = [trials[first : first + size] for first in range(0, len(trials), size)]
    records = chain(*workers.map(partial(play, setup), batches, progress))
    return [list(islice(records, len(group))) for group in groups]


def _simulate_states(
    setup: Setup, healthy: Result, records: Sequence[Record], workers: Workers, progress: Progress | None
) -> dict[State, Step]:
    met = {state for record in records for state in record.kept}
    met |= {State(state.gpus) for state in met}  # to tell what a slow node costs from what shrinking does
    degraded = sorted(met - {State(healthy.gpus)}, key=lambda state: (-state.gpus, state.slow_node))
    require(
        len(degraded) <= _MOST_STATES,
        "recovery.policy",
        f"elastic leads to {len(degraded):,} states to simulate, past the limit of {_MOST_STATES}; "
        "add recovery.spares, or shorten recovery.repair",
    )
    stages = healthy.stages
    busiest = max(range(len(stages)), key=lambda number: stages[number].compute_s)
    job, speed = Job(healthy.workload, healthy.gpus), setup.settings.slow_nodes.speed
    step_in = partial(simulate_state, job, healthy.topology, speed, busiest, setup.hazards.seed)
    whole = Step(healthy.gpus, False, healthy.microbatches, healthy.step_time_s, healthy.fits)
    steps = workers.map(step_in, degraded, progress)
    return {State(healthy.gpus): whole, **dict(zip(degraded, steps, strict=True))}
