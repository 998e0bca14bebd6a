"""`advise`: the few changes of settings that would help a job most, each one simulated.

No change alters the model, the global batch or the precision.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from clustersim.engine.record import DeadlockError
from clustersim.formats.frameworks import keeps_framework
from clustersim.formats.loading import overridden_workload
from clustersim.formats.megatron.writer import changed_flags
from clustersim.formats.settings import value_at
from clustersim.result.bottleneck import find_bottleneck, mean_split
from clustersim.result.result import Result
from clustersim.result.timeline import figures_of
from clustersim.simulation.simulate import simulate
from clustersim.spec.checks import default_of, divisors
from clustersim.spec.errors import InputError, UnusedSettingError
from clustersim.spec.faults import Faults
from clustersim.spec.fields import as_typed
from clustersim.spec.job import Job, fewest_gpus
from clustersim.spec.patterns import spell_layout
from clustersim.spec.rules import idle_settings
from clustersim.spec.stages import even_chunk_counts, split_layers
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.gaps import is_within_error
from clustersim.studies.search.space import balanced_splits
from clustersim.studies.workers import Progress, Workers

NOTABLE_GAIN = 0.002
_MOST_SIMULATED, _MOST_SUGGESTED = 8, 5
_DEEPER_PIPELINES = 4  # sizes to try for a job that does not fit

# Rough shares of a part of the step that a change can win back. They decide only what is worth simulating.
_MOST, _SOME, _LITTLE = 0.8, 0.3, 0.03
_ROUND_ROBIN = ("1f1b", "interleaved", "gpipe", "zb_h1", "zb_interleaved")  # stage s is on rank s % ranks
_NO_ENDS = dict.fromkeys(("pipeline.embedding_as_layer", "pipeline.loss_as_layer"), False)


@dataclass(frozen=True)
class Suggestion:
    """One change, made alone. The flags are None if Megatron cannot run the job, before it or after."""

    change: str
    set_args: str  # to add to the command line, quoted for a shell
    megatron_set: str | None
    megatron_remove: str | None
    step_time_s: float
    speedup: float  # the step as it is, over this one
    required_gib: float
    step_time_range_s: tuple[float, float]
    tight: bool
    within_error: bool  # its step cannot be told apart from the job's as it is


@dataclass(frozen=True)
class Advice:
    """`to_dict` gives what `clustersim run --advice --json` prints."""

    result: Result
    suggestions: tuple[Suggestion, ...]  # fastest first, and all of them fit
    simulated: int

    def to_dict(self) -> dict[str, Any]:
        suggestions = [figures_of(each) for each in self.suggestions]
        return self.result.to_dict() | {"advice": suggestions, "advice_simulated": self.simulated}


class _Candidate(NamedTuple):
    summary: str
    settings: dict[str, str]
    workload: Workload
    kind: str = ""


class _Outcome(NamedTuple):
    step_time_s: float
    step_time_range_s: tuple[float, float]
    required_gib: float
    tight: bool


def advise(result: Result, *, jobs: int | None = None, progress: Progress | None = None) -> Advice:
    """Simulate the few changes that suit where a step's time went, and keep those that gain and fit.

    For a job that does not fit, they are changes that save memory, and those that make it fit are kept.
    """
    # If the job does not fit, any change may be the one that makes it, so all are simulated.
    candidates = list(islice(_candidates(result), _MOST_SIMULATED if result.fits else None))
    evaluate = partial(_evaluate, result.topology, result.gpus, result.faults, result.seed)
    with Workers(jobs, calls=len(candidates)) as workers:
        outcomes = workers.map(evaluate, [each.workload for each in candidates], progress)
    pairs = [(each, ran) for each, ran in zip(candidates, outcomes, strict=True) if ran]
    best_of_kind: dict[str, tuple[_Candidate, _Outcome]] = {}
    for each, ran in sorted(pairs, key=lambda pair: (pair[1].tight, pair[1].step_time_s)):
        best_of_kind.setdefault(each.kind or each.summary, (each, ran))
    fitting = [_suggest(result, *pair) for pair in pairs if pair in best_of_kind.values()]
    helpful = [each for each in fitting if each.speedup >= 1 + NOTABLE_GAIN or not result.fits]
    helpful.sort(key=lambda each: each.step_time_s)
    return Advice(result, tuple(helpful[:_MOST_SUGGESTED]), len(candidates))


def _candidates(result: Result) -> Iterator[_Candidate]:
    """The changes that are legal, and do something that no earlier one does."""
    workload, notable_s = result.workload, NOTABLE_GAIN * result.step_time_s
    worthwhile = (change for change in for_speed(result) if change.at_stake_s >= notable_s)
    tried, idle = [workload.model_dump()], set(idle_settings(workload))
    for summary, settings, _, kind in worthwhile if result.fits else _for_memory(result):
        try:
            candidate = _applied(workload, summary, settings)._replace(kind=kind)
            Job(candidate.workload, result.gpus)
        except InputError:
            continue
        if not keeps_framework(result.workload, candidate.workload):
            continue
        whole = candidate.workload.model_dump()
        newly_idle = set(idle_settings(candidate.workload)) - idle
        if whole not in tried and not any(f"{key} has no" in each for key in settings for each in newly_idle):
            tried.append(whole)
            yield candidate


def _applied(workload: Workload, summary: str, settings: dict[str, object]) -> _Candidate:
    """Other settings that the change leaves with nothing to act on go back to their defaults."""
    now = workload.model_dump()
    typed = {key: as_typed(value) for key, value in settings.items() if value != value_at(now, key)}
    try:
        return _Candidate(summary, typed, overridden_workload(workload, typed))
    except UnusedSettingError as error:
        if error.key in settings:
            raise
        return _applied(workload, summary, settings | {error.key: default_of(workload, error.key)[0]})


def _evaluate(
    topology: Topology, gpus: int, faults: Faults, seed: int, workload: Workload
) -> _Outcome | None:
    """None unless it runs and fits."""
    try:
        result = simulate(workload, topology, gpus=gpus, faults=faults, seed=seed)
    except (InputError, DeadlockError):
        return None
    outcome = _Outcome(result.step_time_s, result.step_time_range_s, result.required_gib, result.tight)
    return outcome if result.fits else None


def _suggest(result: Result, candidate: _Candidate, outcome: _Outcome) -> Suggestion:
    summary, settings, workload, _ = candidate
    set_args = " ".join(f"--set {shlex.quote(f'{key}={value}')}" for key, value in settings.items())
    to_set, to_remove = changed_flags(result.workload, workload) or (None, None)
    return Suggestion(
        change=summary,
        set_args=set_args,
        megatron_set=to_set,
        megatron_remove=to_remove,
        speedup=result.step_time_s / outcome.step_time_s,
        within_error=is_within_error(result, outcome),
        **outcome._asdict(),
    )


# The changes to choose from


class Change(NamedTuple):
    """A change that might help. `advise` drops those that are illegal or already made."""

    summary: str
    settings: dict[str, object]
    at_stake_s: float = 0.0
    kind: str = ""  # of changes that differ only in a size, the best alone is suggested


def for_speed(result: Result) -> list[Change]:
    """Changes that might shorten the step, those with the most time at stake first."""
    stages = result.stages
    compute = defaultdict(float, mean_split([stage.compute_by_kind_s for stage in stages]))
    exposed = defaultdict(float, mean_split([stage.exposed_by_axis_s for stage in stages]))
    idle = mean_split([stage.idle_by_cause_s for stage in stages])
    if (bottleneck := find_bottleneck(result)).cause == "host":  # which also makes other stages wait
        idle = {"host": bottleneck.seconds, "pipeline": sum(idle.values()) - bottleneck.seconds}
    changes = [
        *_for_compute(result, compute, idle["host"]),
        *_for_communication(result, exposed, idle["host"]),
        *_for_bubble(result, idle["pipeline"], exposed["pipeline"]),
    ]
    if result.packing and result.data_parallel > 1:
        changes.append(Change("Balance the replicas", {"batch.balance": True}, _MOST * result.packing.lost_s))
    return sorted(changes, key=lambda change: -change.at_stake_s)


def _for_memory(result: Result) -> Iterator[Change]:
    workload, recompute = result.workload, result.workload.recompute
    zero, micro, tensor = workload.data_parallel.zero, workload.batch.micro, workload.parallel.tensor
    if tensor > 1:
        yield Change("Use sequence parallelism", {"parallel.sequence": True})
    if zero == 0 and result.data_parallel * workload.parallel.context > 1:
        yield Change("Shard the optimizer state (ZeRO-1)", {"data_parallel.zero": 1})
    yield Change("Use the smallest microbatch", _microbatch(result, 1))
    if micro > 2:
        yield Change("Halve the microbatch", _microbatch(result, micro // 2))
    yield Change("Fuse the loss", {"fusion.cross_entropy": "te"})
    if workload.fusion.attention == "unfused":
        yield Change("Fuse attention", {"fusion.attention": "auto"})
    if recompute.mode != "full":
        already = recompute.modules if recompute.mode == "selective" else ()
        modules = tuple(dict.fromkeys((*already, "moe" if workload.model.moe else "mlp")))
        yield Change("Recompute the MLPs", {"recompute.mode": "selective", "recompute.modules": modules})
        yield Change("Recompute half of the layers", _half_recomputed(workload))
    full: dict[str, object] = {"recompute.mode": "full", "recompute.method": "uniform", "recompute.layers": 1}
    yield Change("Recompute every layer", full)
    yield Change("Recompute every layer, in the smallest microbatch", full | _microbatch(result, 1))
    if result.data_parallel > 1:
        yield Change("Double tensor parallelism", _tensor(result, 2 * tensor) | {"parallel.sequence": True})
        yield Change("Shard the weights too (ZeRO-3)", {"data_parallel.zero": 3})
        everything = full | _microbatch(result, 1) | {"data_parallel.zero": 3}
        yield Change("Recompute every layer, and shard the weights too", everything)
    thrifty = _microbatch(result, 1) | {"data_parallel.zero": max(zero, 1)}
    for ranks, split in islice(_deeper_pipelines(result), _DEEPER_PIPELINES):
        deeper = f"Use {ranks} pipeline ranks"
        yield Change(deeper, split, kind="pipeline")
        yield Change(f"{deeper}, in the smallest microbatch with ZeRO", split | thrifty, kind="thrifty")
        yield Change(f"{deeper}, and recompute every layer", split | thrifty | full, kind="recomputed")


def _deeper_pipelines(result: Result) -> Iterator[tuple[int, dict[str, object]]]:
    """The larger sizes that the GPUs allow, with as many chunks and the layers split evenly again."""
    workload, now = result.workload, len(result.stages)
    model, schedule = workload.model, workload.pipeline.schedule
    for ranks in sorted(divisors(result.gpus * now // fewest_gpus(workload))):
        if now < ranks <= model.layers and schedule != "custom":
            chunks = min(len(split_layers(workload)) // now, model.layers // ranks)
            keys = next(balanced_splits(model, ranks, schedule, chunks))._asdict()
            settings = {"parallel.pipeline": keys.pop("ranks"), "batch.total": result.global_batch}
            yield ranks, settings | _NO_ENDS | {f"pipeline.{key}": value for key, value in keys.items()}


def _for_compute(result: Result, compute: dict[str, float], host: float) -> Iterator[Change]:
    workload, small = result.workload, compute["memory_bound"] + host
    fusions = ["activation", "norm", "bias_dropout", "grad_accumulation"]
    fusions += ["rope"] * (workload.model.positions == "rope")
    fusions += ["permute", "router"] * (workload.model.moe is not None)
    yield Change("Fuse the small kernels", {f"fusion.{name}": True for name in fusions}, _SOME * small)
    yield Change("Fuse the loss", {"fusion.cross_entropy": "te"}, _SOME * small)
    yield Change("Use the device's fastest attention", {"fusion.attention": "auto"}, _SOME * small)
    yield Change("Group the experts' GEMMs", {"experts.grouped_gemm": True}, _SOME * compute["gemm"])
    yield Change("Skip the checks for NaN", {"framework.nan_check": False}, _SOME * host)
    if not workload.framework.cuda_graphs:  # no graph can hold the experts' wait for token counts
        scopes = ("attn", "moe_router", "moe_preprocess") if workload.model.moe else ("full",)
        yield Change("Replay the layers from CUDA graphs", {"framework.cuda_graphs": scopes}, _MOST * host)
    larger = _microbatch(result, 2 * workload.batch.micro)
    yield Change("Double the microbatch", larger, _LITTLE * compute["gemm"] + _MOST * host)
    yield Change("Recompute nothing", {"recompute.mode": "none"}, compute["recompute"])
    if workload.recompute.mode == "full" and workload.recompute.method == "uniform":
        yield Change(
            "Recompute only half of the layers", _half_recomputed(workload), compute["recompute"] / 2
        )


def _for_communication(result: Result, exposed: dict[str, float], host: float) -> Iterator[Change]:
    workload = result.workload
    tensor, data, expert = (_MOST * exposed[axis] for axis in ("tensor", "data", "expert"))
    overlapped: dict[str, object] = {"parallel.sequence": True, "overlap.tensor": True}
    yield Change("Overlap tensor-parallel communication", overlapped, tensor)
    yield Change("Use sequence parallelism", {"parallel.sequence": True}, _SOME * tensor)
    yield Change("Halve tensor parallelism", _tensor(result, workload.parallel.tensor // 2), tensor)

    zero = workload.data_parallel.zero
    overlapped = {"data_parallel.overlap_grad_reduce": True, "data_parallel.overlap_param_gather": zero > 0}
    yield Change("Overlap data-parallel communication", overlapped, data)
    yield Change("Shard the optimizer state alone (ZeRO-1)", {"data_parallel.zero": 1}, data)
    for exchange, words in (("ring", "in a ring"), ("all_to_all", "by all-to-all")):
        settings: dict[str, object] = {"parallel.context_exchange": exchange}
        yield Change(f"Exchange context {words}", settings, _MOST * exposed["context"])

    yield Change("Dispatch tokens with DeepEP", {"experts.dispatcher": "deepep"}, expert + _SOME * host)
    yield Change("Dispatch tokens by all-to-all", {"experts.dispatcher": "alltoall"}, _SOME * expert)
    yield Change("Overlap all-to-alls with another pass", {"overlap.experts": True}, expert)
    yield Change("Overlap all-to-alls with shared experts", {"overlap.shared_experts": True}, _SOME * expert)
    yield Change("Overlap all-to-alls with weight gradients", {"overlap.delay_wgrad": True}, _SOME * expert)


def _for_bubble(result: Result, bubble: float, sends: float) -> Iterator[Change]:
    workload, ranks = result.workload, len(result.stages)
    if ranks == 1:
        return
    chunks, schedule = len(split_layers(workload)) // ranks, workload.pipeline.schedule
    for more in sorted(count for count in even_chunk_counts(workload) if count > chunks)[:2]:
        yield Change(f"Use {more} virtual stages", {"pipeline.chunks": more}, bubble * (1 - chunks / more))
    if fewer := max((count for count in even_chunk_counts(workload) if count < chunks), default=0):
        yield Change("Use fewer virtual stages", {"pipeline.chunks": fewer}, _SOME * sends)
    yield Change("Halve the microbatch", _microbatch(result, workload.batch.micro // 2), bubble / 2)
    yield Change("Defer the head's weight gradient", {"overlap.defer_embedding_wgrad": True}, _SOME * bubble)
    yield Change("Overlap sends in warm-up and drain", {"pipeline.overlap_warmup": True}, _SOME * sends)
    if workload.pipeline.overlap is False:
        yield Change("Overlap sends with compute", {"pipeline.overlap": True}, _MOST * sends)
    if schedule in ("1f1b", "interleaved", "gpipe"):
        zero_bubble: dict[str, object] = {"pipeline.schedule": "zb_h1" if chunks == 1 else "zb_interleaved"}
        yield Change("Use a zero-bubble schedule", zero_bubble, _SOME * bubble)
    if schedule in _ROUND_ROBIN:
        yield from _balanced(result)


def _balanced(result: Result) -> Iterator[Change]:
    """Moves layers, one at a time, from the rank that computes most to the one that computes least."""
    stages, ranks = split_layers(result.workload), len(result.stages)
    layers, busy = [len(stage.layers) for stage in stages], [stage.compute_s for stage in result.stages]
    busiest_s, layer_s = max(busy), min(each.compute_s / each.layers for each in result.stages if each.layers)
    while max(busy) - min(busy) > (1 + _LITTLE) * layer_s:
        giver, taker = busy.index(max(busy)), busy.index(min(busy))
        source = max(reversed(range(giver, len(stages), ranks)), key=layers.__getitem__)
        if not layers[source]:
            break
        layers[source] -= 1
        layers[min(range(taker, len(stages), ranks), key=layers.__getitem__)] += 1
        busy[giver], busy[taker] = busy[giver] - layer_s, busy[taker] + layer_s

    settings: dict[str, object] = {
        "pipeline.layout": spell_layout(layers, result.workload.model.mtp_layers),
        **dict.fromkeys(("pipeline.first_rank_layers", "pipeline.last_rank_layers")),
        **_NO_ENDS,
    }
    yield Change("Balance the layers between stages", settings, busiest_s - max(busy))


def _half_recomputed(workload: Workload) -> dict[str, object]:
    half = max(len(stage.layers) for stage in split_layers(workload)) // 2
    return {"recompute.mode": "full", "recompute.method": "block", "recompute.layers": half}


# A global batch that is unset follows the microbatch and the replicas, so these two pin it.


def _tensor(result: Result, size: int) -> dict[str, object]:
    return {"parallel.tensor": size, "batch.total": result.global_batch}


def _microbatch(result: Result, size: int) -> dict[str, object]:
    changed = size != result.workload.batch.micro
    return {"batch.micro": size, "batch.total": result.global_batch} if changed else {}
