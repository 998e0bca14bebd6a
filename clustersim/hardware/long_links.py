"""What long links add to a collective: their delay, as often as its algorithm's longest path crosses them."""

from typing import NamedTuple

import numpy as np

from clustersim.hardware.network import Floats, Indices, Network
from clustersim.hardware.traffic import pat_steps, tree_parents

_DIGITS = 15  # moves no result: groups whose delays agree to a femtosecond are alike


class Delays(NamedTuple):
    """Seconds that a group spends on long links."""

    ring_once: float = 0.0  # an all-gather or a reduce-scatter
    ring_twice: float = 0.0  # an all-reduce
    nodes_once: float = 0.0  # the same two, on a ring with one member of each node
    nodes_twice: float = 0.0
    chain: float = 0.0  # from the first member through all the others
    tree: float = 0.0  # up and down
    pat: float = 0.0
    next_node: float = 0.0  # the longest hop of a ring
    farthest: float = 0.0  # between any two members
    sites: float = 1  # that it has members in, if the fabric has sites


def delays_of(network: Network, groups: Indices, nodes: Indices) -> tuple[list[Delays], Indices]:
    """The distinct delays of groups whose members lie on `nodes` alike, and which of them each group has."""
    sizes = np.bincount(nodes)
    if len(sizes) == 1:
        return [Delays()], np.zeros(len(groups), np.int64)
    leaders = groups[:, np.unique(nodes, return_index=True)[1]]

    def to(others: Indices) -> Floats:
        """From each node of each group."""
        targets = np.broadcast_to(others, leaders.shape)
        return network.delays(leaders.ravel(), targets.ravel()).reshape(leaders.shape)

    onward = to(np.roll(leaders, -1, axis=1))
    ring = np.zeros(groups.shape)
    ring[:, np.cumsum(sizes) - 1] = onward

    deepest = np.zeros(len(groups))
    for parent in tree_parents(len(sizes)):
        up, above = to(leaders[:, parent]), parent
        for _ in range(len(sizes).bit_length().bit_length()):  # each turn doubles the levels climbed
            up, above = up + up[:, above], above[above]
        deepest = np.maximum(deepest, up.max(axis=1))

    arrival = np.zeros(leaders.shape)
    for far, _ in pat_steps(len(sizes)) if sizes.max() == 1 else ():
        arrival = np.maximum(arrival, np.roll(arrival + to(np.roll(leaders, -far, axis=1)), far, axis=1))

    # The node farthest from any is an end of the longest path. That is exact unless long links form loops.
    end = np.take_along_axis(leaders, to(leaders[:, :1]).argmax(axis=1, keepdims=True), axis=1)
    farthest = np.maximum(to(end).max(axis=1), onward.max(axis=1))
    site = np.sort(network.node_of[leaders] // (network.topology.fabric.nodes_per_site or network.gpus))
    columns = (
        *_round(ring),
        *_round(onward),
        onward[:, :-1].sum(axis=1),
        2 * deepest,
        arrival.max(axis=1),
        onward.max(axis=1),
        farthest,
        1 + np.count_nonzero(np.diff(site), axis=1),
    )
    distinct, kind = np.unique(np.column_stack(columns).round(_DIGITS), axis=0, return_inverse=True)
    return [Delays(*row) for row in distinct.tolist()], kind.ravel()


def _round(hops: Floats) -> tuple[Floats, Floats]:
    """A slice stops one hop short of a lap, or two short of two laps. The latest skips the shortest."""
    lap = hops.sum(axis=1)
    return lap - hops.min(axis=1), 2 * lap - (hops + np.roll(hops, 1, axis=1)).min(axis=1)
