"""What the step put on the network: by tier, on the busiest links, and for each parallel group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clustersim.hardware.communicators import Communicators, Traffic
from clustersim.hardware.nccl import Algorithm
from clustersim.hardware.network import Floats, Indices, Network
from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import Collective
from clustersim.result.rank import RankResult

_BUSIEST_NAMED = 5


class Routed(NamedTuple):
    """A family of groups, with how each of its collectives ran and the links that it loaded."""

    name: str
    ranks: Indices  # a row for each group
    communicators: Communicators
    algorithms: dict[Collective, list[Algorithm]]  # for each way of lying on nodes
    traffic: dict[Pattern, Traffic]


@dataclass(frozen=True)
class LinkUse:
    """One direction of a link. Use is a share of its payload rate: over the step, and at its highest."""

    link: str
    tier: str
    bytes: float
    mean_use: float
    peak_use: float


@dataclass(frozen=True)
class TierUse:
    """All links of a tier. The mean is over those that carried anything; the peak is the busiest one's."""

    tier: str
    bytes: float
    mean_use: float
    peak_use: float


@dataclass(frozen=True)
class GroupUse:
    group: str
    ranks: int
    tiers: tuple[str, ...]  # that its traffic crosses, innermost first
    algorithm: str  # of its largest collective
    bytes: float  # summed over the links that they cross


class NetworkUse:
    def __init__(
        self, network: Network, families: Sequence[Routed], ranks: Sequence[RankResult], step_s: float
    ) -> None:
        self.network, self.families, self._ranks = network, families, ranks
        links = len(network.bandwidth)
        self.bytes: Floats = np.zeros(links)
        volume = np.zeros(links)
        by_group: dict[str, Floats] = defaultdict(lambda: np.zeros(len(network.tiers)))
        for family in families:
            for pattern, traffic in family.traffic.items():
                moved, cost = self._per_group(family, pattern)[:, traffic.group] * traffic.share
                self.bytes += np.bincount(traffic.link, moved, links)
                volume += np.bincount(traffic.link, cost, links)
                by_group[family.name] += np.bincount(
                    network.tier_of_link[traffic.link], moved, len(network.tiers)
                )
        self.mean_use: Floats = volume / network.bandwidth / step_s

        # Rounded, so that of links that are alike the first is named, however the sums were ordered.
        order = np.argsort(-self.mean_use.round(12), kind="stable")[: np.count_nonzero(self.bytes)]
        _, first = np.unique(network.tier_of_link[order], return_index=True)
        _, distinct = np.unique(-self.mean_use[order].round(12), return_index=True)
        described = {
            link: self._describe(link)
            for link in {*order[first].tolist(), *order[distinct[:_BUSIEST_NAMED]].tolist()}
        }
        self.busiest_links = tuple(described[link] for link in order[distinct[:_BUSIEST_NAMED]].tolist())
        self.tiers = tuple(self._tier(link, described[link]) for link in order[first].tolist())
        self.groups = tuple(self._group(name, by_tier) for name, by_tier in by_group.items() if by_tier.any())

    def _per_group(self, family: Routed, pattern: Pattern) -> Floats:
        """The bytes that each group moved in this pattern, and what they cost links."""
        totals = np.zeros((2, len(family.ranks)))
        known: dict[tuple[int, int], tuple[float, float]] = {}
        ways = family.communicators.way_of_group.tolist()
        for group, rank in enumerate(family.ranks[:, 0].tolist()):
            result = self._ranks[rank]
            if (key := (id(result.plan), ways[group])) not in known:
                ran = [
                    (family.algorithms[each][ways[group]], n)
                    for each, n in result.transfer_counts.items()
                    if each in family.algorithms
                ]
                ran = [(algorithm, times) for algorithm, times in ran if algorithm.pattern == pattern]
                known[key] = (
                    sum(a.moved * times for a, times in ran),
                    sum(a.volume * times for a, times in ran),
                )
            totals[:, group] = known[key]
        return totals

    def _describe(self, link: int) -> LinkUse:
        tier = self.network.tiers[self.network.tier_of_link[link]]
        return LinkUse(
            self.network.name(link),
            tier,
            float(self.bytes[link]),
            float(self.mean_use[link]),
            self._peak(link),
        )

    def _peak(self, link: int) -> float:
        """The most that transfers used at once, each at its own mean pace."""
        busy: dict[RankResult, dict[Collective, float]] = defaultdict(lambda: defaultdict(float))
        for family in self.families:
            for pattern, traffic in family.traffic.items():
                here = traffic.link == link
                for group, share in zip(
                    traffic.group[here].tolist(), traffic.share[here].tolist(), strict=True
                ):
                    result, way = (
                        self._ranks[family.ranks[group, 0]],
                        family.communicators.way_of_group[group],
                    )
                    for collective in result.transfer_counts.keys() & family.algorithms.keys():
                        if (algorithm := family.algorithms[collective][way]).pattern == pattern:
                            busy[result][collective] += (
                                algorithm.volume * share / self.network.bandwidth[link]
                            )
        changes = [
            change
            for result, seconds in busy.items()
            for collective, start, end in result.transfers(seconds.keys(), repeats=len(busy) > 1)
            for use in [seconds[collective] / (end - start)]
            for change in ((start, use), (end, -use))
        ]
        return min(1.0, float(np.cumsum([use for _, use in sorted(changes)]).max(initial=0)))

    def _tier(self, link: int, busiest: LinkUse) -> TierUse:
        used = (self.network.tier_of_link == self.network.tier_of_link[link]) & (self.bytes > 0)
        mean = np.average(self.mean_use[used], weights=self.network.bandwidth[used])
        return TierUse(busiest.tier, float(self.bytes[used].sum()), float(mean), busiest.peak_use)

    def _group(self, name: str, by_tier: Floats) -> GroupUse:
        family = next(family for family in self.families if family.name == name and family.traffic)
        largest = max(family.algorithms, key=lambda collective: collective.bytes)
        tiers = tuple(tier for tier, size in zip(self.network.tiers, by_tier, strict=True) if size)
        return GroupUse(
            name, family.ranks.shape[1], tiers, family.algorithms[largest][0].name, float(by_tier.sum())
        )
