"""Peak memory. PyTorch counts a tensor when the host issues its operation, so program order decides it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from clustersim.ops.steps import Allocate, Block, MemoryKind, Program, Steps, flatten


@dataclass(frozen=True)
class MemoryProfile:
    start: int
    peak: int
    end: int
    at_peak: dict[tuple[MemoryKind, str], int]  # live bytes by kind and tensor name


class MemoryReplay:
    """Replays allocations along programs. Shared steps and blocks are measured once."""

    def __init__(self) -> None:
        self._swings: dict[int, tuple[int, int]] = {}

    def peak(self, resident: Sequence[Allocate], program: Program) -> int:
        return self._scan(resident, program)[0]

    def profile(self, resident: Sequence[Allocate], program: Program) -> MemoryProfile:
        peak, peak_task, end = self._scan(resident, program)
        live: Counter[tuple[MemoryKind, str]] = Counter()
        earlier = [task.steps for task in program[:peak_task]]
        repeats = Counter(map(id, earlier))
        for steps in {id(steps): steps for steps in earlier}.values():
            for tensor in _allocations(steps):
                live[tensor.kind, tensor.name] += tensor.bytes * repeats[id(steps)]
        level = live.total()
        for tensor in (*resident, *_allocations(program[peak_task].steps)):
            live[tensor.kind, tensor.name] += tensor.bytes
            if (level := level + tensor.bytes) == peak:
                break
        start = sum(tensor.bytes for tensor in resident)
        return MemoryProfile(start, peak, end, {key: size for key, size in live.items() if size})

    def _scan(self, resident: Sequence[Allocate], program: Program) -> tuple[int, int, int]:
        peak = level = sum(tensor.bytes for tensor in resident)
        peak_task = 0
        for number, task in enumerate(program):
            rise, change = self.swing(task.steps)
            if level + rise > peak:
                peak, peak_task = level + rise, number
            level += change
        return peak, peak_task, level

    def swing(self, steps: Steps) -> tuple[int, int]:
        """The most that `steps` add at any point, and what they have added by the end."""
        if (known := self._swings.get(id(steps))) is None:
            highest = level = 0
            for step in steps:
                if isinstance(step, Block):
                    rise, change = self.swing(step.steps)
                    highest, level = max(highest, level + rise), level + change
                elif isinstance(step, Allocate):
                    level += step.bytes
                    highest = max(highest, level)
            known = self._swings[id(steps)] = highest, level
        return known


def _allocations(steps: Steps) -> Iterator[Allocate]:
    return (step for step in flatten(steps) if isinstance(step, Allocate))


def levels_by_kernel(resident: Sequence[Allocate], program: Program) -> Iterator[int]:
    """The most memory allocated between the issue of each kernel and that of the one before it."""
    highest = level = sum(tensor.bytes for tensor in resident)
    for task in program:
        for step in flatten(task.steps):
            if isinstance(step, Allocate):
                level += step.bytes
                highest = max(highest, level) if step.bytes > 0 else highest
            elif isinstance(step, tuple):
                yield max(highest, level)
                highest = 0
