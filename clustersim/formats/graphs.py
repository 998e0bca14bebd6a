"""A graph of the user's as a topology's settings: from a NetworkX object, and in place of a base's wiring."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import networkx as nx

from clustersim.formats.settings import Settings, without_key
from clustersim.spec.errors import require
from clustersim.spec.topology_rules import REPLACED_BY_GRAPH

_LINK_ATTRIBUTES = ("bandwidth", "efficiency", "latency", "cables", "tier")


def with_networkx_read(overrides: Mapping[str, object]) -> Settings:
    """Vertices whose `kind` is "gpu" are the GPUs, in order. Other attributes are named as in YAML."""
    graph = overrides.get("graph")
    if not isinstance(graph, nx.Graph):
        return dict(overrides)
    require(
        not graph.is_directed(), "graph", "is directed, but links go both ways; use graph.to_undirected()"
    )
    gpus = {vertex: data for vertex, data in graph.nodes(data=True) if data.get("kind") == "gpu"}
    require(gpus, "graph", 'has no GPUs; give each one\'s vertex the attribute kind="gpu"')
    links = []
    for one, other, data in graph.edges(data=True):
        require(
            "bandwidth" in data, "graph", f'the link from {one} to {other} has no bandwidth; try "400 Gb/s"'
        )
        links.append(
            {"connect": [str(one)], "to": str(other)} | {k: data[k] for k in _LINK_ATTRIBUTES if k in data}
        )
    of_device: dict[Any, list[str]] = defaultdict(list)
    for vertex, data in gpus.items():
        if "device" in data:
            of_device[data["device"]].append(str(vertex))
    switches = [str(vertex) for vertex in graph if vertex not in gpus]
    read = {**overrides, "graph": {"gpus": list(map(str, gpus)), "switches": switches, "links": links}}
    if of_device:
        read["other_devices"] = [{"gpus": names, "device": device} for device, names in of_device.items()]
    return read


def without_wiring(inherited: Settings) -> Settings:
    """What a graph inherits from a base: its device, host and collective library."""
    for key in REPLACED_BY_GRAPH:
        inherited = without_key(inherited, key)
    return inherited
