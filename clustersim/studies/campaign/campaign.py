"""`campaign`: check the settings, simulate the runs, time a step in each state that they met, and add up."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice

import numpy as np

from clustersim.formats.loading import load_campaign
from clustersim.hardware.placement import place
from clustersim.plan.grid import Grid
from clustersim.result.result import Result
from clustersim.simulation.simulate import own_topology, simulate
from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.errors import check_seed, require
from clustersim.spec.faults import Faults
from clustersim.spec.job import Job, job_for
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.campaign import caveats
from clustersim.studies.campaign.checkpoints import State, size_checkpoints
from clustersim.studies.campaign.elastic import group_size_of, resized
from clustersim.studies.campaign.estimates import (
    STRESS_RUNS,
    Estimate,
    combined_range,
    estimate,
    stress_factors,
    stress_weights,
)
from clustersim.studies.campaign.failures import FailureModel
from clustersim.studies.campaign.nodes import NodePool
from clustersim.studies.campaign.recovery import RunPlan, RunRecord, Setup, simulate_runs
from clustersim.studies.campaign.result import Accounting, CampaignResult, Interval, Step
from clustersim.studies.campaign.timeline import RunLog, RunTimeline
from clustersim.studies.workers import Progress, Workers

_RUNS_DRAWN = 8  # in the plot of progress
_BATCHES = 32  # a run is too short to be worth a call to a worker
_MOST_STATES = 200

SWEEP = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)  # times the best interval

_MOST_RUNS_IN_SWEEP = 16
_HOPELESS = 1e-4  # a job never finishes if its chance of reaching a checkpoint after a failure is less
_MOST_FAULTS = 5_000_000  # in all runs together: a few minutes, and under a GiB
_FAULTS_IF_HOPELESS = 200  # per run, which is then cut short and scaled up
_SHORTEST_INTERVAL = 1e-3
_HALVINGS = 100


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
    if isinstance(workload, Result):
        require(topology is None and gpus is None, "workload", "a result has its own topology and gpus")
        job, topology = Job(workload.workload, workload.gpus), workload.topology
    else:
        job, topology = job_for(workload, gpus), topology or own_topology(workload)
    setup = _set_up(job, topology, settings, seed)
    workers = Workers(jobs, scheduler, _BATCHES)
    healthy = workload if isinstance(workload, Result) else simulate(workload, topology, gpus=gpus, seed=seed)

    best = _best_interval(setup, healthy.step_time_s)
    every = settings.checkpoint.every or best
    intervals = [best * factor for factor in SWEEP if best * factor >= healthy.step_time_s]
    expected = setup.failure_model.expected(setup.horizon)
    groups = [
        [
            RunPlan(run, every, with_history=run < _RUNS_DRAWN or bool(settings.tokens), with_log=run == 0)
            for run in range(settings.runs)
        ],
        _stress_plans(setup, every),
        *([RunPlan(run, each) for run in range(_runs_in_sweep(settings))] for each in intervals),
    ]
    with workers:
        records, stressed, *sweep = _simulate_groups(setup, groups, workers, progress)
        met = _states_met(chain(records, *sweep), job.gpus)
        require(
            len(met) - 1 <= _MOST_STATES,
            "recovery.policy",
            f"elastic leads to {len(met) - 1:,} states to simulate, past the limit of {_MOST_STATES}; "
            "add recovery.spares, or shorten recovery.repair",
        )
        steps = _simulate_states(setup, healthy, met | _states_met(stressed, job.gpus), workers, progress)

    states = tuple(step for state, step in steps.items() if state in met)
    step_times = {state: step.step_time_s for state, step in steps.items()}
    speed = {state: healthy.step_time_s / seconds for state, seconds in step_times.items()}
    accounting = Accounting(speed, healthy.tokens_per_s, setup.checkpoints.cycle(every), setup.horizon)
    weights = stress_weights(expected, len(records), [each.drawn for each in records + stressed])

    def over_runs(figure: Callable[[RunRecord], float]) -> Estimate:
        return estimate(list(map(figure, records)), list(map(figure, stressed)), weights)

    goodput, never_finishes = over_runs(accounting.goodput), _never_finishes(setup)
    scale = settings.seconds / setup.horizon
    failures = sum((each.failures for each in records), Counter[str]())
    tokens = goodput.mean * settings.seconds * healthy.tokens_per_s
    time_to_tokens = time_range = None
    if settings.tokens and tokens > (settings.tokens if never_finishes else 0):
        # A run does not depend on the step's time, so a longer step is the same as a larger budget.
        time_to_tokens, soonest, latest = (
            over_runs(partial(accounting.time_to, budget, goodput=goodput.mean))
            for step_s in (healthy.step_time_s, *healthy.step_time_range_s)
            for budget in [settings.tokens * (step_s / healthy.step_time_s)]
        )
        by_luck = [time_to_tokens.range] if time_to_tokens.range else []
        time_range = combined_range(time_to_tokens.mean, (soonest.mean, latest.mean), *by_luck)
    first = records[0]
    return CampaignResult(
        gpus=job.gpus,
        runs=settings.runs,
        duration_s=settings.seconds,
        fits=healthy.fits,
        never_finishes=never_finishes,
        goodput=goodput.mean,
        goodput_standard_error=goodput.standard_error,
        goodput_margin=goodput.margin,
        goodput_standard_deviation=goodput.deviation,
        goodput_range=goodput.range,
        tokens=tokens,
        time_to_tokens_s=time_to_tokens.mean if time_to_tokens else None,
        time_to_tokens_margin_s=time_to_tokens.margin if time_to_tokens else None,
        time_to_tokens_range_s=time_range,
        lost_s=accounting.lost(records, scale),
        failures=failures.total() * scale / len(records),
        failures_by_component={name: count * scale / len(records) for name, count in failures.most_common()},
        evictions=sum(each.evictions for each in records) * scale / len(records),
        spares_needed=setup.failure_model.spares_needed(setup.horizon),
        checkpoint_bytes=setup.checkpoints.size,
        checkpoint_stall_s=accounting.cycle.stall,
        checkpoint_every_s=every,
        best_checkpoint_every_s=best,
        intervals=tuple(
            Interval(interval, found.mean, found.margin)
            for interval, group in zip(intervals, sweep, strict=True)
            for found in [estimate(list(map(accounting.goodput, group)))]
        ),
        step_time_s=healthy.step_time_s,
        states=states,
        warnings=(
            *_warnings(setup, healthy, states, every, tokens),
            *caveats.of_margin(goodput, settings.runs, len(stressed)),
            *caveats.of_shrinking(job, states, records),
            *caveats.of_nodes(settings, setup.pool, topology),
            *settings.warnings,
            *healthy.warnings,
        ),
        curves=tuple(map(accounting.curve, records[:_RUNS_DRAWN])),
        first_run=RunTimeline(
            first.log or RunLog(),
            first.history,
            accounting.cycle,
            step_times,
            setup.horizon,
            accounting.goodput(first),
        ),
        idle_hosts_per_node=setup.pool.idle_hosts_per_node,
        settings=settings,
        healthy=healthy,
    )


def _simulate_groups(
    setup: Setup, groups: list[list[RunPlan]], workers: Workers, progress: Progress | None
) -> list[list[RunRecord]]:
    plans = list(chain(*groups))
    size = -(-len(plans) // _BATCHES)
    batches = [plans[first : first + size] for first in range(0, len(plans), size)]
    records = chain(*workers.map(partial(simulate_runs, setup), batches, progress))
    return [list(islice(records, len(group))) for group in groups]


def _stress_plans(setup: Setup, every: float) -> list[RunPlan]:
    """Runs in which one kind of fault is more frequent, numbered after the ordinary ones."""
    settings = setup.settings
    if settings.runs == 1 or _never_finishes(setup):
        return []
    numbers = count(settings.runs)
    return [
        RunPlan(next(numbers), every, with_history=bool(settings.tokens), raised={kind: factor})
        for kind, factor in stress_factors(setup.failure_model.expected(setup.horizon)).items()
        for _ in range(STRESS_RUNS)
    ]


def _states_met(records: Iterable[RunRecord], gpus: int) -> set[State]:
    met = {state for record in records for state in record.kept}
    # Each size without a slow node too, to tell what that costs from what shrinking does.
    return met | {State(state.gpus) for state in met} | {State(gpus)}


def _simulate_states(
    setup: Setup, healthy: Result, states: set[State], workers: Workers, progress: Progress | None
) -> dict[State, Step]:
    degraded = sorted(states - {State(healthy.gpus)}, key=lambda state: (-state.gpus, state.slow_node))
    stages = healthy.stages
    busiest = max(range(len(stages)), key=lambda number: stages[number].compute_s)
    job, speed = Job(healthy.workload, healthy.gpus), setup.settings.slow_nodes.speed
    seed = setup.failure_model.seed
    step_in = partial(_simulate_state, job, healthy.fits, healthy.topology, speed, busiest, seed)
    whole = Step(
        healthy.gpus, False, healthy.microbatches, healthy.step_time_s, healthy.fits, group_size_of(job)
    )
    steps = workers.map(step_in, degraded, progress)
    return {State(healthy.gpus): whole, **dict(zip(degraded, steps, strict=True))}


def _simulate_state(
    job: Job, fits: bool, topology: Topology, speed: float, stage: int, seed: int, state: State
) -> Step:
    """A slow host runs at `speed`, and holds the first rank of that pipeline `stage`."""

    def step_of(job: Job) -> Step:
        faults = Faults()
        if state.slow_node:
            grid, per_node = Grid(job), topology.node.gpus
            node, slot = np.divmod(place(topology, grid.turns(topology.placement.order), seed), per_node)
            host = node * per_node + slot // topology.node.gpus_per_host
            ranks = np.flatnonzero(host == host[grid.ranks_at(stage)[0]])
            faults = Faults(slow_gpus=dict.fromkeys(ranks.tolist(), speed))
        result = simulate(job.workload, topology, gpus=job.gpus, faults=faults, seed=seed)
        return Step(*state, job.microbatches, result.step_time_s, result.fits, group_size_of(job))

    step = step_of(resized(job, state.gpus))
    if (
        fits and not step.fits and step.group_size != group_size_of(job)
    ):  # larger groups hold more activations
        return step_of(resized(job, state.gpus, regroup=False))
    return step


def _set_up(job: Job, topology: Topology, settings: CampaignSettings, seed: int) -> Setup:
    check_seed(seed)
    require(
        settings.recovery.policy != "elastic" or topology.placement.gpus is None,
        "recovery.policy",
        "elastic cannot shrink a job that placement.gpus pins; try spares",
    )
    failures = settings.failures
    require(
        not (
            topology.graph
            and (failures.switches.mtbf or any(i.takes == "switch" for i in failures.replay or ()))
        ),
        "failures.switches",
        "a graph has no leaf switches to fail; use failures.racks, with the nodes that a switch serves",
    )
    pool = NodePool(job, topology, settings)
    failure_model = FailureModel(settings, pool, seed)
    checkpoints = size_checkpoints(job, topology, pool.nodes, settings.checkpoint)
    setup = Setup(settings, failure_model, checkpoints, pool, settings.seconds)
    if _never_finishes(setup):
        setup = replace(setup, horizon=min(setup.horizon, _FAULTS_IF_HOPELESS * failure_model.mtbf()))

    faults = setup.horizon * (1 / failure_model.mtbf() + failure_model.slowdown_rate)
    runs = settings.runs + len(SWEEP) * _runs_in_sweep(settings)
    require(
        faults * runs <= _MOST_FAULTS,
        "runs" if faults * (1 + len(SWEEP)) <= _MOST_FAULTS else "days",
        f"{runs:,} runs (counting those at other intervals) of {faults:,.0f} faults each are past the limit "
        f"of {_MOST_FAULTS:,} faults in all; use fewer runs or days, or check the failure rates' units",
    )
    if settings.recovery.policy == "elastic":
        pool.elastic_size(job.gpus - 1)  # cached now, so that no worker repeats it
    return setup


def _runs_in_sweep(settings: CampaignSettings) -> int:
    """Few are enough for the curve's shape, since every interval meets the same failures."""
    return min(math.ceil(settings.runs / 4), _MOST_RUNS_IN_SWEEP)


