"""A whole model as units. Layers that are alike are built once and shared."""

from typing import NamedTuple

from clustersim.model.attention import attention
from clustersim.model.dispatch import ExpertLoad
from clustersim.model.feed_forward import mixture, mlp
from clustersim.model.linear import column_linear, join_columns
from clustersim.model.pointwise import add, norm, residual, transform
from clustersim.model.routing import route_tokens
from clustersim.model.tape import Tape, Tensor
from clustersim.model.unit import Unit
from clustersim.model.vocabulary import embed, load_batch, predict
from clustersim.spec.stages import Stage
from clustersim.spec.training import DTYPE_BYTES
from clustersim.spec.workload import Workload


class LayerKind(NamedTuple):
    """All that can make one layer's operations differ from another's."""

    window: int | None
    fp8: bool
    recomputed: frozenset[str]
    load: ExpertLoad | None
    mtp_depth: int  # 0 for a decoder layer


class Transformer:
    def __init__(self, workload: Workload, seed: int = 0) -> None:
        self.workload = workload
        self.routing = route_tokens(workload, seed)
        self.hidden_bytes = (
            workload.local_tokens * workload.model.hidden * DTYPE_BYTES[workload.precision.dtype]
        )
        self._windows = workload.model.windows()
        self._layers: dict[LayerKind, Unit] = {}
        first, last = Tape(workload), Tape(workload)
        self.embedding = Unit("embedding", first, 0, lambda _: _load_and_embed(first))
        self.head = Unit(
            "head", last, self.hidden_bytes * (1 + workload.model.mtp_layers), lambda x: predict(last, x)
        )

    def layers(self, stage: Stage, pipeline_rank: int = 0, expert_rank: int = 0) -> list[Unit]:
        """A stage's decoder and MTP layers, as one GPU runs them."""
        numbers = (*stage.layers, *stage.mtp_layers)
        return [self._layer(self._kind(number, pipeline_rank, expert_rank)) for number in numbers]

    def _kind(self, number: int, pipeline_rank: int, expert_rank: int) -> LayerKind:
        workload, precision, recompute = self.workload, self.workload.precision, self.workload.recompute
        layers = workload.model.layers
        fp8 = precision.fp8 != "none" and (
            number >= layers or precision.first_layers_bf16 <= number < layers - precision.last_layers_bf16
        )
        chosen = (
            recompute.mode == "selective"
            and (recompute.only_layers is None or number in recompute.only_layers)
            and (recompute.only_ranks is None or pipeline_rank in recompute.only_ranks)
        )
        modules: set[str] = set(recompute.modules if chosen else ())
        load = None
        if routing := self.routing.get(number):
            ways, threshold = workload.expert_tensor, recompute.token_threshold or -1
            received = routing.received(expert_rank) * ways
            load = ExpertLoad(routing.sent, received, routing.shares, routing.copies_held[expert_rank])
            if received <= threshold:
                modules -= {"experts", "moe_act"}
            # Repeating the whole block repeats its collectives, so the group must decide as one.
            if routing.most_received * ways <= threshold:
                modules -= {"moe"}
        return LayerKind(self._windows[number], fp8, frozenset(modules), load, max(0, number - layers + 1))

    def _layer(self, kind: LayerKind) -> Unit:
        if kind not in self._layers:
            tape = Tape(self.workload, kind.fp8)
            function = _mtp_layer if kind.mtp_depth else _decoder_layer
            input_bytes = self.hidden_bytes * max(1, kind.mtp_depth)
            self._layers[kind] = Unit("layer", tape, input_bytes, lambda x: function(tape, x, kind))
        return self._layers[kind]


def _load_and_embed(tape: Tape) -> Tensor:
    batch = load_batch(tape)
    out = embed(tape)
    tape.hold(batch)
    return out


def _decoder_layer(tape: Tape, x: Tensor, kind: LayerKind) -> Tensor:
    model, recomputed = tape.workload.model, kind.recomputed
    separate_norms = tape.workload.framework.layers == "local"

    def normed(name: str, source: Tensor, stands_alone: bool) -> Tensor:
        # Transformer Engine folds a norm into the linear layer after it, where it cannot be recomputed.
        if "layernorm" in recomputed and (stands_alone or separate_norms):
            return tape.recomputed(lambda: norm(tape, name, source, model.hidden), keep_output=False)
        return norm(tape, name, source, model.hidden)

    attended = attention(tape, normed("attention norm", x, model.mla is not None), kind.window, recomputed)
    middle = residual(tape, attended, x)

    if (moe := model.moe) is None or (load := kind.load) is None:

        def dense() -> Tensor:
            return mlp(tape, normed("MLP norm", middle, stands_alone=False), model.ffn_size)

        return residual(tape, tape.recomputed(dense) if "mlp" in recomputed else dense(), middle)

    tokens = normed("MLP norm", middle, stands_alone=True)

    def sparse() -> Tensor:
        return mixture(tape, tokens, moe, load, recomputed)

    return residual(tape, tape.recomputed(sparse) if "moe" in recomputed else sparse(), middle)


def _mtp_layer(tape: Tape, x: Tensor, kind: LayerKind) -> Tensor:
    """`x` stacks the hidden states of every depth so far, and the output stacks one more for the head."""
    workload, hidden = tape.workload, tape.workload.model.hidden
    size = x.bytes // kind.mtp_depth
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
