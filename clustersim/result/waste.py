"""How much longer a kernel takes than its work would at the device's best sustained rate, and why.

A cause is priced by asking the kernel model how long the same work would take without it.
"""

from collections.abc import Iterator
from typing import Any

from clustersim.hardware.attention import attention_seconds
from clustersim.hardware.gemm import gemm_seconds
from clustersim.hardware.kernels import kernel_time
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel
from clustersim.spec.topology import Device

_LARGE = 16384
_TILE = 128
_BEST_HEAD = 128

Loss = tuple[float, str]  # seconds, and their cause
Cures = dict[str, dict[str, Any]]  # for each cause, the change of shape that removes it


def ideal_seconds(device: Device, kernel: Kernel) -> float:
    """The kernel's work at the rate that a large, well-shaped one of its kind sustains."""
    if isinstance(kernel, Elementwise):
        return kernel.bytes / device.achieved_bandwidth
    if isinstance(kernel, Gemm):
        large = Gemm("large", _LARGE, _LARGE, _LARGE, kernel.dtype, kernel.out_dtype)
        return kernel.flops * _per_flop(device, large)
    long = kernel._replace(batch=device.sms, queries=_LARGE, keys=_LARGE, visible=1.0)
    return kernel.flops * _per_flop(device, long._replace(qk_dim=_BEST_HEAD, v_dim=_BEST_HEAD))


def main_cause(device: Device, kernel: Kernel, seconds: float) -> str:
    """What loses most time in a kernel that took `seconds` in the step."""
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
    if computing > moving:
        losses += [(per_flop * kernel.flops, cause) for per_flop, cause in _shape_losses(device, kernel)]
    return max(losses)[1]


def _shape_losses(device: Device, kernel: Kernel) -> Iterator[Loss]:
    """Per FLOP. Causes are removed one after another, so that no loss is counted twice."""
    if isinstance(kernel, Gemm):
        yield from _gemm_losses(device, kernel)
    elif isinstance(kernel, Attention):
        yield from _attention_losses(device, kernel)


def _gemm_losses(device: Device, gemm: Gemm) -> Iterator[Loss]:
    kernels = device.kernels.model_copy(update={"unaligned_efficiency": 1.0})
    forgiving = device.model_copy(update={"kernels": kernels})
    yield _per_flop(device, gemm) - _per_flop(forgiving, gemm), "its rows are not a multiple of 16 bytes long"

    ragged = " and ".join(f"{name}={size}" for name, size in (("m", gemm.m), ("n", gemm.n)) if size % _TILE)
    cures: Cures = {
        _partial_wave(device): {"batch": gemm.batch * device.sms},
        f"{_TILE}-wide tiles do not divide {ragged}": {"m": _whole_tiles(gemm.m), "n": _whole_tiles(gemm.n)},
        f"k={gemm.k} is too short to hide a tile's start and its output": {"k": max(gemm.k, _LARGE)},
        "grouped GEMMs run slower than batched ones": {"grouped": False},
    }
    yield from _gains(forgiving, gemm, cures)


def _attention_losses(device: Device, attention: Attention) -> Iterator[Loss]:
    heads = f"heads of {attention.qk_dim}/{attention.v_dim} run slower than heads of {_BEST_HEAD}"
    cures: Cures = {
        _partial_wave(device): {"batch": attention.batch * device.sms},
        heads: {"qk_dim": _BEST_HEAD, "v_dim": _BEST_HEAD},
        "a block sees too few keys to hide its start": {"queries": _LARGE, "keys": _LARGE, "visible": 1.0},
    }
    return _gains(device, attention, cures)


def _gains(device: Device, kernel: Gemm | Attention, cures: Cures) -> Iterator[Loss]:
    for cause, changes in cures.items():
        cured = kernel._replace(**changes)
        yield _per_flop(device, kernel) - _per_flop(device, cured), cause
        kernel = cured


def _per_flop(device: Device, kernel: Gemm | Attention) -> float:
    call = gemm_seconds(device, kernel) if isinstance(kernel, Gemm) else attention_seconds(device, kernel)
    return call * kernel.calls / kernel.flops


def _partial_wave(device: Device) -> str:
    return f"a partial last wave leaves some of the {device.sms} SMs idle"


def _whole_tiles(size: int) -> int:
    return -(-size // _TILE) * _TILE
