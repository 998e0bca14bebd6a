"""Which GPU each rank runs on."""

import numpy as np

from clustersim.hardware.network import Indices
from clustersim.spec.errors import require
from clustersim.spec.topology import Topology


def place(topology: Topology, turns: Indices, seed: int) -> Indices:
    """Each rank's GPU. `turns` says where each rank comes in the order in which GPUs are filled."""
    placement, ranks = topology.placement, len(turns)
    if placement.gpus is not None:
        listed = len(placement.gpus)
        require(
            listed == ranks,
            "placement.gpus",
            f"lists {listed} GPUs, but the job has {ranks} ranks; list {ranks}",
        )
        gpus = np.array(placement.gpus)
    else:
        random = np.random.default_rng(seed) if placement.scatter != "none" else None
        size = topology.node.gpus
        require(
            placement.scatter != "nodes" or not topology.graph,
            "placement.scatter",
            "a graph's nodes need not be alike, so they cannot be shuffled; use gpus",
        )
        if random and placement.scatter == "gpus":
            turns = random.permutation(turns.max() + 1)[turns]
        node, slot = np.divmod(turns, placement.gpus_per_node or size)
        if random and placement.scatter == "nodes":
            node = random.permutation(node.max() + 1)[node]
        gpus = node * size + slot
    if topology.graph:
        installed = len(topology.graph.gpus)
        require(
            gpus.max() < installed,
            "gpus" if placement.gpus is None else "placement.gpus",
            f"the job needs {gpus.max() + 1} GPUs, but {topology.name}'s graph has only {installed}; "
            "use that or fewer",
        )
    return gpus
