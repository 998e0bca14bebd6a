"""Which ranks a trace holds, and whether that is too much."""

from collections.abc import Iterable, Sequence
from operator import index

from clustersim.result.rank import RankResult
from clustersim.result.result import Result
from clustersim.spec.errors import require

MOST_KERNELS = 10_000_000  # over 2 GB of JSON, which is more than a viewer will open
_EVERY_RANK_UP_TO = 64


def select_ranks(result: Result, asked: Iterable[int] | None, per_rank: bool) -> list[int]:
    if asked is not None:
        ranks = sorted(set(map(index, asked)))
    elif per_rank and result.gpus <= _EVERY_RANK_UP_TO:
        ranks = list(range(result.gpus))
    else:
        ranks = [stage.rank for stage in result.stages]
    check_ranks(ranks, result.gpus)

    timelines = [result.rank(rank) for rank in ranks]
    counts = {timeline: count_kernels(timeline) for timeline in set(timelines)}
    total, affordable = sum(counts[timeline] for timeline in timelines), MOST_KERNELS // max(counts.values())
    remedy = (
        f"choose at most {affordable:,} of these {len(ranks):,} ranks" if affordable else "lower batch.total"
    )
    require(
        total <= MOST_KERNELS,
        "ranks",
        f"the trace would hold {total:,} kernels, past the limit of {MOST_KERNELS:,}; {remedy}",
    )
    return ranks


def check_ranks(ranks: Sequence[int], gpus: int) -> None:
    require(ranks, "ranks", "a trace needs at least one rank; try 0")
    for rank in min(ranks), max(ranks):
        require(0 <= rank < gpus, "ranks", f"there is no rank {rank} among {gpus} GPUs; use 0 to {gpus - 1}")


def count_kernels(rank: RankResult) -> int:
    return sum(spans for state, _, _, spans, _ in rank.totals if state in ("compute", "transfer"))
