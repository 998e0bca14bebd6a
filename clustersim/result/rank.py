"""What one rank did during the step, in seconds and bytes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from clustersim.engine.clock import TICKS_PER_SECOND
from clustersim.engine.timeline import Span, State, Timeline
from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Attention, Gemm, Kernel
from clustersim.plan.memory import levels_by_kernel
from clustersim.plan.plan import RankPlan
from clustersim.spec.actions import Action, Overlapped
from clustersim.spec.topology import Device


class Interval(NamedTuple):
    """A kernel, a stall of the compute stream, or a collective's wait or transfer."""

    state: State
    op: Kernel | Collective | None
    start_s: float
    end_s: float


class Part(NamedTuple):
    """A task of the program, on the compute stream: a pass, or a named chore such as "optimizer"."""

    label: Action | Overlapped | str
    start_s: float
    end_s: float


class RankResult:
    """Ranks that folding found to be alike share one of these."""

    def __init__(self, plan: RankPlan, device: Device, timeline: Timeline, step_ticks: int) -> None:
        self.plan, self.device, self._timeline = plan, device, timeline
        self._finished_early_s = (step_ticks - timeline.task_ends[-1]) / TICKS_PER_SECOND
        self.pipeline_rank = plan.pipeline_rank

    @cached_property
    def totals(self) -> list[tuple[State, Kernel | Collective | None, int | None, int, float]]:
        """State, operation, the class of rank that came last to it, the number of spans and their seconds."""
        return [
            (*key, spans, ticks / TICKS_PER_SECOND) for key, (spans, ticks) in self._timeline.totals().items()
        ]

    @cached_property
    def compute_s(self) -> float:
        return self._seconds("compute")

    @property
    def exposed_comm_s(self) -> float:
        return self._seconds("exposed")

    @property
    def idle_s(self) -> float:
        return sum(self.idle_by_cause_s.values())

    @property
    def compute_by_kind_s(self) -> dict[str, float]:
        """Time in gemm, attention and memory_bound kernels, and in recompute of any kind."""
        return self._split("compute", _kernel_kind)

    @property
    def exposed_by_axis_s(self) -> dict[str, float]:
        return self._split("exposed", lambda collective: collective.axis)

    @property
    def idle_by_cause_s(self) -> dict[str, float]:
        return {"pipeline": self._seconds("stage") + self._finished_early_s, "host": self._seconds("host")}

    def intervals(self) -> Iterator[Interval]:
        """Everything on every stream. The intervals of one stream come in order."""
        for state, op, start, end, _ in self._timeline.spans():
            yield Interval(state, op, start / TICKS_PER_SECOND, end / TICKS_PER_SECOND)

    @cached_property
    def transfer_counts(self) -> Counter[Collective]:
        counts: Counter[Collective] = Counter()
        for state, op, _, spans, _ in self.totals:
            if state == "transfer" and isinstance(op, Collective):
                counts[op] += spans
        return counts

    def transfers(
        self, wanted: Collection[Collective], repeats: bool
    ) -> Iterator[tuple[Collective, float, float]]:
        """When some collectives were under way. Without `repeats`, each replayed one shows only once."""
        for _, op, start, end, _ in self._timeline.transfers(wanted, repeats):
            if isinstance(op, Collective) and end > start:
                yield op, start / TICKS_PER_SECOND, end / TICKS_PER_SECOND

    def stage_waits(self) -> Iterator[Interval]:
        """The waits for other stages alone. They are never replayed, so this is quick."""
        for entry in self._timeline.log:
            if isinstance(entry, Span) and entry.state == "stage":
                yield Interval(
                    "stage", entry.op, entry.start / TICKS_PER_SECOND, entry.end / TICKS_PER_SECOND
                )

    def parts(self) -> Iterator[Part]:
        """The program's tasks, which tile the time until this rank is done."""
        start = 0
        for task, end in zip(self.plan.program, self._timeline.task_ends, strict=True):
            yield Part(task.label, start / TICKS_PER_SECOND, end / TICKS_PER_SECOND)
            start = end

    def memory_curve(self) -> Iterator[tuple[float, int]]:
        """Bytes allocated at the start of each kernel, and at the end."""
        starts = (span.start for span in self._timeline.spans() if span.state == "compute")
        for start, level in zip(starts, levels_by_kernel(self.plan.resident, self.plan.program), strict=True):
            yield start / TICKS_PER_SECOND, level
        yield self._timeline.task_ends[-1] / TICKS_PER_SECOND, sum(each.bytes for each in self.plan.resident)

    def _seconds(self, wanted: State) -> float:
        return sum(seconds for state, _, _, _, seconds in self.totals if state == wanted)

    def _split(self, wanted: State, label: Callable[[Any], str]) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        for state, op, _, _, spent in self.totals:
            if state == wanted:
                seconds[label(op)] += spent
        return dict(sorted(seconds.items(), key=lambda item: -item[1]))


def _kernel_kind(kernel: Kernel) -> str:
    if kernel.name.endswith("(recompute)"):
        return "recompute"
    return (
        "gemm"
        if isinstance(kernel, Gemm)
        else "attention"
        if isinstance(kernel, Attention)
        else "memory_bound"
    )
