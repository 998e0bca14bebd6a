"""A result's pipeline schedule, in PyTorch's CSV form."""

import csv
import io
from pathlib import Path

from clustersim.report.files import check_file, check_suffix, whole_file
from clustersim.result.result import Result


def check_schedule_path(path: str | Path) -> None:
    check_suffix(path, (".csv",))
    check_file(path)


def write_schedule(result: Result, path: str | Path) -> None:
    """A row per pipeline rank, which `pipeline.actions` reads back."""
    check_schedule_path(path)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(result.schedule())
    with whole_file(path) as file:
        file.write(text.getvalue().encode())
