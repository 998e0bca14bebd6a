"""The summary from top to bottom: the verdict, the job, its figures, and what to know about them."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from clustersim.report.measured import Measured
from clustersim.report.summary.basis import basis_lines, fault_cost_lines, fault_lines
from clustersim.report.summary.measured import measured_table
from clustersim.report.summary.network import network_section
from clustersim.report.summary.stages import stage_table
from clustersim.report.summary.time_spent import time_spent
from clustersim.report.terminal import notes, print_report
from clustersim.report.wording import counted, duration, figure, job_title, layout, shortfall
from clustersim.result.result import Result


def print_summary(result: Result, *, assumptions: bool = False, measured: Measured | None = None) -> None:
    blocks = [
        None if result.fits else _does_not_fit(result),
        Group(Text(job_title(result), "bold"), *job_lines(result)),
        _headline(result),
        measured_table(result, measured) if measured else None,
        time_spent(result),
        stage_table(result),
        network_section(result),
        notes("Faults", fault_lines(result) + fault_cost_lines(result)),
        notes("Stragglers", straggler_lines(result)),
        notes("Dropped tokens", dropped_token_lines(result)),
        notes("Assumptions", basis_lines(result, in_full=assumptions), "dim"),
        notes("Warnings", result.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))


def _does_not_fit(result: Result) -> RenderableType:
    over = sum(stage.required_gib > stage.capacity_gib for stage in result.stages)
    extent = f"{over} of {len(result.stages)} stages are over. " if over > 1 else ""
    return Group(
        Text.assemble(("DOES NOT FIT", "bold white on red"), (f": {shortfall(result)}", "bold red")),
        Text(f"{extent}The times below assume enough memory.", "red"),
    )


def job_lines(result: Result) -> list[str]:
    workload = result.workload
    size = f"{_billions(result.parameters)} parameters"
    if result.active_parameters != result.parameters:
        size += f" ({_billions(result.active_parameters)} active)"
    batch = f"{counted(result.global_batch, 'sequence')} of {workload.batch.sequence:,} tokens a step"
    zero, fp8, recompute = workload.data_parallel.zero, workload.precision.fp8, workload.recompute.mode
    techniques = [
        workload.precision.dtype,
        *[f"{fp8} FP8"] * (fp8 != "none"),
        *[f"ZeRO-{zero}"] * (zero > 0),
        *["sequence parallel"] * workload.sequence_parallel,
        *[f"{recompute} recompute"] * (recompute != "none"),
    ]
    return [f"{size}, {batch}", layout(result), ", ".join(techniques)]


def _billions(number: int) -> str:
    return f"{figure(number / 1e9)}B" if number >= 1e9 else f"{figure(number / 1e6)}M"


def headline_figures(result: Result) -> dict[str, str]:
    return {
        "Step time": duration(result.step_time_s, digits=4),
        "Tokens/s": figure(result.tokens_per_s),
        "TFLOP/s/GPU": figure(result.tflops_per_gpu),
        "MFU": f"{result.mfu:.1%}",
        "Memory needed": f"{result.required_gib:,.1f} of {result.capacity_gib:,.1f} GiB",
    }


def _headline(result: Result) -> RenderableType:
    figures = headline_figures(result)
    table = Table(*figures, box=None, pad_edge=False, padding=(0, 2), header_style="none")
    table.add_row(*figures.values(), style="bold cyan")
    return table


def straggler_lines(result: Result) -> list[str]:
    return [
        f"rank {each.rank} (stage {result.rank(each.rank).pipeline_rank}) keeps a peer's collectives waiting "
        f"for {duration(each.waited_for_s)} a step"
        for each in result.stragglers
    ]


def dropped_token_lines(result: Result) -> list[str]:
    share = result.dropped_token_fraction
    return [f"{figure(100 * share)}% of routed tokens exceed their expert's capacity"] if share else []
