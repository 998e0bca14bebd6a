"""The choices that a search tries: sensible ones by default, and the user's where they limit a key."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

from clustersim.formats.settings import read_overrides
from clustersim.spec.checks import divisors
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.model import Model
from clustersim.spec.patterns import spell_layout
from clustersim.spec.stages import INTERLEAVED, V_SHAPED, split_layers
from clustersim.spec.topology import Topology
from clustersim.spec.training import ScheduleName
from clustersim.spec.workload import Workload
from clustersim.studies.search.layout import Recompute, Shape, Split
from clustersim.studies.search.tuning import tuned

Limits = Mapping[str, Sequence[Any]]

_RANK_LAYERS = ("pipeline.first_rank_layers", "pipeline.last_rank_layers")
KEYS = (
    *(f"parallel.{key}" for key in ("tensor", "context", "expert", "expert_tensor", "pipeline")),
    *("pipeline.schedule", "pipeline.chunks", *_RANK_LAYERS, "pipeline.layout"),
    *("batch.micro", "recompute.mode", "recompute.modules", "recompute.method", "recompute.layers"),
    "data_parallel.zero",
)
_WIDEST_TENSOR = 8
_WIDEST_EXPERT_GROUP = 256  # GPUs, past which experts are not split as well
_FEWEST_CONTEXT_TOKENS = 2048  # of a sequence on each rank; with fewer, attention cannot hide the exchange
_MOST_UNEVEN = 1.35  # the fullest pipeline rank's layers, over the mean
_MICROBATCH_SIZES = (1, 2, 4, 8)
_BLOCK_SHARES = (1 / 4, 1 / 2, 3 / 4)  # of a chunk's layers, recomputed
_USUAL_CHUNKS = (1, 2, 4)
_MOST_CHUNKS = 16
_ENDS_AS_LAYERS = ((0, 0), (0, 1), (1, 1), (1, 2))  # what the embedding and the head may count as


def read_limits(only: Mapping[str, object]) -> dict[str, list[Any]]:
    """Each key's values, checked and converted as a workload's would be."""
    limits = {}
    for key, given in only.items():
        require(key in KEYS, key, f"is not searched; {did_you_mean(key, KEYS)}")
        values = given if isinstance(given, list | tuple | range) else [given]
        require(values, key, "has no values to try; give at least one")
        limits[key] = list(dict.fromkeys(_checked(key, value) for value in values))
    require("custom" not in limits.get("pipeline.schedule", ()), "pipeline.schedule", "custom has one layout")
    require(
        "pipeline.layout" not in limits or not limits.keys() & _RANK_LAYERS,
        "pipeline.layout",
        "excludes first and last rank layers; keep one",
    )
    for key, mode in (("modules", "selective"), ("method", "full"), ("layers", "full")):
        is_used = f"recompute.{key}" not in limits or mode in limits.get("recompute.mode", [mode])
        require(is_used, f"recompute.{key}", f"needs {mode} among the values of recompute.mode; add it")
    return limits


def _checked(key: str, value: object) -> Any:
    section, name = key.split(".")
    spec: Any = Workload.model_fields[section].annotation
    required = {"sequence": 1} if section == "batch" else {}
    try:
        return getattr(spec.from_dict({**required, name: read_overrides({key: value}, Workload)[key]}), name)
    except InputError as error:
        raise InputError(key, error.problem) from None


@dataclass(frozen=True)
class Space:
    """The user's own choices are always among the defaults."""

    own: Workload
    gpus: int
    limits: Limits
    all_schedules: bool

    def thriftiest(self) -> "Space":
        """The part of it that needs the least memory, whatever the number of GPUs."""
        limits = {**self.limits, "batch.micro": [min(self.limits.get("batch.micro", [1]))]}
        if not any(key.startswith("recompute.") for key in limits):
            limits["recompute.method"] = ["uniform"]
            limits |= {"recompute.layers": [1]} if self.own.behaviours.recomputes else {}
        return replace(self, limits=limits)

    def tuned_shapes(self, topology: Topology) -> Iterator[Shape]:
        """A bare model's shapes, each with its options. Any other workload keeps its own."""
        for shape in self.shapes():
            yield from tuned(self.own, topology, self.gpus, shape) if self.own.is_bare else [shape]

    def shapes(self) -> Iterator[Shape]:
        model, parallel, sizes = self.own.model, self.own.parallel, divisors(self.gpus)
        tensors = (size for size in sizes if size <= _WIDEST_TENSOR and model.kv_head_count % size == 0)
        longest = max(1, self.own.batch.sequence // _FEWEST_CONTEXT_TOKENS)
        contexts = (size for size in sizes if size <= longest)
        experts = sizes & divisors(model.moe.experts if model.moe else 1)
        for tensor, context, expert in product(
            self._values("parallel.tensor", tensors, parallel.tensor),
            self._values("parallel.context", contexts, parallel.context),
            self._values("parallel.expert", experts, parallel.expert),
        ):
            splits_experts = not model.moe or expert * tensor <= _WIDEST_EXPERT_GROUP
            usual = [1] * bool(model.moe) + [tensor] * splits_experts
            own = [self.own.expert_tensor] * ((tensor, expert) == (parallel.tensor, parallel.expert))
            widths = dict.fromkeys(
                ways or tensor for ways in self._values("parallel.expert_tensor", usual, *own)
            )
            # Stacking sequences only to cut them up again saves nothing, and adds the exchange.
            micros = self._values(
                "batch.micro", _MICROBATCH_SIZES if context == 1 else [1], self.own.batch.micro
            )
            yield from (
                Shape(tensor, context, expert, ways, micro) for ways, micro in product(widths, micros)
            )

    def splits(self) -> list[Split]:
        layers = self.own.model.layers
        sizes = (size for size in divisors(self.gpus) if -(-layers // size) * size <= _MOST_UNEVEN * layers)
        beyond = [name for name in get_args(ScheduleName) if name not in ("interleaved", "custom")]
        schedules = self.limits.get("pipeline.schedule", beyond if self.all_schedules else ["1f1b"])
        return list(
            dict.fromkeys(
                split
                for ranks in self._values("parallel.pipeline", sizes, self.own.parallel.pipeline)
                for schedule in (schedules if ranks > 1 or "pipeline.schedule" in self.limits else ["1f1b"])
                for chunks in self._chunks(ranks, schedule)
                for split in self._splits(ranks, schedule, chunks)
            )
        )

    def recomputes(self, split: Split) -> list[Recompute]:
        own, limits = self.own.recompute, self.limits
        if usual := self.own.behaviours.recomputes:
            return self._limited([Recompute(*each) for each in usual])
        selective = [
            Recompute("selective", modules) for modules in limits.get("recompute.modules") or self._modules()
        ]
        per_chunk = -(-self.own.model.layers // (split.ranks * (split.chunks or 1)))
        counts = {"uniform": {1}, "block": {int(share * per_chunk) for share in _BLOCK_SHARES} - {0}}
        if own.mode == "full":
            counts.setdefault(own.method, set()).add(own.layers)
        full = [
            Recompute("full", None, method, layers)
            for method in limits.get("recompute.method", counts)
            for layers in self._values("recompute.layers", counts.get(method, [2]))
        ]
        by_mode = {"none": [Recompute()], "selective": selective, "full": full}
        # Saying which modules, or how many layers, says that there is such recompute.
        implied = ["selective"] * ("recompute.modules" in limits)
        implied += ["full"] * bool(limits.keys() & {"recompute.method", "recompute.layers"})
        return [each for mode in limits.get("recompute.mode", implied or by_mode) for each in by_mode[mode]]

    def _limited(self, usual: list[Recompute]) -> list[Recompute]:
        """A framework's few choices and the user's own, with the values that the limits give their keys."""
        own, limits = self.own.recompute, self.limits
        if own.mode != "none":
            is_full = own.mode == "full"
            usual.append(
                Recompute("full", None, own.method, own.layers)
                if is_full
                else Recompute(own.mode, own.modules)
            )
        choices = []
        for each in usual:
            given = {key: limits[f"recompute.{key}"] for key in each._fields if f"recompute.{key}" in limits}
            used = {key: values for key, values in given.items() if key != "mode" and getattr(each, key)}
            if each.mode in given["mode"] if "mode" in given else used or not given:
                choices += [
                    each._replace(**dict(zip(used, values, strict=True)))
                    for values in product(*used.values())
                ]
        return list(dict.fromkeys(choices))

    def zeros(self, split: Split) -> Sequence[int]:
        """Levels 2 and 3 move the model in every microbatch, of which a pipeline needs many."""
        levels = self.own.behaviours.zero_levels or range(4 if split.ranks == 1 else 2)
        return self._values("data_parallel.zero", levels, self.own.data_parallel.zero)

    def _values(self, key: str, usual: Iterable[int], *own: int) -> Sequence[Any]:
        return self.limits.get(key) or sorted({*usual, *own})

    def _chunks(self, ranks: int, schedule: str) -> Sequence[int]:
        if "pipeline.chunks" in self.limits:
            return [chunks or 1 for chunks in self.limits["pipeline.chunks"]]
        if ranks == 1 or schedule not in ("1f1b", *INTERLEAVED):
            return [2 if schedule in V_SHAPED else 1]
        own = max(1, len(split_layers(self.own)) // ranks) if ranks == self.own.parallel.pipeline else 1
        counts = sorted({*_chunk_counts(self.own.model, ranks), own})
        return counts[1:] if schedule in INTERLEAVED else counts

    def _splits(self, ranks: int, schedule: str, chunks: int) -> Iterator[Split]:
        keys = (*_RANK_LAYERS, "pipeline.layout")
        if self.limits.keys() & keys:
            for values in product(*(self.limits.get(key, [None]) for key in keys)):
                yield Split(ranks, schedule, chunks if chunks > 1 else None, *values)
            return
        yield from balanced_splits(self.own.model, ranks, schedule, chunks)
        own = [len(stage.layers) for stage in split_layers(self.own)]
        if ranks == self.own.parallel.pipeline and ranks * chunks == len(own):
            yield _spelled(self.own.model, ranks, schedule, own)

    def _modules(self) -> list[tuple[str, ...]]:
        """From the cheapest to repeat to the dearest. Fused attention saves no scores, so it stays."""
        model, own = self.own.model, self.own.recompute
        is_unfused = self.own.fusion.attention == "unfused" or self.own.precision.dtype == "fp32"
        cheap = ("core_attn",) * is_unfused + ("mla_up_proj",) * bool(model.mla)
        cheap += ("gdn_norm_out",) * bool(model.delta_net)
        ladder = [cheap]
        if model.moe:
            ladder += [(*cheap, "moe_act", "layernorm"), (*cheap, "moe")]
        elif model.has("-"):
            ladder += [(*cheap, "mlp")]
        ladder += [own.modules] * (own.mode == "selective")
        return list({frozenset(modules): modules for modules in ladder if modules}.values())


def _chunk_counts(model: Model, ranks: int) -> list[int]:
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
            yield _spelled(model, ranks, schedule, sizes)


def nearly_even(model: Model, ranks: int) -> Split:
    """Plain 1F1B, which is legal on any number of ranks."""
    share, extra = divmod(model.layers, ranks)
    return _spelled(model, ranks, "1f1b", [share + (rank < extra) for rank in range(ranks)])


def _spelled(model: Model, ranks: int, schedule: str, sizes: Sequence[int]) -> Split:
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
