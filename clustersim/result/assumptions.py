"""Names every factor that stands between the hardware's nominal figures and a result."""

from collections.abc import Sequence

from clustersim.engine.inputs import Rank
from clustersim.spec.topology import Topology

_SLOW_RANKS_NAMED = 8


def name_assumptions(topology: Topology, ranks: Sequence[Rank]) -> tuple[str, ...]:
    device, kernels, node = topology.device, topology.device.kernels, topology.node
    lines = [
        f"large GEMMs sustain {kernels.gemm_efficiency:.0%} of peak, fused attention "
        f"{kernels.attention_efficiency:.0%} forward and {kernels.attention_backward_efficiency:.0%} backward",
        f"memory-bound kernels reach {kernels.memory_efficiency:.0%} of memory bandwidth",
        f"payload gets {node.scale_up.efficiency:.0%} of scale-up links and {node.nic.efficiency:.0%} of NICs",
        f"the host takes {node.host.launch * 1e6:.3g} us to launch a kernel and "
        f"{node.host.library_call * 1e6:.3g} us to issue a GEMM or collective",
        f"the allocator reserves {device.allocator_slack:.0%} more than its peak",
    ]
    if slow := [f"rank {rank.number} at {rank.speed:g}" for rank in ranks if rank.speed != 1]:
        more = ", ..." if len(slow) > _SLOW_RANKS_NAMED else ""
        lines.append(f"slow GPUs: {', '.join(slow[:_SLOW_RANKS_NAMED])}{more}")
    return tuple(lines)
