"""The plan of a step: the distinct programs, and which one each rank runs."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from clustersim.model.tape import Unit
from clustersim.model.transformer import Transformer
from clustersim.ops.steps import Programs, RankProgram
from clustersim.plan.chunk import Chunk, build_chunks
from clustersim.plan.grid import Grid
from clustersim.plan.memory import resident_tensors
from clustersim.plan.packing import Deal, Packing, packing_for
from clustersim.plan.program import ProgramBuilder, Setting
from clustersim.plan.schedules import build_schedule
from clustersim.plan.schedules.entries import Schedule
from clustersim.plan.sharding import Sharding
from clustersim.spec.job import Job
from clustersim.spec.stages import Stage
from clustersim.spec.topology import Kernels


@dataclass(frozen=True)
class Plan:
    job: Job
    grid: Grid
    transformer: Transformer
    schedule: Schedule
    programs: Programs
    packing: Packing | None = None

    def layers_on(self, pipeline_rank: int) -> int:
        return sum(
            len(self.job.stages[stage].layers) for stage in self.schedule.stages_by_rank[pipeline_rank]
        )


def make_plan(job: Job, kernels: Kernels | None = None, seed: int = 0, deal: Deal = "asked") -> Plan:
    """`kernels` is the device's. Without it, no memory is set aside for workspaces."""
    workload = job.workload
    workspace_bytes, any_layout = (int(kernels.workspace), kernels.fp8_any_layout) if kernels else (0, False)
    grid, transformer, schedule = Grid(job), Transformer(workload, seed, any_layout), build_schedule(job)
    held = schedule.stages_by_rank
    uneven = any(routing.shares for routing in transformer.routing.values())

    # Ranks of one pipeline rank run the same program, unless their experts get different loads.
    kinds: list[tuple[int, dict[int, Chunk], list[int | None]]] = []
    for rank, stages in enumerate(held):
        alike: dict[tuple[tuple[Unit, ...], ...], list[int | None]] = defaultdict(list)
        for expert_rank in range(workload.parallel.expert if uneven else 1):
            units = tuple(stage_units(transformer, job.stages[s], rank, expert_rank) for s in stages)
            alike[units].append(expert_rank if uneven else None)
        kinds += [(rank, build_chunks(workload, rank, stages, units), who) for units, who in alike.items()]

    last = len(held) - 1
    mirrored = frozenset(
        rank for rank, stages in enumerate(held) if 2 * rank != last and stages == held[last - rank]
    )
    with_embedding = {
        rank for rank, chunks, _ in kinds if any(c.holds_word_embedding for c in chunks.values())
    }
    payloads, size = [], transformer.hidden_bytes
    for stage in job.stages:
        payloads.append(size := size + transformer.hidden_bytes * len(stage.mtp_layers))
    setting = Setting(
        job,
        grid,
        Sharding(workload, grid, any_layout),
        schedule,
        transformer.routing,
        payloads,
        embedding_ranks=() if mirrored else tuple(sorted(with_embedding)),
        mirrored=mirrored,
    )

    builders: dict[int, ProgramBuilder] = {}
    programs: list[RankProgram] = []
    program_of_rank, packing = np.zeros(job.gpus, np.int64), packing_for(job, seed, deal)
    patterns, pattern_of_replica = packing.patterns if packing else ([], np.zeros(job.replicas, np.int64))
    pattern_of_rank = pattern_of_replica[grid.replica_of_rank()]
    for rank, chunks, expert_ranks in kinds:
        resident = resident_tensors(setting.sharding, list(chunks.values()), workspace_bytes)
        builder = builders[rank] = builders.get(rank) or ProgramBuilder(setting, rank, chunks)
        ranks = np.concatenate([grid.ranks_at(rank, chosen) for chosen in expert_ranks])
        used, which = np.unique(pattern_of_rank[ranks], return_inverse=True)
        program_of_rank[ranks] = len(programs) + which
        rows = (patterns[number] for number in used)
        built = builder.build_packed(chunks, packing, rows) if packing else [builder.build(chunks)]
        programs += [RankProgram(tasks, grid, resident, rank) for tasks in built]
    return Plan(job, grid, transformer, schedule, Programs(programs, program_of_rank), packing)


def stage_units(transformer: Transformer, stage: Stage, rank: int, expert_rank: int) -> tuple[Unit, ...]:
    return (
        *[transformer.embedding] * stage.embedding,
        *transformer.layers(stage, rank, expert_rank),
        *[transformer.head] * stage.loss,
    )
