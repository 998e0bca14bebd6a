"""A kernel's time on a device, as measured or else by a roofline at sustained rates, and its host's time.

A GEMM's output is cut into tiles, which the SMs take in waves. In fused attention, each SM takes a block of
one head's queries, and runs along their keys.
"""

import math
from typing import Literal, NamedTuple

from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel, Opaque, Roofline, shape_of
from clustersim.ops.steps import Op
from clustersim.spec.constants import constant
from clustersim.spec.number_formats import DTYPE_BYTES, Operand, operand_bytes
from clustersim.spec.topology import Device, Host

_TILES = ((256, 128), (128, 256), (128, 128), (128, 64), (64, 128), (64, 64))
constant("kernels", _TILES, "a GEMM takes the fastest of the tiles {}, {}, {}, {}, {} and {}")
_SPLITS, _FEW_WAVES = constant("kernels", ((1, 2, 4, 8), 2), "a GEMM may split k {} ways below {} waves")
_PARTIAL_SUM_BYTES = constant("kernels", 2 * 4, "each split of k writes and reads {} bytes per output")
_WASTED_TILE = constant(
    "kernels", 1 / 2, "an expert's rows leave {:.0%} of their last tile empty", when=lambda w: w.model.moe
)
_ALIGNMENT_BYTES = constant("kernels", 16, "a GEMM is aligned if its rows are multiples of {} bytes")
_BLOCK = constant("kernels", 128, "a block of fused attention holds {} queries")
_SOFTMAX_DIMENSIONS, _REFERENCE_HEAD = constant(
    "kernels",
    (22, 128),
    "softmax costs attention as much as {} more head dimensions, and its efficiency is that at {}",
    "matched to the charts in Dao-AILab/flash-attention",
)
_SMS_TO_SATURATE_MEMORY = constant("kernels", 0.7, "a memory-bound kernel needs {:.0%} of the SMs")
_STRIDED_BYTES_PER_SM = 1e9 * constant(
    "kernels",
    14,
    "PyTorch's kernels on strided or broadcast tensors move at most {} GB/s on each SM",
    "its RMSNorm's backward pass on GB200, in NVIDIA/cudnn-frontend",
)
_ATTENTION_CALLS = constant("kernels", 2, "attention costs its host {} library calls, to pick a backend")
_WRAPPER_LAUNCHES = constant(
    "kernels", 4, "a kernel behind a module, Triton or a compiled function costs its host {} launches"
)

Bound = Literal["compute", "memory", "launch"]


class KernelTime(NamedTuple):
    """A duration when alone, and the shares of SMs and memory bandwidth in use at that pace."""

    seconds: float
    sms: float
    memory: float
    bound: Bound  # the largest of the model's three terms; "launch" is the GPU's share of it, not the host's
    measured: bool


def kernel_time(device: Device, kernel: Kernel) -> KernelTime:
    moving = kernel.bytes / device.achieved_bandwidth
    computing, launches = 0.0, kernel.calls
    if isinstance(kernel, Gemm):
        computing = kernel.calls * gemm_seconds(device, kernel)
        launches *= kernel.batch if kernel.grouped else 1
    elif isinstance(kernel, Attention):
        computing = kernel.calls * attention_seconds(device, kernel)
    elif isinstance(kernel, Elementwise) and kernel.strided:
        computing = kernel.bytes / (device.sms * _STRIDED_BYTES_PER_SM)
    busy, launching = max(computing, moving), launches * device.kernels.latency
    if isinstance(kernel, Roofline):
        computing = kernel.flops / (device.bf16 * device.kernels.sustained_share)
        busy = max(computing, moving) / kernel.efficiency

    measured = _measured_seconds(device, kernel)
    seconds = measured or busy + launching
    if isinstance(kernel, Gemm) and kernel.sliced:
        seconds += kernel.calls * kernel.batch * device.kernels.slice_latency
    bound: Bound = "launch" if launching >= busy else "memory"
    if bound == "memory" and kernel.flops and computing > moving:
        bound = "compute"
    if not busy:
        return KernelTime(seconds, 0.0, 0.0, bound, bool(measured))
    sms = max(computing / max(computing, moving), _SMS_TO_SATURATE_MEMORY)
    return KernelTime(seconds, sms, min(1.0, moving / seconds), bound, bool(measured))


