"""CSV as people and spreadsheets save it: its rows, its titles, and numbers in either convention."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from clustersim.spec.errors import InputError

LINES_ABOVE_HEADER = 50

_SUMMARIES = ("total", "totals", "grand_total", "sum", "mean", "average", "avg")
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
# Where the digits before the decimal mark are in groups of three, by that mark.
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(lines: Sequence[str], delimiter: str, above: int = 0) -> Iterator[Row]:
    """The rows after `above` lines, without blank ones, rules, or a spreadsheet's row of totals."""
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if "".join(cells).strip("-:") and not _is_summary(cells):
                yield Row(above + reader.line_num, cells)
    except csv.Error:
        line = f"line {above + reader.line_num}"
        raise InputError("", f"{line} has a cell that never ends; close its quote") from None


def _is_summary(cells: list[str]) -> bool:
    first, *others = filter(None, cells)
    return title_of(first) in _SUMMARIES and not any(cell[0].isalpha() for cell in others)


def title_of(cell: str) -> str:
    """In lower case with underscores, so that "Time (µs)" is time_us."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("\u03bc", "u")
    return re.sub(r"[\W_]+", "_", text).strip("_")


def readings(cell: str, whole: bool = False) -> dict[str, float]:
    """The numbers that a cell could be, by decimal mark: 1,512 is 1512 with "." and 1.512 with ","."""
    text, found = _GROUP_SPACE.sub("", cell).replace("\uff0e", "."), {}
    for mark, separator in (".,", ",."):
        digits = text.replace(separator, "") if _GROUPED[mark].fullmatch(text) else text
        try:
            number = math.nan if separator in digits else float(digits.replace(mark, "."))
        except ValueError:
            continue
        if math.isfinite(number) and (number.is_integer() or not whole):
            found[mark] = number
    return found


def decimal_mark(of_cells: Iterable[dict[str, float]]) -> str | None:
    """A table's decimal mark, if some cells' readings allow only that and none allows only the other."""
    marks = {mark for found in of_cells if len(found) == 1 for mark in found}
    return marks.pop() if len(marks) == 1 else None


def is_ambiguous(found: dict[str, float]) -> bool:
    return len(set(found.values())) > 1


def either(cell: str, found: dict[str, float]) -> str:
    small, large = sorted(found.values())
    return f"{cell} could be {large:.0f} or {small:g}; write {large:.0f} or {small:.4f}"
