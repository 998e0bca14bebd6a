"""Finds slow GPUs and NICs, by comparing each rank's kernels and transfers with like ones on other ranks.

Kernels are compared one by one, so a rank with more layers or more tokens is not slow, nor is one that waits.

A NCCL kernel runs from its launch, so it includes the wait for late members. The last to arrive waits for
nobody, which makes the shortest of the members' kernels the true duration, whatever their clocks say.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median, median_high, median_low
from typing import Literal, NamedTuple

import numpy as np

from clustersim.formats.profiles import NO_MESSAGE, Profile
from clustersim.studies.recording.matching import communicating
from clustersim.studies.recording.recording import NONE, Place, medians_in, numbered

_SHORTEST = 5e-6  # below this, the launch and the profiler's resolution outweigh the GPU's speed
_FEWEST_KERNELS = 3
_SLOW_GPU = 0.95
_DEVIATIONS = 3.5
_FEWEST_FOR_SPREAD = 8
_SIGMA_PER_MAD = 1.4826  # of a normal distribution

_SMALLEST_BYTES = 2**20  # a smaller message shows latency, and not bandwidth
_ROOTED = ("broadcast", "reduce", "gather", "scatter")  # some members leave before the data has arrived

_SLOW_NIC, _HEALTHY_NIC = 0.75, 0.9  # a speed in between is evidence of neither
_LIKE_SIZE = 1.25
_BANDWIDTH_BOUND = 1e-3  # seconds; in a longer transfer latency is a small part, so any sizes compare
_MOST_PEERS = 64
_LIKE_SPEED = 0.1


@dataclass(frozen=True)
class Suspect:
    """A part that runs at `speed`, a fraction of its peers'. The traces cannot tell its `ranks` apart."""

    ranks: tuple[int, ...]
    kind: Literal["gpu", "nic", "host"]
    speed: float
    evidence: str


# GPUs


class KernelKey(NamedTuple):
    """Kernels that should take equally long."""

    model: str
    name: str
    grid: tuple[float, ...]
    after: Hashable  # the previous kernel's name and grid, as a GEMM's own grid says nothing of its k
    beside: int  # communication kernels, which take SMs even while they wait


class Timing(NamedTuple):
    seconds: float
    calls: int


class Speed(NamedTuple):
    fraction: float
    kernels: int  # how many distinct ones were compared


def time_kernels(profile: Profile) -> dict[KernelKey, Timing]:
    """Median times, leaving out calls during which a communication kernel starts or ends."""
    is_transfer = communicating(profile)
    starts, ends = (np.sort(profile.ops[each][is_transfer]) for each in ("start", "end"))
    kernels = profile.ops[profile.ops["is_kernel"] & ~is_transfer]
    kernels = kernels[np.argsort(kernels["stream"], kind="stable")]
    previous = np.where(np.diff(kernels["stream"], prepend=NONE) == 0, np.arange(len(kernels)) - 1, NONE)
    # A little inside its ends, so that a neighbour that only touches it does not count.
    seconds = kernels["end"] - kernels["start"]
    first, last = kernels["start"] + 0.1 * seconds, kernels["start"] + 0.9 * seconds
    throughout = np.searchsorted(starts, first, "right") - np.searchsorted(ends, last)
    ever = np.searchsorted(starts, last, "right") - np.searchsorted(ends, first)

    steady, shape = np.flatnonzero(throughout == ever), numbered(kernels["name"], kernels["grid"])
    keys = numbered(shape[steady], np.where(previous == NONE, NONE, shape[previous])[steady], ever[steady])
    medians = medians_in(keys, seconds[steady])

    def named(row: int) -> tuple[str, tuple[float, ...]]:
        return profile.names[kernels["name"][row]], profile.grids[kernels["grid"][row]]

    return {
        KernelKey(
            profile.model, *named(row), previous[row] != NONE and named(previous[row]), int(ever[row])
        ): Timing(float(medians[first]), int(calls))
        for first, calls in zip(*np.unique(keys, return_index=True, return_counts=True)[1:], strict=True)
        for row in [steady[first]]
    }


