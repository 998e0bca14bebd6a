"""A point of the search, and the workload that it stands for."""

from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import NamedTuple

from clustersim.formats.foreign import WHOLE_ON_EACH_GPU
from clustersim.formats.settings import Settings, with_keys, without_key
from clustersim.plan.schedules.interleaved import group_size
from clustersim.spec.errors import InputError
from clustersim.spec.fields import as_typed
from clustersim.spec.job import Job
from clustersim.spec.rules import idle_settings
from clustersim.spec.stages import Stage, split_layers
from clustersim.spec.training import Parallel, Pipeline
from clustersim.spec.workload import Workload


class Shape(NamedTuple):
    """What decides a layer's operations and the sizes of their tensors."""

    tensor: int
    context: int
    expert: int
    expert_tensor: int
    micro: int
    options: tuple[tuple[str, object], ...] = ()  # what is switched on for a bare model, by key

    @classmethod
    def of(cls, workload: Workload) -> "Shape":
        parallel = workload.parallel
        return cls(
            parallel.tensor, parallel.context, parallel.expert, workload.expert_tensor, workload.batch.micro
        )


class Split(NamedTuple):
    """The pipeline. After `ranks`, its fields are keys of a workload's `pipeline`."""

    ranks: int = 1
    schedule: str = "1f1b"
    chunks: int | None = None
    first_rank_layers: int | None = None
    last_rank_layers: int | None = None
    layout: str | None = None


class Recompute(NamedTuple):
    """Its fields are keys of a workload's `recompute`."""

    mode: str = "none"
    modules: tuple[str, ...] | None = None
    method: str | None = None
    layers: int | None = None


class Layout(NamedTuple):
    shape: Shape
    split: Split
    recompute: Recompute
    zero: int


# The user's settings that some layouts cannot use. Those layouts go without them, and the others keep them.
_DISPENSABLE = (
    "parallel.context_exchange",
    "pipeline.group_size",
    "pipeline.overlap",
    "pipeline.overlap_warmup",
    "data_parallel.overlap_param_gather",
    "data_parallel.optimizer_instances",
    "data_parallel.fsdp2",
    "data_parallel.reshard_after_forward",
    "parallel.loss",
    "recompute.early_stop",
    "data_parallel.bucket_size",
    "data_parallel.buckets",
    "data_parallel.align_grad_reduce",
    "data_parallel.align_param_gather",
    "precision.fp8_dispatch",
    "experts.replicas",
    "routing.imbalance",
    "overlap.tensor",
    "overlap.experts",
    "overlap.delay_wgrad",
    "overlap.defer_embedding_wgrad",
    "overlap.deferral_limit",
    "offload.weight_layers",
    "recompute.distribute_saved",
    "recompute.only_layers",
    "recompute.only_ranks",
    "recompute.token_threshold",
)
# Other ways to say what a `Split` says.
_SPLITTING = ("pipeline.embedding_as_layer", "pipeline.loss_as_layer", "pipeline.actions")


class Variant(NamedTuple):
    """The user's workload in a layout."""

    layout: Layout
    job: Job
    dropped: frozenset[str]  # the keys of the settings that it goes without


class Template:
    """The user's workload on a number of GPUs, ready to take any layout."""

    def __init__(self, own: Workload, gpus: int) -> None:
        self.own, self.gpus = own, gpus
        self._settings = own.model_dump(exclude_defaults=True) | {"model": own.model}
        self._settings["warnings"] = warnings_of_any_layout(own)
        if own.is_bare and own.parallel.sequence:  # which a model with experts is read with
            self._settings["dormant"] = [*own.dormant, "parallel.sequence=true"]
        for key in (*_SPLITTING, *(f"recompute.{key}" for key in Recompute._fields)):
            self._settings = without_key(self._settings, key)
        # Interleaving overlaps its sends by default, and Megatron cannot do so without it.
        self._overlaps_by_interleaving = (
            own.pipeline.overlap and len(split_layers(own)) > own.parallel.pipeline
        )

    def fit(self, layout: Layout) -> Variant:
        """Raises InputError if the layout is illegal."""
        settings, dropped = self._with(layout), set[str]()
        if self._overlaps_by_interleaving and layout.split.schedule == "1f1b" and not layout.split.chunks:
            settings, dropped = without_key(settings, "pipeline.overlap"), {"pipeline.overlap"}
        while True:
            try:
                job = Job(Workload.from_dict(settings), self.gpus)
                if job.workload.pipeline.group_size:
                    group_size(job)
                idle = (warning.partition(" ")[0] for warning in idle_settings(job.workload))
                if (key := next((key for key in idle if key in _DISPENSABLE), None)) is None:
                    return Variant(layout, job, frozenset(dropped))
            except InputError as error:
                if (key := error.key) not in _DISPENSABLE or without_key(settings, key) == settings:
                    raise
            settings = without_key(settings, key)
            dropped.add(key)

    def stages(self, split: Split) -> tuple[Stage, ...]:
        """Which are the same in every shape. Raises InputError if the layers cannot be split so."""
        keys = split._asdict()
        sections = {
            "parallel": Parallel.model_construct(pipeline=keys.pop("ranks")),
            "pipeline": Pipeline(**keys),
        }
        return split_layers(self.own.model_copy(update=sections))

    def _with(self, layout: Layout) -> Settings:
        (shape, split, recompute, zero), own = layout, self.own.parallel
        sections: Settings = {
            "cluster": {"gpus": self.gpus},
            "batch": {"micro": shape.micro},
            "parallel": {
                "tensor": shape.tensor,
                # At tensor size 1 the user has not had to choose, and this is the usual choice.
                "sequence": own.sequence or (own.tensor == 1 < shape.tensor and not self.own.is_bare),
                "context": shape.context,
                "expert": shape.expert,
                "expert_tensor": None if shape.expert_tensor == shape.tensor else shape.expert_tensor,
                "pipeline": split.ranks,
            },
            "data_parallel": {"zero": zero},
            "pipeline": {key: value for key, value in split._asdict().items() if key != "ranks"},
            "recompute": {key: value for key, value in recompute._asdict().items() if value},
        }
        settings = {name: self._settings.get(name, {}) | keys for name, keys in sections.items()}
        return with_keys(self._settings | settings, dict(shape.options))


def warnings_of_any_layout(workload: Workload) -> list[str]:
    """All of its warnings but the one that sends the user to a search."""
    return [each for each in workload.warnings if each != WHOLE_ON_EACH_GPU]


def departures(own: Workload, workload: Workload, searched: Collection[str]) -> Iterator[str]:
    """A phrase for each setting that a layout does not keep, although it was not searched."""
    for key, field in Workload.keys_and_fields():
        if key in searched or key.startswith(("cluster.", "model.", "warnings", "dormant")):
            continue
        if (value := attrgetter(key)(workload)) != attrgetter(key)(own):
            if key in _SPLITTING:
                yield f"without {key}, since the search splits and schedules the stages itself"
            elif value == field.get_default(call_default_factory=True):
                yield f"without {key}, which cannot be used there"
            else:
                yield f"with {key} set to {as_typed(value)}, as is usual there"
