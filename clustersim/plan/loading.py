"""The programs that load a checkpoint from the hosts' memory into the GPUs.

Each GPU has an equal part of the one copy that was saved, as with Megatron's fully parallel load. Replicas
then gather what they hold in common.
"""

from collections.abc import Iterator

import numpy as np

from clustersim.model.groups import Group, on_group
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Programs, RankProgram, Task, blocking
from clustersim.plan.optimizer import even_state_bytes
from clustersim.plan.plan import Plan, stage_units
from clustersim.plan.sharding import Bucket, Sharding


def loading_programs(plan: Plan, checkpoint_bytes: float) -> Programs:
    job, grid = plan.job, plan.grid
    sharding = Sharding(job.workload, grid)
    copy = on_group("checkpoint", "from_host", "self", checkpoint_bytes / job.gpus)
    programs, of_rank = [], np.zeros(job.gpus, np.int64)
    for rank, stages in enumerate(plan.schedule.stages_by_rank):
        units = (unit for each in stages for unit in stage_units(plan.transformer, job.stages[each], rank, 0))
        buckets = sharding.split(parameter for unit in units for parameter in unit.parameters)
        transfers = [copy, *(gather for bucket in buckets for gather in _gathers(sharding, bucket))]
        task = Task("load", tuple(step for each in transfers for step in blocking(each)))
        programs.append(RankProgram((task,), grid, stage=rank))
        of_rank[grid.ranks_at(rank)] = rank
    return Programs(programs, of_rank)


def _gathers(sharding: Sharding, bucket: Bucket) -> Iterator[Collective]:
    replicas, shards, zero = sharding.replicas[bucket.expert], sharding.shards(bucket), sharding.data.zero
    everyone: Group = "expert_dp" if bucket.expert else "dp_cp"
    same_shard: Group = "expert_dp_across" if bucket.expert else "dp_across"
    weights = sharding.weight_bytes(bucket.parameters)
    if replicas > 1 and zero < 3:
        yield on_group("weights", "all_gather", everyone, weights)
    if replicas > shards:
        shard = even_state_bytes(sharding, bucket.parameters) + (weights / shards if zero == 3 else 0)
        yield on_group("optimizer state", "all_gather", same_shard if zero else everyone, shard)
