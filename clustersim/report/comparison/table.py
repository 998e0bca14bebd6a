"""A comparison in the terminal: for each workload its figures, where the time went, and the bottlenecks."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.comparison import columns
from clustersim.report.search.words import describe
from clustersim.report.terminal import notes, print_report
from clustersim.studies.comparison.rows import Comparison, Row


def print_comparison(comparison: Comparison) -> None:
    blocks = [
        *(block for rows in comparison.by_workload().values() for block in _workload(rows)),
        notes("Not legal", [f"{each.combination}: {each.reason}" for each in comparison.rejected], "red"),
        notes("Warnings", comparison.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))


def _workload(rows: Sequence[Row]) -> Iterator[RenderableType]:
    yield Group(Text(columns.title(rows), "bold"), _table(rows, columns.figures(rows)))

    shares = {
        part: [f"{spent / row.step_time_s:.1%}" for spent, row in zip(seconds, rows, strict=True)]
        for part, seconds in columns.seconds_by_part(rows).items()
    }
    heading = Text.assemble(("Share of the step", "bold"), ": compute, exposed communication, idle")
    yield Group(heading, _table(rows, shares))

    causes = Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
    for label, row in zip(columns.labels(rows), rows, strict=True):
        causes.add_row(label, columns.bottleneck(row))
    yield Group(Text("Bottleneck", "bold"), causes)

    layouts = Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
    for label, row in zip(columns.labels(rows), rows, strict=True):
        if row.retuned:
            layouts.add_row(label, describe(row.retuned))
    if layouts.rows:
        yield Group(Text("Best layout", "bold"), layouts)


def _table(rows: Sequence[Row], cells: Mapping[str, Sequence[str]]) -> Table:
    headings = (Column(heading, justify="right", no_wrap=True) for heading in cells)
    table = Table(Column(overflow="fold"), *headings, box=None, pad_edge=False, header_style="none")
    for row, *line in zip(rows, columns.labels(rows), *cells.values(), strict=True):
        table.add_row(*line, style="red" if not row.fits else "bold cyan" if row.over_best == 1 else None)
    return table
