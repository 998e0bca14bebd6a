"""A graph of the user's as a topology's settings: from a NetworkX object, and in place of a base's wiring."""

from collections import defaultdict
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import networkx as nx

from clustersim.formats.settings import Settings, without_key
from clustersim.spec.errors import InputError, require
from clustersim.spec.fabric import GraphLink
from clustersim.spec.topology_rules import REPLACED_BY_GRAPH

_LINK_ATTRIBUTES = ("bandwidth", "efficiency", "latency", "cables", "tier")
_MISSPELT = 0.8  # difflib's similarity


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
    links = [_link(str(one), str(other), data) for one, other, data in graph.edges(data=True)]
    of_device: dict[Any, list[str]] = defaultdict(list)
    for vertex, data in gpus.items():
        if "device" in data:
            of_device[data["device"]].append(str(vertex))
    switches = [str(vertex) for vertex in graph if vertex not in gpus]
    read = {**overrides, "graph": {"gpus": list(map(str, gpus)), "switches": switches, "links": links}}
    if of_device:
        read["other_devices"] = [{"gpus": names, "device": device} for device, names in of_device.items()]
    return read


def _link(one: str, other: str, attributes: Mapping[Any, Any]) -> Settings:
    """Attributes for other uses, such as a weight, are left alone unless they look like misspellings."""
    edge = f"the link from {one} to {other}"
    require("bandwidth" in attributes, "graph", f'{edge} has no bandwidth; try "400 Gb/s"')
    unset = [name for name in _LINK_ATTRIBUTES if name not in attributes]
    for name in attributes.keys() - _LINK_ATTRIBUTES:
        for meant in get_close_matches(str(name).lower(), unset, n=1, cutoff=_MISSPELT):
            raise InputError("graph", f"{edge} has the attribute {name!r}; did you mean {meant}?")
    link = {"connect": [one], "to": other} | {k: attributes[k] for k in _LINK_ATTRIBUTES if k in attributes}
    try:
        GraphLink.from_dict(link)  # here, as its number in the list would mean nothing to the user
    except InputError as error:
        raise InputError("graph", f"{edge}: {error}") from None
    return link


def without_wiring(inherited: Settings) -> Settings:
    """What a graph inherits from a base: its device, host and collective library."""
    for key in REPLACED_BY_GRAPH:
        inherited = without_key(inherited, key)
    return inherited
