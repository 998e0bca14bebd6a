"""A cluster's graph reduced to rows of a few boxes, each standing for vertices that are wired alike."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from clustersim.hardware.network import Floats, Indices, Network
from clustersim.result.network_use import NetworkUse
from clustersim.spec.fabric import SCALE_UP

_MOST_BOXES = 16  # in a row
_MOST_NODES_CUT = 2  # of more nodes than this, none is cut into boxes
_DEEPEST = 4  # a user's switches that are further from a GPU share the last row
_ROWS = {"root": -2, "switch": -1, "gpu": 0, "nic": 1, "leaf": 2, "spine": 3, "pool": 3, "core": 4}


class Box(NamedTuple):
    row: int  # GPUs are row 0, with scale-up switches below them and the fabric above
    x: float  # from 0 to 1
    vertices: Indices


class Line(NamedTuple):
    """All the edges of one tier between two boxes, or within one."""

    one: Box
    other: Box
    tier: str
    use: float  # of the busiest link among them


def sketch(use: NetworkUse) -> tuple[list[Box], list[Line]]:
    network = use.network
    rows = _rows(network)
    boxes: list[Box] = []
    box_of = np.full(len(rows), -1)
    for row in sorted(set(rows.tolist()), key=abs):
        vertices = np.flatnonzero(rows == row)
        groups = _wired_alike(network, vertices, box_of) if row else _gpus_by_node(network)
        for number, group in enumerate(groups):
            box_of[group] = len(boxes)
            boxes.append(Box(row, (number + 0.5) / len(groups), group))

    keys = np.column_stack([np.sort(box_of[network.ends], axis=1), network.tier_of_edge])
    bounds = (len(boxes), len(boxes), len(network.tiers))
    distinct, line_of_edge = np.unique(np.ravel_multi_index(tuple(keys.T), bounds), return_inverse=True)
    busiest: Floats = np.zeros(len(distinct))
    np.maximum.at(busiest, line_of_edge[network.edge_of_link], use.mean_use[: len(network.edge_of_link)])
    return boxes, [
        Line(boxes[one], boxes[other], network.tiers[tier], float(most))
        for one, other, tier, most in zip(*np.unravel_index(distinct, bounds), busiest, strict=True)
    ]


def _rows(network: Network) -> Indices:
    if not network.topology.graph:
        return np.array([_ROWS[name.rstrip("0123456789")] for name in network.vertices])
    rows = np.zeros(len(network.vertices), np.int64)
    placed = np.arange(len(rows)) < network.gpus
    tail, head = np.concatenate([network.ends, network.ends[:, ::-1]]).T
    side = np.tile([-1 if trunk.tier == SCALE_UP else 1 for trunk in network.trunks], 2)
    for depth in range(1, _DEEPEST + 1):
        onward = placed[tail] & ~placed[head]
        rows[head[onward]] = depth * (np.sign(rows[tail[onward]]) if depth > 1 else side[onward])
        placed[head[onward]] = True
    return np.where(placed, rows, _DEEPEST)


def _gpus_by_node(network: Network) -> list[Indices]:
    """A box holds whole nodes or a part of one, and a torus is cut between its planes."""
    order = np.argsort(network.node_of, kind="stable")
    nodes = np.split(order, np.cumsum(np.bincount(network.node_of))[:-1])
    if network.gpus <= _MOST_BOXES:
        return np.split(order, len(order))
    if len(nodes) > _MOST_NODES_CUT:
        return _merged(nodes, _MOST_BOXES)
    planes = network.torus.sides[-1] if network.torus else None
    return [
        part
        for node in nodes
        for part in _merged(np.split(node, planes or len(node)), _MOST_BOXES // len(nodes))
    ]


def _wired_alike(network: Network, vertices: Indices, box_of: Indices) -> list[Indices]:
    """Vertices that reach the same boxes of the rows before theirs, in the order of those boxes."""
    tail, head = np.concatenate([network.ends, network.ends[:, ::-1]]).T
    inward = np.isin(tail, vertices) & (box_of[head] >= 0)
    reached: dict[int, set[int]] = {vertex: set() for vertex in vertices.tolist()}
    for vertex, box in zip(tail[inward].tolist(), box_of[head[inward]].tolist(), strict=True):
        reached[vertex].add(box)
    alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for vertex, boxes in reached.items():
        alike[tuple(sorted(boxes))].append(vertex)
    groups = [np.array(alike[boxes]) for boxes in sorted(alike, key=lambda boxes: (not boxes, boxes))]
    if len(vertices) <= _MOST_BOXES:
        return np.split(np.concatenate(groups), len(vertices))
    return _merged(groups, _MOST_BOXES)


def _merged(groups: list[Indices], most: int) -> list[Indices]:
    run = -(-len(groups) // most)
    return [np.concatenate(groups[first : first + run]) for first in range(0, len(groups), run)]
