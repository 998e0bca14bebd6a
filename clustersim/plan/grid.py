"""Megatron's rank grids: the dense one, and the expert one laid over the same ranks."""

import numpy as np

from clustersim.model.groups import Group, axis_of
from clustersim.ops.collectives import Communicator, CommunicatorName, Ranks
from clustersim.spec.job import Job

# Both grids have the axes (pipeline, data, context or expert, tensor).
_DENSE_AXES = {"tp": (3,), "cp": (2,), "tp_cp": (2, 3), "dp": (1,), "dp_cp": (1, 2)}  # moves no result
_DENSE_AXES |= {"model": (0, 3), "pp": (0,), "world": (0, 1, 2, 3), "self": ()}
_EXPERT_AXES = {"expert_tp": (3,), "ep": (2,), "expert_tp_ep": (2, 3), "expert_dp": (1,)}  # moves no result


class Grid(dict[CommunicatorName, Communicator]):
    """It makes each communicator when that is first looked up."""

    def __init__(self, job: Job) -> None:
        workload, parallel = job.workload, job.workload.parallel
        self._instances = workload.data_parallel.optimizer_instances
        self._by_copy_engine = workload.overlap.copy_engine

        def lay_out(data: int, inner: int, tensor: int) -> Ranks:
            ranks = np.arange(job.gpus)
            if parallel.order.endswith("pp"):
                return ranks.reshape(parallel.pipeline, data, inner, tensor)
            return ranks.reshape(data, parallel.pipeline, inner, tensor).swapaxes(0, 1)

        self._dense = lay_out(job.replicas, parallel.context, parallel.tensor)
        self._expert = lay_out(job.expert_replicas, parallel.expert, workload.expert_tensor)

    def __missing__(self, name: CommunicatorName) -> Communicator:
        self[name] = Communicator(name[0], self.groups(*name), axis_of(name[0]) in self._by_copy_engine)
        return self[name]

    def groups(self, kind: Group | str, peers: tuple[int, ...] = ()) -> Ranks:
        """A row of ranks for each process group of a kind. `peers` picks stages out of each pipeline."""
        if kind.endswith(("_shard", "_across")):
            whole = self.groups("dp_cp" if kind.startswith("dp") else "expert_dp")
            copies = whole.reshape(len(whole), self._instances, -1)
            copies = copies if kind.endswith("_shard") else copies.swapaxes(1, 2)
            return copies.reshape(-1, copies.shape[2])
        grid, axes = (
            (self._dense, _DENSE_AXES[kind]) if kind in _DENSE_AXES else (self._expert, _EXPERT_AXES[kind])
        )
        if peers:
            grid = grid[list(peers)]
        size = int(np.prod([grid.shape[axis] for axis in axes]))
        return np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, size)

    def size(self, kind: Group) -> int:
        return int(self.groups(kind).shape[1])

    def turns(self, order: str | None) -> Ranks:
        """Where each rank comes when ranks are listed along the axes of `order`, fastest first."""
        if order is None:
            return np.arange(self._dense.size)
        axes = [_DENSE_AXES[name][0] for name in reversed(order.split("-"))]
        return np.argsort(self._dense.transpose(axes).ravel())

    def replica_of_rank(self) -> Ranks:
        return np.asarray(np.unravel_index(np.argsort(self._dense.ravel()), self._dense.shape)[1])

    def ranks_at(self, pipeline_rank: int, expert_rank: int | None = None) -> Ranks:
        if expert_rank is None:
            return np.ravel(self._dense[pipeline_rank])
        return self._expert[pipeline_rank, :, expert_rank].ravel()
