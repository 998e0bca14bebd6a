"""A kernel's time on a device: a roofline with tile and wave quantisation, at sustained rates."""

import math
from typing import NamedTuple

from clustersim.ops.kernels import Attention, Gemm, Kernel
from clustersim.spec.topology import Device
from clustersim.spec.training import Dtype

_GEMM_TILES = ((256, 128, 1.0), (128, 128, 0.92), (128, 64, 0.75))  # rows, columns, relative rate
_ATTENTION_TILE = 128
_SMS_TO_SATURATE_MEMORY = 0.7


class KernelTime(NamedTuple):
    """A duration when alone, and the shares of SMs and memory bandwidth in use at that pace."""

    seconds: float
    sms: float
    memory: float


def peak_flops(device: Device, dtype: Dtype) -> float:
    if dtype == "fp32":
        return device.fp32 or device.bf16 / 16
    return (device.fp8 or device.bf16) if dtype == "fp8" else device.bf16


def kernel_time(device: Device, kernel: Kernel) -> KernelTime:
    moving = kernel.bytes / (device.memory_bandwidth * device.kernels.memory_efficiency)
    computing = 0.0
    if isinstance(kernel, Gemm):
        computing = _gemm_seconds(device, kernel)
    elif isinstance(kernel, Attention):
        computing = _attention_seconds(device, kernel)
    busy = max(computing, moving)
    seconds = busy + kernel.calls * device.kernels.latency
    if not busy:
        return KernelTime(seconds, 0.0, 0.0)
    return KernelTime(seconds, max(computing / busy, _SMS_TO_SATURATE_MEMORY), moving / seconds)


def _gemm_seconds(device: Device, gemm: Gemm) -> float:
    per_sm = peak_flops(device, gemm.dtype) * device.kernels.gemm_efficiency / device.sms

    def with_tile(rows: int, columns: int, rate: float) -> float:
        tiles = math.ceil(gemm.m / rows) * math.ceil(gemm.n / columns) * gemm.batch
        return math.ceil(tiles / device.sms) * 2 * rows * columns * gemm.k / (per_sm * rate)

    return gemm.calls * min(with_tile(*tile) for tile in _GEMM_TILES)


def _attention_seconds(device: Device, attention: Attention) -> float:
    kernels = device.kernels
    efficiency = kernels.attention_backward_efficiency if attention.backward else kernels.attention_efficiency
    # Tiles on the mask's edge are computed whole.
    overhang = 1 + _ATTENTION_TILE / (attention.keys * attention.visible)
    return attention.flops * overhang / (device.bf16 * efficiency)
