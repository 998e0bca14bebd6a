"""The plan of a step: the distinct programs, and which one each rank runs."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clustersim.model.transformer import Transformer
from clustersim.model.unit import Unit
from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Allocate, Program, collectives_of
from clustersim.plan.chunk import Chunk, build_chunks
from clustersim.plan.grid import Grid, Ranks
from clustersim.plan.program import ProgramBuilder, Setting
from clustersim.plan.resident import resident_tensors
from clustersim.plan.schedules import Schedule, build_schedule
from clustersim.plan.sharding import Sharding
from clustersim.spec.actions import Action, Overlapped, parts
from clustersim.spec.job import Job


@dataclass(frozen=True, eq=False)
class RankPlan:
    pipeline_rank: int
    layers: int
    resident: list[Allocate]
    program: Program

    @cached_property
    def collectives(self) -> list[Collective]:
        return collectives_of(self.program)


@dataclass(frozen=True)
class Plan:
    job: Job
    grid: Grid
    transformer: Transformer
    schedule: Schedule
    variants: list[RankPlan]
    variant_of_rank: Ranks

    def of_rank(self, rank: int) -> RankPlan:
        return self.variants[int(self.variant_of_rank[rank])]


def make_plan(job: Job, workspace_bytes: int = 0, seed: int = 0) -> Plan:
    workload = job.workload
    grid, transformer, schedule = Grid(job), Transformer(workload, seed), build_schedule(job)
    held = [
        sorted({a.stage for entry in row if isinstance(entry, Action | Overlapped) for a in parts(entry)})
        for row in schedule.ranks
    ]
    uneven = any(routing.shares for routing in transformer.routing.values())

    # Ranks of one pipeline rank run the same program, unless their experts get different loads.
    kinds: list[tuple[int, dict[int, Chunk], list[int | None]]] = []
    for rank, stages in enumerate(held):
        alike: dict[tuple[tuple[Unit, ...], ...], list[int | None]] = defaultdict(list)
        for expert_rank in range(workload.parallel.expert if uneven else 1):
            units = tuple(_units(transformer, job, stage, rank, expert_rank) for stage in stages)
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
        Sharding(workload, grid),
        schedule,
        transformer.routing,
        payloads,
        embedding_ranks=() if mirrored else tuple(sorted(with_embedding)),
        mirrored=mirrored,
    )

    variants, variant_of_rank = [], np.zeros(job.gpus, np.int64)
    for number, (rank, chunks, expert_ranks) in enumerate(kinds):
        layers = sum(len(job.stages[stage].layers) for stage in chunks)
        resident = resident_tensors(setting.sharding, list(chunks.values()), workspace_bytes)
        variants.append(RankPlan(rank, layers, resident, ProgramBuilder(setting, rank, chunks).build()))
        for chosen in expert_ranks:
            variant_of_rank[grid.ranks_at(rank, chosen)] = number
    return Plan(job, grid, transformer, schedule, variants, variant_of_rank)


def _units(transformer: Transformer, job: Job, number: int, rank: int, expert_rank: int) -> tuple[Unit, ...]:
    stage = job.stages[number]
    return (
        *[transformer.embedding] * stage.embedding,
        *transformer.layers(stage, rank, expert_rank),
        *[transformer.head] * stage.loss,
    )
