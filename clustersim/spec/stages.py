"""Which layers each pipeline stage holds."""

from dataclasses import dataclass

from clustersim.spec.actions import parse_row, parts
from clustersim.spec.checks import divisors, nearest, require_divides_all
from clustersim.spec.errors import InputError, require
from clustersim.spec.patterns import expand_layout
from clustersim.spec.workload import Workload

V_SHAPED = ("zbv", "dualpipev")
INTERLEAVED = ("interleaved", "zb_interleaved")


@dataclass(frozen=True)
class Stage:
    """A run of layers that a microbatch passes through on one rank. MTP layers number after the decoder's."""

    layers: range
    mtp_layers: range
    embedding: bool
    loss: bool


def split_layers(workload: Workload) -> tuple[Stage, ...]:
    """The stages in the order that a microbatch meets them."""
    model, pipeline = workload.model, workload.pipeline
    count = _stage_count(workload)
    by_rank = pipeline.first_rank_layers is not None or pipeline.last_rank_layers is not None
    as_layers = pipeline.embedding_as_layer or pipeline.loss_as_layer
    require(
        by_rank + as_layers + (pipeline.layout is not None) <= 1,
        "pipeline.layout" if pipeline.layout is not None else "pipeline.embedding_as_layer",
        "a layout, first or last rank layers, and counting the embedding or loss as a layer exclude one "
        "another; keep one",
    )
    mtp = [0] * (count - 1) + [model.mtp_layers]
    if pipeline.layout is not None:
        decoders, mtp = _from_layout(workload, expand_layout(pipeline.layout), count)
    else:
        decoders = _from_rank_counts(workload, count) if by_rank else _evenly(workload, count)

    stages, next_layer, next_mtp = [], 0, model.layers
    for index in range(count):
        layers = range(next_layer, next_layer + decoders[index])
        mtp_layers = range(next_mtp, next_mtp + mtp[index])
        stages.append(Stage(layers, mtp_layers, embedding=index == 0, loss=index == count - 1))
        next_layer, next_mtp = layers.stop, mtp_layers.stop
    return tuple(stages)


