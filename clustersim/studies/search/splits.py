"""The ways worth trying to deal a model's layers to pipeline stages."""

from collections.abc import Iterator, Sequence

from clustersim.spec.model import Model
from clustersim.spec.patterns import spell_layout
from clustersim.spec.stages import V_SHAPED
from clustersim.studies.search.layout import Split

_USUAL_CHUNKS = (1, 2, 4)
_MOST_CHUNKS = 16
_ENDS_AS_LAYERS = ((0, 0), (0, 1), (1, 1), (1, 2))  # what the embedding and the head may count as


def chunk_counts(model: Model, ranks: int) -> list[int]:
    """The usual numbers of virtual stages, and any other that gives all inner stages as many layers."""
    slots = [model.layers + model.mtp_layers * (last > 0) + first + last for first, last in _ENDS_AS_LAYERS]
    return [
        chunks
        for chunks in range(1, _MOST_CHUNKS + 1)
        if chunks in _USUAL_CHUNKS or any(count % (ranks * chunks) == 0 for count in slots)
    ]


def balanced_splits(model: Model, ranks: int, schedule: str, chunks: int) -> Iterator[Split]:
    """Stages as even as they can be, with none to a few layers taken off the ends."""
    stages = ranks * chunks
    for first, last in _ENDS_AS_LAYERS if stages > 1 else _ENDS_AS_LAYERS[:1]:
        last += model.mtp_layers * (last > 0)
        share, extra = divmod(model.layers + first + last, stages)
        # Late stages hold the fewest microbatches, so they take what is left over.
        sizes = [share + (stages - 1 - extra <= stage < stages - 1) for stage in range(stages)]
        sizes[0] -= first
        sizes[-1] -= last
        if min(sizes) >= 0 and all(sizes[1:-1]):
            yield spelled(model, ranks, schedule, sizes)


def nearly_even(model: Model, ranks: int) -> Split:
    """Plain 1F1B, which is legal on any number of ranks."""
    share, extra = divmod(model.layers, ranks)
    return spelled(model, ranks, "1f1b", [share + (rank < extra) for rank in range(ranks)])


def spelled(model: Model, ranks: int, schedule: str, sizes: Sequence[int]) -> Split:
    """Stages of these sizes, in the plainest settings that say so."""
    chunks = len(sizes) // ranks
    split = Split(ranks, schedule, chunks if chunks > 1 else None)
    if len(set(sizes)) == 1:
        return split
    if (
        chunks == 1
        and len(set(sizes[1:-1])) <= 1
        and min(sizes) > 0
        and schedule not in (*V_SHAPED, "dualpipe")
    ):
        return split._replace(first_rank_layers=sizes[0], last_rank_layers=sizes[-1])
    return split._replace(layout=spell_layout(sizes, model.mtp_layers))
