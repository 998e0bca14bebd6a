"""What PyTorch's profiler records of an operation: a library's name for it, and no shapes or FLOPs."""

import math

from clustersim.ops.collectives import Collective, Kind
from clustersim.ops.kernels import Attention, Gemm, Kernel
from clustersim.report.trace.naming import NCCL_KERNELS, Description
from clustersim.report.trace.process_groups import ProcessGroup
from clustersim.spec.training import DTYPE_BYTES, Dtype, Precision

# Typical launches, so that a grid tells as much about a shape as a real one: nothing about a GEMM's k.
_TILE = 128
_BYTES_PER_BLOCK = 8192
_BLOCK = [256, 1, 1]

_COLLECTIVE_NAMES: dict[Kind, str] = {
    "all_reduce": "allreduce",
    "all_gather": "_allgather_base",
    "reduce_scatter": "_reduce_scatter_base",
    "broadcast": "broadcast",
    "all_to_all": "all_to_allv",
    "shift": "coalesced",
}
_DTYPE_NAMES: dict[Dtype, str] = {"bf16": "BFloat16", "fp16": "Half", "fp32": "Float"}
_COPIES: dict[Kind, str] = {
    "to_host": "Memcpy DtoH (Device -> Pinned)",
    "from_host": "Memcpy HtoD (Pinned -> Device)",
}
_RANKS_LISTED = 30  # kTruncatLength in PyTorch's torch/csrc/profiler/util.cpp


def profile_kernel(kernel: Kernel) -> Description:
    if isinstance(kernel, Gemm):
        name = f"gemm_{kernel.dtype}_{kernel.out_dtype}_{kernel.layout.lower()}"
        grid = [math.ceil(kernel.m / _TILE), math.ceil(kernel.n / _TILE), kernel.batch]
    elif isinstance(kernel, Attention):
        name = "flash_bwd_kernel" if kernel.backward else "flash_fwd_kernel"
        grid = [math.ceil(kernel.queries / _TILE), kernel.batch, kernel.heads]
    else:
        name = "_".join([*kernel.name.removesuffix(" (recompute)").split(), "kernel"])
        grid = [math.ceil(kernel.bytes / _BYTES_PER_BLOCK), 1, 1]
    return name, "kernel", {"grid": grid, "block": _BLOCK}


def profile_copy(copy: Collective) -> Description:
    return _COPIES[copy.kind], "gpu_memcpy", {"bytes": round(copy.bytes)}


def profile_collective(
    collective: Collective, group: ProcessGroup, rank: int, precision: Precision
) -> Description:
    reduces_gradients = collective.axis == "data" and collective.kind != "all_gather"
    dtype = precision.gradient_dtype if reduces_gradients else precision.dtype
    position, peer = group.ranks.index(rank), {}
    if collective.kind != "send_recv":
        name = _COLLECTIVE_NAMES[collective.kind]
    elif position == collective.peers[0]:
        name, peer = "send", {"Dst Rank": group.ranks[collective.peers[1]]}
    else:
        name, peer = "recv", {"Src Rank": group.ranks[collective.peers[0]]}
    given, taken = _message_bytes(collective, len(group.ranks), position)
    arguments: dict[str, object] = {
        "Collective name": name,
        "In msg nelems": math.ceil(given / DTYPE_BYTES[dtype]),
        "Out msg nelems": math.ceil(taken / DTYPE_BYTES[dtype]),
        "Group size": len(group.ranks),
        "dtype": _DTYPE_NAMES[dtype],
        "In split size": "[]",
        "Out split size": "[]",
        "Process Group Name": group.name,
        "Process Group Description": group.description,
        "Process Group Ranks": _listed(group.ranks),
        **peer,
    }
    return f"ncclDevKernel_{NCCL_KERNELS[collective.kind]}", "kernel", arguments


def _message_bytes(collective: Collective, members: int, position: int) -> tuple[float, float]:
    """The sizes of one member's input and output."""
    whole = collective.bytes
    if collective.kind == "all_gather":
        return whole / members, whole
    if collective.kind == "reduce_scatter":
        return whole, whole / members
    own = whole * members * collective.shares[position] if collective.shares else whole
    return (own, whole) if collective.homeward else (whole, own)


def _listed(ranks: list[int]) -> str:
    shown = ranks if len(ranks) <= _RANKS_LISTED else [*ranks[: _RANKS_LISTED - 1], "...", ranks[-1]]
    return f"[{', '.join(map(str, shown))}]"