def even_chunk_counts(workload: Workload) -> set[int]:
    """The values of `pipeline.chunks` that split a rank's layers evenly and suit the schedule."""
    counts = divisors(_slots(workload) // workload.parallel.pipeline)
    return counts - {1} if workload.pipeline.schedule in INTERLEAVED else counts


def even_rank_counts(workload: Workload, chunks: int) -> set[int]:
    """The values of `parallel.pipeline` that split the layers evenly and suit the schedule."""
    slots, schedule = _slots(workload), workload.pipeline.schedule
    counts = {ranks for ranks in divisors(slots) if slots % (ranks * chunks) == 0}
    if schedule == "dualpipe":
        return {ranks for ranks in counts if ranks % 2 == 0}
    return counts if schedule in ("1f1b", "gpipe") and chunks == 1 else counts - {1}


def _slots(workload: Workload) -> int:
    """The layers to split, with the embedding and the loss if they count as such."""
    return workload.model.layers + workload.pipeline.embedding_as_layer + workload.pipeline.loss_as_layer


def _stage_count(workload: Workload) -> int:
    pipeline, ranks = workload.pipeline, workload.parallel.pipeline
    if pipeline.actions is not None:
        named = {
            action.stage for row in pipeline.actions for entry in parse_row(row) for action in parts(entry)
        }
        require(named, "pipeline.actions", "has no passes; write a row per rank, such as 0F0,0B0")
        require(
            len(named) == max(named) + 1,
            "pipeline.actions",
            f"names stage {max(named)} but only {len(named)} stages; number them from 0 without gaps",
        )
        require(pipeline.chunks is None, "pipeline.chunks", "follows from pipeline.actions; set it to null")
        return len(named)
    chunks = pipeline.chunks or (2 if pipeline.schedule in V_SHAPED else None)
    if chunks is None and pipeline.layout is not None:
        chunks = -(-len(expand_layout(pipeline.layout)) // ranks)
    return ranks * (chunks or 1)


def _evenly(workload: Workload, count: int) -> list[int]:
    pipeline, slots = workload.pipeline, _slots(workload)
    if slots % count:
        raise _uneven_split(workload, slots, count)
    decoders = [slots // count] * count
    decoders[0] -= pipeline.embedding_as_layer
    decoders[-1] -= pipeline.loss_as_layer
    return decoders


def _uneven_split(workload: Workload, slots: int, count: int) -> InputError:
    """The remedies are another number of stages, or a layout with as many that is nearly even."""
    model, pipeline, ranks = workload.model, workload.pipeline, workload.parallel.pipeline
    chunks = count // ranks
    if pipeline.schedule == "custom":
        key, counts = "pipeline.actions", ""
    elif slots % ranks == 0 and pipeline.schedule not in V_SHAPED:
        key, counts = "pipeline.chunks", nearest(even_chunk_counts(workload), chunks)
    else:
        key, counts = "parallel.pipeline", nearest(even_rank_counts(workload, chunks), ranks)
    share, extra = divmod(model.layers, count)
    runs = ((share + 1, extra), (share, count - extra - 1))
    leading = "".join(f"({'t' * size}|)*{times}" for size, times in runs if times)
    remedy = f"set pipeline.layout to 'E{leading}t*{share}{'m' * model.mtp_layers}L'"
    if slots > model.layers:
        remedy = f"stop counting the embedding and loss as layers and {remedy}"
    if counts:
        remedy = f"try {counts}, or {remedy}"
    return InputError(key, f"{slots} layers do not split evenly into {count} stages; {remedy}")


def _from_rank_counts(workload: Workload, count: int) -> list[int]:
    pipeline, ranks, layers = workload.pipeline, workload.parallel.pipeline, workload.model.layers
    first, last = pipeline.first_rank_layers, pipeline.last_rank_layers
    key = "pipeline.first_rank_layers" if last is None else "pipeline.last_rank_layers"
    require(ranks > 1, key, "needs parallel.pipeline above 1; set it to null")
    require(
        pipeline.schedule not in (*V_SHAPED, "dualpipe", "custom"),
        key,
        f"a {pipeline.schedule} rank holds stages from both ends; use pipeline.layout",
    )
    others = ranks - (first is not None) - (last is not None)
    left = layers - (first or 0) - (last or 0)
    if left < 0 or (left % others if others else left):
        room = layers - ((first or 0) if last is not None else 0)
        works = f"try {room - others * min(layers // ranks, room // max(others, 1))}" if room >= 0 else ""
        raise InputError(
            key if room >= 0 else "pipeline.first_rank_layers",
            f"leaves {left} of {layers} layers for the other {others} ranks, which must share them evenly; "
            + (works or f"try {layers // ranks}"),
        )
    per_rank = [left // max(others, 1)] * ranks
    per_rank[0] = per_rank[0] if first is None else first
    per_rank[-1] = per_rank[-1] if last is None else last
    chunks = count // ranks
    require_divides_all(
        "pipeline.chunks", chunks, {f"rank {rank}'s layers": held for rank, held in enumerate(per_rank)}
    )
    return [held // chunks for held in per_rank] * chunks


def _from_layout(workload: Workload, stages: list[str], count: int) -> tuple[list[int], list[int]]:
    model, key, letters = workload.model, "pipeline.layout", "".join(stages)
    require(
        len(stages) == count,
        key,
        f"has {len(stages)} stages, but {workload.parallel.pipeline} pipeline ranks and this schedule need "
        f"{count}; add or remove a |",
    )
    require(stages[0][:1] == "E" and letters.count("E") == 1, key, "must begin with its only E, as in Et|tL")
    require(stages[-1][-1:] == "L" and letters.count("L") == 1, key, "must end with its only L, as in Et|tL")
    for letter, setting, wanted in (("t", "layers", model.layers), ("m", "mtp_layers", model.mtp_layers)):
        require(
            letters.count(letter) == wanted,
            key,
            f"has {letters.count(letter)} of {letter}, but model.{setting} is {wanted}; write {wanted}",
        )
    require("mt" not in letters, key, "every m must follow the last t, as in Et|tmL")
    require(sum("m" in stage for stage in stages) <= 1, key, "must keep every m in one stage, as in Et|tmmL")
    return [stage.count("t") for stage in stages], [stage.count("m") for stage in stages]
