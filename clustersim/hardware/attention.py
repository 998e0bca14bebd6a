"""Fused attention's time: each SM takes a block of one head's queries, and runs along their keys."""

import math
from typing import Literal

from clustersim.hardware.gemm import count_waves
from clustersim.ops.kernels import Attention
from clustersim.spec.topology import Device

_BLOCK = 128
_REFERENCE_HEAD = 128
# Softmax costs the same per score at any head size: as much as this many more dimensions would. From
# FlashAttention-2's published rates, which at a head size of 64 are 0.87 of those at 128.
_SOFTMAX_DIMENSIONS = 22


def library_of(device: Device, attention: Attention) -> Literal["cudnn", "flash"]:
    return device.kernels.attention if attention.library == "auto" else attention.library


def attention_seconds(device: Device, attention: Attention) -> float:
    """One call's math."""
    kernels = device.kernels
    library = kernels.cudnn if library_of(device, attention) == "cudnn" else kernels.flash
    head = (attention.qk_dim + attention.v_dim) / 2
    rate = device.bf16 * library.efficiency * kernels.sustained_share
    rate *= (1 + _SOFTMAX_DIMENSIONS / _REFERENCE_HEAD) / (1 + _SOFTMAX_DIMENSIONS / head)
    if attention.qk_dim > _REFERENCE_HEAD:
        rate *= library.wide_head_rate
    rows, columns = attention.queries, attention.keys
    if attention.backward:  # a block then holds keys, and runs along the queries
        rate *= library.backward_rate
        rows, columns = columns, rows

    sequences, seen = attention.batch * attention.heads, columns * attention.visible
    flops_per_score = attention.flops / attention.calls / (sequences * rows * seen)
    per_column = _BLOCK * flops_per_score * device.sms / rate
    blocks = sequences * math.ceil(rows / _BLOCK)
    mean_block = (seen + library.startup_keys) * per_column
    if attention.visible == 1:
        return count_waves(blocks, device.sms, kernels.partial_wave_cost) * mean_block
    # A mask makes blocks uneven, so there are no waves. SMs end up idle for about one mean block each.
    longest_block = (min(columns, 2 * seen) + library.startup_keys) * per_column
    return max(longest_block, (blocks / device.sms + 1) * mean_block)
