"""A comparison as CSV: a line for each combination, with the JSON's names for its figures."""

import csv
import io
import re
from pathlib import Path
from typing import get_args

from clustersim.ops.collectives import Axis
from clustersim.report.files import check_file, check_suffix, whole_file
from clustersim.report.wording import printable
from clustersim.studies.comparison.rows import Combination, Comparison, Row

_OF_STEP = (
    "gpus",
    "step_time_s",
    "over_best",
    "tokens_per_s",
    "mfu",
    "fits",
    "peak_allocated_gib",
    "compute_s",
)
_OF_BILL = ("nics", "switches", "cables", "cost_per_token", "energy_per_token_j")


def check_csv_path(path: str | Path) -> None:
    check_suffix(path, (".csv",))
    check_file(path)


def write_csv(comparison: Comparison, path: str | Path) -> None:
    check_csv_path(path)
    lines = [_named(row.combination) | _figures(row) for row in comparison.rows]
    lines += [_named(each.combination) | {"rejected": each.reason} for each in comparison.rejected]
    headings, text = [*lines[0], "rejected"], io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(_cell, cells) for cells in (headings, *(map(line.get, headings) for line in lines))
    )
    with whole_file(path) as file:
        file.write(text.getvalue().encode())


def _named(combination: Combination) -> dict[str, object]:
    return {"workload": combination.workload, "topology": combination.topology, **combination.varied}


def _figures(row: Row) -> dict[str, object]:
    figures = row.to_dict()
    return {
        **{key: figures[key] for key in _OF_STEP},
        **{f"exposed_{axis}_s": row.exposed_by_axis_s.get(axis, 0.0) for axis in get_args(Axis)},
        **{f"idle_{cause}_s": row.idle_by_cause_s[cause] for cause in ("pipeline", "host")},
        "bottleneck": row.bottleneck.text,
        **{key: figures[key] for key in _OF_BILL},
    }


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. After an apostrophe it stays text."""
    if value is None or isinstance(value, int | float):
        return value
    text = printable(str(value))
    return f"'{text}" if re.match(r"\s*[=+\-@]", text) else text