def gpu_speeds(timings: Mapping[int, Mapping[KernelKey, Timing]]) -> dict[int, Speed]:
    """The speed of each rank that has enough kernels in common with others."""
    of_all_ranks: dict[KernelKey, list[float]] = defaultdict(list)
    for own in timings.values():
        for key, timing in own.items():
            of_all_ranks[key].append(timing.seconds)
    usual = {key: median_low(seconds) for key, seconds in of_all_ranks.items() if len(seconds) > 1}

    speeds = {}
    for rank, own in timings.items():
        shared = [(usual[key], *timing) for key, timing in own.items() if usual.get(key, 0) >= _SHORTEST]
        if len(shared) >= _FEWEST_KERNELS:
            expected, taken, calls = np.array(shared).T
            # Weighted by the square root of time, so that neither many small nor few long kernels decide.
            weights = np.sqrt(expected * calls)
            slowness = np.quantile(taken / expected, 0.5, weights=weights, method="inverted_cdf")
            speeds[rank] = Speed(1 / float(slowness or 1), len(shared))
    return speeds


def slow_gpus(speeds: Mapping[int, Speed]) -> list[Suspect]:
    """Those clearly slower than the rest, and by more than the rest differ among themselves."""
    limit = _SLOW_GPU
    if len(speeds) >= _FEWEST_FOR_SPREAD:
        fractions = np.array([each.fraction for each in speeds.values()])
        spread = _SIGMA_PER_MAD * float(np.median(abs(fractions - np.median(fractions))))
        limit = min(limit, 1 - _DEVIATIONS * spread)
    return [
        Suspect((rank,), "gpu", speed, f"{kernels} kinds of kernel, against the same on other ranks")
        for rank, (speed, kernels) in speeds.items()
        if speed < limit
    ]


# NICs


class CommOp(NamedTuple):
    """One kind of transfer among the same ranks. A send's ranks are its source and then its target."""

    kind: str
    ranks: tuple[int, ...]
    group: str

    @property
    def name(self) -> str:
        """The kind, without the decoration of PyTorch's `_allgather_base`."""
        return self.kind.strip("_").removesuffix("_base")


class Transfer(NamedTuple):
    bytes: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.bytes / self.seconds


Calls = Mapping[CommOp, list[Transfer]]


def list_calls(profile: Profile) -> Calls:
    """One rank's side of each transfer, in order."""
    calls = defaultdict(list)
    rank, named = profile.rank or 0, profile.ops[profile.ops["message"] != NO_MESSAGE]
    for start, end, number in named[["start", "end", "message"]].tolist():
        if not (message := profile.messages[number]).group or message.kind in _ROOTED or end == start:
            continue
        if message.kind not in ("send", "recv"):
            op = CommOp(message.kind, profile.groups.get(message.group, ()), message.group)
        elif message.peer is not None:
            ends = (rank, message.peer) if message.kind == "send" else (message.peer, rank)
            op = CommOp("send", ends, message.group)
        else:
            continue
        calls[op].append(Transfer(message.bytes, end - start))
    return calls


def best_transfers(calls: Mapping[int, Calls]) -> dict[CommOp, Transfer]:
    """Each operation's fastest transfer, as other traffic slows only some and a slow NIC slows all.

    An operation with an untraced member is left out: all the others may have been waiting for it.
    """
    best = {}
    for op in dict.fromkeys(op for own in calls.values() for op in own):
        sides = [calls.get(rank, {}).get(op, []) for rank in op.ranks]
        if len(sides) > 1 and all(sides):
            large = [each for each in _candidates(op, sides) if each.bytes >= _SMALLEST_BYTES]
            if large:
                best[op] = max(large, key=lambda transfer: transfer.rate)
    return best


def _candidates(op: CommOp, sides: list[list[Transfer]]) -> Iterator[Transfer]:
    if "all_to_all" not in op.kind:
        for side in sides:
            yield from side
    elif len(set(map(len, sides))) == 1:
        # Members have different sizes, and the largest sets the pace. Their n-th calls are one transfer.
        for members in zip(*sides, strict=True):
            yield Transfer(max(each.bytes for each in members), min(each.seconds for each in members))


