"""A training job, complete and checked."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from clustersim.spec.fields import OneOrMore, Spec
from clustersim.spec.frameworks import FRAMEWORKS, Behaviours
from clustersim.spec.model import Model
from clustersim.spec.training import (
    Batch,
    DataParallel,
    Degree,
    Experts,
    Framework,
    Fusion,
    Offload,
    Optimizer,
    Overlap,
    Parallel,
    Pipeline,
    Precision,
    Recompute,
    Routing,
)


class Cluster(Spec):
    topology: str | None = Field(None, description="Default topology: a preset's name or a file")
    gpus: Degree | None = Field(None, description="Default number of GPUs")


@dataclass(frozen=True)
class _Origin:
    """It is no setting, so workloads that differ only in this are equal."""

    is_bare: bool = field(default=False, compare=False)


class Workload(Spec):
    """A model and how it is trained. Make one with `load_workload`."""

    version: Literal[1] = Field(1, description="Version of this file format")
    name: str = Field("workload", description="Shown in reports")
    description: str = Field("", description="One line, shown by `clustersim list`")
    warnings: tuple[str, ...] = Field((), description="Caveats that every result repeats")
    dormant: Annotated[tuple[str, ...], OneOrMore] = Field(
        (),
        description="Settings kept for other layouts, as KEY=VALUE, which may do nothing without a warning",
    )
    cluster: Cluster = Field(default_factory=Cluster)
    model: Model
    batch: Batch
    parallel: Parallel = Field(default_factory=Parallel)
    pipeline: Pipeline = Field(default_factory=Pipeline)
    data_parallel: DataParallel = Field(default_factory=DataParallel)
    precision: Precision = Field(default_factory=Precision)
    optimizer: Optimizer = Field(default_factory=Optimizer)
    recompute: Recompute = Field(default_factory=Recompute)
    fusion: Fusion = Field(default_factory=Fusion)
    experts: Experts = Field(default_factory=Experts)
    routing: Routing = Field(default_factory=Routing)
    overlap: Overlap = Field(default_factory=Overlap)
    offload: Offload = Field(default_factory=Offload)
    framework: Framework = Field(default_factory=Framework)
    _origin: _Origin = PrivateAttr(default_factory=_Origin)

    @model_validator(mode="after")
    def _obeys_rules(self) -> Self:
        from clustersim.spec.rules import check_workload  # the rules are written against this class

        check_workload(self)
        return self

    @property
    def is_bare(self) -> bool:
        """Whether its files gave a model and no layout, as a config.json does. A search then tunes it."""
        return self._origin.is_bare

    @property
    def behaviours(self) -> Behaviours:
        return FRAMEWORKS[self.framework.name]

    @property
    def uses_fsdp2(self) -> bool:
        return self.data_parallel.zero == 3 and (self.data_parallel.fsdp2 or self.behaviours.fsdp2)

    @property
    def is_compiled(self) -> bool:
        """Whether each block goes through torch.compile."""
        return self.behaviours.fuses_by_compiling and self.fusion.activation

    @property
    def stops_recompute_early(self) -> bool:
        return self.recompute.early_stop or self.is_compiled

    @property
    def gathers_quantised(self) -> bool:
        """Whether weights are kept and gathered in FP8 or FP4. Megatron's FSDP does so in any format."""
        narrow, is_megatron_fsdp = (
            self.precision.quantised,
            self.data_parallel.zero == 3 and not self.uses_fsdp2,
        )
        return bool(narrow and self.precision.quantises_params and (narrow.holds_weights or is_megatron_fsdp))

    @property
    def waits_for_counts(self) -> bool:
        """Whether an MoE layer's host must learn how many tokens its experts get."""
        return not self.experts.pad_to_capacity and "full_iteration" not in self.framework.cuda_graphs

    @property
    def sequence_parallel(self) -> bool:
        return self.parallel.sequence and self.parallel.tensor > 1

    @property
    def expert_tensor(self) -> int:
        return self.parallel.expert_tensor or self.parallel.tensor

    @property
    def padded_vocab(self) -> int:
        multiple = self.model.vocab_multiple * self.parallel.tensor
        return -(-self.model.vocab // multiple) * multiple

    @property
    def tokens(self) -> int:
        """Tokens of one microbatch that a tensor-parallel group holds."""
        return self.batch.sequence * self.batch.micro // self.parallel.context

    @property
    def local_tokens(self) -> int:
        """Tokens of one microbatch that a GPU holds between sublayers."""
        return self.tokens // self.parallel.tensor if self.sequence_parallel else self.tokens

    def stays_unquantised(self, layer: int) -> bool:
        """Whether it is one of the decoder's first or last layers that are kept in bf16."""
        first, end = self.precision.first_layers_bf16, self.model.layers
        return layer < end and not first <= layer < end - self.precision.last_layers_bf16


def as_bare(workload: Workload) -> Workload:
    bare = workload.model_copy()
    bare._origin = _Origin(is_bare=True)
    return bare
