"""Which ranks a trace holds, and whether that is too much."""

from collections.abc import Iterable, Sequence
from functools import cache
from operator import index

from clustersim.report.culprits import find_culprits, peers_of, pipeline_of
from clustersim.result.rank import RankResult
from clustersim.result.result import Result
from clustersim.spec.errors import require

MOST_KERNELS = 10_000_000  # over 2 GB of JSON, which is more than a viewer will open
_EVERY_RANK_UP_TO = 128
_CULPRITS_TRACED = 4


def select_ranks(result: Result, asked: Iterable[int] | None, per_rank: bool) -> list[int]:
    kernels = cache(count_kernels)

    def total(ranks: Iterable[int]) -> int:
        return sum(kernels(result.rank(rank)) for rank in ranks)

    if asked is not None:
        ranks = sorted(set(map(index, asked)))
        check_ranks(ranks, result.gpus)
    else:
        *fuller, fewest = _defaults_for_folder(result) if per_rank else _defaults_for_file(result)
        ranks = sorted(next((each for each in fuller if total(each) <= MOST_KERNELS), fewest))

    affordable = MOST_KERNELS // max(total([rank]) for rank in ranks)
    remedy = (
        f"choose at most {affordable:,} of these {len(ranks):,} ranks" if affordable else "lower batch.total"
    )
    require(
        total(ranks) <= MOST_KERNELS,
        "ranks",
        f"the trace would hold {total(ranks):,} kernels, past the limit of {MOST_KERNELS:,}; {remedy}",
    )
    return ranks


def _defaults_for_folder(result: Result) -> list[set[int]]:
    """Fullest first. A stage's own `rank` is its slowest, which a profiler could not know to choose."""
    pipeline = set(pipeline_of(result, 0))
    return [set(range(result.gpus)), pipeline] if result.gpus <= _EVERY_RANK_UP_TO else [pipeline]


def _defaults_for_file(result: Result) -> list[set[int]]:
    """Fullest first: the worst culprit's pipeline and peers, with the next few culprits and then without."""
    if not (culprits := find_culprits(result)):
        return [{stage.rank for stage in result.stages}]
    pipeline = set(pipeline_of(result, culprits[0]))
    affected = pipeline | set(peers_of(result, culprits[0]).values())
    return [affected | set(culprits[:_CULPRITS_TRACED]), affected, pipeline]


def check_ranks(ranks: Sequence[int], gpus: int) -> None:
    require(ranks, "ranks", "a trace needs at least one rank; try 0")
    for rank in min(ranks), max(ranks):
        require(0 <= rank < gpus, "ranks", f"there is no rank {rank} among {gpus} GPUs; use 0 to {gpus - 1}")


def count_kernels(rank: RankResult) -> int:
    return sum(spans for state, _, _, spans, _ in rank.totals if state in ("compute", "transfer"))
