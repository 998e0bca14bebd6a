"""A GEMM's time on the tensor cores: its output is cut into tiles, which the SMs take in waves."""

import math

from clustersim.ops.kernels import Gemm
from clustersim.spec.number_formats import DTYPE_BYTES, Dtype
from clustersim.spec.topology import Device

# The usual CUTLASS thread-block tiles. The library picks the fastest, and may split k to fill the SMs.
_TILES = ((256, 128), (128, 256), (128, 128), (128, 64), (64, 128), (64, 64))
_SPLITS = (1, 2, 4, 8)
_WAVES_WORTH_SPLITTING = 2
_FULL_AREA = 256 * 128
_FULL_LOADS = 1 / 256 + 1 / 128  # operand elements loaded per multiply-add
_PARTIAL_SUM_BYTES = 2 * 4  # a split's fp32 output is written, then read to be added up
_ALIGNMENT_BYTES = 16  # what the fastest loads need (NVIDIA's Matrix Multiplication Background User's Guide)


def peak_flops(device: Device, dtype: Dtype) -> float:
    if dtype == "fp32":
        return device.fp32 or device.bf16 / 16
    return (device.fp8 or device.bf16) if dtype == "fp8" else device.bf16


def gemm_seconds(device: Device, gemm: Gemm) -> float:
    """One call's math, and the part of its output traffic that the math does not hide."""
    kernels, sms, bandwidth = device.kernels, device.sms, device.achieved_bandwidth
    outputs = gemm.m * gemm.n * gemm.batch
    per_output = 2 * gemm.k * sms / _burst_rate(device, gemm)
    startup = kernels.tile_startup / _FULL_AREA

    fastest = math.inf
    for rows, columns in _TILES:
        tiles = math.ceil(gemm.m / rows) * math.ceil(gemm.n / columns) * gemm.batch
        slowdown = 1 + kernels.small_tile_cost * ((1 / rows + 1 / columns) / _FULL_LOADS - 1)
        for splits in _SPLITS if tiles < _WAVES_WORTH_SPLITTING * sms else (1,):
            waves = count_waves(tiles * splits, sms, kernels.partial_wave_cost)
            seconds = waves * rows * columns * (per_output * slowdown / splits + startup)
            if splits > 1:
                seconds += kernels.latency + splits * outputs * _PARTIAL_SUM_BYTES / bandwidth
            fastest = min(fastest, seconds)

    output_bytes = outputs * DTYPE_BYTES[gemm.out_dtype] * (2 if gemm.accumulate else 1)
    return fastest / kernels.sustained_share + kernels.exposed_output * output_bytes / bandwidth


def count_waves(blocks: int, sms: int, partial_wave_cost: float) -> float:
    """A partial last wave costs less than a whole one where work is rebalanced, or idle SMs free up power."""
    even = blocks / sms
    return max(1.0, even + partial_wave_cost * (math.ceil(even) - even))


def _burst_rate(device: Device, gemm: Gemm) -> float:
    kernels = device.kernels
    rate = peak_flops(device, gemm.dtype) * kernels.gemm_efficiency
    if gemm.dtype == "fp8":
        rate *= kernels.fp8_efficiency
    if gemm.block_scaled:
        rate *= kernels.block_scaled_efficiency
    if gemm.grouped:
        rate *= kernels.grouped_efficiency
    return rate if _is_aligned(gemm) else rate * kernels.unaligned_efficiency


def _is_aligned(gemm: Gemm) -> bool:
    """The layout says which sizes are row lengths. A weight gradient's k counts rows, so it is free."""
    row_lengths = (gemm.m if gemm.layout == "NT" else gemm.k, gemm.n)
    return all(length * DTYPE_BYTES[gemm.dtype] % _ALIGNMENT_BYTES == 0 for length in row_lengths)
