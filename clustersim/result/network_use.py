"""What programs put on the network: by tier, on the busiest links, and for each communicator."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clustersim.engine.record import TICKS_PER_SECOND, Record
from clustersim.hardware.communicators import Communicators, Traffic
from clustersim.hardware.nccl import Algorithm
from clustersim.hardware.network import Floats, Indices, Network
from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import Collective, Communicator

_BUSIEST_NAMED = 5

_Users = dict[int, dict[Collective, float]]  # by class of rank, the seconds of a link that one transfer needs


class Routed(NamedTuple):
    """A communicator, with how each of its collectives runs and the links that it loads."""

    communicator: Communicator
    placed: Communicators
    runs: list[list[tuple[Collective, Algorithm, int]]]  # for each kind of group: what, how and how often
    kind_of_group: Indices
    traffic: dict[Pattern, Traffic]

    def runs_of(self, group: int) -> list[tuple[Collective, Algorithm, int]]:
        return self.runs[self.kind_of_group[group]]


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
    """What each link carries follows from the programs alone. Only peaks need the times of transfers."""

    def __init__(self, network: Network, routed: Sequence[Routed], class_of_rank: Indices) -> None:
        self.network, self.routed = network, routed
        links = len(network.bandwidth)
        self.bytes: Floats = np.zeros(links)
        volume = np.zeros(links)
        by_label: dict[str, Floats] = defaultdict(lambda: np.zeros(len(network.tiers)))
        for each in routed:
            for link, moved, cost in carried(each):
                np.add.at(self.bytes, link, moved)
                np.add.at(volume, link, cost)
                by_label[each.communicator.label] += np.bincount(
                    network.tier_of_link[link], moved, len(network.tiers)
                )
        self.busy_s: Floats = volume / network.bandwidth
        self.groups = tuple(
            self._group(label, by_tier) for label, by_tier in by_label.items() if by_tier.any()
        )

        # Rounded, so that of links that are alike the first is named, however the sums were ordered.
        rank = -(self.busy_s / (self.busy_s.max() or 1)).round(11)
        order = np.argsort(rank, kind="stable")[: np.count_nonzero(self.bytes)]
        self._busiest_of_tiers = order[np.unique(network.tier_of_link[order], return_index=True)[1]].tolist()
        self._busiest = order[np.unique(rank[order], return_index=True)[1][:_BUSIEST_NAMED]].tolist()
        self._users = {
            link: self._users_of(link, class_of_rank) for link in {*self._busiest_of_tiers, *self._busiest}
        }

    @property
    def watched(self) -> set[tuple[int, Collective]]:
        """The classes of rank and the collectives whose times `describe` needs."""
        return {(user, each) for users in self._users.values() for user, own in users.items() for each in own}

    def describe(
        self, records: Sequence[Record], end_s: float
    ) -> tuple[tuple[TierUse, ...], tuple[LinkUse, ...]]:
        """The tiers, and one of each set of like links, busiest first."""
        network, described = self.network, {}
        for link, users in self._users.items():
            tier, mean = network.tiers[network.tier_of_link[link]], float(self.busy_s[link] / end_s)
            described[link] = LinkUse(
                network.name(link), tier, float(self.bytes[link]), mean, _peak(users, records)
            )
        tiers = tuple(self._tier(link, described[link], end_s) for link in self._busiest_of_tiers)
        return tiers, tuple(described[link] for link in self._busiest)

    def _users_of(self, link: int, class_of_rank: Indices) -> _Users:
        users: _Users = defaultdict(lambda: defaultdict(float))
        for routed in self.routed:
            for pattern, traffic in routed.traffic.items():
                here = np.flatnonzero(traffic.link == link)
                for group, share in zip(
                    traffic.group[here].tolist(), traffic.share[here].tolist(), strict=True
                ):
                    user = int(class_of_rank[routed.communicator.groups[group, 0]])
                    for collective, algorithm, _ in routed.runs_of(group):
                        if algorithm.pattern == pattern:
                            users[user][collective] += algorithm.volume * share / self.network.bandwidth[link]
        return users

    def _tier(self, link: int, busiest: LinkUse, end_s: float) -> TierUse:
        used = (self.network.tier_of_link == self.network.tier_of_link[link]) & (self.bytes > 0)
        mean = np.average(self.busy_s[used], weights=self.network.bandwidth[used]) / end_s
        return TierUse(busiest.tier, float(self.bytes[used].sum()), float(mean), busiest.peak_use)

    def _group(self, label: str, by_tier: Floats) -> GroupUse:
        routed = next(each for each in self.routed if each.communicator.label == label and each.traffic)
        largest = max((run for own in routed.runs for run in own), key=lambda run: run[0].bytes)[0]
        tiers = tuple(tier for tier, size in zip(self.network.tiers, by_tier, strict=True) if size)
        algorithm = routed.placed.algorithms(largest)[0].name
        return GroupUse(label, routed.communicator.groups.shape[1], tiers, algorithm, float(by_tier.sum()))


def carried(routed: Routed) -> Iterator[tuple[Indices, Floats, Floats]]:
    """For each pattern: links, the bytes that a group moves over each, and the bytes that those cost it."""
    totals: dict[Pattern | None, Floats] = defaultdict(lambda: np.zeros((len(routed.runs), 2)))
    for kind, own in enumerate(routed.runs):
        for _, algorithm, count in own:
            totals[algorithm.pattern][kind] += algorithm.moved * count, algorithm.volume * count
    for pattern, (group, link, share) in routed.traffic.items():
        moved, cost = totals[pattern][routed.kind_of_group[group]].T * share
        yield link, moved, cost


def _peak(users: _Users, records: Sequence[Record]) -> float:
    """The most of a link that transfers used at once, each at its own mean pace."""
    spans, needed = [np.zeros((0, 2))], [0.0]
    for user, seconds in users.items():
        found = records[user].transfers(seconds.keys(), repeats=len(users) > 1)
        spans += found.values()
        needed += map(seconds.__getitem__, found)
    starts, ends = np.concatenate(spans).T
    lasts = ends > starts
    use = np.repeat(needed, list(map(len, spans)))[lasts] * TICKS_PER_SECOND / (ends - starts)[lasts]
    times, change = [starts[lasts], ends[lasts]], np.concatenate([use, -use])
    return min(1.0, float(np.cumsum(change[np.lexsort((change, np.concatenate(times)))]).max(initial=0)))
