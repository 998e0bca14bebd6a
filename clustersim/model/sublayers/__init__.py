"""The kinds of sublayer. A decoder layer is a mixer, such as attention, and then a feed-forward sublayer.

A kind is a subclass of `Sublayer` in a file of this package, and is found without being listed. Its
parameters, FLOPs, memory and transfers all follow from what its `forward` puts on the tape.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import ClassVar, Literal, NamedTuple, Self

from clustersim.model.pointwise import norm, residual
from clustersim.model.routing import LayerRouting
from clustersim.model.tape import Tape, Tensor
from clustersim.spec.checks import require_divides_all
from clustersim.spec.workload import Workload

_KINDS: list[type["Sublayer"]] = []


class Site(NamedTuple):
    """One layer of a model, on one GPU."""

    workload: Workload
    layer: int  # MTP layers are numbered after the decoder's
    routing: LayerRouting | None
    expert_rank: int


class Sublayer(ABC):
    """Subclasses are frozen dataclasses. Layers with equal sublayers are built once, and share blocks."""

    slot: ClassVar[Literal["mixer", "feed-forward"]]
    is_default: ClassVar[bool] = False  # it fills its slot only where no other kind does
    norm_name: ClassVar[str]
    # Transformer Engine folds the norm into a first linear layer, and cannot then recompute it alone.
    folds_norm: ClassVar[bool] = True
    adds_bias: ClassVar[bool] = False  # its last bias, which is otherwise added with the residual
    module: ClassVar[str] = ""  # what `recompute.modules` calls the whole of it

    def __init_subclass__(cls) -> None:
        _KINDS.append(cls)

    @classmethod
    @abstractmethod
    def at(cls, site: Site) -> Self | None:
        """The sublayer at that site, if the model has one of this kind there."""

    @abstractmethod
    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        """From normed hidden states to what is added to the residual stream."""

    @classmethod
    def tensor_splits(cls, workload: Workload) -> Mapping[str, int]:
        """The sizes that `parallel.tensor` must divide, by what a message calls them."""
        return {}

    @classmethod  # noqa: B027 (a kind need have no rules)
    def check(cls, workload: Workload) -> None:
        """Raise InputError for settings that this kind cannot run with. Every workload is checked."""

    @classmethod
    def warnings(cls, workload: Workload) -> Iterable[str]:
        """Of settings that this kind is given and does not act on. Every workload is asked."""
        return ()

    def not_recomputed(self) -> frozenset[str]:
        """The modules that this layer leaves out of `recompute.modules`."""
        return frozenset()

    def run(self, tape: Tape, x: Tensor) -> Tensor:
        """With its norm and its residual connection."""

        def apply_norm() -> Tensor:
            return norm(tape, self.norm_name, x, tape.workload.model.hidden)

        def normed() -> Tensor:
            if self.folds_norm and tape.workload.framework.layers != "local":
                return apply_norm()
            return tape.module("layernorm", apply_norm, keep_output=False)

        before = None if self.folds_norm else normed()
        out = tape.module(self.module, lambda: self.forward(tape, before or normed()))
        return residual(tape, out, x, tape.workload.model.bias and not self.adds_bias)


def sublayers_at(site: Site) -> tuple[Sublayer, ...]:
    found: dict[str, Sublayer] = {}
    for kind in _kinds():
        if kind.slot not in found and (sublayer := kind.at(site)):
            found[kind.slot] = sublayer
    return tuple(found[slot] for slot in ("mixer", "feed-forward") if slot in found)


def check_sublayers(workload: Workload) -> None:
    kinds = _kinds()
    splits = {what: size for kind in kinds for what, size in kind.tensor_splits(workload).items()}
    require_divides_all("parallel.tensor", workload.parallel.tensor, splits)
    for kind in kinds:
        kind.check(workload)


def sublayer_warnings(workload: Workload) -> Iterator[str]:
    return (warning for kind in _kinds() for warning in kind.warnings(workload))


def _kinds() -> list[type[Sublayer]]:
    _import_kinds()
    return sorted(_KINDS, key=lambda kind: (kind.slot != "mixer", kind.is_default))


@cache
def _import_kinds() -> None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
