"""Programs as instructions: costs looked up once, and blocks cut into segments that can be memoised."""

from dataclasses import dataclass
from itertools import accumulate, groupby

from clustersim.engine.inputs import Processor
from clustersim.engine.record import ticks
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Kernel, Opaque
from clustersim.ops.steps import Allocate, Block, Start, Step, Steps, Sync, Wait


@dataclass(frozen=True, slots=True)
class KernelCall:
    kernel: Kernel | Opaque
    ticks: int
    sms: float
    memory: float
    host_before: int
    host_after: int


@dataclass(frozen=True, slots=True)
class Launch:
    collective: Collective
    stream: str
    host_before: int


Instruction = KernelCall | Launch | Wait | Sync


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """Instructions that run in order. In a chain, none of their transfers outlasts the segment."""

    instructions: tuple[Instruction, ...]
    host_ticks: int
    syncs: bool


@dataclass(frozen=True, slots=True, eq=False)
class Chain:
    """The segments of consecutive blocks, which a group can skip as one event."""

    segments: tuple[Segment, ...]
    streams: frozenset[str]
    work_left: tuple[int, ...]  # kernel ticks from each segment to the end


class Compiler:
    """Compiles for one kind of processor. Shared steps and blocks are compiled once, and stay shared."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self._compiled: dict[int, tuple[Segment | Chain, ...]] = {}
        self._chains: dict[tuple[Block, ...], Chain] = {}
        self._blocks: dict[Block, Chain] = {}

    def compile(self, steps: Steps) -> tuple[Segment | Chain, ...]:
        if (code := self._compiled.get(id(steps))) is None:
            timed = (step for step in steps if not isinstance(step, Allocate))
            code = self._compiled[id(steps)] = tuple(
                self._join(tuple(run)) for _, run in groupby(timed, lambda step: isinstance(step, Block))
            )
        return code

    def _join(self, steps: Steps) -> Segment | Chain:
        blocks = tuple(step for step in steps if isinstance(step, Block))
        if not blocks:
            return self._segment([step for step in steps if not isinstance(step, Block)])
        if blocks not in self._chains:
            parts = [self._cut(block) for block in blocks]
            later = list(accumulate((part.work_left[0] for part in reversed(parts)), initial=0))[-2::-1]
            self._chains[blocks] = Chain(
                segments=tuple(segment for part in parts for segment in part.segments),
                streams=frozenset().union(*(part.streams for part in parts)),
                work_left=tuple(
                    own + rest for part, rest in zip(parts, later, strict=True) for own in part.work_left[:-1]
                ),
            )
        return self._chains[blocks]

    def _cut(self, block: Block) -> Chain:
        """Cut wherever the last transfer in flight has been waited for."""
        if block not in self._blocks:
            runs: list[list[Step]] = [[]]
            in_flight = 0
            for step in block.steps:
                if not isinstance(step, Allocate):
                    runs[-1].append(step)
                if isinstance(step, Start):
                    in_flight += 1
                elif isinstance(step, Wait) and not (in_flight := in_flight - len(step.collectives)):
                    runs.append([])
            segments = tuple(self._segment(run) for run in runs if run)
            work = [
                sum(op.ticks for op in each.instructions if isinstance(op, KernelCall)) for each in segments
            ]
            self._blocks[block] = Chain(
                segments,
                frozenset(step.collective.stream for step in block.steps if isinstance(step, Start)),
                tuple(accumulate(reversed(work), initial=0))[::-1],
            )
        return self._blocks[block]

    def _segment(self, steps: list[Step]) -> Segment:
        instructions: list[Instruction] = []
        host = 0
        for step in steps:
            if isinstance(step, Wait | Sync):
                instructions.append(step)
            elif isinstance(step, Start):
                before = ticks(sum(self.processor.issue(step.collective)))
                instructions.append(Launch(step.collective, step.collective.stream, before))
                host += before
            elif not isinstance(step, Allocate):
                cost, (before, after) = self.processor.cost(step), map(ticks, self.processor.issue(step))
                instructions.append(
                    KernelCall(step, ticks(cost.seconds), cost.sms, cost.memory, before, after)
                )
                host += before + after
        return Segment(tuple(instructions), host, any(isinstance(step, Sync) for step in steps))
