"""A stage's passes on one GPU: its units in order, transformed by full recompute and offload."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clustersim.model.groups import on_group
from clustersim.model.tape import HIDDEN, Parameter, Phase, Unit
from clustersim.ops.steps import Allocate, Steps, blocking
from clustersim.spec.workload import Workload


@dataclass(frozen=True)
class Checkpointed:
    """Layers that keep only the first one's input, and run forward again before they run backward."""

    units: tuple[Unit, ...]
    ways: int  # ranks that the kept input is split across
    stops_early: bool = False

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(parameter for unit in self.units for parameter in unit.parameters)

    @property
    def saved_bytes(self) -> int:
        return self.units[0].input_bytes // self.ways

    @property
    def offloaded_bytes(self) -> int:
        return 0

    def steps(self, phase: Phase) -> Steps:
        first, *others = self.units
        shard = Allocate("split checkpoint", "activations", self.saved_bytes)
        if phase == "forward":
            start = first.steps("checkpoint") if self.ways == 1 else (shard, *first.steps("no grad"))
            return start + _chained(others, "no grad")
        backward = _chained(self.units[::-1], phase)
        if phase == "weight gradient":
            return backward
        regather: Steps = ()
        if self.ways > 1:
            regather = (
                Allocate(HIDDEN, "activations", first.input_bytes),
                *blocking(on_group("checkpoint", "all_gather", "tp", first.input_bytes)),
                shard.freed(),
            )
        unused_output = Allocate(HIDDEN, "activations", -self.units[-1].output_bytes)
        last = self.units[-1].steps("needed recompute" if self.stops_early else "recompute")
        return (*regather, *_chained(self.units[:-1], "recompute"), *last, *backward, unused_output)


def _chained(units: tuple[Unit, ...] | list[Unit], phase: Phase) -> Steps:
    return tuple(step for unit in units for step in unit.steps(phase))


class Module(NamedTuple):
    """A unit, or a checkpointed group of them: what is gathered, reduced and offloaded together."""

    work: Unit | Checkpointed
    parameters: tuple[Parameter, ...]  # those that it is the first on this GPU to use
    layer: int | None  # its first layer's place in the chunk; None for the embedding and the head

    @property
    def is_head(self) -> bool:
        return isinstance(self.work, Unit) and self.work.name == "head"

    def is_among(self, leading_layers: int) -> bool:
        return self.layer is not None and self.layer < leading_layers


@dataclass(frozen=True, eq=False)
class Chunk:
    stage: int
    modules: tuple[Module, ...]
    units: tuple[Unit, ...]

    @property
    def parameters(self) -> list[Parameter]:
        return [parameter for module in self.modules for parameter in module.parameters]

    @property
    def holds_word_embedding(self) -> bool:
        return any(parameter.role == "embedding" for parameter in self.parameters)


def build_chunk(
    workload: Workload, stage: int, rank: int, units: list[Unit], has_embedding: bool, earlier_layers: int = 0
) -> Chunk:
    """This GPU's earlier chunks have `earlier_layers`, and with `has_embedding` the word embedding."""
    recompute = workload.recompute
    layers = [unit for unit in units if unit.name == "layer"]
    works: list[tuple[Unit | Checkpointed, int | None]] = [(unit, place) for place, unit in enumerate(layers)]
    if recompute.mode == "full" and (recompute.only_ranks is None or rank in recompute.only_ranks):
        ways = workload.parallel.tensor if recompute.distribute_saved else 1
        size, every = (recompute.layers if recompute.method == "uniform" else 1), recompute.layers
        starts = {
            "uniform": range(0, len(layers), size),
            "block": range(min(every, len(layers))),
            "interval": range((-earlier_layers - 1) % every, len(layers), every),
        }[recompute.method]
        for start in reversed(starts):
            group = Checkpointed(tuple(layers[start : start + size]), ways, workload.stops_recompute_early)
            works[start : start + size] = [(group, start)]
    before = [(unit, None) for unit in units if unit.name == "embedding"]
    after = [(unit, None) for unit in units if unit.name == "head"]

    modules = []
    for work, place in (*before, *works, *after):
        own = []
        for parameter in work.parameters:
            if not (parameter.borrowed or (parameter.role == "embedding" and has_embedding)):
                own.append(parameter)
            has_embedding |= parameter.role == "embedding"
        modules.append(Module(work, tuple(own), place))
    return Chunk(stage, tuple(modules), tuple(units))


def build_chunks(
    workload: Workload, rank: int, stages: Sequence[int], units: Sequence[Sequence[Unit]]
) -> dict[int, Chunk]:
    """All of one GPU's chunks, by stage."""
    chunks: dict[int, Chunk] = {}
    layers = 0
    for stage, own in zip(stages, units, strict=True):
        has_embedding = any(chunk.holds_word_embedding for chunk in chunks.values())
        chunks[stage] = build_chunk(workload, stage, rank, list(own), has_embedding, layers)
        layers += sum(unit.name == "layer" for unit in own)
    return chunks
