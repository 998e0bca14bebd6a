"""`simulate_failure`: a rank dies within a step, and the job notices, restarts and redoes what it lost.

The engine runs the failed step and the load. The waits between them are a campaign's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from numbers import Integral

from clustersim.engine.inputs import Progress
from clustersim.engine.run import Engine, check_engine
from clustersim.formats.conversion import with_unit
from clustersim.formats.loading import load_campaign
from clustersim.ops.steps import Programs
from clustersim.plan.loading import loading_programs
from clustersim.result.failure import Failure, Internals, Phase, Survivor, find_survivor
from clustersim.result.peers import peers_of, pipeline_of
from clustersim.result.result import Result
from clustersim.result.timeline import Timeline
from clustersim.simulation.cluster import Halt
from clustersim.simulation.run import Options, collector_paused, run_once
from clustersim.simulation.simulate import simulate
from clustersim.spec.campaign import CampaignSettings
from clustersim.spec.checks import default_of
from clustersim.spec.errors import InputError, require
from clustersim.spec.faults import Faults
from clustersim.spec.job import job_for
from clustersim.spec.topology import Topology
from clustersim.spec.units import TIME
from clustersim.spec.workload import Workload
from clustersim.studies.campaign.campaign import campaign
from clustersim.studies.campaign.checkpoints import Checkpoints, size_checkpoints

_STEPS_HALTED = 4  # moves no result: every rank has blocked by the end of the next step
_ROUNDING = 1e-9  # so that lost work of exactly n steps is not taken to fall short of them
_ANY_LENGTH = {"days": 1, "runs": 1}  # a campaign must have one, but its best interval does not depend on it
_WAITS = {"time-out": "detection", "diagnosis": "diagnosis", "reschedule": "reschedule", "setup": "setup"}
_RATES = ("failures.gpu_mtbf", "failures.components")


@collector_paused()
def simulate_failure(
    workload: Workload | Result,
    topology: Topology | None = None,
    *,
    rank: int,
    at: float | str,
    settings: CampaignSettings | Mapping[str, object] | None = None,
    gpus: int | None = None,
    fold: bool = True,
    engine: Engine = "auto",
    progress: Progress | None = None,
) -> Failure:
    """Simulate the death of `rank` at a time within a step, in seconds or as "3 s", and the recovery.

    `settings` are a campaign's, or overrides such as `{"restart.detection": "10 s"}`. For a step with other
    faults or another seed, pass its `Result` as the workload. The other arguments are those of `simulate`.
    """
    check_engine(engine)
    given, unused = read_settings(settings)
    if isinstance(workload, Result):
        require(topology is None and gpus is None, "workload", "a result has its own topology and gpus")
        died_at, result = check_death(rank, at, workload.gpus), workload
    else:
        died_at = check_death(rank, at, job_for(workload, gpus).gpus)
        result = simulate(workload, topology, gpus=gpus, fold=fold, engine=engine, progress=progress)
    step = result.step_time_s
    require(
        died_at < step,
        "fail",
        f"the step is over at {step:.4g} s, before {died_at:g} s; try {rank}={step / 2:.2g}s",
    )

    options = Options(result.seed, fold, progress=progress, engine=engine)
    halt = Halt(int(rank), died_at, died_at + _STEPS_HALTED * step)
    nodes = _count_nodes(result)
    checkpoints = size_checkpoints(result.internals.plan.job, result.topology, nodes, given.checkpoint)
    from_peer = given.checkpoint.mode == "memory" and given.checkpoint.peer_copy and nodes > 1
    load = _load(result, checkpoints.size, options) if given.restart.reload is None else None
    run = Internals(_run_halted(result, halt, options), halt.end, load)

    every = given.checkpoint.every or _best_interval(result, given)
    cycle = checkpoints.cycle(every)
    # On average a failure comes half-way between two checkpoints, and the latest may not be usable yet.
    age = (
        every / 2 + cycle.usable_after if from_peer else every * cycle.stored_one_in / 2 + cycle.stored_after
    )
    lost_steps = int(age / step + _ROUNDING)
    lost_work = lost_steps * step + died_at

    lengths = {name: getattr(given.restart, key) for name, key in _WAITS.items()}
    if load is None:
        lengths["reload"] = given.restart.reload
    else:
        lengths |= {"read": checkpoints.to_peer if from_peer else checkpoints.to_storage, "load": load.end_s}
    # A checkpoint that falls due among the redone steps stalls them.
    lengths["redo"] = cycle.elapsed(lost_steps * step) + died_at
    edges = list(accumulate(lengths.values(), initial=0.0))
    phases = tuple(map(Phase, lengths, edges, edges[1:]))
    return Failure(
        rank=halt.rank,
        died_at_s=died_at,
        detected_s=phases[0].end_s,
        resumed_s=phases[-1].start_s,
        caught_up_s=phases[-1].end_s,
        lost_steps=lost_steps,
        lost_work_s=lost_work,
        checkpoint_every_s=every,
        checkpoint_bytes=checkpoints.size,
        phases=phases,
        peers=_peers(result, run, halt, phases[0].end_s),
        assumptions=tuple(_name_assumptions(result, given, checkpoints, every, age, from_peer)),
        result=replace(result, warnings=(*result.warnings, *given.warnings, *unused)),
        internals=run,
    )


def check_death(rank: int, at: float | str, gpus: int) -> float:
    """Gives the time in seconds."""
    is_rank = isinstance(rank, Integral) and not isinstance(rank, bool) and 0 <= rank < gpus
    require(is_rank, "fail", f"there is no rank {rank!r} among {gpus} GPUs; use 0 to {gpus - 1}")
    try:
        seconds = TIME.parse(at)
    except ValueError as error:
        raise InputError("fail", str(error)) from None
    require(seconds >= 0, "fail", f"the time counts from the start of the step, so it cannot be {at}")
    return seconds


def read_settings(
    settings: CampaignSettings | Mapping[str, object] | None,
) -> tuple[CampaignSettings, list[str]]:
    """Also gives a warning for each setting that only a campaign has a use for."""
    if isinstance(settings, CampaignSettings):
        given, needed = settings, {"days"}
    else:
        given, needed = (
            load_campaign(overrides={"days": 1, **(settings or {})}),
            {"days"} - set(settings or ()),
        )
    require(
        given.restart.total is None,
        "restart.total",
        "cannot be put on a timeline; set its parts, such as restart.detection and restart.setup",
    )
    used = ("restart.", "checkpoint.", "warnings", *needed, *_RATES * (given.checkpoint.every is None))
    changed = (
        ".".join(key.split(".")[:2])
        for key, _ in CampaignSettings.keys_and_fields()
        if not key.startswith(used)
    )
    return given, [
        f"campaign.{key} has no effect on one failure"
        for key in dict.fromkeys(changed)
        if default_of(given, key)[1]
    ]


def _run_halted(result: Result, halt: Halt, options: Options) -> Timeline:
    """If the rank dies after the step's last reduction, other replicas go on into the next step."""
    ran = result.internals.timeline.internals

    def run(programs: Programs) -> Timeline:
        return run_once(programs, result.topology, ran.gpu_of_rank, result.faults, options, halt)

    timeline = run(ran.programs)
    if all(each.end_s >= halt.end for each in timeline.internals.results):
        return timeline
    twice = [replace(each, tasks=each.tasks * 2) for each in ran.programs.distinct]
    return run(Programs(twice, ran.programs.of_rank))


