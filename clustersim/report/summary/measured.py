"""The log's step time and memory against the prediction."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.measured import (
    MEASURED_HEADINGS,
    MEASURED_TITLE,
    Measured,
    measured_key,
    measured_rows,
)
from clustersim.result.result import Result


def measured_table(result: Result, measured: Measured) -> RenderableType:
    columns = (Column(heading, justify="right" if heading else "left") for heading in MEASURED_HEADINGS)
    table = Table(*columns, box=None, padding=(0, 1), header_style="none")
    for row in measured_rows(result, measured):
        table.add_row(*row)
    key = (Text(f" {line}", "dim") for line in measured_key(result, measured))
    return Group(Text(MEASURED_TITLE, "bold"), *[table] * bool(table.rows), *key)
