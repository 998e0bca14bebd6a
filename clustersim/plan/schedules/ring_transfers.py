"""Transfers for interleaved 1F1B, posted and awaited where Megatron does it.

The last rank feeds rank 0's next chunk, so the ranks form a ring. Activations flow one way round it and
gradients the other, by the same rules.
"""

from collections import deque
from collections.abc import Sequence

from clustersim.plan.schedules.entries import Await, Entry, Post, Transfer
from clustersim.plan.schedules.interleaved import InterleavedRank
from clustersim.spec.actions import Overlapped

Transfers = tuple[Transfer, ...]


def add_ring_transfers(
    ring: Sequence[InterleavedRank], rank: int, *, overlap: bool, overlap_warmup: bool
) -> list[Entry]:
    entries: list[Entry] = []
    forward = _Flow(entries, ring, rank, direction=1)
    backward = _Flow(entries, ring, rank, direction=-1)
    total, warmup, combined = len(forward.passes), ring[rank].warmup, ring[rank].combined
    steady = total - warmup

    def block(transfers: Transfers) -> None:
        if transfers:
            entries.append(Post(transfers, True))

    block(forward.first_recv)
    for step in range(warmup):
        if overlap_warmup:
            forward.run_prefetching(step)
        else:
            forward.run(step)
            joins_in = step == warmup - 1 and steady and not overlap
            block(forward.exchange(step) + (backward.first_recv if joins_in else ()))
    if not steady:
        block(backward.first_recv)
    elif overlap:
        backward.start_receiving(backward.first_recv)

    for step in range(steady):
        ahead = warmup + step
        if combined:
            forward.await_input(ahead)
            backward.await_input(step)
            entries.append(Overlapped(forward.passes[ahead], backward.passes[step]))
        else:
            forward.run(ahead)
        if overlap:
            forward.start_exchange(ahead)
        if not combined:
            backward.run(step)
        if overlap:
            backward.start_exchange(step)
        else:
            block(forward.exchange(ahead) + backward.exchange(step))

    for step in range(steady, total):
        if overlap_warmup:
            backward.run_prefetching(step)
        else:
            backward.run(step)
            block(backward.exchange(step))
    backward.await_send()
    # Megatron never waits for the last activation that it sent. That arrived long ago, so this is free.
    forward.await_send()
    return entries


class _Flow:
    """A rank's part in one direction round the ring. A step is a position among that direction's passes."""

    def __init__(
        self, entries: list[Entry], ring: Sequence[InterleavedRank], rank: int, direction: int
    ) -> None:
        ranks = len(ring)
        source, target = (rank - direction) % ranks, (rank + direction) % ranks
        if direction > 0:
            channel, self.passes, upstream = "activation", ring[rank].forwards, ring[source].forwards
            self._leads, final_stage = rank == 0, ring[-1].forwards[-1].stage
        else:
            channel, self.passes, upstream = "gradient", ring[rank].backwards, ring[source].backwards
            self._leads, final_stage = rank == ranks - 1, 0

        self._sends: list[Transfers] = [
            () if made.stage == final_stage else (Transfer("send", made, target, channel),)
            for made in self.passes
        ]
        arrivals: list[Transfers] = [
            () if made.stage == final_stage else (Transfer("recv", made, source, channel),)
            for made in upstream
        ]
        # A rank receives the input of its next step, unless it leads the flow: then its source is a whole
        # ring behind, and it takes what that has just made, to use when the next chunk's turn comes.
        nothing: list[Transfers] = [()]
        self.first_recv: Transfers = () if self._leads else arrivals[0]
        self._recvs = nothing * (ranks - 1) + arrivals if self._leads else arrivals[1:] + nothing

        self._entries = entries
        self._direction = direction
        self._receiving: deque[Transfer] = deque()
        self._sending: Transfers = ()

    def exchange(self, step: int) -> Transfers:
        """What is sent and received after a step."""
        return self._sends[step] + self._recvs[step]

    def run(self, step: int) -> None:
        self.await_input(step)
        self._entries.append(self.passes[step])

    def run_prefetching(self, step: int) -> None:
        """A step of warm-up or drain with overlap. The next input arrives during it, if it can exist yet."""
        self.await_input(step)
        if self._leads:
            self._entries.append(self.passes[step])
            self.start_exchange(step)
        else:
            self.start_receiving(self._recvs[step])
            self._entries.append(self.passes[step])
            self._start(self._sends[step], ())

    def start_exchange(self, step: int) -> None:
        self._start(self._sends[step], self._recvs[step])

    def start_receiving(self, recvs: Transfers) -> None:
        if recvs:
            self._entries.append(Post(recvs, False))
            self._receiving += recvs

    def await_input(self, step: int) -> None:
        if self._receiving:
            producer, consumer = self._receiving[0].producer, self.passes[step]
            if (
                producer.microbatch == consumer.microbatch
                and producer.stage + self._direction == consumer.stage
            ):
                self._entries.append(Await(self._receiving.popleft()))

    def await_send(self) -> None:
        if self._sending:
            self._entries.append(Await(self._sending[0]))
            self._sending = ()

    def _start(self, sends: Transfers, recvs: Transfers) -> None:
        """Post a step's transfers, then wait for the send of the step before."""
        if sends or recvs:
            self._entries.append(Post(sends + recvs, False))
            self._receiving += recvs
        self.await_send()
        self._sending = sends
