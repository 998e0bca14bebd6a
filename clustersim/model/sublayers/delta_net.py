"""The gated delta net (arXiv:2412.06464), as ssm/gated_delta_net in Megatron-LM runs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from clustersim.model.linear import column_linear, row_linear
from clustersim.model.pointwise import Cost, gated, norm, split, transform
from clustersim.model.recurrent import convolution, trade
from clustersim.model.sublayers import Site, Sublayer
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.kernels import Roofline
from clustersim.spec.checks import require_divides
from clustersim.spec.constants import constant
from clustersim.spec.errors import require
from clustersim.spec.model import GatedDeltaNet, Model
from clustersim.spec.workload import Workload

# The timings are 0.23, 0.33 and 0.47 ms forward, for 8, 16 and 32 heads and 8,192 tokens.
_CHUNK, _CALLS, _EFFICIENCY, _HALF_SPEED_HEADS, _BACKWARD_COST = constant(
    "kernels",
    (64, 6, 0.78, 16, 3),
    "the delta rule takes chunks of {} tokens in {} kernels, and reaches up to {:.0%} of its roofline, or "
    "half of that with {} heads in a microbatch; its backward costs {} forwards",
    "flash-linear-attention's timings on H200, QwenLM/FlashQLA",
    lambda w: w.model.delta_net,
)


@dataclass(frozen=True)
class DeltaNet(Sublayer):
    letter, norm_name = "*", "attention norm"
    adds_bias = True  # it has none

    net: GatedDeltaNet

    @classmethod
    def at(cls, site: Site) -> Self | None:
        model = site.workload.model
        return (
            cls(model.delta_net) if model.delta_net and _layers(model, model.delta_net)[site.layer] else None
        )

    @classmethod
    def tensor_splits(cls, workload: Workload) -> Mapping[str, int]:
        net = workload.model.delta_net
        return {"model.delta_net.key_heads": net.key_heads} if net else {}

    @classmethod
    def check(cls, workload: Workload) -> None:
        net, parallel = workload.model.delta_net, workload.parallel
        is_listed = "gdn_norm_out" in workload.recompute.modules
        require(net or not is_listed, "recompute.modules", "gdn_norm_out needs model.delta_net; remove it")
        if net:
            places = zip(_layers(workload.model, net), workload.model.blocks(), strict=True)
            is_used = any(chosen and "*" in letters for chosen, letters in places)
            require(is_used, "model.delta_net.layers", "names no layer with attention to replace; name one")
            require_divides("model.delta_net.key_heads", net.key_heads, "the value heads", net.value_heads)
            local = net.key_heads // parallel.tensor
            require_divides("parallel.context", parallel.context, "each GPU's delta-net key heads", local)

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        workload, net, hidden = tape.workload, self.net, tape.workload.model.hidden
        ways, keys, values = (
            workload.parallel.tensor,
            net.key_heads * net.key_dim,
            net.value_heads * net.value_dim,
        )
        tape.count(net.conv_kernel * (2 * keys + values) + 4 * values * net.value_dim)  # as Megatron does
        tape.parameter(Parameter("convolution", (net.conv_kernel, (2 * keys + values) // ways), "tensor"))
        tape.parameter(Parameter("A and dt bias", (2, net.value_heads // ways), "tensor"))
        wide = column_linear(tape, "delta net in", x, hidden, 2 * (keys + values + net.value_heads))

        column = workload.tokens * tape.width
        gate, wide = split(
            tape, "gate", trade(tape, wide, {"delta net input": wide.bytes}), column * values // ways
        )
        qk, rest = split(tape, "queries and keys", self._convolve(tape, wide), column * 2 * keys // ways)
        qk = norm(tape, "L2 norm", qk, net.key_dim, gains=0)
        if (copies := net.value_heads // net.key_heads) > 1:
            qk = transform(tape, "query and key copy", qk, qk.bytes * copies, Cost(calls=2))
        out = self._delta_rule(tape, qk, rest, gate.bytes)

        def finish() -> Tensor:
            y = gated(tape, "delta net gate", norm(tape, "delta net norm", out, net.value_dim), gate)
            return trade(tape, y, {"delta net output": y.bytes})

        y = tape.module("gdn_norm_out", finish, keep_output=False)
        return row_linear(tape, "delta net out", y, values, hidden)

    def _convolve(self, tape: Tape, x: Tensor) -> Tensor:
        def backward(gradient: Tensor) -> None:
            kernel = convolution(tape, x.bytes, self.net.conv_kernel, backward=True)
            tape.run(kernel, [gradient, x], dx := x.gradient())
            tape.give(x, dx)

        tape.run(convolution(tape, x.bytes, self.net.conv_kernel), [x], y := x.like("convolution output"))
        return tape.on_backward(y, backward)

    def _delta_rule(self, tape: Tape, qk: Tensor, rest: Tensor, out_bytes: int) -> Tensor:
        """`rest` is the values, with each head's decay and step size."""
        workload, key, value = tape.workload, self.net.key_dim, self.net.value_dim
        rows = out_bytes // (tape.width * value)  # one for each token and head
        flops = rows * (6 * key * value + 2 * _CHUNK * (3 * key + 2 * value))
        states = rows * key * value // _CHUNK
        # Besides q, k, v and the output: w, u, the corrected v, the inverse and the states, written and read.
        traffic = tape.width * (rows * (4 * key + 6 * value + 2 * _CHUNK) + 2 * states)
        # A head's chunks follow one another, so only more heads or more sequences fill the GPU.
        heads = rows / workload.batch.sequence
        efficiency = _EFFICIENCY * heads / (heads + _HALF_SPEED_HEADS)
        rule = Roofline("delta rule", flops, traffic, efficiency, published=True, calls=_CALLS)

        def backward(gradient: Tensor) -> None:
            cost = _BACKWARD_COST * flops, _BACKWARD_COST * traffic
            kernel = Roofline("delta rule backward", *cost, efficiency, published=True, calls=2 * _CALLS)
            both = tape.tensor("chunk states and their gradients", 2 * states)
            tape.run(
                kernel, [gradient, qk, rest, inverse], dqk := qk.gradient(), drest := rest.gradient(), both
            )
            tape.give(qk, dqk)
            tape.give(rest, drest)

        out, inverse = Tensor("delta rule output", out_bytes), tape.tensor("chunk inverses", rows * _CHUNK)
        tape.run(rule, [qk, rest], out, inverse, tape.tensor("chunk states", states))
        return tape.on_backward(out, backward)


def _layers(model: Model, net: GatedDeltaNet) -> tuple[bool, ...]:
    return model.chosen(net.layers, "model.delta_net.layers")
