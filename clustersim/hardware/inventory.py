"""What a cluster's fabric is made of: its switches, NICs and cables."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from clustersim.hardware.graph import BORDER, LONG_HAUL, NIC, POOL
from clustersim.hardware.network import Floats, Network
from clustersim.spec.fabric import SCALE_UP


@dataclass(frozen=True)
class Parts:
    """By tier, innermost first. Scale-up links and switches come with the node, and are not counted."""

    nics: int
    switches_by_tier: dict[str, int]
    cables_by_tier: dict[str, int]

    @property
    def switches(self) -> int:
        return sum(self.switches_by_tier.values())

    @property
    def cables(self) -> int:
        return sum(self.cables_by_tier.values())


def count_parts(network: Network) -> Parts:
    """A switch belongs to the innermost tier that it has a cable in."""
    topology, vertices = network.topology, len(network.vertices)
    cabled = {tier: network.tier_of_edge == number for number, tier in enumerate(network.tiers)}
    inner = [
        cabled.pop(tier) for tier in ([SCALE_UP] if topology.graph else [SCALE_UP, NIC]) if tier in cabled
    ]
    cabled = {tier: edges for tier, edges in cabled.items() if edges.any()}
    if not topology.graph:
        cabled.pop(BORDER, None)

    cables = network.cables.copy()

    def cable_ends(*tiers: NDArray[np.bool_]) -> Floats:
        return np.bincount(network.ends.ravel(), (cables * sum(tiers)).repeat(2), vertices).astype(float)

    is_tree = not topology.graph and topology.fabric.kind != "dragonfly"
    if (
        is_tree and not topology.fabric.tree
    ):  # a part-filled leaf or pod has no use for more cables up than it has down
        for downlinks, uplinks in pairwise(cabled[tier] for tier in cabled if tier != LONG_HAUL):
            fed_by = cable_ends(downlinks)[network.ends[uplinks]].sum(axis=1)
            cables[uplinks] = np.minimum(cables[uplinks], fed_by)

    ports = cable_ends(*cabled.values())
    counted = np.arange(vertices) < network.gpus
    if topology.graph:  # it has no NICs of its own, so each cable that leaves a GPU needs one
        nics = _whole(ports[counted].sum())
    else:
        counted |= cable_ends(*inner) > 0
        nics = int(np.count_nonzero(ports[counted]))
        counted |= np.char.startswith(network.vertices, POOL)

    # A fat tree's vertex stands for as many switches as its cables need. Any other is one switch.
    boxes = np.ceil(ports.round(6) / topology.fabric.switch_ports) if is_tree else np.ones(vertices)
    switches: Counter[str] = Counter()
    for tier, edges in cabled.items():
        here = (cable_ends(edges) > 0) & ~counted
        switches[tier if is_tree or topology.graph else "leaf"] += int(boxes[here].sum())
        counted |= here
    return Parts(nics, dict(+switches), {tier: _whole(cables[edges].sum()) for tier, edges in cabled.items()})


def _whole(cables: float) -> int:
    """Oversubscription and dragonflies leave fractions of a cable on a trunk."""
    return int(np.ceil(round(cables, 6)))
