"""Rules that tie a topology's settings together."""

import math

from clustersim.spec.checks import only_with, require_divides
from clustersim.spec.errors import require
from clustersim.spec.topology import Topology

_LARGEST_MESH = 64
_TREE_KEYS = (
    "fabric.nodes_per_pod",
    "fabric.leaf_oversubscription",
    "fabric.pod_oversubscription",
    "fabric.switch_ports",
    "fabric.sharp_efficiency",
    "fabric.nodes_per_site",
    "fabric.site_bandwidth",
    "fabric.site_latency",
)
_DRAGONFLY_KEYS = ("fabric.leaves_per_group", "fabric.local_links", "fabric.global_links")

# What a fabric that is given switch by switch takes the place of.
REPLACED_BY_TREE = (
    "fabric.kind",
    "fabric.nodes_per_leaf",
    "fabric.nodes_per_pod",
    "fabric.nodes_per_site",
    "fabric.site_bandwidth",
    "fabric.site_latency",
    *_DRAGONFLY_KEYS,
)
# What a graph takes the place of.
REPLACED_BY_GRAPH = (
    "node.gpus",
    "node.nics",
    "node.scale_up",
    "node.nic",
    "fabric.kind",
    "fabric.wiring",
    "fabric.nodes_per_leaf",
    "fabric.tree",
    *_TREE_KEYS,
    *_DRAGONFLY_KEYS,
    "placement.gpus_per_node",
    "collectives.in_switch_efficiency",
)


def check_topology(topology: Topology) -> None:
    if topology.graph is None:
        _check_node(topology)
        _check_fabric(topology)
    only_with(topology.graph is None, "no graph, which takes its place", topology, *REPLACED_BY_GRAPH)
    only_with(topology.fabric.routing == "ecmp", "fabric.routing ecmp", topology, "fabric.flows_per_pair")
    has_long_links = topology.graph or topology.fabric.nodes_per_site
    only_with(has_long_links, "fabric.nodes_per_site or a graph", topology, "collectives.buffer")
    computed = ("placement.order", "placement.scatter", "placement.gpus_per_node")
    only_with(topology.placement.gpus is None, "no placement.gpus", topology, *computed)
    _check_devices(topology)


def _check_node(topology: Topology) -> None:
    node, scale_up = topology.node, topology.node.scale_up
    for name in ("scale_up", "nic"):
        require(name in node.model_fields_set, f"node.{name}", "is required, as in {bandwidth: 400 Gb/s}")
    require_divides("node.nics", node.nics, "node.gpus", node.gpus)
    require(
        (topology.placement.gpus_per_node or 0) <= node.gpus,
        "placement.gpus_per_node",
        f"a node has only {node.gpus}; use that or fewer",
    )
    require(
        scale_up.kind != "mesh" or node.gpus <= _LARGEST_MESH,
        "node.gpus",
        f"is past the limit for a full mesh; use {_LARGEST_MESH} or fewer",
    )
    torus = [f"node.scale_up.{name}" for name in ("dimensions", "shape", "wrap_multiple")]
    only_with(scale_up.kind == "torus", "node.scale_up.kind torus", topology, *torus)
    only_with(scale_up.shape is None, "no node.scale_up.shape", topology, "node.scale_up.dimensions")
    tree = [f"node.scale_up.{name}" for name in ("gpus_per_switch", "uplink_share")]
    only_with(scale_up.kind == "pcie_tree", "node.scale_up.kind pcie_tree", topology, *tree)
    only_with(
        scale_up.kind == "switch", "node.scale_up.kind switch", topology, "collectives.in_switch_efficiency"
    )
    if scale_up.shape:
        chips = math.prod(scale_up.shape)
        require(
            chips == node.gpus, "node.gpus", f"must be the {chips} of node.scale_up.shape; set it to that"
        )


def _check_fabric(topology: Topology) -> None:
    fabric = topology.fabric
    only_with(not fabric.tree, "no fabric.tree, which takes its place", topology, *REPLACED_BY_TREE)
    only_with(fabric.kind != "dragonfly", "a fabric.kind other than dragonfly", topology, *_TREE_KEYS)
    only_with(fabric.kind == "dragonfly", "fabric.kind dragonfly", topology, *_DRAGONFLY_KEYS)
    only_with(
        fabric.kind in ("fat_tree", "dragonfly"), "a fabric that joins its rails", topology, "fabric.wiring"
    )
    only_with(
        fabric.nodes_per_pod or fabric.tree, "fabric.nodes_per_pod", topology, "fabric.pod_oversubscription"
    )
    for name, example in (("site_bandwidth", "6.4 Tb/s"), ("site_latency", "500 us for 100 km")):
        only_with(fabric.nodes_per_site, "fabric.nodes_per_site", topology, f"fabric.{name}")
        is_given = getattr(fabric, name) is not None
        require(
            is_given or not fabric.nodes_per_site, f"fabric.{name}", f"is needed with sites; try {example}"
        )
    if fabric.nodes_per_pod:
        require_divides(
            "fabric.nodes_per_leaf", fabric.nodes_per_leaf, "fabric.nodes_per_pod", fabric.nodes_per_pod
        )


def _check_devices(topology: Topology) -> None:
    only_with(topology.graph, "a graph, whose GPUs it names", topology, "other_devices")
    unclaimed = set(topology.graph.gpus if topology.graph else ())
    for number, other in enumerate(topology.other_devices):
        for name in other.gpus:
            require(
                name in unclaimed,
                f"other_devices.{number}.gpus",
                f"{name!r} is not in graph.gpus, or is named twice",
            )
            unclaimed.remove(name)
    for device in (topology.device, *(other.device for other in topology.other_devices)):
        require(
            topology.collectives.max_sms < device.sms,
            "collectives.max_sms",
            f"must leave some of the device's {device.sms} SMs for compute; try {device.sms // 4}",
        )
    if (measured := topology.device.measured) and measured.hardware:
        require(
            measured.hardware == topology.hardware("gemm"),
            "device.measured",
            f"holds times for {measured.hardware}, not {topology.hardware('gemm')}; set it to null",
        )