class Verdict(NamedTuple):
    suspects: list[Suspect]
    unexplained: list[CommOp]  # slow, but through NICs that are fast elsewhere


def transfer_speeds(best: Mapping[CommOp, Transfer], places: Mapping[int, Place]) -> dict[CommOp, float]:
    """The rate of each transfer between hosts, over that of other groups with as many ranks per host."""
    alike: dict[Hashable, list[CommOp]] = defaultdict(list)
    for op in best:
        per_host = Counter(places[rank].host for rank in op.ranks)
        if len(per_host) > 1:
            alike[op.kind, *sorted(per_host.values())].append(op)

    speeds = {}
    for ops in alike.values():
        for op in ops:
            own, members = best[op], set(op.ranks)
            others = (best[other] for other in ops if members.isdisjoint(other.ranks))
            rates = list(islice((each.rate for each in others if _comparable(own, each)), _MOST_PEERS))
            if rates:
                speeds[op] = own.rate / median_high(rates)
    return speeds


def _comparable(own: Transfer, other: Transfer) -> bool:
    smaller, larger = sorted((own.bytes, other.bytes))
    return larger <= _LIKE_SIZE * smaller or smaller / other.rate >= _BANDWIDTH_BOUND


def slow_nics(speeds: Mapping[CommOp, float], places: Mapping[int, Place]) -> Verdict:
    """The fewest NICs that explain the slow transfers.

    With PXN, NCCL sends through the NIC on the target's rail instead of the sender's own. A trace does not
    say whether it did, so the reading that explains more is taken.
    """
    rank_at = {place: rank for rank, place in places.items()}

    def by_rail(op: CommOp) -> tuple[int, ...]:
        if op.kind != "send":
            return op.ranks
        source, target = op.ranks
        return rank_at.get(Place(places[source].host, places[target].device), target), target

    readings = [_explain(speeds, nics_of, places) for nics_of in (by_rail, lambda op: op.ranks)]
    return min(readings, key=lambda verdict: (len(verdict.unexplained), len(verdict.suspects)))


def _explain(
    speeds: Mapping[CommOp, float],
    nics_of: Callable[[CommOp], tuple[int, ...]],
    places: Mapping[int, Place],
) -> Verdict:
    """Greedy set cover: repeatedly blame the NIC whose slow transfers most outnumber its healthy ones."""
    slow = [op for op, speed in speeds.items() if speed < _SLOW_NIC]
    healthy_ops = Counter(
        rank for op, speed in speeds.items() if speed > _HEALTHY_NIC for rank in nics_of(op)
    )
    suspects: list[Suspect] = []
    while slow:
        slow_ops: dict[int, list[CommOp]] = defaultdict(list)
        for op in slow:
            for rank in set(nics_of(op)):
                slow_ops[rank].append(op)
        score = {rank: len(ops) - healthy_ops[rank] for rank, ops in slow_ops.items()}
        worst = max(score, key=lambda rank: score[rank])
        if score[worst] <= 0:
            break
        explained = slow_ops[worst]
        ranks = sorted(rank for rank in score if (slow_ops[rank], score[rank]) == (explained, score[worst]))
        kinds = ", ".join(sorted({op.name for op in explained}))
        speed = median(speeds[op] for op in explained)
        _add(suspects, Suspect(tuple(ranks), "nic", speed, f"{kinds}, against other groups"), places)
        slow = [op for op in slow if op not in explained]
    return Verdict(suspects, slow)


def _add(suspects: list[Suspect], new: Suspect, places: Mapping[int, Place]) -> None:
    """Ranks of the same hosts that are equally slow are taken to share a NIC."""
    hosts = {places[rank].host for rank in new.ranks}
    for number, old in enumerate(suspects):
        is_as_slow = abs(new.speed / old.speed - 1) < _LIKE_SPEED
        if is_as_slow and hosts == {places[rank].host for rank in old.ranks}:
            suspects[number] = replace(old, ranks=tuple(sorted({*old.ranks, *new.ranks})))
            return
    suspects.append(new)