def _best_interval(setup: Setup, step_time: float = _SHORTEST_INTERVAL) -> float:
    """The best checkpoint interval, by the closed form: other losses are the same at any interval."""
    checkpoints, checkpoint = setup.checkpoints, setup.settings.checkpoint
    in_memory = checkpoint.mode == "memory"
    mtbf = setup.failure_model.mtbf(only_if_node_stays=in_memory and not checkpoint.peer_copy)
    best = _peak_of_closed_form(mtbf, checkpoints.stall) if math.isfinite(mtbf) else setup.settings.seconds
    if in_memory:  # so that a whole number of them fit between writes to storage
        best = checkpoint.persist_every / max(round(checkpoint.persist_every / best), 1)
    return max(best, checkpoints.background, step_time)


def _peak_of_closed_form(mtbf: float, stall: float) -> float:
    """The T that maximises T / (exp((T + stall) / mtbf) - 1): roughly sqrt(2 x mtbf x stall)."""
    low, high = 0.0, math.nextafter(1, 0)
    for _ in range(_HALVINGS):
        x = (low + high) / 2  # T / mtbf
        still_rising = math.log1p(-x) + x + stall / mtbf > 0
        low, high = (x, high) if still_rising else (low, x)
    return high * mtbf


def _quickest_restart(setup: Setup) -> float:
    restart = setup.settings.restart
    if restart.total is not None:
        return restart.total
    reload = setup.checkpoints.reload(from_memory=setup.settings.checkpoint.mode == "memory")
    reload = reload if restart.reload is None else restart.reload
    return restart.detection + restart.diagnosis + restart.setup + reload


