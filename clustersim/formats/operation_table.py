"""A table of a pipelined job's operations, with a row for each pass and transfer of each worker.

The columns are those of ByteDance-Seed/StragglerAnalysis.
"""

import io
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clustersim.formats.cells import LINES_ABOVE_HEADER, Row, read_rows, readings, title_of
from clustersim.formats.profiles import Rows
from clustersim.formats.trace_files import read_trace
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, require

_TIMES = ("start_ts", "duration")
_COUNTS = ("dp_rank", "stage", "rank", "step", "seq_id")
_OPTIONAL = ("mb_id", "gmc")  # -1 is none
_ROW = np.dtype(
    [(name, "f8") for name in _TIMES] + [(name, "i8") for name in (*_COUNTS, *_OPTIONAL, "optype")]
)


class OperationTable(NamedTuple):
    rows: Rows  # times are seconds, and `optype` is a place in `names`
    names: list[str]
    warnings: list[str]


def read_operation_table(file: Path) -> OperationTable:
    with blaming(str(file)):
        lines = io.StringIO(read_trace(file).decode(), newline=None).readlines()
        require(len(lines) <= limits.REPLAYED_OPERATIONS, "", f"has over {limits.REPLAYED_OPERATIONS:,} rows")
        above = next((n for n, line in enumerate(lines[:LINES_ABOVE_HEADER]) if "optype" in line.lower()), 0)
        header, *rows = read_rows(lines, max(",;\t", key=lines[above].count), above)
        titles = list(map(title_of, header.cells))
        missing = [name for name in (*_TIMES, *_COUNTS, "optype") if name not in titles]
        require(not missing, "", f"has no column {', '.join(missing)}; see docs/traces.md")
        warnings = []
        width = 1 + max(number for number, title in enumerate(titles) if title in (_ROW.names or ()))
        if rows and len(rows[-1].cells) < width:
            warnings.append(f"{file.name} is cut off in line {rows.pop().line:,}")
        require(rows, "", "has a header and no operations")
        for line, cells in rows:
            if not width <= len(cells) <= len(titles):
                raise InputError(
                    "", f"line {line:,} has {len(cells)} cells, but the header has {len(titles)}"
                )

        table = np.zeros(len(rows), _ROW)
        for name in (*_TIMES, *_COUNTS, *_OPTIONAL):
            table[name] = _numbers(rows, titles.index(name), name) if name in titles else -1
        kind, column = cache(lambda cell: title_of(cell).replace("_", "-")), titles.index("optype")
        names, table["optype"] = np.unique([kind(row.cells[column]) for row in rows], return_inverse=True)
    return OperationTable(table, names.tolist(), warnings)


def _numbers(rows: list[Row], column: int, name: str) -> Rows:
    """No time is written with grouped digits, so a comma in one is a decimal mark."""
    cells = [row.cells[column] for row in rows]
    try:
        values = np.array(cells, float)
    except ValueError:
        pick = min if name in _TIMES else max
        values = np.array([pick(readings(cell).values(), default=np.nan) for cell in cells])
    if name in _TIMES:
        is_sound = (abs(values) < 2**33) & ((values >= 0) | (name == "start_ts"))
    else:
        most = limits.GPUS if name in ("dp_rank", "stage", "rank") else 2**40
        is_sound = (values == np.floor(values)) & (values >= -(name in _OPTIONAL)) & (values < most)
    if not is_sound.all():
        line, cells = rows[int(is_sound.argmin())]
        wanted = "a time in seconds" if name in _TIMES else "a whole number from 0"
        raise InputError(name, f"line {line:,}: {cells[column][:40]!r} is not {wanted}")
    return values
