"""Finds which kernels on different ranks are one collective, and from those, how the ranks' clocks differ."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import networkx as nx
import numpy as np

from clustersim.formats.profiles import NO_MESSAGE, Message, Profile, Rows
from clustersim.ops.collectives import Kind
from clustersim.studies.recording.recording import Transfer

_COMMUNICATION = re.compile(
    r"[nr]ccl|msccl|nvshmem|deep_ep::|hybrid_ep::|dpsk::ep::|userbuffers", re.IGNORECASE
)
_KINDS: dict[str, Kind] = {
    "reducescatter": "reduce_scatter",
    "allgather": "all_gather",
    "allreduce|barrier": "all_reduce",
    "alltoall|dispatch|combine": "all_to_all",
    "broadcast": "broadcast",
    "^(send|recv)|kernelsendrecv": "send_recv",
    "^coalesced$": "shift",
}
_TOGETHER = 100e-6  # a collective's members end about this close, and clocks that are this close agree

_DRIFT = 50e-6  # between two hosts' crystals (assumed)
_ONE_HOST = 1e-3  # ranks of one host share a clock, unless they are this far apart: containers share names


class Member(NamedTuple):
    rank: int
    row: int  # of its profile's operations
    start: float
    end: float
    message: Message | None


class Series(NamedTuple):
    """Transfers that their members run in the same order."""

    label: Hashable
    ranks: tuple[int, ...]  # empty if the trace does not say


class Matches(NamedTuple):
    clock_offsets: dict[int, float]  # add these to each rank's times
    corrected: dict[int, float]  # by how much its host's clock was off, where it was
    transfers: list[tuple[Transfer, list[Member]]]  # times are on one clock
    by_time: int  # how many were matched only by ending together


def communicating(profile: Profile) -> Rows:
    """Whether each operation is a transfer between GPUs."""
    by_name = np.array([bool(_COMMUNICATION.search(name)) for name in profile.names])
    return np.asarray(by_name[profile.ops["name"]] | (profile.ops["message"] != NO_MESSAGE))


@lru_cache
def kind_of(name: str) -> Kind | None:
    """From a collective's name in PyTorch, or a kernel's in NCCL."""
    letters = re.sub("[^a-z]", "", name.lower())
    return next((kind for words, kind in _KINDS.items() if re.search(words, letters)), None)


def match(
    profiles: Mapping[int, Profile], in_steps: Mapping[int, Rows], first_step: Mapping[int, float]
) -> Matches:
    """`in_steps` says which operations were launched in steps that all ranks traced."""
    series: dict[Series, dict[int, list[Member]]] = defaultdict(lambda: defaultdict(list))
    for rank, profile in profiles.items():
        for key, member in _members(rank, profile):
            series[key][rank].append(member)
    in_order = {
        key: _if_alike({rank: [m for m in own if in_steps[rank][m.row]] for rank, own in sides.items()})
        for key, sides in series.items()
    }
    offsets, corrected = _clock_offsets(profiles, in_order, first_step)

    def shifted(member: Member) -> Member:
        rank, row, start, end, message = member
        return Member(rank, row, start + offsets[rank], end + offsets[rank], message)

    # An offset is right in the middle of a trace, and clocks drift apart towards its ends.
    slack = _DRIFT * max(float(np.ptp(each.ops["end"])) for each in profiles.values()) / 2
    transfers, by_time = [], 0
    for key, sides in series.items():
        found = [list(map(shifted, members)) for members in in_order[key]]
        # A send may be done before its receive is posted. With no group named, members must end together.
        found = [members for members in found if _meet(members, bool(key.ranks), slack)]
        taken = {member[:2] for members in found for member in members}
        left = [shifted(member) for own in sides.values() for member in own if member[:2] not in taken]
        timed = list(_ending_together(left, bool(key.ranks)))
        by_time += sum(len(members) > 1 for members in timed) * (not key.ranks)
        everyone = tuple(range(next(iter(profiles.values())).world_size or 0))
        for members in found + timed:
            ranks = key.ranks or (
                everyone if len(members) == len(profiles) else tuple(m.rank for m in members)
            )
            transfers.append((_described(members, ranks, profiles), members))
    return Matches(offsets, corrected, transfers, by_time)


def _members(rank: int, profile: Profile) -> Iterator[tuple[Series, Member]]:
    """In order of their ends, which is the same on every member even if a group has several streams."""
    ops = profile.ops
    rows = np.flatnonzero(communicating(profile))
    rows = rows[np.argsort(ops["end"][rows], kind="stable")]
    named = [_series(rank, profile, message) for message in profile.messages]
    for row, (start, end, name, number) in zip(
        rows.tolist(), ops[["start", "end", "name", "message"]][rows].tolist(), strict=True
    ):
        message = None if number == NO_MESSAGE else profile.messages[number]
        key = named[number] if message else None
        yield key or Series(profile.names[name], ()), Member(rank, row, start, end, message)


def _series(rank: int, profile: Profile, message: Message) -> Series | None:
    if kind_of(message.kind) != "send_recv":
        return Series(message.group, ranks) if (ranks := profile.groups.get(message.group)) else None
    if message.peer is None:
        return None
    return Series((message.group, "send"), (rank, message.peer)[:: 1 if "send" in message.kind else -1])


def _if_alike(sides: Mapping[int, list[Member]]) -> list[tuple[Member, ...]]:
    """The i-th of every side, if all have as many."""
    return list(zip(*sides.values(), strict=True)) if len(set(map(len, sides.values()))) == 1 else []


def _clock_offsets(
    profiles: Mapping[int, Profile],
    in_order: Mapping[Series, list[tuple[Member, ...]]],
    first_step: Mapping[int, float],
) -> tuple[dict[int, float], dict[int, float]]:
    """Members end together. Ranks that no collective joins keep their clocks, if their steps overlap."""
    graph: nx.Graph[int] = nx.Graph()
    graph.add_nodes_from(profiles)
    for key, transfers in in_order.items():
        if len(transfers) < 1 + (not key.ranks):
            continue
        ends = np.array([[member.end for member in members] for members in transfers])
        apart = np.median(ends - ends[:, :1], axis=0)
        noise = np.median(abs(ends - ends[:, :1] - apart), axis=0)
        first, *_ = ranks = [member.rank for member in transfers[0]]
        for rank, difference, doubt in list(zip(ranks, apart.tolist(), noise.tolist(), strict=True))[1:]:
            weight = (doubt + _TOGETHER) / len(transfers) ** 0.5
            is_better = not graph.has_edge(first, rank) or weight < graph[first][rank]["weight"]
            if is_better and (key.ranks or doubt < _TOGETHER):
                graph.add_edge(first, rank, weight=weight, ahead={first: 0.0, rank: difference})

    reference = next(iter(profiles))
    stated = {
        rank: (each.origin_ns - profiles[reference].origin_ns) * 1e-9 for rank, each in profiles.items()
    }
    tree, offsets = nx.minimum_spanning_tree(graph), dict[int, float]()
    length = float(profiles[reference].ops["end"].max()) - first_step[reference]
    for root in (rank for rank in profiles if rank not in offsets):
        with_reference = first_step[reference] - first_step[root]
        offsets[root] = stated[root] if abs(stated[root] - with_reference) < length else with_reference
        for known, rank in nx.bfs_edges(tree, root):
            ahead = tree[known][rank]["ahead"]
            estimate, kept = (
                offsets[known] + ahead[known] - ahead[rank],
                offsets[known] - stated[known] + stated[rank],
            )
            is_one_host = profiles[rank].host is not None and profiles[rank].host == profiles[known].host
            offsets[rank] = (
                kept if abs(estimate - kept) < (_ONE_HOST if is_one_host else _TOGETHER) else estimate
            )
    return offsets, {
        rank: own - stated[rank] for rank, own in offsets.items() if abs(own - stated[rank]) > _TOGETHER
    }


def _meet(members: Sequence[Member], is_named: bool, slack: float = 0.0) -> bool:
    first_end, last_start = min(each.end for each in members), max(each.start for each in members)
    spread = max(each.end for each in members) - first_end
    return last_start <= first_end + _TOGETHER + slack and (
        is_named or spread <= _TOGETHER + slack + (first_end - last_start) / 10
    )


def _ending_together(members: list[Member], is_named: bool) -> Iterator[list[Member]]:
    together: list[Member] = []
    ranks: set[int] = set()
    for member in sorted(members, key=lambda each: each.end):
        if together and (member.rank in ranks or not _meet([together[0], member], is_named)):
            yield sorted(together)
            together, ranks = [], set()
        together.append(member)
        ranks.add(member.rank)
    if together:
        yield sorted(together)


def _described(
    members: Sequence[Member], ranks: tuple[int, ...], profiles: Mapping[int, Profile]
) -> Transfer:
    first, profile = members[0], profiles[members[0].rank]
    messages = [each.message for each in members if each.message]
    kind = kind_of(messages[0].kind if messages else profile.names[profile.ops["name"][first.row]])
    if not messages or (kind == "send_recv" and len(ranks) != 2):
        return Transfer(kind, 0.0, ranks)
    given, taken = [each.given for each in messages], [each.taken for each in messages]
    if kind == "all_gather" and not any(taken):  # a label has only the input
        return Transfer(kind, given[0] * len(ranks), ranks)
    if kind != "all_to_all":
        return Transfer(kind, max(*given, *taken), ranks)
    combine = max(given) - min(given) > max(taken) - min(taken)
    uneven = given if combine else taken
    if len(messages) < len(ranks) or len(set(uneven)) == 1:
        return Transfer(kind, sum(given) / len(given), ranks)
    by_rank = dict(zip((each.rank for each in members), uneven, strict=True))
    shares = tuple(by_rank.get(rank, 0) / sum(uneven) for rank in ranks)
    return Transfer(kind, sum(uneven) / len(ranks), ranks, shares, combine)
