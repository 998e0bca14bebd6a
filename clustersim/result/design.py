"""The few figures of a job's hardware and layout that most often explain why two steps differ."""

from clustersim.result.result import Result
from clustersim.spec.topology import Topology
from clustersim.spec.units import GIB


def describe_design(result: Result) -> dict[str, str]:
    """Each in words, by its name. Those that this job does not use are left out."""
    topology, precision = result.topology, result.workload.precision
    device, host = topology.device, topology.node.host
    narrow = precision.quantised
    devices = dict.fromkeys([device.name, *(each.device.name for each in topology.other_devices)])
    # In a mix of devices, the topology's own may lack the format.
    peak, dtype = (device.bf16, "16-bit")
    if narrow and getattr(device, narrow.dtype):
        peak, dtype = getattr(device, narrow.dtype), narrow.dtype.upper()
    return {
        "GPUs": f"{result.gpus:,}",
        "device": " and ".join(devices),
        "peak": f"{peak / 1e12:,g} {dtype} TFLOP/s",
        "memory bandwidth": f"{device.memory_bandwidth / 1e12:g} TB/s",
        "memory": f"{device.memory / GIB:,.1f} GiB",
        **_links(topology, crosses_nodes="fabric" in result.trust),
        "host": f"{host.launch * 1e6:,.3g} us a launch and {host.library_call * 1e6:,.4g} us a library call",
        "microbatches": f"{result.microbatches:,}",
        "stages": f"{len(result.stages):,}",
    }


def _links(topology: Topology, crosses_nodes: bool) -> dict[str, str]:
    if topology.graph:
        return {"fabric": topology.hardware("collectives")}
    node, fabric = topology.node, topology.fabric
    scale_up = node.scale_up
    links = {"scale-up": f"{scale_up.bandwidth / 1e9:,g} GB/s in a {_words(scale_up.kind)} of {node.gpus:,}"}
    if not crosses_nodes:
        return links
    ratios = {"leaves": fabric.leaf_oversubscription, "pods": fabric.pod_oversubscription}
    traits = [f"{ratio:g}:1 at the {where}" for where, ratio in ratios.items() if ratio > 1]
    traits += ["ECMP"] * (fabric.routing == "ecmp") + ["several sites"] * bool(fabric.nodes_per_site)
    return links | {
        "NICs": f"{node.nics * node.nic.bandwidth * 8 / node.gpus / 1e9:,g} Gb/s a GPU",
        "fabric": _words(fabric.kind) + f" ({', '.join(traits)})" * bool(traits),
    }


def _words(kind: str) -> str:
    return kind.replace("_", " ").replace("pcie", "PCIe")
