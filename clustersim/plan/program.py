"""One GPU's program for a step: its schedule, with each entry turned into steps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from clustersim.model.groups import on_group
from clustersim.model.routing import LayerRouting
from clustersim.model.tape import HIDDEN, HIDDEN_GRADIENT, Phase
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Allocate, Block, Start, Steps, Sync, Task, Wait, blocking
from clustersim.plan import muon, optimizer
from clustersim.plan.chunk import Chunk
from clustersim.plan.grid import Grid
from clustersim.plan.packing import Packing
from clustersim.plan.passes import Row, combined, in_series, pass_rows
from clustersim.plan.schedules.entries import (
    Await,
    GatherParameters,
    Post,
    ReduceGradients,
    Schedule,
    Transfer,
)
from clustersim.plan.sharding import Sharding
from clustersim.spec.actions import Action, Overlapped, parts
from clustersim.spec.job import Job

_PHASES: dict[str, Phase] = {"F": "forward", "B": "backward", "I": "input gradient", "W": "weight gradient"}


@dataclass(frozen=True)
class Setting:
    """What every rank's program is built from."""

    job: Job
    grid: Grid
    sharding: Sharding
    schedule: Schedule
    routing: Mapping[int, LayerRouting]
    payloads: list[int]  # bytes that leave each stage
    embedding_ranks: tuple[int, ...]
    mirrored: frozenset[int]  # pipeline ranks whose stages also sit on the rank opposite


class _Pass(NamedTuple):
    """All that decides a pass's steps, besides the chunk's units."""

    stage: int
    kind: str
    is_first: bool
    is_last: bool
    is_deferred: bool


