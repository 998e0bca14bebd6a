"""How fast each group's transfers really were.

A NCCL kernel runs from its launch, so it includes the wait for late members. The last to arrive waits for
nobody, which makes the shortest of the members' kernels the true duration, whatever their clocks say.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from clustersim.formats.profiles import Profile

_SMALLEST_BYTES = 2**20  # a smaller message shows latency, and not bandwidth
_ROOTED = ("broadcast", "reduce", "gather", "scatter")  # some members leave before the data has arrived


class Channel(NamedTuple):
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


Calls = Mapping[Channel, list[Transfer]]


def list_calls(profile: Profile) -> Calls:
    """One rank's side of each transfer, in order."""
    calls = defaultdict(list)
    for kernel in profile.kernels:
        if (message := kernel.message) is None or message.kind in _ROOTED or not kernel.seconds:
            continue
        if message.kind not in ("send", "recv"):
            channel = Channel(message.kind, profile.groups.get(message.group, ()), message.group)
        elif message.peer is not None:
            ends = (profile.rank, message.peer) if message.kind == "send" else (message.peer, profile.rank)
            channel = Channel("send", ends, message.group)
        else:
            continue
        calls[channel].append(Transfer(message.bytes, kernel.seconds))
    return calls


def best_transfers(calls: Mapping[int, Calls]) -> dict[Channel, Transfer]:
    """Each channel's fastest transfer, as other traffic slows only some and a slow NIC slows all.

    A channel with an untraced member is left out: all the others may have been waiting for it.
    """
    best = {}
    for channel in dict.fromkeys(channel for own in calls.values() for channel in own):
        sides = [calls.get(rank, {}).get(channel, []) for rank in channel.ranks]
        if len(sides) > 1 and all(sides):
            large = [each for each in _candidates(channel, sides) if each.bytes >= _SMALLEST_BYTES]
            if large:
                best[channel] = max(large, key=lambda transfer: transfer.rate)
    return best


def _candidates(channel: Channel, sides: list[list[Transfer]]) -> Iterator[Transfer]:
    if "all_to_all" not in channel.kind:
        for side in sides:
            yield from side
    elif len(set(map(len, sides))) == 1:
        # Members have different sizes, and the largest sets the pace. Their n-th calls are one transfer.
        for members in zip(*sides, strict=True):
            yield Transfer(max(each.bytes for each in members), min(each.seconds for each in members))
