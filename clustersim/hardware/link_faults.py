"""Which of a cluster's links the user's faults slow down."""

from collections.abc import Mapping
from difflib import get_close_matches

import networkx as nx

from clustersim.spec.errors import InputError, require
from clustersim.spec.fabric import SCALE_UP

Edge = frozenset[str]

_NAMES_COMPARED = 2000


def link_speeds(
    graph: "nx.Graph[str]", slow_links: Mapping[str, float], slow_nics: Mapping[str, float], has_nics: bool
) -> dict[Edge, float]:
    """Each slow edge's share of its healthy bandwidth.

    `slow_nics` names GPUs, and a NIC that several of them share takes the lowest of their speeds. In a graph
    without vertices for NICs, a GPU's links out of its node stand for one.
    """
    speeds: dict[Edge, float] = {}
    for gpu, speed in sorted(slow_nics.items(), key=lambda item: -item[1]):
        outward = [other for other, edge in graph[gpu].items() if edge["trunk"].tier != SCALE_UP]
        require(outward, "slow_nics", f"{gpu} has no NIC, as the job lies within one scale-up domain")
        cables = [(gpu, other) for other in outward]
        if has_nics:
            (nic,) = outward
            cables = [(nic, other) for other, edge in graph[nic].items() if edge["trunk"].tier == "leaf"]
        speeds |= dict.fromkeys(map(frozenset, cables), speed)
    for name, speed in slow_links.items():
        named = edge_named(graph, name, "slow_links")
        speeds[named] = speeds.get(named, 1.0) * speed
    return speeds


def edge_named(graph: "nx.Graph[str]", name: str, key: str) -> Edge:
    # A user's vertex may have hyphens of its own.
    readings = [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "-"]
    edges = {frozenset(ends) for ends in readings if graph.has_edge(*ends)}
    require(len(edges) < 2, key, f"{name!r} could be either of two links; name its ends in the other order")
    if not edges:
        raise InputError(key, f"there is no link {name!r}; {_hint(graph, name)}")
    return edges.pop()


def _hint(graph: "nx.Graph[str]", name: str) -> str:
    start = name.replace(">", "-").partition("-")[0].strip()
    near = [f"{start}-{other}" for other in graph[start]][-_NAMES_COMPARED:] if start in graph else []
    if close := get_close_matches(name[:100], near, n=2):
        return f"did you mean {' or '.join(close)}?"
    example_of_tier: dict[str, str] = {}
    for one, other, edge in graph.edges(data=True):
        example_of_tier.setdefault(edge["trunk"].tier, f"{one}-{other}")
    examples = ", ".join(list(example_of_tier.values())[:8])
    return f"name its two ends, as in {examples}" if examples else "this job has no links"
