"""A kernel's time on a device, as measured or else by a roofline at sustained rates, and its host's time."""

from typing import Literal, NamedTuple

from clustersim.hardware.attention import attention_seconds, library_of
from clustersim.hardware.gemm import gemm_seconds
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel, Opaque, shape_of
from clustersim.ops.steps import Op
from clustersim.spec.topology import Device, Host

_ATTENTION_CALLS = 2  # attention picks its backend and checks its layout in Python, each time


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
    shapes = map(shape_of, spellings)
    return kernel.calls * next((table[shape] for shape in shapes if shape in table), 0.0)


def issue_seconds(host: Host, op: Op) -> tuple[float, float]:
    """Host time before the first kernel can start, and for the launches after it.

    A plain PyTorch kernel costs a launch. A GEMM, attention or collective is a library call, which goes
    through layers of Python first, but whose groups are then launched from C++.
    """
    match op:
        case Elementwise():
            return host.launch, host.launch * (op.calls - 1)
        case Attention():
            return _ATTENTION_CALLS * host.library_call, 0.0
        case Gemm():
            further_launches = op.calls * (op.batch - 1) if op.grouped else 0
            return host.library_call, host.library_call * (op.calls - 1) + host.launch * further_launches
        case Opaque() | Collective(issued_by="kernel"):
            return host.launch, 0.0
        case Collective(issued_by="nobody"):
            return 0.0, 0.0
    return host.library_call, 0.0
