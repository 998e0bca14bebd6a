"""The dense MLP."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from clustersim.model.linear import column_linear, row_linear
from clustersim.model.pointwise import activation
from clustersim.model.sublayers import Site, Sublayer
from clustersim.model.tape import Tape, Tensor
from clustersim.spec.checks import idle_without
from clustersim.spec.workload import Workload


@dataclass(frozen=True)
class Mlp(Sublayer):
    letter, precedence, norm_name, module = "-", 0, "MLP norm", "mlp"
    scope = "mlp"

    width: int
    prefix: str = ""  # of its kernels' names

    @classmethod
    def at(cls, site: Site) -> Self:
        return cls(site.workload.model.ffn_size)

    @classmethod
    def tensor_splits(cls, workload: Workload) -> Mapping[str, int]:
        return {"model.ffn_hidden": workload.model.ffn_size} if workload.model.has("-") else {}

    @classmethod
    def warnings(cls, workload: Workload) -> Iterator[str]:
        model = workload.model
        if model.has("-"):
            return
        if model.moe is None:
            keys = (
                "model.ffn_hidden",
                "model.activation",
                "model.activation_clamp",
                "fusion.activation",
                "precision.fp8_activation_input",
            )
            yield from idle_without(False, "- or E in model.pattern", workload, *keys)
        elif model.ffn_hidden and model.moe.ffn_hidden:
            yield "model.ffn_hidden has no effect: no layer is dense, and experts take model.moe.ffn_hidden"
        if "mlp" in workload.recompute.modules:
            yield "mlp in recompute.modules has no effect: the model has no dense layer"

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        return self.contract(tape, self.expand(tape, x))

    def expand(self, tape: Tape, x: Tensor) -> Tensor:
        model = tape.workload.model
        outputs = self.width * (1 + model.gated)
        parts = {f"{self.prefix}fc1 {half}": self.width for half in ("gate", "up") * model.gated}
        wide = column_linear(tape, f"{self.prefix}fc1", x, model.hidden, outputs, model.bias, parts=parts)
        return activation(tape, f"{self.prefix}activation", wide, model.bias)

    def contract(self, tape: Tape, x: Tensor) -> Tensor:
        model = tape.workload.model
        return row_linear(tape, f"{self.prefix}fc2", x, self.width, model.hidden, model.bias)
