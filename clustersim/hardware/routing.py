"""Routes over a set of edges, found for many flows at once. Edge e is link 2e one way, and 2e + 1 back."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clustersim.hardware.torus import Torus

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]

_NEVER = 2**62  # moves no result


class Hops(NamedTuple):
    """An entry for each link that each flow crosses, with the share of the flow that does."""

    flow: Indices
    link: Indices
    share: Floats

    @classmethod
    def joined(cls, parts: list["Hops"]) -> "Hops":
        nothing = cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
        return cls(*(np.concatenate(column) for column in zip(nothing, *parts, strict=True)))


class Router:
    """Shortest paths. Trees that hang off the graph are peeled away and climbed; the rest is searched."""

    def __init__(
        self, vertices: int, edges: Indices, ends: Indices, bandwidth: Floats, detours: Indices
    ) -> None:
        """`ends` and `bandwidth` cover all edges. Traffic on an edge whose `detours` is above 0 also takes
        every two-hop way round over edges with the same number."""
        self._heads, self._bandwidth, self._detours = ends[:, ::-1].ravel(), bandwidth, detours
        self.link_up = np.full(vertices, -1)
        self._peeled_in = np.full(vertices, _NEVER)
        tails, links = ends.ravel(), np.concatenate([2 * edges, 2 * edges + 1])
        for turn in range(vertices):
            last = np.bincount(tails[links], minlength=vertices) == 1
            tail, head = tails[links], self._heads[links]
            up = links[last[tail] & (~last[head] | (tail < head))]
            if not len(up):
                break
            self.link_up[tails[up]], self._peeled_in[tails[up]] = up, turn
            links = links[(self._peeled_in[tail] == _NEVER) & (self._peeled_in[head] == _NEVER)]

        self.has_cycles = bool(len(links))
        self._out: dict[int, dict[int, int]] = defaultdict(dict)  # the link to each neighbour
        for tail_, head_, link in zip(
            tails[links].tolist(), self._heads[links].tolist(), links.tolist(), strict=True
        ):
            self._out[tail_][head_] = link
        self._paths: dict[tuple[int, int], dict[int, float]] = {}
        self._ways_round: dict[int, dict[int, float]] = {}

    def route(self, flows: Indices, source: Indices, target: Indices, hashes: Indices | None) -> list[Hops]:
        """With `hashes`, one for each flow number, a flow takes one path rather than all of them."""
        hops = []
        source, target = source.copy(), target.copy()
        while (apart := source != target).any():
            flows, source, target = flows[apart], source[apart], target[apart]
            lowest = np.minimum(self._peeled_in[source], self._peeled_in[target])
            if (lowest == _NEVER).all():
                hops.append(self._cross_core(flows, source, target, hashes))
                break
            for end, backwards in ((source, 0), (target, 1)):
                climbs = (self._peeled_in[end] == lowest) & (lowest < _NEVER)
                up = self.link_up[end[climbs]]
                hops.append(Hops(flows[climbs], up ^ backwards, np.ones(len(up))))
                end[climbs] = self._heads[up]
        return hops

    def _cross_core(self, flows: Indices, source: Indices, target: Indices, hashes: Indices | None) -> Hops:
        if hashes is None:
            pairs, path_of_flow = np.unique(source * len(self.link_up) + target, return_inverse=True)
            paths = [self._spread(*divmod(pair, len(self.link_up))) for pair in pairs.tolist()]
        else:
            path_of_flow = np.arange(len(flows))
            paths = list(map(self._search, source.tolist(), target.tolist(), hashes[flows].tolist()))
        lengths = np.array([len(path) for path in paths])
        links = np.array([link for path in paths for link in path])
        shares = np.array([share for path in paths for share in path.values()])
        counts = lengths[path_of_flow]
        entries = np.arange(counts.sum()) + (np.cumsum(lengths)[path_of_flow] - np.cumsum(counts)).repeat(
            counts
        )
        return Hops(flows.repeat(counts), links[entries], shares[entries])

    def _spread(self, source: int, target: int) -> dict[int, float]:
        if (source, target) not in self._paths:
            path: dict[int, float] = defaultdict(float)
            for link, share in self._search(source, target, None).items():
                for other, part in self._with_detours(link).items():
                    path[other] += share * part
            self._paths[source, target] = path
        return self._paths[source, target]

    def _search(self, source: int, target: int, flow_hash: int | None) -> dict[int, float]:
        """Grow rings round the target until one touches the source, then flow inwards by capacity."""
        rings, seen = [{target}], {target}
        while self._out[source].keys().isdisjoint(rings[-1]):
            rings.append({neighbour for vertex in rings[-1] for neighbour in self._out[vertex]} - seen)
            seen |= rings[-1]
        path: dict[int, float] = {}
        at = {source: 1.0}
        for ring in reversed(rings):
            arriving: dict[int, float] = defaultdict(float)
            for vertex, share in at.items():
                onward = sorted(self._out[vertex].keys() & ring)
                if flow_hash is not None:
                    onward = [onward[hash((flow_hash, vertex)) % len(onward)]]
                links = [self._out[vertex][neighbour] for neighbour in onward]
                widths = [float(self._bandwidth[link // 2]) for link in links]
                for neighbour, link, width in zip(onward, links, widths, strict=True):
                    path[link] = share * width / sum(widths)
                    arriving[neighbour] += path[link]
            at = arriving
        return path

    def _with_detours(self, link: int) -> dict[int, float]:
        if not (kind := self._detours[link // 2]):
            return {link: 1.0}
        if link not in self._ways_round:
            tail, head = int(self._heads[link ^ 1]), int(self._heads[link])
            ways = [(link,)] + [
                (first, self._out[middle][head])
                for middle, first in self._out[tail].items()
                if self._detours[first // 2] == kind and head in self._out[middle]
            ]
            widths = [min(float(self._bandwidth[each // 2]) for each in way) for way in ways]
            total = sum(widths)
            self._ways_round[link] = {
                each: width / total for way, width in zip(ways, widths, strict=True) for each in way
            }
        return self._ways_round[link]


class TorusRouter:
    """Dimension by dimension, the shorter way round, and half each way when both are as long."""

    def __init__(self, torus: Torus, gpus: int, edges: Indices, ends: Indices) -> None:
        self._torus, self._gpus = torus, gpus
        links = np.concatenate([2 * edges, 2 * edges + 1])
        keys = ends.ravel()[links] * gpus + ends.ravel()[links ^ 1]
        order = np.argsort(keys)
        self._keys, self._links = keys[order], links[order]

    def route(self, flows: Indices, source: Indices, target: Indices, hashes: Indices | None) -> list[Hops]:
        hops = []
        for side, stride, ring in self._torus.axes():
            start, end = source // stride % side, target // stride % side
            for sign in (1, -1):
                steps = sign * (end - start) % side if ring else np.maximum(sign * (end - start), 0)
                share = np.where(2 * steps == side, 0.5, 1.0) if ring else np.ones(len(steps))
                steps = np.where(ring and 2 * steps > side, 0, steps)
                for step in range(int(steps.max(initial=0))):
                    going = steps > step
                    here, there = (
                        (start[going] + sign * each) % side - start[going] for each in (step, step + 1)
                    )
                    key = (source[going] + here * stride) * self._gpus + source[going] + there * stride
                    hops.append(
                        Hops(flows[going], self._links[np.searchsorted(self._keys, key)], share[going])
                    )
            source = source + (end - start) * stride
        return hops
