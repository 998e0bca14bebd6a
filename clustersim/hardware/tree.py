"""The cables of a fabric that is given switch by switch."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx

from clustersim.spec.errors import InputError
from clustersim.spec.topology import Topology
from clustersim.spec.tree import hosts_of, levels_of

_OUR_NAMES = re.compile(r"(gpu|nic|switch|root)[0-9]+|pool.*")


class Uplink(NamedTuple):
    lower: str
    upper: str
    level: int  # of the upper switch, from 0 for a leaf
    tier: str
    cables: float


def gpus_in_tree(topology: Topology) -> int:
    """Those of whole nodes."""
    node = topology.node
    return len(hosts_of(topology.fabric.tree)) * node.gpus_per_host // node.gpus * node.gpus


def uplinks_of(topology: Topology, nics: int) -> Iterator[Uplink]:
    """From the first `nics` up to the lowest level that joins them.

    A switch has as many cables up as the whole cluster gives it down, less its oversubscription. A host deals
    its NICs among its leaves, and a switch its cables among its parents.
    """
    fabric, node = topology.fabric, topology.node
    hosts, levels = list(hosts_of(fabric.tree).items()), levels_of(fabric.tree)
    gpus_per_nic = node.gpus // node.nics
    host_of_nic = [
        gpu // node.gpus_per_host for gpu in range(0, len(hosts) * node.gpus_per_host, gpus_per_nic)
    ]
    per_host = max(node.gpus_per_host // gpus_per_nic, 1)
    leaf_of_nic = [
        hosts[host][1][nic % per_host % len(hosts[host][1])] for nic, host in enumerate(host_of_nic)
    ]
    yield from (
        Uplink(f"nic{nic}", _vertex(leaf), 0, "leaf", 1) for nic, leaf in enumerate(leaf_of_nic[:nics])
    )

    parents = defaultdict(list)
    for switch in fabric.tree:
        for child in switch.switches:
            parents[child].append(switch.name)
    down: dict[str, float] = defaultdict(float, Counter(leaf_of_nic))
    oversubscription = {0: fabric.leaf_oversubscription, 1: fabric.pod_oversubscription}
    up: dict[str, float] = {}
    for name, level in levels.items():
        for parent in parents[name]:
            up[name] = down[name] / oversubscription.get(level, 1) / len(parents[name])
            down[parent] += up[name]

    # Flows first move to their target's rail, so rails need not be joined to each other.
    rails = node.nics if fabric.wiring == "rail" else 1
    joined: nx.utils.UnionFind[str] = nx.utils.UnionFind()
    reached = set(leaf_of_nic[:nics])

    def first_apart() -> int | None:
        return next(
            (n for n in range(nics) if joined[leaf_of_nic[n]] != joined[leaf_of_nic[n % rails]]), None
        )

    for level in range(1, max(levels.values()) + 1):
        if first_apart() is None:
            return
        for switch in (each for each in fabric.tree if levels[each.name] == level):
            for child in filter(reached.__contains__, switch.switches):
                tier = "core" if levels[child] else "spine"
                yield Uplink(_vertex(child), _vertex(switch.name), level, tier, up[child])
                reached.add(switch.name)
                joined.union(child, switch.name)
    if (nic := first_apart()) is not None:
        one, other = (hosts[host_of_nic[each]][0] for each in (nic % rails, nic))
        raise InputError(
            "fabric.tree", f"no switch joins the hosts {one} and {other}; add one, or use fewer GPUs"
        )


def _vertex(switch: str) -> str:
    return f"fabric.{switch}" if _OUR_NAMES.fullmatch(switch) else switch
