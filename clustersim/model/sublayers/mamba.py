"""Mamba-2 (arXiv:2405.21060), as ssm/mamba_mixer.py in Megatron-LM runs it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from clustersim.model.linear import column_linear, row_linear
from clustersim.model.pointwise import norm, transform
from clustersim.model.recurrent import convolution, trade
from clustersim.model.sublayers import Site, Sublayer
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.kernels import Roofline
from clustersim.spec.checks import idle_without, only_with, require_divides
from clustersim.spec.constants import constant
from clustersim.spec.errors import require
from clustersim.spec.model import Mamba, Model
from clustersim.spec.workload import Workload

# The timings are 0.72 and 1.42 ms, for 128 and 256 heads and 8,192 tokens.
_EFFICIENCY, _CALLS = constant(
    "kernels",
    (0.47, 5),
    "Mamba's scan reaches {:.0%} of its roofline, in {} kernels",
    "forward timings on B200, ai-dynamo/aiconfigurator",
    lambda w: w.model.has("M"),
)
_BACKWARD_COST, _BACKWARD_CALLS = constant(
    "kernels", (2.75, 12), "its backward costs {} forwards, in {} kernels", when=lambda w: w.model.has("M")
)


@dataclass(frozen=True)
class MambaMixer(Sublayer):
    letter, norm_name = "M", "Mamba norm"
    scope = "mamba"
    adds_bias = True  # it has none

    mamba: Mamba
    heads: int

    @classmethod
    def at(cls, site: Site) -> Self:
        return cls(*_sizes(site.workload.model))

    @classmethod
    def tensor_splits(cls, workload: Workload) -> Mapping[str, int]:
        return {"model.mamba.groups": _sizes(workload.model)[0].groups} if workload.model.has("M") else {}

    @classmethod
    def check(cls, workload: Workload) -> None:
        model, tensor, context = workload.model, workload.parallel.tensor, workload.parallel.context
        only_with(model.has("M"), "M in model.pattern", workload, "model.mamba")
        if not model.has("M"):
            return
        mamba, heads = _sizes(model)
        if mamba.heads is None:
            require_divides("model.mamba.head_dim", mamba.head_dim, "twice model.hidden", 2 * model.hidden)
        require_divides("model.mamba.groups", mamba.groups, "Mamba's heads", heads)
        require_divides("parallel.context", context, "each GPU's Mamba heads", heads // tensor)
        groups = mamba.groups // tensor
        require(
            max(groups, context) % min(groups, context) == 0,
            "parallel.context",
            f"{context} must divide each GPU's Mamba groups ({groups}), or be a multiple; try {groups}",
        )

    @classmethod
    def warnings(cls, workload: Workload) -> Iterator[str]:
        model = workload.model
        keys = ("model.bias", *["fusion.bias_dropout"] * (not model.hidden_dropout))
        yield from idle_without(set(model.blocks()) != {"M"}, "a layer other than Mamba", workload, *keys)

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        workload, mamba, hidden = tape.workload, self.mamba, tape.workload.model.hidden
        ways, ranks = workload.parallel.tensor, workload.parallel.context
        inner, shared = self.heads * mamba.head_dim, mamba.groups * mamba.state_dim
        # Megatron counts 7 FLOPs for each element of the state, and takes the inner size for twice hidden.
        tape.count(7 * hidden * mamba.state_dim + 3 * hidden * (2 * hidden - inner))
        wide = column_linear(tape, "Mamba in", x, hidden, 2 * inner + 2 * shared + self.heads)
        for name, shape in (
            ("convolution", (mamba.conv_kernel + 1, (inner + 2 * shared) // ways)),  # with its bias
            ("A, D and dt bias", (3, self.heads // ways)),
            ("scan norm", (1, inner // ways)),
        ):
            tape.parameter(Parameter(name, shape, "tensor"))

        # A group's B and C are copied to every context rank that has heads of it.
        column = workload.tokens * tape.width
        own, group = column * inner // ways, column * max(mamba.groups // ways, ranks) * mamba.state_dim
        parts = {"z": own, "x": own, "B": group, "C": group, "dt": column * self.heads // ways}
        wide = trade(tape, wide, {f"Mamba {name}": size for name, size in parts.items()})
        y = self._scan(tape, transform(tape, "Mamba transpose", wide, wide.bytes), own, 2 * group)
        y = trade(tape, transform(tape, "scan transpose", y, own), {"Mamba output": own})
        y = norm(tape, "scan norm", y, inner // mamba.groups, gains=0)
        return row_linear(tape, "Mamba out", y, inner, hidden)

    def _scan(self, tape: Tape, wide: Tensor, x_bytes: int, bc_bytes: int) -> Tensor:
        """The convolution, the scan and the gate, which save only their input and the ungated output."""
        mamba, elements = self.mamba, x_bytes // tape.width
        states = elements * mamba.state_dim // mamba.chunk
        flops = 2 * mamba.chunk * (bc_bytes / (2 * tape.width) + elements) + 4 * elements * mamba.state_dim
        # x is read twice and y written. States are written and read in fp32, and again once passed on.
        traffic = 3 * x_bytes + 2 * bc_bytes + 2 * (4 + tape.width) * states
        scan = Roofline("Mamba scan", flops, traffic, _EFFICIENCY, published=True, calls=_CALLS)

        def convolved() -> Tensor:
            mixed = Tensor("convolution output", x_bytes + bc_bytes)
            tape.run(convolution(tape, mixed.bytes, mamba.conv_kernel), [wide], mixed)
            return mixed

        def backward(gradient: Tensor) -> None:
            mixed, cost = convolved(), (_BACKWARD_COST * flops, _BACKWARD_COST * traffic)
            kernel = Roofline("Mamba scan backward", *cost, _EFFICIENCY, calls=_BACKWARD_CALLS)
            both = Tensor("chunk states and their gradients", 2 * 4 * states)
            tape.run(kernel, [gradient, mixed, wide, ungated], dmixed := mixed.gradient(), both)
            kernel = convolution(tape, mixed.bytes, mamba.conv_kernel, backward=True)
            tape.run(kernel, [dmixed, wide], dx := wide.gradient())
            tape.give(wide, dx)

        y, ungated = Tensor("scan output", x_bytes), Tensor("scan output before its gate", x_bytes)
        tape.run(scan, [convolved(), wide], y, ungated, Tensor("chunk states", 4 * states))
        return tape.on_backward(y, backward)


def _sizes(model: Model) -> tuple[Mamba, int]:
    mamba = model.mamba or Mamba()
    return mamba, mamba.heads or 2 * model.hidden // mamba.head_dim
