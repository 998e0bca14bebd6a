"""Slow NICs: those of the ranks whose transfers between hosts are slower than like transfers elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import islice
from statistics import median, median_high
from typing import NamedTuple

from clustersim.studies.diagnosis.outcome import Suspect
from clustersim.studies.diagnosis.transfers import Channel, Transfer

_SLOW, _HEALTHY = 0.75, 0.9  # a channel in between is evidence of neither
_LIKE_SIZE = 1.25
_BANDWIDTH_BOUND = 1e-3  # seconds; in a longer transfer latency is a small part, so any sizes compare
_MOST_PEERS = 64
_LIKE_SPEED = 0.1


class Place(NamedTuple):
    host: Hashable
    device: int


class Verdict(NamedTuple):
    suspects: list[Suspect]
    unexplained: list[Channel]  # slow, but through NICs that are fast elsewhere


def channel_speeds(best: Mapping[Channel, Transfer], places: Mapping[int, Place]) -> dict[Channel, float]:
    """Each channel between hosts, against those of other ranks that lie on their hosts in the same way."""
    alike: dict[Hashable, list[Channel]] = defaultdict(list)
    for channel in best:
        per_host = Counter(places[rank].host for rank in channel.ranks)
        if len(per_host) > 1:
            alike[channel.kind, *sorted(per_host.values())].append(channel)

    speeds = {}
    for channels in alike.values():
        for channel in channels:
            own, members = best[channel], set(channel.ranks)
            others = (best[other] for other in channels if members.isdisjoint(other.ranks))
            rates = list(islice((each.rate for each in others if _comparable(own, each)), _MOST_PEERS))
            if rates:
                speeds[channel] = own.rate / median_high(rates)
    return speeds


def _comparable(own: Transfer, other: Transfer) -> bool:
    smaller, larger = sorted((own.bytes, other.bytes))
    return larger <= _LIKE_SIZE * smaller or smaller / other.rate >= _BANDWIDTH_BOUND


def slow_nics(speeds: Mapping[Channel, float], places: Mapping[int, Place]) -> Verdict:
    """The fewest NICs that explain the slow channels.

    With PXN, NCCL sends through the NIC on the target's rail instead of the sender's own. A trace does not
    say whether it did, so the reading that explains more is taken.
    """
    rank_at = {place: rank for rank, place in places.items()}

    def by_rail(channel: Channel) -> tuple[int, ...]:
        if channel.kind != "send":
            return channel.ranks
        source, target = channel.ranks
        return rank_at.get(Place(places[source].host, places[target].device), target), target

    readings = [_explain(speeds, nics_of, places) for nics_of in (by_rail, lambda channel: channel.ranks)]
    return min(readings, key=lambda verdict: (len(verdict.unexplained), len(verdict.suspects)))


def _explain(
    speeds: Mapping[Channel, float],
    nics_of: Callable[[Channel], tuple[int, ...]],
    places: Mapping[int, Place],
) -> Verdict:
    """Accuse whoever is in the most slow channels and the fewest healthy ones, for as long as anyone is."""
    slow = [channel for channel, speed in speeds.items() if speed < _SLOW]
    alibis = Counter(
        rank for channel, speed in speeds.items() if speed > _HEALTHY for rank in nics_of(channel)
    )
    suspects: list[Suspect] = []
    while slow:
        charges: dict[int, list[Channel]] = defaultdict(list)
        for channel in slow:
            for rank in set(nics_of(channel)):
                charges[rank].append(channel)
        score = {rank: len(channels) - alibis[rank] for rank, channels in charges.items()}
        worst = max(score, key=lambda rank: score[rank])
        if score[worst] <= 0:
            break
        explained = charges[worst]
        ranks = sorted(rank for rank in score if (charges[rank], score[rank]) == (explained, score[worst]))
        kinds = ", ".join(sorted({channel.name for channel in explained}))
        speed = median(speeds[channel] for channel in explained)
        _add(suspects, Suspect(tuple(ranks), "nic", speed, f"{kinds}, against other groups"), places)
        slow = [channel for channel in slow if channel not in explained]
    return Verdict(suspects, slow)


def _add(suspects: list[Suspect], new: Suspect, places: Mapping[int, Place]) -> None:
    """Ranks of the same hosts that are equally slow are taken to share a NIC."""
    hosts = {places[rank].host for rank in new.ranks}
    for number, old in enumerate(suspects):
        if (
            hosts == {places[rank].host for rank in old.ranks}
            and abs(new.speed / old.speed - 1) < _LIKE_SPEED
        ):
            suspects[number] = Suspect(
                tuple(sorted({*old.ranks, *new.ranks})), "nic", old.speed, old.evidence
            )
            return
    suspects.append(new)
