"""One rank's step, operator by operator: a row for each distinct kernel and each distinct collective.

A kernel's waste is its time beyond that of the same work at the device's best sustained rate. Each cause is
priced by asking the kernel model how long the work would take without it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from clustersim.hardware.kernels import (
    Bound,
    attention_seconds,
    gemm_seconds,
    issue_seconds,
    kernel_time,
    library_of,
    peak_flops,
)
from clustersim.ops.collectives import Collective, bus_factor
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel, Roofline, mask_of, single_call
from clustersim.plan.packing import mean_kernels
from clustersim.plan.plan import Plan
from clustersim.result.rank import RankResult
from clustersim.spec.topology import Device, Topology
from clustersim.spec.units import GIB

_NOTABLE_WASTE = 0.01  # of a kernel's own time; less than this has no cause worth naming
_LARGE = 16384
_TILE = _BEST_HEAD = 128

Loss = tuple[float, str]  # seconds, and their cause
Fixes = dict[str, dict[str, Any]]  # for each cause, the change of shape that removes it


@dataclass(frozen=True)
class KernelRow:
    """The shape is one call's. Times are of all calls, as they ran in the step."""

    name: str
    kind: str  # gemm, attention, roofline or elementwise
    shape: str
    layout: str | None  # a GEMM's transposes, or attention's mask and library
    dtype: str | None
    calls: int
    time_s: float
    step_fraction: float
    tflops: float
    gb_per_s: float
    peak_fraction: float  # of the dtype's peak FLOP rate, or for elementwise kernels, of memory bandwidth
    bound: Bound
    measured: bool  # or else extrapolated by the kernel model
    wasted_s: float  # against the same work at the device's sustained large-shape rate
    waste_cause: str | None


@dataclass(frozen=True)
class CollectiveRow:
    """`bytes` is one call's, and means what size means in nccl-tests."""

    name: str
    kind: str
    group: str  # the process group, and for a pipeline, the stages that take part
    ranks: int
    bytes: float
    calls: int
    time_s: float  # transferring, once every member has arrived
    step_fraction: float
    busbw_gb_per_s: float
    exposed_s: float  # holding up compute, which includes waiting for late members of the stage


