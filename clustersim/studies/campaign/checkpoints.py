"""Checkpoints: their size, what saving and loading cost, and how much training a failure undoes."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from clustersim.model.transformer import Transformer
from clustersim.plan import muon
from clustersim.plan.optimizer import state_bytes_per_element
from clustersim.spec.campaign import Checkpoint
from clustersim.spec.job import Job
from clustersim.spec.number_formats import DTYPE_BYTES
from clustersim.spec.topology import Topology

_ROUNDING = 1e-9  # so that an interval that divides a period is not taken to fall short of it


@dataclass(frozen=True)
class CheckpointCycle:
    """Training for `every` seconds, then a stall, over and over. Times count from when training resumed.

    This is arithmetic rather than events, since months can hold a million checkpoints.
    """

    every: float
    stall: float
    usable_after: float  # from the end of a stall until a restart could load that checkpoint
    stored_after: float  # and until it is on storage
    stored_one_in: int  # only every n-th in-memory checkpoint is written to storage

    def trained(self, elapsed: float) -> float:
        cycles, rest = divmod(elapsed, self.every + self.stall)
        return cycles * self.every + min(rest, self.every)

    def elapsed(self, trained: float) -> float:
        """The inverse of `trained`."""
        return trained + self.stall * max(math.ceil(trained / self.every) - 1, 0)

    def usable(self, elapsed: float) -> int:
        """How many checkpoints are complete."""
        return int(max(elapsed - self.usable_after, 0) // (self.every + self.stall))

    def last_stored(self, elapsed: float, unstored: int) -> int:
        """The number of the last checkpoint on storage, or 0.

        `unstored` counts the checkpoints since the last write to storage, as of when training resumed.
        """
        old_enough = int(max(elapsed - self.stored_after, 0) // (self.every + self.stall))
        unstored = min(unstored, self.stored_one_in - 1)
        return max(old_enough - (unstored + old_enough) % self.stored_one_in, 0)


@dataclass(frozen=True)
class Checkpoints:
    settings: Checkpoint
    size: int
    to_host: float  # seconds; each of these three copies takes as long when loading
    to_peer: float
    to_storage: float

    @property
    def stall(self) -> float:
        if self.settings.stall is not None:
            return self.settings.stall
        write = self.to_storage if self.settings.mode == "blocking" else 0
        return self.settings.overhead + self.to_host + write

    @property
    def background(self) -> float:
        """Seconds of copying that follow the stall, before a restart could use the checkpoint."""
        return {"blocking": 0.0, "async": self.to_storage, "memory": self.to_peer}[self.settings.mode]

    @property
    def background_write(self) -> float:
        return 0.0 if self.settings.mode == "blocking" else self.to_storage

    def reload(self, from_memory: bool) -> float:
        return self.to_host + (self.to_peer if from_memory else self.to_storage)

    def cycle(self, every: float) -> CheckpointCycle:
        # The host's buffer is busy until the checkpoint before has left it.
        stall = self.stall + max(self.background - every, 0)
        one_in = 1
        if self.settings.mode == "memory":
            fewest = math.ceil(self.to_storage / (every + stall))
            due = math.ceil(self.settings.persist_every / every - _ROUNDING)
            one_in = max(due, fewest, 1)
        return CheckpointCycle(
            every, stall, self.background, max(self.background, self.background_write), one_in
        )


def size_checkpoints(job: Job, topology: Topology, nodes: int, settings: Checkpoint) -> Checkpoints:
    """One copy of the weights and the optimizer's state, of which every GPU writes an equal part."""
    workload, node = job.workload, topology.node
    transformer = Transformer(workload)
    parameters, _ = transformer.count_parameters()
    size = parameters * (DTYPE_BYTES[workload.precision.dtype] + state_bytes_per_element(workload))
    if workload.optimizer.kind == "muon":
        size -= muon.SAVED_BYTES * transformer.count_elements(muon.is_matrix)
    host_rate = min(job.gpus * node.host.bandwidth, nodes * node.host.memory_bandwidth)
    peer_rate = nodes * min(node.nics * node.nic.bandwidth, node.host.memory_bandwidth)
    storage_rate = min(settings.storage_bandwidth, nodes * settings.node_bandwidth)
    to_peer = size / peer_rate if settings.peer_copy and nodes > 1 else 0.0
    return Checkpoints(settings, size, size / host_rate, to_peer, size / storage_rate)


class State(NamedTuple):
    """The cluster's condition, which decides the step time."""

    gpus: int
    slow_node: bool = False


class Span(NamedTuple):
    """Training in one state. `start` and `end` are seconds of training since the job `resumed`."""

    state: State
    resumed: float
    start: float
    end: float


class WorkLog:
    """The training done so far, and how much of it is checkpointed, in seconds at whatever step time."""

    def __init__(self, cycle: CheckpointCycle) -> None:
        self.spans: list[Span] = []
        self.stalled = self.lost = 0.0
        self._cycle = cycle
        self._done = self._usable = self._stored = 0.0
        self.resume(0.0)

    def resume(self, now: float) -> None:
        self._resumed, self._resumed_from = now, self._done
        self._unstored = round((self._done - self._stored) / self._cycle.every)
        self._elapsed = self._trained = 0.0

    def train_until(self, now: float, state: State) -> None:
        cycle, elapsed = self._cycle, now - self._resumed
        trained = cycle.trained(elapsed)
        self.spans.append(Span(state, self._resumed, self._trained, trained))
        if cycle.stall:
            self.stalled += (elapsed - self._elapsed) - (trained - self._trained)
        self._elapsed, self._trained = elapsed, trained
        self._done, self._usable = self._resumed_from + trained, self._usable_at(now)
        if number := cycle.last_stored(elapsed, self._unstored):
            self._stored = self._resumed_from + number * cycle.every

    def store(self) -> None:
        self._stored = self._usable = self._done

    def roll_back(self, *, to_storage: bool) -> None:
        if to_storage:
            self._usable = self._stored
        self._undo(self._done - self._usable)

    def drop_unsaved(self, next_failure: float) -> None:
        """Drop work that the first failure after the end would undo, or short campaigns look too good."""
        self._undo(max(self._done - self._usable_at(next_failure), 0))

    def _usable_at(self, time: float) -> float:
        return self._resumed_from + self._cycle.usable(time - self._resumed) * self._cycle.every

    def _undo(self, seconds: float) -> None:
        self._done -= seconds
        self.lost += seconds
        while seconds > 0 and self.spans:
            last = self.spans.pop()
            if seconds < last.end - last.start:
                self.spans.append(last._replace(end=last.end - seconds))
            seconds -= last.end - last.start
