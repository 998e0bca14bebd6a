"""What a job's own log measured, beside the prediction."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from clustersim.result.result import Result

if TYPE_CHECKING:  # every summary imports this module, and few need the reader
    from clustersim.formats.megatron.log import Log

_GIB = 2**30


@dataclass(frozen=True)
class MeasuredStage:
    stage: int
    peak_allocated_gib: float
    # Adam's state is made at the end of the first iteration, so until then it never lies beside activations.
    first_iteration_only: bool


@dataclass(frozen=True)
class Measured:
    step_time_s: float | None  # the median
    iteration_lines: int
    stages: tuple[MeasuredStage, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def measured_beside(result: Result, log: "Log") -> Measured:
    by_stage: dict[int, list[tuple[float, bool]]] = {}
    for rank, peak in log.peaks.items():
        if rank < result.gpus:
            peaks = by_stage.setdefault(result.rank(rank).pipeline_rank, [])
            peaks.append((peak.bytes / _GIB, peak.after_iterations <= 1))
    stages = tuple(MeasuredStage(stage, *max(by_stage[stage])) for stage in sorted(by_stage))
    return Measured(log.step_time_s, len(log.step_times_s), stages)
