"""Runs a schedule with fixed pass times over free links, and fails on any breach of the engine's rules.

It shares no code with the package. Both ends must post a transfer before it happens, and each channel
between two ranks pairs its transfers up in order.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from clustersim.plan.schedules.entries import Await, Post
from clustersim.spec.actions import Action, Overlapped, parts


@dataclass(frozen=True)
class Times:
    """As in DualPipe's README: a forward, a full backward, its weight part, and an overlapped pair."""

    F: float = 1
    B: float = 2
    W: float = 1
    FB: float = 3

    def of(self, entry):
        if isinstance(entry, Overlapped):
            return self.FB
        return {"F": self.F, "B": self.B, "I": self.B - self.W, "W": self.W}[entry.kind]


class Run:
    def __init__(self, schedule, times=None):
        self.times = times or Times()
        self.clocks = [0] * len(schedule.ranks)
        self.busy = [0] * len(schedule.ranks)
        self.transfers = Counter()  # by the producer's kind
        self._last_stage = max(
            action.stage
            for rank in schedule.ranks
            for entry in rank
            if isinstance(entry, tuple)
            for action in parts(entry)
        )
        self._unmatched = defaultdict(deque)
        self._channel_free_at = Counter()
        self._arrived_at = {}

        running = [self._rank(rank, entries) for rank, entries in enumerate(schedule.ranks)]
        waits = None
        while running:
            before, waits = waits, {rank: next(rank, None) for rank in running}
            running = [rank for rank, wait in waits.items() if wait]
            assert waits != before, f"deadlock: {list(waits.values())}"
        assert not any(self._unmatched.values())

    @property
    def step(self):
        return max(self.clocks)

    @property
    def bubble(self):
        """Idle time of the idlest rank. Ranks differ only in how many of their passes are overlapped."""
        return self.step - min(self.busy)

    def _rank(self, rank, entries):
        """Yields whatever it is waiting for."""
        held, posted = set(), set()
        for entry in entries:
            due = []
            match entry:
                case Post(transfers, blocking):
                    for transfer in transfers:
                        assert transfer.peer != rank
                        if transfer.end == "send":
                            held.remove(_tensor(transfer.producer))
                        posted.add(transfer)
                        self._post(rank, transfer)
                    due = transfers if blocking else []
                case Await(transfer):
                    due = [transfer]
                case Action() | Overlapped():
                    for action in parts(entry):
                        held.difference_update(self._inputs(action, held))
                    held.update(self._outputs(entry))
                    self.clocks[rank] += self.times.of(entry)
                    self.busy[rank] += self.times.of(entry)
            for transfer in due:
                posted.remove(transfer)
                while (rank, transfer) not in self._arrived_at:
                    yield rank, transfer
                self.clocks[rank] = max(self.clocks[rank], self._arrived_at[rank, transfer])
                if transfer.end == "recv":
                    held.add(_tensor(transfer.producer))
        assert not posted, "never awaited"
        assert not held, "never used"

    def _post(self, rank, transfer):
        sending = transfer.end == "send"
        link = (rank, transfer.peer, transfer.channel) if sending else (transfer.peer, rank, transfer.channel)
        self._unmatched[link, transfer.end].append((transfer, self.clocks[rank]))
        sends, recvs = self._unmatched[link, "send"], self._unmatched[link, "recv"]
        if sends and recvs:
            (send, sent_at), (recv, asked_at) = sends.popleft(), recvs.popleft()
            assert send.producer == recv.producer
            self._channel_free_at[link] = now = max(sent_at, asked_at, self._channel_free_at[link])
            self._arrived_at[recv.peer, send] = self._arrived_at[send.peer, recv] = now
            self.transfers[send.producer.kind] += 1

    def _inputs(self, action, held):
        stage, kind, microbatch = action
        if kind == "F":
            needed = {("activation", stage - 1, microbatch)} if stage else set()
        elif kind == "W":
            needed = {("weight work", stage, microbatch)}
        else:
            needed = {("saved", stage, microbatch)}
            needed |= {("gradient", stage + 1, microbatch)} if stage < self._last_stage else set()
        assert needed <= held, f"{action} lacks {needed - held}"
        return needed

    def _outputs(self, entry):
        for action in parts(entry):
            stage, kind, microbatch = action
            if kind in "FI":
                yield "saved" if kind == "F" else "weight work", stage, microbatch
            if kind != "W" and stage != (self._last_stage if kind == "F" else 0):
                yield _tensor(action)


def _tensor(producer):
    return "activation" if producer.kind == "F" else "gradient", producer.stage, producer.microbatch