class ProgramBuilder:
    """For one pipeline rank, whose GPUs differ at most in their experts' loads, and so in their passes."""

    def __init__(self, setting: Setting, rank: int, chunks: Mapping[int, Chunk]) -> None:
        self.setting, self.rank, self.chunks = setting, rank, chunks
        self.workload, self.data = setting.job.workload, setting.sharding.data
        self.entries = setting.schedule.ranks[rank]
        self.parameters = [parameter for chunk in chunks.values() for parameter in chunk.parameters]
        elements = sum(parameter.elements for parameter in self.parameters)
        self.buckets = {
            stage: muon.buckets_for(chunk, setting.sharding, elements) for stage, chunk in chunks.items()
        }
        self._p2p_tasks: dict[object, Task] = {}
        self._combined: dict[tuple[Steps, Steps], Block] = {}

        actions = setting.schedule.actions[rank]
        self._first = set({a.stage: a for a in reversed(actions) if a.kind == "F"}.values())
        self._last = set({a.stage: a for a in actions if a.kind in "BW"}.values())
        self._gathered = {entry.stage for entry in self.entries if type(entry) is GatherParameters}
        overlap, last_stage = self.workload.overlap, len(setting.job.stages) - 1
        defers = overlap.defer_embedding_wgrad and last_stage in chunks
        microbatches = range(setting.job.microbatches * defers)[: overlap.deferral_limit]
        self._deferred = {Action(last_stage, "B", microbatch) for microbatch in microbatches}
        # Each chunk's gradients are reduced by the schedule, by its last backward pass, or at the end.
        early = set(chunks) - {a.stage for a in self._deferred} if self.data.overlap_grad_reduce else set()
        self._scheduled = early & {entry.stage for entry in self.entries if type(entry) is ReduceGradients}
        self._in_backward = early - self._scheduled if self.data.zero < 2 else set()

    def build(self, chunks: Mapping[int, Chunk] | None = None) -> tuple[Task, ...]:
        """For the GPUs with these chunks, which default to those that the builder was made with."""
        tasks, passes = self._outline
        tasks = tasks.copy()
        for alike, places in passes.items():
            steps = self._steps(alike, chunks or self.chunks)
            for place in places:
                tasks[place] = Task(tasks[place].label, steps)
        return tuple([task for task in tasks if task.steps])

    def build_packed(
        self, chunks: Mapping[int, Chunk], packing: Packing, patterns: Iterable[Sequence[int]]
    ) -> Iterator[tuple[Task, ...]]:
        """For each row of microbatches' levels of attention."""
        unpacked = self.build(chunks)
        passes = [
            (place, task, parts(task.label)[0].microbatch, parts(task.label)[-1].microbatch, id(task.steps))
            for place, task in enumerate(unpacked)
            if not isinstance(task.label, str)
        ]
        known: dict[tuple[int, int, int], Steps] = {}
        for levels in patterns:
            tasks = list(unpacked)
            for place, task, first, last, kind in passes:
                if (steps := known.get(key := (kind, levels[first], levels[last]))) is None:
                    steps = known[key] = packing.steps(task.steps, *key[1:])
                tasks[place] = Task(task.label, steps)
            yield tuple(tasks)

    def steady_passes(self, entries: Iterable[Action | Overlapped]) -> list[Steps]:
        """The distinct steps of these passes, without the gathers and reductions of a step's ends."""
        kinds = {
            tuple(_Pass(*a[:2], False, False, a in self._deferred) for a in parts(each)) for each in entries
        }
        return [self._steps(alike, self.chunks) for alike in kinds]

    def _steps(self, alike: tuple[_Pass, ...], chunks: Mapping[int, Chunk]) -> Steps:
        rows = [self._rows(chunks[each.stage], each, len(alike) == 2) for each in alike]
        return combined(rows[0], rows[1], self._combined) if len(rows) == 2 else in_series(*rows)

    @cached_property
    def _outline(self) -> tuple[list[Task], dict[tuple[_Pass, ...], list[int]]]:
        """The tasks with their passes left empty, and the places of each kind of pass."""
        sharding, passes = self.setting.sharding, defaultdict(list)
        held = (
            sharding.shard_elements(self.parameters)
            if self.data.zero >= 2
            else sum(p.elements for p in self.parameters)
        )
        tasks = [
            Task(
                "zero gradients",
                (Elementwise("zero gradients", held * sharding.gradient_width),),
                "optimizer",
            )
        ]
        for entry in self.entries:
            if isinstance(entry, tuple):
                alike = [
                    (a.stage, a.kind, a in self._first, a in self._last, a in self._deferred)
                    for a in parts(entry)
                ]
                passes[tuple(alike)].append(len(tasks))
                tasks.append(Task(entry, ()))
            else:
                tasks.append(self._task(entry))
        if self._deferred:
            head = self.chunks[len(self.setting.job.stages) - 1].modules[-1].work
            tasks.append(
                Task(
                    "deferred head gradients",
                    head.steps("weight gradient") * len(self._deferred),
                    "weight gradient",
                )
            )
        return tasks + self.finish(), {tuple(map(_Pass._make, key)): at for key, at in passes.items()}

    def _task(self, entry: Post | Await | GatherParameters | ReduceGradients) -> Task:
        # The microbatch makes no difference to a transfer's steps.
        if isinstance(entry, Await):
            end, (stage, kind, _), peer, channel = entry.transfer
            key: object = end, peer, channel, stage, kind
            return self._p2p_tasks.get(key) or self._p2p_task(key, self._await(entry.transfer))
        if isinstance(entry, Post):
            key = (entry.blocking,)
            for end, (stage, kind, _), peer, channel in entry.transfers:
                key = key, end, peer, channel, stage, kind
            return self._p2p_tasks.get(key) or self._p2p_task(
                key, self._post(entry.transfers, entry.blocking)
            )
        if isinstance(entry, GatherParameters):
            gathers = self.buckets[entry.stage].start_gathers() if self.data.zero < 3 else ()
            return Task("gather weights", gathers, "optimizer")
        reductions = self.buckets[entry.stage].start_reductions() if entry.stage in self._scheduled else ()
        return Task("reduce gradients", reductions, "gradient reduction")

    def _p2p_task(self, key: object, steps: Steps) -> Task:
        return self._p2p_tasks.setdefault(key, Task("pipeline p2p", steps))

    def _rows(self, chunk: Chunk, each: _Pass, merged: bool) -> list[Row]:
        buckets, phase = self.buckets[each.stage], _PHASES[each.kind]
        before: dict[int, Steps] = {}
        after: dict[int, Steps] = {}
        if each.is_first and self.data.overlap_param_gather and self.data.zero < 3:
            before = buckets.gathers_before_modules(started=each.stage in self._gathered)
        if each.is_last and each.stage in self._in_backward:
            after = buckets.reductions_after_modules()
        if phase == "backward" and merged and self.workload.overlap.delay_wgrad:
            phase = "delayed backward"
        head_phase = "input gradient" if each.is_deferred else phase
        return pass_rows(chunk, phase, self.setting.sharding, before, after, head_phase)

    def _await(self, transfer: Transfer) -> Steps:
        collective, tensor = self._p2p(transfer)
        return Wait((collective,)), *([tensor.freed()] if transfer.end == "send" else [])

    def _p2p(self, transfer: Transfer) -> tuple[Collective, Allocate]:
        forward, stage = transfer.producer.kind == "F", transfer.producer.stage
        size = self.setting.payloads[stage if forward else stage - 1]
        peers = (self.rank, transfer.peer) if transfer.end == "send" else (transfer.peer, self.rank)
        tensor = (
            Allocate(HIDDEN, "activations", size)
            if forward
            else Allocate(HIDDEN_GRADIENT, "transients", size)
        )
        stream = f"{transfer.channel} {peers[0]}>{peers[1]}"
        return on_group(transfer.channel, "send_recv", "pp", size, peers, stream=stream), tensor

    def _post(self, transfers: tuple[Transfer, ...], blocks: bool) -> Steps:
        ends = [(transfer.end, *self._p2p(transfer)) for transfer in transfers]
        steps: Steps = tuple(tensor for end, _, tensor in ends if end == "recv")
        steps += tuple(Start(collective) for _, collective, _ in ends)
        if blocks:
            steps += (Wait(tuple(collective for _, collective, _ in ends)),)
            steps += (Sync(device=True),) if self.setting.schedule.synchronises else ()
            steps += tuple(tensor.freed() for end, _, tensor in ends if end == "send")
        return steps

    def finish(self) -> list[Task]:
        """What follows the passes."""
        setting, sharding, buckets = self.setting, self.setting.sharding, self.buckets
        reduce: Steps = self._exchange_replicas("replica gradients", sharding.gradient_width, to_owner=True)
        if self.data.zero < 2:
            for stage in sorted(buckets.keys() - self._scheduled - self._in_backward):
                reduce += buckets[stage].start_reductions()
            reduce += tuple(step for each in buckets.values() for step in each.finish_reductions())
        opposite = self.workload.parallel.pipeline - 1 - self.rank
        mirror = tuple(sorted((self.rank, opposite))) if self.rank in setting.mirrored else ()
        reduce += optimizer.share_gradients(sharding, self.parameters, setting.embedding_ranks, mirror)

        update = optimizer.update(sharding, setting.grid, list(self.chunks.values()))
        if self.data.zero in (1, 2) and not self.data.overlap_param_gather:
            update += tuple(
                step for each in buckets.values() for step in each.start_gathers() + each.finish_gathers()
            )
        staying = sharding.staying(self.chunks.values())
        if self.workload.offload.weight_layers and (
            leaving := sharding.weight_bytes(self.parameters) - sharding.weight_bytes(staying)
        ):
            update += blocking(on_group("weights", "to_host", "self", leaving))
        update += sharding.quantising(
            sharding.cast_once(self.chunks.values())
        )  # once per step, and then cached
        width = sharding.weight_bytes(self.parameters) / (sum(p.elements for p in self.parameters) or 1)
        update += self._exchange_replicas("replica weights", width, to_owner=False)
        # Megatron ends a step by agreeing across the model that the update went through.
        update += optimizer.agree(setting.grid, "update succeeded", "model")
        return [
            Task("reduce gradients", reduce, "gradient reduction"),
            Task("optimizer", update, "optimizer"),
        ]

    def _exchange_replicas(self, name: str, width: float, to_owner: bool) -> Steps:
        """Copies of hot experts send their gradients to the owners, and get the new weights back."""
        if not self.setting.routing:
            return ()
        stages = [self.setting.job.stages[stage] for stage in self.chunks]
        lent: Counter[int] = Counter()
        for layer in (layer for stage in stages for layer in (*stage.layers, *stage.mtp_layers)):
            if routing := self.setting.routing.get(layer):
                lent.update(dict(enumerate(routing.copies_lent)))
        if not (copies := lent.total()):
            return ()
        expert = sum(
            {p.name: p.elements // p.copies for p in self.parameters if p.split == "expert"}.values()
        )
        shares = tuple(count / copies for count in lent.values())
        size = copies * expert * width / len(shares)
        return blocking(on_group(name, "all_to_all", "ep", size, shares=shares, combine=not to_owner))
