"""Settings that may be given as a CSV file: tokens per expert, and a custom schedule."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

from clustersim.formats.settings import Settings, value_at, with_keys
from clustersim.formats.text import read_text
from clustersim.spec.actions import parse_row
from clustersim.spec.errors import InputError, require

_COMMENT = re.compile(r"^#(?!\S)[^\r\n]*", re.MULTILINE)  # but not a spreadsheet's #N/A
_LAYER_COLUMN_TITLES = ("", "layer", "layers", "layer_id", "layer_idx", "layer_index")


def with_tables_read(settings: Settings, folder: Path) -> Settings:
    """The settings, with each CSV file's name replaced by its rows."""
    for key, parse in (("routing.counts", parse_counts), ("pipeline.actions", parse_actions)):
        if isinstance(name := value_at(settings, key), str | Path):
            try:
                settings = with_keys(settings, {key: parse(read_text(folder / name))})
            except InputError as error:
                raise InputError(key, error.problem, str(folder / name)) from None
    return settings


def parse_counts(text: str) -> list[list[float]]:
    """A row per MoE layer and a column per expert, under an optional header."""
    rows = list(_rows(text))
    titles: list[str] = []
    if len(rows) > 1 and _is_header(header := rows[0][1]):
        skipped = int(header[0].lower() in _LAYER_COLUMN_TITLES)
        titles, rows = header[skipped:], [(line, cells[skipped:]) for line, cells in rows[1:]]
    require(rows, "", "has no counts; write a row per MoE layer, such as 512,498,530,508")
    first_line, first = rows[0]
    counts = []
    for line, cells in rows:
        counts.append([_count(cell, line, column) for column, cell in enumerate(cells)])
        require(
            len(cells) == len(first),
            "",
            f"line {line} has {len(cells)} counts, but line {first_line} has {len(first)}; "
            "give one per expert",
        )
    order = _columns_by_expert(titles, len(first))
    return [[row[column] for column in order] for row in counts]


def parse_actions(text: str) -> list[list[str]]:
    """PyTorch's form: a row per rank, and no header."""
    actions = []
    for line, cells in _rows(text):
        try:
            parse_row(tuple(cells))
        except InputError as error:
            raise InputError("", f"line {line}: {error.problem}") from None
        actions.append(cells)
    return actions


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is neither blank nor a comment, with its line number."""
    text = _COMMENT.sub("", text)
    delimiter = next((mark for mark in ",\t; " if mark in text), ",")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as failure:
        raise InputError("", f"line {reader.line_num} is not CSV: {failure}") from None


def _is_header(cells: list[str]) -> bool:
    """Titles, or the experts' numbers as pandas writes them."""
    numbers = [cell for cell in cells if re.match(r"[-+.]?\d", cell)]
    return len(numbers) != 1 and numbers == [str(expert) for expert in range(len(numbers))]


def _columns_by_expert(titles: list[str], experts: int) -> list[int]:
    """Columns in the experts' order, which sorted titles (e0, e1, e10, e2) do not keep."""
    numbers = [int(found[0]) for title in titles if (found := re.search(r"\d{1,6}$", title))]
    return sorted(range(experts), key=numbers.__getitem__ if len(numbers) == experts else None)


def _count(cell: str, line: int, expert: int) -> float:
    try:
        count = float(cell)
    except ValueError:
        count = math.nan
    if not 0 <= count < math.inf:
        raise InputError(
            "", f"line {line}, expert {expert}: {cell[:40]!r} is not a count; write 0 or more, such as 4096"
        )
    return count
