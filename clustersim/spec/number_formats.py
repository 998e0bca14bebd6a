"""The formats that GEMM operands can be quantised to. Layers ask what a format does, never its name.

The facts are Transformer Engine's (transformer_engine/pytorch/quantization.py and tensor/).
"""

from dataclasses import dataclass
from typing import Literal

Dtype = Literal["fp32", "bf16", "fp16", "fp8"]
DTYPE_BYTES: dict[Dtype, int] = {"fp32": 4, "bf16": 2, "fp16": 2, "fp8": 1}


@dataclass(frozen=True)
class NumberFormat:
    label: str = "FP8"  # in the names of its kernels and tensors
    dtype: Dtype = "fp8"  # of a GEMM's operands, which picks the device's peak rate
    bits: int = 8
    copies: int = 2  # the GEMMs cannot transpose, so a cast writes the tensor by rows and by columns
    reads: int = 1  # passes of a cast over its input, a kernel each
    stale_scale: bool = False  # it is known beforehand, so a norm can cast, but no cast can be repeated
    software_scales: bool = False  # the GEMM applies each block's scale outside the tensor cores
    holds_weights: bool = True  # with precision.fp8_params, weights are kept and gathered in it
    sent_block: int = 128  # values that share a scale when tokens are dispatched in it
    sent_scale_bytes: int = 4
    native: str | None = None  # what a device must list in `device.formats`, besides having the peak rate

    def bytes(self, elements: int) -> int:
        """Of one copy."""
        return elements * self.bits // 8

    @property
    def sent_bytes_per_element(self) -> float:
        return self.bits / 8 + self.sent_scale_bytes / self.sent_block


# By their value of precision.fp8.
FORMATS = {
    "delayed": NumberFormat(stale_scale=True),
    "tensorwise": NumberFormat(reads=2),  # it first looks for the largest value
    "blockwise": NumberFormat(software_scales=True),
    "mxfp8": NumberFormat(holds_weights=False, native="mxfp8"),
    # torchao's. Rows and columns have scales of their own, so each copy is a pass after the largest values'.
    "rowwise": NumberFormat(reads=3, holds_weights=False),
}
