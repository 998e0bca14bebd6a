"""A point of the search, and the workload that it stands for."""

from typing import NamedTuple

from clustersim.formats.settings import Settings, with_keys, without_key
from clustersim.spec.errors import InputError
from clustersim.spec.job import Job
from clustersim.spec.rules import idle_settings
from clustersim.spec.workload import Workload


class Shape(NamedTuple):
    """What decides the sizes of a layer's tensors."""

    tensor: int
    context: int
    expert: int
    expert_tensor: int
    micro: int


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
)
_REPLACED = ("recompute", "pipeline.embedding_as_layer", "pipeline.loss_as_layer", "pipeline.actions")


class Template:
    """The user's workload on a number of GPUs, ready to take any layout."""

    def __init__(self, own: Workload, gpus: int) -> None:
        self.own, self.gpus = own, gpus
        self._settings = own.model_dump(exclude_defaults=True)
        for key in _REPLACED:
            self._settings = without_key(self._settings, key)

    def job(self, layout: Layout) -> Job:
        """Raises InputError if the layout is illegal."""
        settings = with_keys(self._settings, self._keys(layout))
        if layout.split.ranks != self.own.parallel.pipeline:
            settings = without_key(settings, "pipeline.group_size")
        if layout.split.chunks is None and self.own.pipeline.overlap:  # Megatron has it only if interleaved
            settings = without_key(settings, "pipeline.overlap")
        while True:
            try:
                job = Job(Workload.from_dict(settings), self.gpus)
            except InputError as error:
                if error.key not in _DISPENSABLE or (fewer := without_key(settings, error.key)) == settings:
                    raise
                settings = fewer
                continue
            idle = (warning.partition(" ")[0] for warning in idle_settings(job.workload))
            if (key := next((key for key in idle if key in _DISPENSABLE), None)) is None:
                return job
            settings = without_key(settings, key)

    def _keys(self, layout: Layout) -> Settings:
        shape, split, recompute, zero = layout
        # At tensor size 1 the user has not had to choose, and sequence parallelism is the usual choice.
        sequence = self.own.parallel.sequence or self.own.parallel.tensor == 1
        return {
            "cluster.gpus": self.gpus,
            "batch.micro": shape.micro,
            "parallel.tensor": shape.tensor,
            "parallel.sequence": sequence and shape.tensor > 1,
            "parallel.context": shape.context,
            "parallel.expert": shape.expert,
            "parallel.expert_tensor": None if shape.expert_tensor == shape.tensor else shape.expert_tensor,
            "parallel.pipeline": split.ranks,
            "data_parallel.zero": zero,
            **{f"pipeline.{key}": value for key, value in split._asdict().items() if key != "ranks"},
            **{f"recompute.{key}": value for key, value in recompute._asdict().items() if value},
        }
