"""What stages cost at the least, summed from the same units, blocks and prices that a simulation uses."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

from clustersim.model.tape import Phase, Unit
from clustersim.model.transformer import Transformer
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import count_starts
from clustersim.plan.chunk import Checkpointed, Chunk, Module, build_chunk
from clustersim.plan.memory import Allocator
from clustersim.plan.outline import FORWARDS, Work
from clustersim.plan.passes import in_series, pass_rows
from clustersim.plan.sharding import Sharding
from clustersim.simulation.floors import Floors, Price
from clustersim.spec.stages import Stage
from clustersim.spec.workload import Workload

# Units are named by numbers that mean the same in every shape: a layer by that of the first like it.
EMBEDDING, HEAD = -1, -2
Names = tuple[int, ...]

_PHASES: dict[Work, Phase] = {
    Work.FORWARD: "forward",
    Work.BACKWARD: "backward",
    Work.INPUT_GRADIENT: "input gradient",
    Work.WEIGHT_GRADIENT: "weight gradient",
    Work.MERGED_FORWARD: "forward",
    Work.MERGED_BACKWARD: "backward",
}
_MERGED = (Work.MERGED_FORWARD, Work.MERGED_BACKWARD)


class Cost(NamedTuple):
    seconds: float = 0.0
    rise: float = 0.0  # the most bytes that it adds at any point
    change: float = 0.0  # and what it has added by its end
    # The seconds that kernels may hide, but that add up on the host or on a stream of transfers.
    issuing: float = 0.0
    tokens: float = 0.0
    weights: float = 0.0
    expert_weights: float = 0.0


class Units:
    """A model's units in one shape, as the first GPU of an expert group runs them."""

    def __init__(self, workload: Workload, seed: int) -> None:
        transformer, model = Transformer(_on_ranks(workload, 1), seed), workload.model
        self.hidden_bytes = transformer.hidden_bytes
        layers = transformer.layers(Stage(range(model.layers + model.mtp_layers), range(0), False, False))
        self.layer_names: Names = tuple(map(layers.index, layers))
        self.pattern = str(self.layer_names)  # as a key, whose hash Python keeps
        self._units = {EMBEDDING: transformer.embedding, HEAD: transformer.head} | dict(enumerate(layers))
        # At the far end of a pipeline, the head loads its own batch.
        self._far_head = cache(lambda: Transformer(_on_ranks(workload, 2), seed).head)
        self.collectives = cache(self._find_collectives)

    def named(self, names: Iterable[int], pipelined: bool) -> list[Unit]:
        return [self._far_head() if name == HEAD and pipelined else self._units[name] for name in names]

    def _find_collectives(self, unit: Unit) -> list[Collective]:
        return list(count_starts([unit.steps("forward"), unit.steps("backward")]))


def _on_ranks(workload: Workload, ranks: int) -> Workload:
    return workload.model_copy(update={"parallel": workload.parallel.model_copy(update={"pipeline": ranks})})


class Run(NamedTuple):
    """Like pieces that follow one another in a chunk."""

    names: Names  # of each piece's units
    is_checkpointed: bool
    place: int | None  # in the chunk, as far as offload tells places apart


Runs = list[tuple[Run, int]]


def runs_of(workload: Workload, names: Names, units: list[Unit]) -> Runs:
    """A stage's pieces under this workload's recompute, which are the same in every shape."""
    name_of, offload = dict(zip(units, names, strict=True)), workload.offload
    offloaded = max(offload.activation_layers, offload.weight_layers)
    pieces = [
        Run(
            tuple(name_of[unit] for unit in (work.units if isinstance(work, Checkpointed) else [work])),
            isinstance(work, Checkpointed),
            None if place is None else min(place, offloaded),
        )
        for work, _, place in build_chunk(workload, 0, 0, units, has_embedding=False).modules
    ]
    return [(run, len(list(alike))) for run, alike in groupby(pieces)]


class Costs:
    """The passes of one set of units, under the sharding and overlaps of one workload."""

    def __init__(self, units: Units, sharding: Sharding, floors: Floors, price: Price) -> None:
        self._units, self._sharding, self._floors, self._price = units, sharding, floors, price
        self._piece = cache(self._find_piece)

    def of_stage(self, runs: Runs, work: Work) -> Cost:
        seconds = rise = level = issuing = tokens = weights = expert_weights = 0.0
        for run, count in runs if work in FORWARDS else reversed(runs):
            piece = self._piece(run, work)
            rise = max(rise, level + piece.rise + max(0.0, (count - 1) * piece.change))
            level += count * piece.change
            seconds += count * piece.seconds
            issuing += count * piece.issuing
            tokens += count * piece.tokens
            weights += count * piece.weights
            expert_weights += count * piece.expert_weights
        # Merged passes take turns, so neither rises from where the other began or ended.
        return Cost(
            seconds, 0.0 if work in _MERGED else rise, level, issuing, tokens, weights, expert_weights
        )

    def _find_piece(self, run: Run, work: Work) -> Cost:
        overlap, phase = self._sharding.workload.overlap, _PHASES[work]
        if work == Work.MERGED_BACKWARD and overlap.delay_wgrad:
            phase = "delayed backward"
        cost = self._alone(run, phase, work in _MERGED)
        if run.names == (HEAD,) and "backward" in phase and overlap.defer_embedding_wgrad:
            deferred = self._alone(run, "input gradient", work in _MERGED)
            return Cost(*map(min, cost, deferred)) if overlap.deferral_limit else deferred
        return cost

    def _alone(self, run: Run, phase: Phase, is_merged: bool) -> Cost:
        """As a chunk of its own, a piece brings along its share of ZeRO's and offload's transfers."""
        data, pipelined = self._sharding.data, self._sharding.workload.parallel.pipeline > 1
        units = tuple(self._units.named(run.names, pipelined))
        piece = Module(Checkpointed(units, ways=1) if run.is_checkpointed else units[0], (), run.place)
        steps = in_series(pass_rows(Chunk(0, (piece,), units), phase, self._sharding, {}, {}, phase))

        def is_hidden(collective: Collective) -> bool:
            if collective.axis == "data":
                return (
                    data.overlap_param_gather if collective.kind == "all_gather" else data.overlap_grad_reduce
                )
            return collective.axis == "host" or (is_merged and collective.exchanges_tokens)

        seconds, issuing, hidden = self._floors.run(steps, self._price, is_hidden)
        tokens = hidden.get("ep") or hidden.get("expert_tp_ep", 0.0)
        sharded = (hidden.get(group, 0.0) for group in ("dp_cp", "expert_dp"))
        return Cost(seconds, *Allocator().swing(steps), issuing, tokens, *sharded)
