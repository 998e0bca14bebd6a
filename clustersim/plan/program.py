"""One GPU's program for a step: its schedule, with each entry turned into steps."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from clustersim.model.groups import on_group
from clustersim.model.routing import LayerRouting
from clustersim.model.tape import HIDDEN, HIDDEN_GRADIENT, Phase
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Elementwise
from clustersim.ops.steps import Allocate, Start, Steps, Sync, Task, Wait, blocking
from clustersim.plan import optimizer
from clustersim.plan.chunk import Chunk
from clustersim.plan.grid import Grid
from clustersim.plan.passes import Row, combined, in_series, pass_rows
from clustersim.plan.schedules.entries import (
    Await,
    Entry,
    GatherParameters,
    Post,
    ReduceGradients,
    Schedule,
    Transfer,
)
from clustersim.plan.sharding import Buckets, Sharding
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


class ProgramBuilder:
    def __init__(self, setting: Setting, rank: int, chunks: Mapping[int, Chunk]) -> None:
        self.setting, self.rank, self.chunks = setting, rank, chunks
        self.workload, self.data = setting.job.workload, setting.sharding.data
        self.entries = setting.schedule.ranks[rank]
        self.parameters = [parameter for chunk in chunks.values() for parameter in chunk.parameters]
        elements = sum(parameter.elements for parameter in self.parameters)
        self.buckets = {stage: Buckets(chunk, setting.sharding, elements) for stage, chunk in chunks.items()}
        self._shared: dict[object, Steps] = {}

        actions = [
            a for entry in self.entries if isinstance(entry, Action | Overlapped) for a in parts(entry)
        ]
        self._first = set({a.stage: a for a in reversed(actions) if a.kind == "F"}.values())
        self._last = set({a.stage: a for a in actions if a.kind in "BW"}.values())
        self._gathered = {entry.stage for entry in self.entries if isinstance(entry, GatherParameters)}
        overlap, last_stage = self.workload.overlap, len(setting.job.stages) - 1
        heads = [
            a for a in actions if a.stage == last_stage and a.kind == "B" and overlap.defer_embedding_wgrad
        ]
        self._deferred = set(heads[: overlap.deferral_limit])
        # Each chunk's gradients are reduced by the schedule, by its last backward pass, or at the end.
        early = set(chunks) - {a.stage for a in self._deferred} if self.data.overlap_grad_reduce else set()
        self._scheduled = early & {
            entry.stage for entry in self.entries if isinstance(entry, ReduceGradients)
        }
        self._in_backward = early - self._scheduled if self.data.zero < 2 else set()

    def build(self) -> tuple[Task, ...]:
        sharding = self.setting.sharding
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
        tasks += [self._task(entry) for entry in self.entries]
        if self._deferred:
            head = self.chunks[len(self.setting.job.stages) - 1].modules[-1].work
            tasks.append(
                Task(
                    "deferred head gradients",
                    head.steps("weight gradient") * len(self._deferred),
                    "weight gradient",
                )
            )
        return tuple(task for task in (*tasks, *self._finish()) if task.steps)

    def _task(self, entry: Entry) -> Task:
        match entry:
            case Action() | Overlapped():
                key: object = tuple(
                    (a.stage, a.kind, a in self._first, a in self._last, a in self._deferred)
                    for a in parts(entry)
                )
                if key not in self._shared:
                    rows = [
                        self._rows(action, merged=isinstance(entry, Overlapped)) for action in parts(entry)
                    ]
                    self._shared[key] = combined(*rows) if len(rows) == 2 else in_series(*rows)
                return Task(entry, self._shared[key])
            case Post(transfers, blocks):
                key = (tuple(self._route(transfer) for transfer in transfers), blocks)
                if key not in self._shared:
                    self._shared[key] = self._post(transfers, blocks)
                return Task("pipeline p2p", self._shared[key])
            case Await(transfer):
                if (key := self._route(transfer)) not in self._shared:
                    collective, tensor = self._p2p(transfer)
                    self._shared[key] = (
                        Wait((collective,)),
                        *([tensor.freed()] if transfer.end == "send" else []),
                    )
                return Task("pipeline p2p", self._shared[key])
            case GatherParameters(stage):
                return Task(
                    "gather weights",
                    self.buckets[stage].start_gathers() if self.data.zero < 3 else (),
                    "optimizer",
                )
            case ReduceGradients(stage):
                return Task(
                    "reduce gradients",
                    self.buckets[stage].start_reductions() if stage in self._scheduled else (),
                    "gradient reduction",
                )

    def _rows(self, action: Action, merged: bool) -> list[Row]:
        buckets, phase = self.buckets[action.stage], _PHASES[action.kind]
        before: dict[int, Steps] = {}
        after: dict[int, Steps] = {}
        if action in self._first and self.data.overlap_param_gather and self.data.zero < 3:
            before = buckets.gathers_before_modules(started=action.stage in self._gathered)
        if action in self._last and action.stage in self._in_backward:
            after = buckets.reductions_after_modules()
        if phase == "backward" and merged and self.workload.overlap.delay_wgrad:
            phase = "delayed backward"
        head_phase = "input gradient" if action in self._deferred else phase
        return pass_rows(self.chunks[action.stage], phase, self.setting.sharding, before, after, head_phase)

    def _route(self, transfer: Transfer) -> tuple[object, ...]:
        return transfer.end, transfer.peer, transfer.channel, transfer.producer.stage, transfer.producer.kind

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

    def _finish(self) -> list[Task]:
        setting, sharding, buckets = self.setting, self.setting.sharding, self.buckets
        reduce: Steps = self._exchange_replicas("replica gradients", sharding.gradient_width, to_owner=True)
        if self.data.zero < 2:
            for stage in sorted(buckets.keys() - self._scheduled - self._in_backward):
                reduce += buckets[stage].start_reductions()
            reduce += tuple(step for each in buckets.values() for step in each.finish_reductions())
        opposite = self.workload.parallel.pipeline - 1 - self.rank
        mirror = tuple(sorted((self.rank, opposite))) if self.rank in setting.mirrored else ()
        reduce += optimizer.share_gradients(sharding, self.parameters, setting.embedding_ranks, mirror)

        update = optimizer.update(sharding, setting.grid, self.parameters)
        if self.data.zero in (1, 2) and not self.data.overlap_param_gather:
            update += tuple(
                step for each in buckets.values() for step in each.start_gathers() + each.finish_gathers()
            )
        staying = sharding.staying(self.chunks.values())
        if self.workload.offload.weight_layers and (
            leaving := sharding.weight_bytes(self.parameters) - sharding.weight_bytes(staying)
        ):
            update += blocking(on_group("weights", "to_host", "self", leaving))
        update += sharding.quantising(staying)  # once per step, and then cached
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