def _load(result: Result, size: int, options: Options) -> Timeline:
    lasting = result.faults.model_copy(update={"windows": ()})
    programs, gpus = (
        loading_programs(result.internals.plan, size),
        result.internals.timeline.internals.gpu_of_rank,
    )
    return run_once(programs, result.topology, gpus, lasting, options._replace(host=False, progress=None))


def _count_nodes(result: Result) -> int:
    ran = result.internals.timeline.internals
    return len(set(ran.network_use.network.node_of[ran.gpu_of_rank].tolist()))


def _best_interval(result: Result, given: CampaignSettings) -> float:
    rates = {key.removeprefix("failures.") for key in _RATES}
    own = given.model_dump(include={"checkpoint": True, "failures": rates}, exclude_unset=True)
    settings = CampaignSettings.from_dict(own | _ANY_LENGTH)
    return campaign(result, settings=settings, jobs=1).best_checkpoint_every_s


def _peers(result: Result, run: Internals, halt: Halt, detected_s: float) -> tuple[Survivor, ...]:
    relations: dict[int, str] = {}
    for rank in pipeline_of(result, halt.rank):
        if rank == halt.rank:
            relations |= {peer: axis for axis, peer in peers_of(result, rank).items()}
        else:
            relations[rank] = "pipeline"
    run.halted.internals.keep_spans([halt.rank, *relations])
    return tuple(find_survivor(run, rank, halt.start, detected_s, how) for rank, how in relations.items())


def _name_assumptions(
    result: Result,
    given: CampaignSettings,
    checkpoints: Checkpoints,
    every: float,
    age: float,
    from_peer: bool,
) -> Iterator[str]:
    fields = dict(CampaignSettings.keys_and_fields())

    def named(section: str, *names: str) -> str:
        own = getattr(given, section)
        return ", ".join(
            f"{section}.{name} {with_unit(getattr(own, name), fields[f'{section}.{name}'])} "
            f"({'set' if name in own.model_fields_set else 'default'})"
            for name in names
        )

    yield f"the time-out counts from the death: {named('restart', 'detection')}"
    yield f"a healthy node takes the dead one's place: {named('restart', 'diagnosis', 'reschedule', 'setup')}"
    if given.restart.reload is not None:
        yield f"the reload takes {named('restart', 'reload')}"
    else:
        source = (
            "a peer's memory, at the rate of the NICs"
            if from_peer
            else f"storage: {named('checkpoint', 'storage_bandwidth', 'node_bandwidth')}"
        )
        yield f"read: the hosts take equal parts of {checkpoints.size / 1e9:,.1f} GB from {source}"
        yield "load: each GPU copies its part from its host, and replicas gather what they share (simulated)"
    if given.checkpoint.every is None:
        failures = given.failures
        rates = (
            "the failure rates set" if failures.gpu_mtbf or failures.components else "Llama 3's failure rates"
        )
        stall = f"a stall of {checkpoints.stall:,.4g} s"
        interval = f"checkpoint.every {every:,.1f} s (the best for {stall} and {rates})"
    else:
        interval = named("checkpoint", "every")
    persists = ["persist_every"] * (given.checkpoint.mode == "memory" and not from_peer)
    yield f"{interval}, {named('checkpoint', 'mode', *persists)}"
    yield f"the last usable checkpoint has its mean age, {age:,.1f} s, rounded down to whole steps (assumed)"
    with_faults = ", its faults included" * (result.faults != Faults())
    yield f"each redone step takes as long as this one{with_faults}: there is no warm-up (assumed)"
