"""The formats that GEMM operands can be quantised to. Layers ask what a format does, never its name.

The facts are Transformer Engine's (transformer_engine/pytorch/quantization.py and tensor/).
"""

from dataclasses import dataclass, replace
from typing import Literal

Dtype = Literal["fp32", "bf16", "fp16", "fp8"]
DTYPE_BYTES: dict[Dtype, int] = {"fp32": 4, "bf16": 2, "fp16": 2, "fp8": 1}
Operand = Literal["fp32", "bf16", "fp16", "fp8", "fp4"]  # what a GEMM can multiply


def operand_bytes(dtype: Operand) -> float:
    return 0.5 if dtype == "fp4" else DTYPE_BYTES[dtype]


@dataclass(frozen=True)
class NumberFormat:
    label: str = "FP8"  # in the names of its kernels and tensors
    dtype: Literal["fp8", "fp4"] = "fp8"  # of a GEMM's operands, which picks the device's peak rate
    block: int = 0  # values that share a scale; 0 if all of a tensor or of a row do
    scale_bytes: int = 4
    copies: int = 2  # a cast writes the tensor by rows and by columns, since a GEMM sums along either
    transposable: bool = False  # one copy is the other's transpose
    reads: int = 1  # passes of a cast over its input; the first of several finds the largest value
    kernels: int = 1  # that cast one tensor, with those that work out its scale
    swizzles: int = 0  # kernels that reorder scales for the GEMMs, of all experts' tensors at once
    stale_scale: bool = False  # it is known beforehand, so a norm can cast, but no cast can be repeated
    holds_weights: bool = True  # with quantised parameters, they are gathered in it
    row_multiple: int = 16  # that each expert's rows are padded to
    native: str | None = None  # what a device must list in `device.formats`, besides having the peak rate

    def bytes(self, elements: int) -> int:
        """Of one copy, with its scales."""
        return self.value_bytes(elements) + (elements // self.block * self.scale_bytes if self.block else 0)

    def weight_bytes(self, elements: int) -> int:
        """Of one copy of a weight. Its fp32 scales are for squares of values, and so next to nothing."""
        return self.value_bytes(elements) if self.scale_bytes == 4 else self.bytes(elements)

    def value_bytes(self, elements: int) -> int:
        return int(elements * operand_bytes(self.dtype))

    @property
    def sent_bytes_per_element(self) -> float:
        """Tokens are dispatched with scales for blocks, of DeepEP's 128 values if the format has none."""
        return operand_bytes(self.dtype) + self.scale_bytes / (self.block or 128)

    def for_gemms(self, any_layout: bool) -> "NumberFormat":
        """GEMMs that can read their operands either way round need no transposed copy."""
        return replace(self, copies=1) if any_layout and self.transposable else self


# By their value of precision.fp8 or precision.fp4.
FORMATS = {
    "delayed": NumberFormat(transposable=True, stale_scale=True),
    "tensorwise": NumberFormat(transposable=True, reads=2, kernels=3),
    "blockwise": NumberFormat(block=128),
    "mxfp8": NumberFormat(
        block=32, scale_bytes=1, swizzles=2, holds_weights=False, row_multiple=32, native="mxfp8"
    ),
    # torchao's. Rows and columns have scales of their own, so each copy is a pass after the largest values'.
    "rowwise": NumberFormat(reads=3, kernels=3, holds_weights=False),
    "nvfp4": NumberFormat(
        "FP4", "fp4", block=16, scale_bytes=1, reads=2, kernels=3, swizzles=2, row_multiple=128
    ),
}
