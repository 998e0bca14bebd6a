"""The kinds of sublayer. A layer is attention and then an MLP or experts, or in a hybrid just one sublayer.

A kind is a subclass of `Sublayer` in a file of this package, and is found without being listed. Its
parameters, FLOPs, memory and transfers all follow from what its `forward` puts on the tape.
"""

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from importlib import import_module
from typing import ClassVar, NamedTuple, Self

from clustersim.model.pointwise import norm, residual
from clustersim.model.routing import LayerRouting
from clustersim.model.tape import Tape, Tensor
from clustersim.spec.checks import idle_without, only_with, require_divides_all
from clustersim.spec.errors import require
from clustersim.spec.model import Model
from clustersim.spec.training import Batch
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

    letter: ClassVar[str]  # the place that it fills, as `model.pattern` spells it
    precedence: ClassVar[int] = 9  # of the kinds that offer to fill a place, the highest does
    keys: ClassVar[tuple[str, ...]] = ()  # settings that do nothing unless some layer's kind lists them
    norm_name: ClassVar[str]
    # Transformer Engine folds the norm into a first linear layer, and cannot then recompute it alone.
    folds_norm: ClassVar[bool] = True
    adds_bias: ClassVar[bool] = False  # its last bias, which is otherwise added with the residual
    module: ClassVar[str] = ""  # what `recompute.modules` calls the whole of it
    scope: ClassVar[str] = "attn"  # and `framework.cuda_graphs`
    norm_parts: ClassVar[tuple[str, ...]] = ()  # what that and `offload.modules` call its norm

    def __init_subclass__(cls) -> None:
        _KINDS.append(cls)
        _KINDS.sort(key=lambda kind: (kind.letter != "*", -kind.precedence, kind.__name__))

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
        """With its norms and its residual connection."""
        return tape.part(lambda: self._run(tape, x), self.scope)

    def _run(self, tape: Tape, x: Tensor) -> Tensor:
        model, folds = tape.workload.model, self.folds_norm

        def apply_norm() -> Tensor:
            return tape.part(lambda: norm(tape, self.norm_name, x, model.hidden, 1, folds), *self.norm_parts)

        def normed() -> Tensor:
            if model.norm_position == "post":
                return x
            if folds and tape.workload.framework.layers != "local":
                return apply_norm()
            return tape.module("layernorm", apply_norm, keep_output=False)

        before = None if self.folds_norm else normed()
        out = tape.module(self.module, lambda: self.forward(tape, before or normed()))
        if model.norm_position != "pre":
            out = norm(tape, f"post-{self.norm_name}", out, model.hidden)
        return residual(tape, out, x, model.bias and not self.adds_bias)


def sublayers_at(site: Site) -> tuple[Sublayer, ...]:
    offers = (
        (kind.at(site) for kind in _kinds() if kind.letter == letter)
        for letter in site.workload.model.blocks()[site.layer]
    )
    return tuple(found for each in offers if (found := next(filter(None, each), None)))


@lru_cache(32)  # a search asks for each layout
def dense_sublayers(model: Model) -> frozenset[Sublayer]:
    """Those of every layer, but for experts, which depend on the routing and the layout."""
    workload = Workload.model_construct(model=model, batch=Batch(sequence=1))
    sites = (Site(workload, layer, None, 0) for layer in range(len(model.blocks())))
    return frozenset(sublayer for site in sites for sublayer in sublayers_at(site))


def check_sublayers(workload: Workload) -> None:
    _check_pattern(workload)
    kinds = _kinds()
    splits = {what: size for kind in kinds for what, size in kind.tensor_splits(workload).items()}
    require_divides_all("parallel.tensor", workload.parallel.tensor, splits)
    for kind in kinds:
        kind.check(workload)


def sublayer_warnings(workload: Workload) -> Iterator[str]:
    for kind in _kinds():
        yield from kind.warnings(workload)
    used = {type(sublayer) for sublayer in dense_sublayers(workload.model)}
    idle = {key for kind in _kinds() for key in kind.keys}.difference(*(kind.keys for kind in used))
    yield from idle_without(False, "a layer of a kind that uses it", workload, *sorted(idle))


def _check_pattern(workload: Workload) -> None:
    model, letters = workload.model, {kind.letter for kind in _kinds()}
    needs = "model.pattern and model.mtp_layers"
    only_with(model.pattern is not None and model.mtp_layers, needs, workload, "model.mtp_pattern")
    if model.pattern is None:
        return
    for key, pattern in (("model.pattern", model.pattern), ("model.mtp_pattern", model.mtp_pattern or "")):
        unknown = min(set(pattern) - letters, default="")
        remedy = "pipeline.layout cuts stages, and model.mtp_pattern gives MTP's blocks; " * (unknown in "|/")
        require(not unknown, key, f"cannot read {unknown!r}; {remedy}use {' '.join(sorted(letters))}")
    require(
        len(model.pattern) == model.layers,
        "model.pattern",
        f"has {len(model.pattern)} letters, but model.layers is {model.layers}; give one for each layer",
    )
    require(
        model.mtp_pattern is None or re.fullmatch(r"(?=.)M?\*?[-E]?", model.mtp_pattern),
        "model.mtp_pattern",
        "may have one M, one * and one of - and E, in that order; try *E or *-",
    )


def _kinds() -> list[type[Sublayer]]:
    _import_kinds()
    return _KINDS


@cache
def _import_kinds() -> None:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
