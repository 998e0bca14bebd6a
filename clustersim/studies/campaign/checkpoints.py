"""How large a checkpoint is, what it costs to save and load, and when one can be relied on."""

import math
from dataclasses import dataclass

from clustersim.model.transformer import Transformer
from clustersim.plan.optimizer import state_bytes_per_element
from clustersim.spec.campaign import Checkpoint
from clustersim.spec.job import Job
from clustersim.spec.number_formats import DTYPE_BYTES
from clustersim.spec.topology import Topology

_ROUNDING = 1e-9  # so that an interval that divides a period is not taken to fall short of it


@dataclass(frozen=True)
class Cadence:
    """Training for `every` seconds, then a stall, over and over. Times count from when training resumed.

    This is arithmetic rather than events, since months can hold a million checkpoints.
    """

    every: float
    stall: float
    usable_after: float  # from the end of a stall until a restart could load that checkpoint
    stored_after: float  # and until it is on storage, if it is one of those that go there
    stored_one_in: int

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
        """The number of the last checkpoint on storage, or 0. `unstored` came before the first."""
        old_enough = int(max(elapsed - self.stored_after, 0) // (self.every + self.stall))
        unstored = min(unstored, self.stored_one_in - 1)
        return max(old_enough - (unstored + old_enough) % self.stored_one_in, 0)


@dataclass(frozen=True)
class Checkpoints:
    settings: Checkpoint
    size: int
    to_host: float  # each of these three takes as long the other way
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
        """What is left to do after the stall, before a restart could use it."""
        return {"blocking": 0.0, "async": self.to_storage, "memory": self.to_peer}[self.settings.mode]

    @property
    def background_write(self) -> float:
        return 0.0 if self.settings.mode == "blocking" else self.to_storage

    def reload(self, from_memory: bool) -> float:
        return self.to_host + (self.to_peer if from_memory else self.to_storage)

    def cadence(self, every: float) -> Cadence:
        # The host's buffer is busy until the checkpoint before has left it.
        stall = self.stall + max(self.background - every, 0)
        one_in = 1
        if self.settings.mode == "memory":
            fewest = math.ceil(self.to_storage / (every + stall))
            due = math.ceil(self.settings.persist_every / every - _ROUNDING)
            one_in = max(due, fewest, 1)
        return Cadence(every, stall, self.background, max(self.background, self.background_write), one_in)


def size_checkpoints(job: Job, topology: Topology, nodes: int, settings: Checkpoint) -> Checkpoints:
    """One copy of the weights and the optimizer's state, of which every GPU writes an equal part."""
    workload, node = job.workload, topology.node
    parameters, _ = Transformer(workload).count_parameters()
    size = parameters * (DTYPE_BYTES[workload.precision.dtype] + state_bytes_per_element(workload))
    host_rate = min(job.gpus * node.host.bandwidth, nodes * node.host.memory_bandwidth)
    peer_rate = nodes * min(node.nics * node.nic.bandwidth, node.host.memory_bandwidth)
    storage_rate = min(settings.storage_bandwidth, nodes * settings.node_bandwidth)
    to_peer = size / peer_rate if settings.peer_copy and nodes > 1 else 0.0
    return Checkpoints(settings, size, size / host_rate, to_peer, size / storage_rate)
