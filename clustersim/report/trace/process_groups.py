"""The job as torch.distributed sees it: numbered process groups, and each rank's host and device."""

from typing import NamedTuple

import numpy as np

from clustersim.ops.collectives import Collective, Group
from clustersim.report.culprits import gpu_of_rank
from clustersim.result.result import Result

# As Megatron-LM's parallel_state.py describes them.
_DESCRIPTIONS: dict[Group, str] = {
    "world": "default_pg",
    "tp": "TENSOR_MODEL_PARALLEL_GROUP",
    "cp": "CONTEXT_PARALLEL_GROUP",
    "tp_cp": "TENSOR_AND_CONTEXT_PARALLEL_GROUP",
    "ep": "EXPERT_MODEL_PARALLEL_GROUP",
    "expert_tp": "EXPERT_TENSOR_PARALLEL_GROUP",
    "expert_tp_ep": "EXPERT_TENSOR_AND_MODEL_PARALLEL_GROUP",
    "dp_cp": "DATA_PARALLEL_GROUP_WITH_CP",
    "dp_shard": "INTRA_PARTIAL_DATA_PARALLEL_GROUP_WITH_CP",
    "dp_across": "INTER_PARTIAL_DATA_PARALLEL_GROUP",
    "expert_dp": "EXPERT_DATA_PARALLEL_GROUP",
    "expert_dp_shard": "INTRA_PARTIAL_EXPERT_DATA_PARALLEL_GROUP",
    "expert_dp_across": "INTER_PARTIAL_EXPERT_DATA_PARALLEL_GROUP",
    "pp": "PIPELINE_MODEL_PARALLEL_GROUP",
    "model": "MODEL_PARALLEL_GROUP",
}

_Family = tuple[Group, tuple[int, ...]]
_WORLD: _Family = ("world", ())


class ProcessGroup(NamedTuple):
    name: str
    description: str
    ranks: list[int]


class ProcessGroups:
    def __init__(self, result: Result) -> None:
        plan, network = result.internals.plan, result.internals.network_use.network
        used = {
            _family(each) for variant in plan.variants for each in variant.collectives if each.group != "self"
        }
        # PyTorch names groups by counting them as they are made, and the world comes first.
        self._families = {each: plan.grid.groups(*each) for each in [_WORLD, *sorted(used - {_WORLD})]}
        sizes = [len(groups) for groups in self._families.values()]
        self._first_names = dict(zip(self._families, np.cumsum([0, *sizes]).tolist(), strict=False))
        self._node_of, self._gpu_of = network.node_of, gpu_of_rank(result)

    def of_rank(self, rank: int) -> list[ProcessGroup]:
        return [self._holding(rank, family) for family, groups in self._families.items() if rank in groups]

    def running(self, collective: Collective, rank: int) -> ProcessGroup:
        return self._holding(rank, _family(collective))

    def place(self, rank: int) -> tuple[int, int]:
        """The rank's node, and its GPU's number within that node."""
        gpu = self._gpu_of[rank]
        node = self._node_of[gpu]
        return int(node), int(np.count_nonzero(self._node_of[:gpu] == node))

    def _holding(self, rank: int, family: _Family) -> ProcessGroup:
        groups = self._families[family]
        row = int(np.argwhere(groups == rank)[0, 0])
        name = str(self._first_names[family] + row)
        return ProcessGroup(name, _DESCRIPTIONS[family[0]], groups[row].tolist())


def _family(collective: Collective) -> _Family:
    """A hand-over runs in the group of its whole pipeline."""
    return collective.group, () if collective.kind == "send_recv" else collective.peers
