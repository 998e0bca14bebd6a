"""What a job's own log measured, beside the prediction."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from clustersim.report.trust import step_range
from clustersim.report.wording import counted, duration, printable
from clustersim.result.result import Result
from clustersim.spec.units import GIB

if TYPE_CHECKING:  # every summary imports this module, and few need these
    from clustersim.formats.megatron.log import Log
    from clustersim.studies.advice import Advice

MEASURED_TITLE = "Measured in the log"
MEASURED_HEADINGS = ("", "measured", "predicted", "error")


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


@dataclass(frozen=True)
class MeasuredRun:
    answer: "Result | Advice"
    measured: Measured

    def to_dict(self) -> dict[str, Any]:
        return self.answer.to_dict() | {"measured": asdict(self.measured)}


def measured_beside(result: Result, log: "Log") -> Measured:
    by_stage: dict[int, list[tuple[float, bool]]] = {}
    for rank, peak in log.peaks.items():
        if rank < result.gpus:
            peaks = by_stage.setdefault(result.rank(rank).pipeline_rank, [])
            peaks.append((peak.bytes / GIB, peak.after_iterations <= 1))
    stages = tuple(MeasuredStage(stage, *max(by_stage[stage])) for stage in sorted(by_stage))
    return Measured(log.step_time_s, len(log.step_times_s), stages)


def measured_rows(result: Result, measured: Measured) -> list[tuple[str, str, str, str]]:
    rows = []
    if (seconds := measured.step_time_s) is not None:
        times = duration(seconds, digits=4), duration(result.step_time_s, digits=4)
        rows.append(("step time", *times, _error(result.step_time_s, seconds)))
        low, high = result.step_time_range_s
        place = "below it" if seconds < low else "above it" if seconds > high else "within it"
        rows.append(("range", place, step_range(result), ""))
    for each in measured.stages:
        logged, predicted = each.peak_allocated_gib, result.stages[each.stage].peak_allocated_gib
        bound, error = ("at least ", "") if each.first_iteration_only else ("", _error(predicted, logged))
        rows.append((f"stage {each.stage} peak", f"{bound}{logged:.1f} GiB", f"{predicted:.1f} GiB", error))
    return rows


def measured_key(result: Result, measured: Measured) -> list[str]:
    key = [f"the log does not name its cluster, and the prediction is for {printable(result.topology.name)}"]
    if measured.step_time_s is None:
        key.append("the log has no iteration line after warm-up")
    else:
        key.append(f"step time: the median of {counted(measured.iteration_lines, 'line')} after warm-up")
    if any(each.first_iteration_only for each in measured.stages):
        key.append("at least: logged after one iteration, before Adam's state lay beside activations")
    return key


def _error(predicted: float, measured: float) -> str:
    return f"{predicted / measured - 1:+.1%}" if measured else ""