def _never_finishes(setup: Setup, every: float | None = None) -> bool:
    """Whether failures come too fast to restart and reach a checkpoint, by default at the job's interval."""
    if setup.failure_model.replayed:
        return False
    cycle = setup.checkpoints.cycle(every or setup.settings.checkpoint.every or _best_interval(setup))
    uptime_needed = _quickest_restart(setup) + cycle.every + cycle.stall + cycle.usable_after
    return math.exp(-uptime_needed / setup.failure_model.mtbf()) < _HOPELESS


def _warnings(
    setup: Setup, healthy: Result, steps: Iterable[Step], every: float, tokens: float
) -> Iterator[str]:
    """What a reader must know before believing the figures."""
    settings = setup.settings
    if not healthy.fits:
        yield (
            f"the job does not fit in memory: it needs {healthy.required_gib:,.1f} GiB "
            f"of a GPU's {healthy.capacity_gib:,.1f}"
        )
    elif too_few := [step.gpus for step in steps if not step.fits]:
        yield f"the job does not fit in memory once it shrinks to {max(too_few):,} GPUs"
    if _never_finishes(setup):
        best, cycle = _best_interval(setup, healthy.step_time_s), setup.checkpoints.cycle(every)
        remedy = "" if _never_finishes(setup, best) else f"; try a checkpoint every {_seconds(best)}"
        yield (
            f"the job can never finish: it fails every {_seconds(setup.failure_model.mtbf())}, "
            f"faster than it restarts ({_seconds(_quickest_restart(setup))}) and completes a checkpoint "
            f"({_seconds(every + cycle.stall + cycle.usable_after)} more){remedy}"
        )
    elif not tokens:
        yield "no run kept any work: a failure always came before the first checkpoint"
    elif settings.tokens and settings.tokens > tokens:
        yield f"the token budget outlasts the {settings.days:g} days, so its time is extrapolated"
    if setup.horizon < settings.seconds:
        played = _seconds(setup.horizon)
        yield f"only {played} were played: counts are scaled up, but the spares needed are not"
    if every < healthy.step_time_s:
        yield f"checkpoint.every is less than a step's {healthy.step_time_s:.3g} s, which no real job can do"
    yield from caveats.of_replay(settings, setup.pool)


def _seconds(time: float) -> str:
    return f"{time:,.0f} s" if time >= 100 else f"{time:.3g} s"
