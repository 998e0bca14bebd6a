"""The nodes that a job can draw on: its own and the spares, less those away for repair."""

import math
from dataclasses import dataclass

from clustersim.spec.campaign import Recovery
from clustersim.studies.campaign.states import Sizes


@dataclass(frozen=True)
class Fleet:
    gpus: int
    gpus_per_node: int
    recovery: Recovery
    sizes: Sizes

    @property
    def nodes(self) -> int:
        return math.ceil(self.gpus / self.gpus_per_node)

    def gpus_to_run_on(self, away: int) -> int:
        """With this many nodes away. 0 means that the job must wait."""
        missing = away - self.recovery.spares
        if missing <= 0:
            return self.gpus
        if self.recovery.policy == "elastic":
            return self.sizes.within((self.nodes - missing) * self.gpus_per_node)
        return 0

    def holds_every_shard(self, lost: set[int], peer_copy: bool) -> bool:
        """Whether a checkpoint in host memory survives the loss of these nodes."""
        return not any(not peer_copy or (node + 1) % self.nodes in lost for node in lost)
