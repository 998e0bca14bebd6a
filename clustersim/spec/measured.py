"""What a topology knows from measurement: kernels that were timed, and the data it was calibrated on."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from clustersim.spec.fields import AnyCase, Bytes, Count, Number, Seconds, Spec
from clustersim.spec.number_formats import Dtype, Operand

Part = Literal["gemm", "attention", "elementwise", "collectives", "steps"]


class Timed(Spec):
    """One call of a kernel. The other fields are its shape, and are named as in `clustersim.ops.kernels`."""

    time: Seconds = Field(gt=0, description="GPU time of one call, under sustained load")

    @model_validator(mode="before")
    @classmethod
    def _is_complete(cls, row: Any) -> Any:
        needed = [name for name, field in cls.model_fields.items() if field.is_required()]
        if not isinstance(row, Timed) and not (isinstance(row, dict) and row.keys() >= set(needed)):
            raise ValueError(f"needs the keys {', '.join(needed)}")
        return row

    @property
    def shape(self) -> tuple[object, ...]:
        return tuple(value for name, value in self if name != "time")


class TimedGemm(Timed):
    m: Count = Field(description="Rows of the output")
    n: Count = Field(description="Columns of the output")
    k: Count = Field(description="Length of the sum")
    dtype: Annotated[Operand, AnyCase] = Field("bf16", description="Type of the operands")
    out_dtype: Annotated[Dtype, AnyCase] = Field("bf16", description="Type of the output")
    layout: Literal["TN", "NN", "NT"] = Field("TN", description="Forward, input or weight gradient")
    accumulate: bool = Field(False, description="Whether it adds to the output")
    batch: Count = Field(1, description="Products of this shape in the call")
    grouped: bool = Field(False, description="Whether each of those has a launch of its own")
    block_scaled: bool = Field(False, description="Whether its operands have a scale for each block")


class TimedAttention(Timed):
    batch: Count = Field(1, description="Sequences")
    queries: Count = Field(description="Queries in a sequence")
    keys: Count = Field(description="Keys in a sequence")
    heads: Count = Field(description="Query heads")
    kv_heads: Count = Field(description="Key and value heads")
    qk_dim: Count = Field(description="Size of a query or key head")
    v_dim: Count = Field(description="Size of a value head")
    visible: Number = Field(0.5, gt=0, le=1, description="Share of the scores that the mask leaves")
    library: Annotated[Literal["auto", "cudnn", "flash"], AnyCase] = Field(
        "auto", description="The kernel library; auto is the device's default"
    )
    backward: bool = Field(False, description="Whether this is the backward pass")


class TimedElementwise(Timed):
    bytes: Bytes = Field(description="Read and written by the call")


class Measured(Spec):
    """Kernels whose measured time is used instead of the model's."""

    hardware: str = Field("", description="The device figures that they hold for. Unset: not checked")
    gemm: tuple[TimedGemm, ...] = ()
    attention: tuple[TimedAttention, ...] = ()
    elementwise: tuple[TimedElementwise, ...] = ()

    @cached_property
    def seconds(self) -> dict[tuple[object, ...], float]:
        return {row.shape: row.time for row in (*self.gemm, *self.attention, *self.elementwise)}


class Spread(Spec):
    """How far off whole steps were, with their model left out of the fit."""

    within: Number = Field(gt=0, le=3, description="The relative error that four runs in five stayed within")
    covers: tuple[str, ...] = Field(description="What those runs had: layers, number formats and techniques")


class Evidence(Spec):
    data: tuple[str, ...] = Field(min_length=1, description="What was fitted to")
    hardware: str = Field(description="The nominal figures at the time. With others, the claim lapses")
    fitted: tuple[str, ...] = Field((), description="What the fit gave, as KEY=VALUE")
    spreads: tuple[Spread, ...] = Field(
        (), description="Of whole steps. Where two cover a thing, the later holds"
    )


class Source(Spec):
    name: str = Field(description="A data sheet, or another publication")
    values: tuple[str, ...] = Field(description="What it gives, as KEY=VALUE")


class Calibration(Spec):
    """What `clustersim calibrate` fitted each part to. A part that is unset is a data-sheet estimate."""

    gemm: Evidence | None = None
    attention: Evidence | None = None
    elementwise: Evidence | None = None
    collectives: Evidence | None = None
    steps: Evidence | None = None
    sources: tuple[Source, ...] = Field((), description="Published figures, each with a name and its values")
