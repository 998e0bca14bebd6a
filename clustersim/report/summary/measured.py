"""The log's step time and memory against the prediction."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.measured import Measured
from clustersim.report.wording import counted, duration, printable
from clustersim.result.result import Result


def measured_table(result: Result, measured: Measured) -> RenderableType:
    figures = (Column(heading, justify="right") for heading in ("measured", "predicted", "error"))
    table = Table("", *figures, box=None, padding=(0, 1), header_style="none")
    key = [f"the log does not name its cluster, and the prediction is for {printable(result.topology.name)}"]
    if (seconds := measured.step_time_s) is None:
        key.append("the log has no iteration line after warm-up")
    else:
        times = (duration(each, digits=4) for each in (seconds, result.step_time_s))
        table.add_row("step time", *times, _error(result.step_time_s, seconds))
        key.append(f"step time: the median of {counted(measured.iteration_lines, 'line')} after warm-up")
    for each in measured.stages:
        logged, predicted = each.peak_allocated_gib, result.stages[each.stage].peak_allocated_gib
        bound, error = ("at least ", "") if each.first_iteration_only else ("", _error(predicted, logged))
        table.add_row(f"stage {each.stage} peak", f"{bound}{logged:.1f} GiB", f"{predicted:.1f} GiB", error)
    if any(each.first_iteration_only for each in measured.stages):
        key.append("at least: logged after one iteration, before Adam's state lay beside activations")
    title = Text("Measured in the log", "bold")
    return Group(title, *[table] * bool(table.rows), *(Text(f" {line}", "dim") for line in key))


def _error(predicted: float, measured: float) -> str:
    return f"{predicted / measured - 1:+.1%}" if measured else ""