@dataclass(frozen=True)
class Operators:
    """What the rank of a stage that computes most ran in a step, costliest first."""

    stage: int
    rank: int
    kernels: tuple[KernelRow, ...]
    collectives: tuple[CollectiveRow, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `--operators` adds to `clustersim run --json`."""
        rows = [*map(asdict, self.kernels), *map(asdict, self.collectives)]
        return {"operators_stage": self.stage, "operators_rank": self.rank, "operators": rows}


@dataclass
class _Tally:
    calls: int = 0
    running_s: float = 0.0
    issuing_s: float = 0.0
    exposed_s: float = 0.0


def tabulate_operators(
    plan: Plan, topology: Topology, rank: int, ran: RankResult, step_s: float
) -> Operators:
    kernels: dict[Kernel, _Tally] = defaultdict(_Tally)
    means = mean_kernels((op, spans) for _, op, _, spans, _ in ran.totals)
    collectives: dict[Collective, _Tally] = defaultdict(_Tally)
    for state, op, _, spans, seconds in ran.totals:
        if isinstance(op, Collective) and state == "transfer":
            collectives[op].calls += spans
            collectives[op].running_s += seconds
        elif isinstance(op, Collective) and state == "exposed":
            collectives[op].exposed_s += seconds
        elif isinstance(op, Kernel):
            tally = kernels[single_call(means.get(op, op))]
            tally.calls += spans * op.calls
            tally.running_s += seconds
            tally.issuing_s += spans * sum(issue_seconds(topology.node.host, op))

    kernel_rows = [_kernel_row(plan, topology.device, *each, step_s) for each in kernels.items()]
    collective_rows = [_collective_row(plan, *each, step_s) for each in collectives.items()]
    kernel_rows.sort(key=lambda row: (-row.time_s, row.name, row.shape))
    collective_rows.sort(key=lambda row: (-row.time_s, row.name, row.group, row.bytes))
    return Operators(ran.pipeline_rank, rank, tuple(kernel_rows), tuple(collective_rows))


def _kernel_row(plan: Plan, device: Device, kernel: Kernel, tally: _Tally, step_s: float) -> KernelRow:
    calls, seconds = tally.calls, tally.running_s
    each_s = seconds / calls
    flop_rate, byte_rate = _rate(kernel.flops, each_s), _rate(kernel.bytes, each_s)
    shape, layout, dtype = kernel.shape, None, None
    if isinstance(kernel, Gemm):
        shape = shape.removesuffix(f" {kernel.layout} {kernel.dtype}")
        layout, dtype = str(kernel.layout), kernel.dtype
    elif isinstance(kernel, Attention):
        layout, dtype = f"{mask_of(kernel)} {library_of(device, kernel)}", plan.job.workload.precision.dtype
    elif isinstance(kernel, Roofline):
        dtype = "bf16"
    elif kernel.bytes >= GIB:
        shape = f"{kernel.bytes / GIB:.4g} GiB"

    alone = kernel_time(device, kernel)
    wasted_s = max(0.0, seconds - calls * ideal_seconds(device, kernel))
    return KernelRow(
        name=kernel.name,
        kind=type(kernel).__name__.lower(),
        shape=shape,
        layout=layout,
        dtype=dtype,
        calls=calls,
        time_s=seconds,
        step_fraction=seconds / step_s,
        tflops=flop_rate / 1e12,
        gb_per_s=byte_rate / 1e9,
        peak_fraction=flop_rate / peak_flops(device, dtype) if dtype else byte_rate / device.memory_bandwidth,
        bound="launch" if tally.issuing_s > calls * alone.seconds else alone.bound,
        measured=alone.measured,
        wasted_s=wasted_s,
        waste_cause=main_cause(device, kernel, each_s) if wasted_s > _NOTABLE_WASTE * seconds else None,
    )


def _collective_row(plan: Plan, collective: Collective, tally: _Tally, step_s: float) -> CollectiveRow:
    ranks = plan.grid[collective.communicator].groups.shape[1]
    bus_bytes = tally.calls * collective.bytes * bus_factor(collective.kind, ranks)
    return CollectiveRow(
        name=collective.name,
        kind=collective.kind,
        group=" ".join([collective.group, *map(str, collective.peers)]),
        ranks=ranks,
        bytes=collective.bytes,
        calls=tally.calls,
        time_s=tally.running_s,
        step_fraction=tally.running_s / step_s,
        busbw_gb_per_s=_rate(bus_bytes, tally.running_s) / 1e9,
        exposed_s=tally.exposed_s,
    )


def _rate(amount: float, seconds: float) -> float:
    return amount / seconds if seconds else 0.0


def ideal_seconds(device: Device, kernel: Kernel) -> float:
    """The kernel's work at the rate that a large, well-shaped one of its kind sustains."""
    if isinstance(kernel, Elementwise):
        return kernel.bytes / device.achieved_bandwidth
    if isinstance(kernel, Roofline):
        return kernel_time(device, kernel._replace(efficiency=1.0, calls=0)).seconds
    if isinstance(kernel, Gemm):
        large = Gemm("large", _LARGE, _LARGE, _LARGE, kernel.dtype, kernel.out_dtype)
        return kernel.flops * _per_flop(device, large)
    long = kernel._replace(batch=device.sms, queries=_LARGE, keys=_LARGE, visible=1.0)
    return kernel.flops * _per_flop(device, long._replace(qk_dim=_BEST_HEAD, v_dim=_BEST_HEAD))


def main_cause(device: Device, kernel: Kernel, seconds: float) -> str:
    """What loses most time in a kernel that took `seconds` in the step."""
    if isinstance(kernel, Roofline):
        return f"it is taken to reach {kernel.efficiency:.0%} of its roofline"
    alone = kernel_time(device, kernel).seconds
    modelled = kernel_time(device.model_copy(update={"measured": None}), kernel).seconds
    moving = kernel.bytes / device.achieved_bandwidth
    computing = 0.0 if isinstance(kernel, Elementwise) else kernel.flops * _per_flop(device, kernel)
    losses = [
        (seconds - alone, "it is slowed by transfers beside it, or by a slow GPU"),
        (alone - modelled, "it was measured slower than its shape explains"),
        (modelled - max(computing, moving), "each launch has too little work to outweigh its latency"),
    ]
    if not isinstance(kernel, Elementwise):
        losses.append((moving - computing, "it does too little math per byte, and waits for memory"))
        shape = (
            _gemm_losses(device, kernel) if isinstance(kernel, Gemm) else _attention_losses(device, kernel)
        )
        losses += [(per_flop * kernel.flops, cause) for per_flop, cause in shape if computing > moving]
    return max(losses)[1]


def _gemm_losses(device: Device, gemm: Gemm) -> Iterator[Loss]:
    kernels = device.kernels.model_copy(update={"unaligned_efficiency": 1.0})
    aligned = device.model_copy(update={"kernels": kernels})
    yield _per_flop(device, gemm) - _per_flop(aligned, gemm), "its rows are not a multiple of 16 bytes long"

    ragged = " and ".join(f"{name}={size}" for name, size in (("m", gemm.m), ("n", gemm.n)) if size % _TILE)
    fixes: Fixes = {
        _partial_wave(device): {"batch": gemm.batch * device.sms},
        f"{_TILE}-wide tiles do not divide {ragged}": {"m": _whole_tiles(gemm.m), "n": _whole_tiles(gemm.n)},
        f"k={gemm.k} is too short to hide a tile's start and its output": {"k": max(gemm.k, _LARGE)},
        "grouped GEMMs run slower than batched ones": {"grouped": False},
    }
    yield from _gains(aligned, gemm, fixes)


def _attention_losses(device: Device, attention: Attention) -> Iterator[Loss]:
    heads = f"heads of {attention.qk_dim}/{attention.v_dim} run slower than heads of {_BEST_HEAD}"
    fixes: Fixes = {
        _partial_wave(device): {"batch": attention.batch * device.sms},
        heads: {"qk_dim": _BEST_HEAD, "v_dim": _BEST_HEAD},
        "a block sees too few keys to hide its start": {"queries": _LARGE, "keys": _LARGE, "visible": 1.0},
    }
    return _gains(device, attention, fixes)


def _gains(device: Device, kernel: Gemm | Attention, fixes: Fixes) -> Iterator[Loss]:
    """Per FLOP. Causes are removed one after another, so that no loss is counted twice."""
    for cause, changes in fixes.items():
        fixed = kernel._replace(**changes)
        yield _per_flop(device, kernel) - _per_flop(device, fixed), cause
        kernel = fixed


def _per_flop(device: Device, kernel: Gemm | Attention) -> float:
    call = gemm_seconds(device, kernel) if isinstance(kernel, Gemm) else attention_seconds(device, kernel)
    return call * kernel.calls / kernel.flops


def _partial_wave(device: Device) -> str:
    return f"a partial last wave leaves some of the {device.sms} SMs idle"


def _whole_tiles(size: int) -> int:
    return -(-size // _TILE) * _TILE