def _measured_seconds(device: Device, kernel: Kernel) -> float:
    """Zero if this shape was not measured."""
    if device.measured is None or isinstance(kernel, Roofline) or getattr(kernel, "strided", False):
        return 0.0
    table = device.measured.seconds
    if isinstance(kernel, Elementwise):
        return kernel.calls * table.get((kernel.bytes / kernel.calls,), 0.0)
    spellings: list[Kernel] = [kernel]
    if isinstance(kernel, Attention) and library_of(device, kernel) == device.kernels.attention:
        spellings = [kernel._replace(library=device.kernels.attention), kernel._replace(library="auto")]
    shapes = map(shape_of, spellings)
    return kernel.calls * next((table[shape] for shape in shapes if shape in table), 0.0)


def issue_seconds(host: Host, op: Op) -> tuple[float, float]:
    """Host time before the first kernel can start, and for the launches after it.

    A plain PyTorch kernel costs a launch. A GEMM, attention or collective is a library call, which goes
    through layers of Python first, but whose groups are then launched from C++.
    """
    issuer = "kernel" if isinstance(op, Opaque) else op.issued_by
    if issuer == "nobody":
        return 0.0, 0.0
    each = host.library_call if issuer == "library" else host.launch
    each *= _WRAPPER_LAUNCHES if issuer == "wrapper" else 1
    match op:
        case Attention():
            return _ATTENTION_CALLS * each, 0.0
        case Gemm():
            further_launches = op.calls * (op.batch - 1) if op.grouped else 0
            return each, each * (op.calls - 1) + host.launch * further_launches
        case Elementwise() | Roofline():
            return each, host.launch * (op.calls - 1)
    return each, 0.0


def peak_flops(device: Device, dtype: Operand) -> float:
    peaks = {"fp32": device.fp32 or device.bf16 / 16, "fp8": device.fp8, "fp4": device.fp4}
    return peaks.get(dtype) or device.bf16


def gemm_seconds(device: Device, gemm: Gemm) -> float:
    """One call's math, and the part of its output traffic that the math does not hide."""
    kernels, sms, bandwidth = device.kernels, device.sms, device.achieved_bandwidth
    outputs = gemm.m * gemm.n * gemm.batch
    per_output = 2 * gemm.k * sms / _burst_rate(device, gemm)
    startup = kernels.tile_startup / math.prod(_TILES[0])
    least_loads = sum(1 / side for side in _TILES[0])  # operand elements loaded per multiply-add

    ends_anywhere = gemm.ragged and gemm.layout != "NT"  # a weight gradient sums over the rows

    fastest = math.inf
    for rows, columns in _TILES:
        down = max(1, gemm.m / rows + _WASTED_TILE) if ends_anywhere else math.ceil(gemm.m / rows)
        tiles = round(down * math.ceil(gemm.n / columns) * gemm.batch)
        slowdown = 1 + kernels.small_tile_cost * ((1 / rows + 1 / columns) / least_loads - 1)
        for splits in _SPLITS if tiles < _FEW_WAVES * sms else (1,):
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
    if gemm.dtype == "fp4":
        rate *= kernels.fp4_efficiency
    elif gemm.block_scaled:
        rate *= kernels.block_scaled_efficiency
    if gemm.grouped:
        rate *= kernels.grouped_efficiency
    return rate if _is_aligned(gemm) else rate * kernels.unaligned_efficiency


def _is_aligned(gemm: Gemm) -> bool:
    """The layout says which sizes are row lengths. A weight gradient's k counts rows, so it is free."""
    row_lengths = (gemm.m if gemm.layout == "NT" else gemm.k, gemm.n)
    return all(length * operand_bytes(gemm.dtype) % _ALIGNMENT_BYTES == 0 for length in row_lengths)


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
