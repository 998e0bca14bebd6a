"""Names every factor between the hardware's nominal figures and a result, and what each rests on."""

from collections.abc import Collection, Iterator
from typing import Any, get_args

from clustersim.spec.faults import Faults, Window
from clustersim.spec.measured import Evidence, Part
from clustersim.spec.topology import Topology

ESTIMATE = "data-sheet estimate"
ACROSS_NODES = "collectives across nodes"
_SLOW_PARTS_NAMED = 8


def name_assumptions(topology: Topology, faults: Faults) -> tuple[str, ...]:
    host = topology.node.host
    lines = [
        *_kernel_factors(topology),
        *collective_factors(topology),
        f"the host takes {_us(host.launch)} to launch a kernel and "
        f"{_us(host.library_call)} to issue a GEMM or collective",
        f"the allocator reserves {topology.device.allocator_slack:.0%} more than its peak",
    ]
    return (*lines, *name_faults(faults))


def name_faults(faults: Faults) -> Iterator[str]:
    if faults.jitter:
        yield f"slow GPUs: each one's speed is drawn with a standard deviation of {faults.jitter:g}"
    for condition in (faults, *faults.windows):
        when = f" from {condition.start:g} to {condition.end:g} s" if isinstance(condition, Window) else ""
        listed: tuple[tuple[str, str, Collection[Any]], ...] = (
            ("slow GPUs", "rank ", condition.slow_gpus),
            ("slow nodes", "node ", condition.slow_nodes),
            ("slow NICs", "rank ", condition.slow_nics),
            ("slow links", "", condition.slow_links),
            ("slow switches", "", condition.slow_switches),
            ("dead links", "", condition.dead_links),
            ("paused hosts", "rank ", getattr(condition, "paused_hosts", ())),
        )
        for what, prefix, parts in listed:
            named = [
                f"{prefix}{part}" + (f" at {parts[part]:g}" if isinstance(parts, dict) else "")
                for part in parts
            ]
            if named:
                yield f"{what}{when}: {', '.join(named[:_SLOW_PARTS_NAMED])}" + ", ..." * (
                    len(named) > _SLOW_PARTS_NAMED
                )


def describe_trust(topology: Topology, crosses_nodes: bool = False) -> dict[str, str]:
    """What each part's times rest on: gemm, attention, elementwise, collectives and (whole) steps."""
    trust = {part: _trust(topology, part) for part in get_args(Part)}
    if crosses_nodes:
        trust["fabric"] = trust["collectives"] if ACROSS_NODES in trust["collectives"] else ESTIMATE
    return trust


def _trust(topology: Topology, part: Part) -> str:
    evidence: Evidence | None = getattr(topology.calibration, part)
    if evidence is None:
        return ESTIMATE
    if evidence.hardware != topology.hardware(part):
        return f"{ESTIMATE}, with efficiencies from other hardware ({evidence.hardware})"
    basis = f"calibrated on {'; '.join(evidence.data)}"
    others = dict.fromkeys(
        each.device.name for each in topology.other_devices if each.device != topology.device
    )
    if others and part != "collectives":  # a device comes without its own topology's record
        return f"{ESTIMATE} for {', '.join(others)}, which this topology has no record of; otherwise {basis}"
    return basis


def _kernel_factors(topology: Topology) -> Iterator[str]:
    device, kernels = topology.device, topology.device.kernels
    yield f"GEMMs and attention sustain {kernels.sustained_share:.0%} of their burst rate"
    fp8 = f"FP8 gets {kernels.fp8_efficiency:.0%} of that share "
    fp8 += f"and blockwise FP8 {kernels.block_scaled_efficiency:.0%} of that, "
    yield (
        f"large GEMMs burst at {kernels.gemm_efficiency:.0%} of peak; {fp8 if device.fp8 else ''}"
        "grouped ones get "
        f"{kernels.grouped_efficiency:.0%} and unaligned ones {kernels.unaligned_efficiency:.0%}"
    )
    yield (
        f"a GEMM's tile takes {_us(kernels.tile_startup)} to start, small tiles are "
        f"{kernels.small_tile_cost:.0%} slower per doubling of loads, {kernels.partial_wave_cost:.0%} of a "
        f"partial wave is lost and {kernels.exposed_output:.0%} of output traffic is exposed"
    )
    for name, library in (("cuDNN attention", kernels.cudnn), ("FlashAttention-2", kernels.flash)):
        yield (
            f"{name} bursts at {library.efficiency:.0%} of peak; backward gets {library.backward_rate:.0%} "
            f"of that, wide heads {library.wide_head_rate:.0%}, and a block's start costs "
            f"{library.startup_keys:.0f} keys"
        )
    yield (
        f"kernels reach {kernels.memory_efficiency:.0%} of memory bandwidth, "
        f"and each takes {_us(kernels.latency)} more"
    )
    if device.measured and device.measured.seconds:
        yield f"{len(device.measured.seconds)} kernel shapes take their measured time instead"


def collective_factors(topology: Topology) -> Iterator[str]:
    node, library = topology.node, topology.collectives
    if topology.graph:
        shares = sorted({f"{link.efficiency:.0%}" for link in topology.graph.links})
        yield f"payload gets {' or '.join(shares)} of the graph's links"
    else:
        near, far = node.scale_up.efficiency, node.nic.efficiency
        yield f"payload gets {near:.0%} of scale-up links, {far:.0%} of NICs"
    in_switch = library.in_switch_efficiency
    yield (
        f"sends within a node get {library.send_efficiency:.0%} of a ring's rate, trees "
        f"{library.tree_efficiency:.0%}, and the LL protocol at most {library.ll_bandwidth / 1e9:.0f} GB/s"
        + (f"; reduction in the switch gets {in_switch:.0%} of the link" if in_switch else "")
    )
    yield (
        f"a collective takes {_us(library.latency)} plus its hops, {library.local_step:.0%} of a step to "
        f"copy a rank's own slice, and {library.pipeline_fill / 1e6:.3g} MB to fill its pipeline"
    )


def _us(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} us"
