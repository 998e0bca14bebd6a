"""A collective's times for the terminal, in nccl-tests' columns and units."""

from rich.table import Column, Table
from rich.text import Text

from clustersim.report.terminal import print_report
from clustersim.report.wording import printable
from clustersim.studies.collective import CollectiveResult

_FIGURES = ("size (B)", "time (us)", "algbw (GB/s)", "busbw (GB/s)")


def print_collective(result: CollectiveResult) -> None:
    columns = (Column(name, justify="right", overflow="fold") for name in _FIGURES)
    table = Table(*columns, "algorithm", box=None, pad_edge=False, header_style="none")
    for row in result.rows:
        table.add_row(
            f"{row.bytes:,.0f}",
            f"{row.time_s * 1e6:,.1f}",
            f"{row.algbw_gb_per_s:,.2f}",
            Text(f"{row.busbw_gb_per_s:,.2f}", "cyan"),
            row.algorithm,
        )
    title = Text(printable(f"{result.op} on {result.gpus:,} GPUs of {result.topology}"), "bold")
    print_report(title, table, *(Text(printable(f"warning: {each}"), "yellow") for each in result.warnings))
