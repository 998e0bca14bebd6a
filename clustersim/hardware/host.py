"""What it costs the host to issue an operation."""

from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel
from clustersim.spec.topology import Host

_ATTENTION_CALLS = 2  # attention picks its backend and checks its layout in Python, each time


def issue_seconds(host: Host, op: Kernel | Collective) -> tuple[float, float]:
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
        case Collective(group="tp", sms=int()):  # overlapped with a GEMM, whose call launches it
            return host.launch, 0.0
    return host.library_call, 0.0
