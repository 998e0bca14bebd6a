"""What one rank did, in seconds and bytes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from clustersim.engine.record import TICKS_PER_SECOND, Record, State
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Elementwise, Kernel, Opaque
from clustersim.ops.steps import Op, RankProgram, levels_by_kernel
from clustersim.spec.actions import Action, Overlapped
from clustersim.spec.topology import Device


class Interval(NamedTuple):
    """A kernel, a stall of the compute stream, or a collective's wait or transfer."""

    state: State
    op: Op | None
    start_s: float
    end_s: float


class Part(NamedTuple):
    """A task of the program, on the compute stream: a pass, or named work such as "optimizer"."""

    label: Action | Overlapped | str
    start_s: float
    end_s: float


class RankResult:
    """Ranks that folding found to be alike share one of these."""

    def __init__(self, program: RankProgram, device: Device, record: Record, end_ticks: int) -> None:
        self.program, self.device, self._record = program, device, record
        self._finished_early_s = (end_ticks - record.end) / TICKS_PER_SECOND
        self.pipeline_rank = program.stage or 0

    @cached_property
    def totals(self) -> list[tuple[State, Op | None, int | None, int, float]]:
        """State, operation, the class of rank that came last to it, the number of spans and their seconds."""
        return [
            (*key, spans, ticks / TICKS_PER_SECOND) for key, (spans, ticks) in self._record.totals.items()
        ]

    @cached_property
    def compute_s(self) -> float:
        return self._record.compute_ticks / TICKS_PER_SECOND

    @property
    def end_s(self) -> float:
        """When its own program finished."""
        return self._record.end / TICKS_PER_SECOND

    @property
    def exposed_comm_s(self) -> float:
        return self._seconds("exposed")

    @property
    def idle_s(self) -> float:
        return sum(self.idle_by_cause_s.values())

    @property
    def compute_by_kind_s(self) -> dict[str, float]:
        """Time in gemm, attention, roofline and memory_bound kernels, recompute, and given ones by name."""
        return self._split("compute", _kernel_kind)

    @property
    def exposed_by_axis_s(self) -> dict[str, float]:
        return self._split("exposed", lambda collective: collective.axis)

    @property
    def idle_by_cause_s(self) -> dict[str, float]:
        return {"pipeline": self._seconds("stage") + self._finished_early_s, "host": self._seconds("host")}

    def intervals(self) -> Iterator[Interval]:
        """Everything on every stream. The intervals of one stream come in order."""
        for state, op, start, end, _ in self._record.spans():
            yield Interval(state, op, start / TICKS_PER_SECOND, end / TICKS_PER_SECOND)

    @property
    def transfer_counts(self) -> Counter[Collective]:
        return self.program.collectives

    def transfers(
        self, wanted: Collection[Collective], repeats: bool
    ) -> Iterator[tuple[Collective, float, float]]:
        """When some collectives were under way. Without `repeats`, like stretches may show only once."""
        for collective, spans in self._record.transfers(wanted, repeats).items():
            yield from (
                (collective, start, end) for start, end in (spans / TICKS_PER_SECOND).tolist() if end > start
            )

    def stage_waits(self) -> Iterator[Interval]:
        """The waits for other stages alone, which is quicker."""
        for state, op, start, end, _ in self._record.stage_waits():
            yield Interval(state, op, start / TICKS_PER_SECOND, end / TICKS_PER_SECOND)

    def parts(self) -> Iterator[Part]:
        """The program's tasks, which tile the time until this rank is done."""
        start = 0
        for task, end in zip(self.program.tasks, self._record.task_ends, strict=True):
            yield Part(task.label, start / TICKS_PER_SECOND, end / TICKS_PER_SECOND)
            start = end

    def memory_curve(self) -> Iterator[tuple[float, int]]:
        """Bytes allocated at the start of each kernel, and at the end."""
        starts = (span.start for span in self._record.spans() if span.state == "compute")
        for start, level in zip(starts, levels_by_kernel(self.program), strict=True):
            yield start / TICKS_PER_SECOND, level
        yield self.end_s, sum(each.bytes for each in self.program.resident)

    def thinned_memory_curve(self, step_s: float, windows: int) -> list[tuple[float, int]]:
        """Its ends, and the lowest and highest point of each window of time, so that the peak survives."""
        points: list[tuple[float, int]] = []
        windows_per_second, level = windows / step_s, itemgetter(1)
        for _, window in groupby(self.memory_curve(), lambda point: int(point[0] * windows_per_second)):
            inside = list(window)
            kept = {min(inside, key=level), max(inside, key=level)}
            points += sorted(kept if points else kept | {inside[0]})
        return points if points[-1] == inside[-1] else [*points, inside[-1]]

    def _seconds(self, wanted: State) -> float:
        return sum(seconds for state, _, _, _, seconds in self.totals if state == wanted)

    def _split(self, wanted: State, label: Callable[[Any], str]) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        for state, op, _, _, spent in self.totals:
            if state == wanted:
                seconds[label(op)] += spent
        return dict(sorted(seconds.items(), key=lambda item: -item[1]))


def _kernel_kind(kernel: Kernel | Opaque) -> str:
    if isinstance(kernel, Opaque):
        return kernel.name
    if kernel.recomputed:
        return "recompute"
    return "memory_bound" if isinstance(kernel, Elementwise) else type(kernel).__name__.lower()
