"""A kernel's time on a device: as measured if its shape was, and otherwise a roofline at sustained rates."""

from typing import Literal, NamedTuple

from clustersim.hardware.attention import attention_seconds, library_of
from clustersim.hardware.gemm import gemm_seconds, peak_flops
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel
from clustersim.spec.topology import Device

__all__ = ["KernelTime", "kernel_time", "peak_flops"]

Bound = Literal["compute", "memory", "launch"]

_SMS_TO_SATURATE_MEMORY = 0.7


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
    busy, launching = max(computing, moving), launches * device.kernels.latency

    measured = _measured_seconds(device, kernel)
    seconds = measured or busy + launching
    bound: Bound = "launch" if launching >= busy else "compute" if computing > moving else "memory"
    if not busy:
        return KernelTime(seconds, 0.0, 0.0, bound, bool(measured))
    sms = max(computing / busy, _SMS_TO_SATURATE_MEMORY)
    return KernelTime(seconds, sms, min(1.0, moving / seconds), bound, bool(measured))


def _measured_seconds(device: Device, kernel: Kernel) -> float:
    """Zero if this shape was not measured."""
    if device.measured is None:
        return 0.0
    table = device.measured.seconds
    if isinstance(kernel, Elementwise):
        return kernel.calls * table.get((kernel.bytes / kernel.calls,), 0.0)
    spellings: list[Kernel] = [kernel]
    if isinstance(kernel, Attention) and library_of(device, kernel) == device.kernels.attention:
        spellings = [kernel._replace(library=device.kernels.attention), kernel._replace(library="auto")]
    shapes = (each[1:-1] for each in spellings)  # all but the name and the calls
    return kernel.calls * next((table[shape] for shape in shapes if shape in table), 0.0)
