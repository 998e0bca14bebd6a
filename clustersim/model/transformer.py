"""A whole model as units, with its parameter and FLOP counts. Layers that are alike are built once."""

from collections.abc import Callable
from typing import NamedTuple

from clustersim.model.linear import column_linear, join_columns
from clustersim.model.pointwise import add, norm, transform
from clustersim.model.pytorch import checkpoint_by_operation
from clustersim.model.routing import route_tokens
from clustersim.model.sublayers import Site, Sublayer, sublayers_at
from clustersim.model.tape import Parameter, Tape, Tensor, Unit
from clustersim.model.vocabulary import embed, load_batch, predict
from clustersim.spec.number_formats import NumberFormat
from clustersim.spec.stages import Stage
from clustersim.spec.workload import Workload


class LayerKind(NamedTuple):
    """All that can make one layer's operations differ from another's."""

    sublayers: tuple[Sublayer, ...]
    quantised: NumberFormat | None
    recomputes: frozenset[str]
    mtp_depth: int  # 0 for a decoder layer


class Transformer:
    def __init__(self, workload: Workload, seed: int = 0, any_layout: bool = False) -> None:
        """With `any_layout`, the device's FP8 GEMMs need no transposed operands."""
        self.workload, narrow = workload, workload.precision.quantised
        self.quantised = narrow and narrow.for_gemms(any_layout)
        self.routing = route_tokens(workload, seed)
        first = Tape(workload)
        last = Tape(workload, self.quantised if workload.precision.fp8_head else None)
        self.hidden_bytes = workload.local_tokens * workload.model.hidden * first.width
        self._layers: dict[LayerKind, Unit] = {}
        self.embedding = Unit("embedding", first, 0, lambda _: _load_and_embed(first))
        self.head = Unit(
            "head", last, self.hidden_bytes * (1 + workload.model.mtp_layers), lambda x: predict(last, x)
        )

    def count_parameters(self) -> tuple[int, int]:
        """All parameters, and those that one token uses. Tied weights count once, and padding not at all."""
        workload, model = self.workload, self.workload.model
        expert_ways = workload.expert_tensor * workload.parallel.expert
        ways = {"none": 1, "tensor": workload.parallel.tensor, "expert": expert_ways}
        weights = [each for unit in self._units() for each in unit.parameters if not each.borrowed]
        total = model.vocab * model.hidden * (1 if model.tied_embeddings else 2)
        total += sum(
            each.elements * ways[each.split] for each in weights if each.role not in ("embedding", "head")
        )
        routed = sum(each.elements * expert_ways for each in weights if each.split == "expert")
        return total, total - routed + (routed * model.moe.top_k // model.moe.experts if model.moe else 0)

    def count_elements(self, wanted: Callable[[Parameter], bool]) -> int:
        """Of some of the parameters, on all GPUs of a replica together."""
        parallel = self.workload.parallel
        ways = {"none": 1, "tensor": parallel.tensor, "expert": self.workload.expert_tensor * parallel.expert}
        return sum(
            p.elements * ways[p.split]
            for unit in self._units()
            for p in unit.parameters
            if wanted(p) and not p.borrowed
        )

    def flops_per_token(self, attention_share: float = 1.0) -> float:
        """As Megatron logs them: two for each multiply-add, and twice as many backward as forward.

        `attention_share` is the sum of packed documents' squares, over that of their sequences'.
        """
        return 6 * sum(unit.multiply_adds - (1 - attention_share) * unit.in_scores for unit in self._units())

    def built(self) -> tuple[Unit, ...]:
        """The distinct units that have been asked for."""
        return (self.embedding, *self._layers.values(), self.head)

    def _units(self) -> list[Unit]:
        model = self.workload.model
        everything = Stage(range(model.layers + model.mtp_layers), range(0), True, True)
        return [self.embedding, *self.layers(everything), self.head]

    def layers(self, stage: Stage, pipeline_rank: int = 0, expert_rank: int = 0) -> list[Unit]:
        """A stage's decoder and MTP layers, as one GPU runs them."""
        numbers = (*stage.layers, *stage.mtp_layers)
        return [self._layer(self._kind(number, pipeline_rank, expert_rank)) for number in numbers]

    def _kind(self, number: int, pipeline_rank: int, expert_rank: int) -> LayerKind:
        workload, recompute = self.workload, self.workload.recompute
        layers = workload.model.layers
        is_recomputed = (
            recompute.mode == "selective"
            and (recompute.only_layers is None or number in recompute.only_layers)
            and (recompute.only_ranks is None or pipeline_rank in recompute.only_ranks)
        )
        sublayers = sublayers_at(Site(workload, number, self.routing.get(number), expert_rank))
        modules = frozenset[str](recompute.modules if is_recomputed else ())
        return LayerKind(
            sublayers,
            None if workload.stays_unquantised(number) else self.quantised,
            modules.difference(*(sublayer.not_recomputed() for sublayer in sublayers)),
            max(0, number - layers + 1),
        )

    def _layer(self, kind: LayerKind) -> Unit:
        if (unit := self._layers.get(kind)) is None:
            tape = Tape(self.workload, kind.quantised, kind.recomputes)
            function = _mtp_layer if kind.mtp_depth else _decoder_layer
            input_bytes = self.hidden_bytes * max(1, kind.mtp_depth)
            unit = self._layers[kind] = Unit("layer", tape, input_bytes, lambda x: function(tape, x, kind))
            if kind.mtp_depth > 1 and self.workload.model.mtp_repeated:
                unit.parameters = tuple(each._replace(borrowed=True) for each in unit.parameters)
        return unit


def _load_and_embed(tape: Tape) -> Tensor:
    batch = load_batch(tape)
    out = embed(tape)
    tape.hold(batch)
    return out


def _decoder_layer(tape: Tape, x: Tensor, kind: LayerKind) -> Tensor:
    if "ops" in kind.recomputes:
        plain = kind._replace(recomputes=frozenset())
        return checkpoint_by_operation(tape, x, lambda: _decoder_layer(tape, x, plain))
    for sublayer in kind.sublayers:
        x = sublayer.run(tape, x)
    return x


def _mtp_layer(tape: Tape, x: Tensor, kind: LayerKind) -> Tensor:
    """`x` stacks the hidden states of every depth so far, and the output stacks one more for the head."""
    workload, hidden = tape.workload, tape.workload.model.hidden
    size = x.bytes // kind.mtp_depth
    # Megatron counts its three norms, but in a hybrid neither them nor the projection.
    tape.count(3 * hidden if workload.model.pattern is None else -2 * hidden**2)
    previous = norm(tape, "MTP hidden norm", transform(tape, "MTP split", x, size), hidden)
    ahead = norm(tape, "MTP embedding norm", embed(tape), hidden)
    joined = transform(tape, "MTP concatenation", add(tape, "MTP join", previous, ahead), 2 * size)
    projected = column_linear(tape, "MTP projection", joined, 2 * hidden, hidden)
    if workload.parallel.tensor > 1:
        projected = join_columns(tape, "MTP projection", projected)
    out = _decoder_layer(tape, projected, kind)

    def backward(gradient: Tensor) -> None:
        tape.map("MTP stack backward", [gradient], dx := x.gradient(), dout := out.gradient())
        tape.give(x, dx)
        tape.give(out, dout)

    tape.map("MTP stack", [x, out], stacked := Tensor("hidden states", x.bytes + size))
    return tape.on_backward(stacked, backward)
