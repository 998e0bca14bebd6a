"""What a user should know about the routing that they asked for, on the cluster that they got."""

from collections.abc import Iterator

from clustersim.hardware.graph import MOST_GROUPS_APART, POOL
from clustersim.hardware.network import Network


def routing_warnings(network: Network) -> Iterator[str]:
    """A routing that does nothing is not refused, so that one setting can be tried across fabrics."""
    routing, is_built = network.topology.fabric.routing, not network.topology.graph
    if routing == "minimal" and not (is_built and "local" in network.tiers):
        yield "fabric.routing minimal has no effect: only traffic across a dragonfly takes detours"
    if routing == "ecmp" and not network.has_parallel_paths:
        yield "fabric.routing ecmp has no effect: these GPUs have no parallel paths between nodes"
    if is_built and f"{POOL}0" in network.graph:
        yield (
            f"a dragonfly of more than {MOST_GROUPS_APART} groups is taken to be evenly loaded; "
            "where only some groups send, their global links may be up to twice as fast"
        )
