"""A network with dead links, whose traffic goes round them."""

import networkx as nx
import numpy as np

from clustersim.hardware.link_faults import edge_named
from clustersim.hardware.network import Indices, Network
from clustersim.hardware.routing import Hops, Router
from clustersim.spec.errors import InputError

_NAMED = 3


class NetworkWithOutages(Network):
    """A flow that would cross a dead link takes the shortest ways left, through any GPU or switch."""

    def cut(self, names: list[str], gpus: Indices) -> None:
        """Kill the links so named. The job's `gpus` must stay connected."""
        dead = {edge_named(self.graph, name, "dead_links") for name in names}
        self._dead = np.array([frozenset(ends) in dead for ends in self.graph.edges])
        alive = np.flatnonzero(~self._dead)
        left: nx.Graph[int] = nx.empty_graph(len(self.vertices))
        left.add_edges_from(self.ends[alive].tolist())
        in_job = set(gpus.tolist())
        reached = max(nx.connected_components(left), key=lambda part: len(part & in_job))
        if apart := [self.vertices[gpu] for gpu in sorted(in_job - reached)]:
            more = f" and {len(apart) - _NAMED:,} more" if len(apart) > _NAMED else ""
            raise InputError(
                "dead_links",
                f"this cuts the cluster in two: no way is left from {', '.join(apart[:_NAMED])}{more} "
                "to the rest; leave a link alive, or for a flap, give it 0.001 in a window's slow_links",
            )
        self._first_link = np.searchsorted(self.edge_of_link, np.arange(len(self.ends) + 1))
        width = np.bincount(self.edge_of_link, self.bandwidth[: len(self.edge_of_link)]).astype(float)
        self._way_round = Router(len(self.vertices), alive, self.ends, width, np.zeros(len(width), np.int64))

    def route(self, source: Indices, target: Indices) -> Hops:
        hops = super().route(source, target)
        broken = np.unique(hops.flow[self._dead[self.edge_of_link[hops.link]]])
        kept = ~np.isin(hops.flow, broken)
        flow, link, share = Hops.joined(self._way_round.route(broken, source[broken], target[broken], None))
        first = self._first_link[link // 2]
        cables = (self._first_link[link // 2 + 1] - first) // 2  # one, unless ECMP tells them apart
        rerouted = Hops(flow, first + 2 * (flow % cables) + link % 2, share)
        return Hops.joined([Hops(hops.flow[kept], hops.link[kept], hops.share[kept]), rerouted])
