"""Settings that may be given as a CSV file: tokens per expert, a custom schedule, and documents' lengths."""

import io
import math
import re
from collections import Counter
from functools import cache
from pathlib import Path
from statistics import median

from clustersim.formats.cells import (
    LINES_ABOVE_HEADER,
    Row,
    decimal_mark,
    either,
    is_ambiguous,
    read_rows,
    readings,
    title_of,
)
from clustersim.formats.settings import Settings, keeping_warnings, value_at, with_keys
from clustersim.formats.text import note_input, read_text, user_path
from clustersim.spec.actions import parse_row
from clustersim.spec.errors import InputError, require

_TABLE_KEYS = ("routing.counts", "pipeline.actions", "batch.lengths")
# A comment, but not a spreadsheet's #N/A; or Excel's line that names the delimiter.
_NOT_DATA = re.compile(r"^#(?!\S).*|\Asep=.$", re.MULTILINE)
_LAYER_TITLE = re.compile(r"(moe_?)?layers?(_?(id|idx|index|no|num|number|name))?")
_INDEX_TITLES = ("", "index", "idx", "unnamed_0")  # as pandas writes its own
_UNITS = ("", "tokens", "token", "count", "counts", "share", "n")
_LENGTH_TITLE = re.compile(r"(.*_)?(len|lengths?|seqlen|tokens|token_count)(_.*)?")
_LABELS = ("total", "sum", "mean", "average", "step", "iteration", "rank")


def with_tables_located(settings: Settings, folder: Path) -> Settings:
    """A file names its tables from its own folder."""
    for key in _TABLE_KEYS:
        if isinstance(name := value_at(settings, key), str):
            note_input(path := folder / user_path(name))  # an override may keep it from being read
            settings = with_keys(settings, {key: path})
    return settings


def with_tables_read(settings: Settings, folder: Path) -> Settings:
    """The settings, with each CSV file's name replaced by its rows."""
    for key, parse in zip(_TABLE_KEYS, (parse_counts, parse_actions, parse_lengths), strict=True):
        if isinstance(name := value_at(settings, key), str | Path):
            path, warnings = folder / user_path(name), list[str]()
            try:
                settings = with_keys(settings, {key: parse(read_text(path), warnings)})
            except InputError as error:
                raise InputError(key, error.problem, str(path)) from None
            if warnings:
                settings = keeping_warnings(settings, {"warnings": [f"{path.name}: {w}" for w in warnings]})
    return settings


def parse_counts(text: str, warnings: list[str] | None = None) -> list[list[float]]:
    """A row per MoE layer and a column per expert, under an optional header."""
    warnings = [] if warnings is None else warnings
    titles, rows = _under_header(_rows(text))
    require(rows, "", "has no counts; write a row per MoE layer, such as 512,498,530,508")
    layer, experts = _columns(titles, rows, warnings)
    width = len(titles) if len(experts) < len(titles) - (layer is not None) else len(rows[0].cells)
    for line, cells in rows:
        others = layer is not None
        require(
            max(experts) < len(cells) <= width,
            "",
            f"line {line} has {len(cells) - others} counts, but "
            + (f"line {rows[0].line} has" if line != rows[0].line else "the header has")
            + f" {len(experts)}; give one per expert",
        )
    if layer is not None:
        rows = _by_layer(rows, layer, warnings)
    return _counts([Row(line, [cells[column] for column in experts]) for line, cells in rows], warnings)


def parse_actions(text: str, warnings: list[str] | None = None) -> list[list[str]]:
    """PyTorch's form: a row per rank, and no header."""
    rows, actions = _rows(text), []
    first = next(
        (n for n, row in enumerate(rows) if any(re.match(r"\(?\d+[A-Za-z]", c) for c in row.cells)), 0
    )
    for line, cells in rows[first:]:
        if len(cells) > 1 and not re.search(r"\d", cells[-1]):
            note = cells.pop()
            if warnings is not None:
                warnings.append(f"line {line}: {note[:40]!r} is no action, and was not read")
        actions.append([cell.upper() for cell in cells])
        try:
            parse_row(tuple(actions[-1]))
        except InputError as error:
            raise InputError("", f"line {line}: {error.problem}") from None
    return actions


def parse_lengths(text: str, warnings: list[str] | None = None) -> list[int]:
    """A length on each line, under an optional header, which picks the column if there are several."""
    rows, column = _rows(text), 0
    require(rows, "", "has no lengths; write one on each line, such as 4096")
    titles = [] if any(map(readings, rows[0].cells)) else list(map(title_of, rows[0].cells))
    if len(titles) > 1:
        named = [number for number, title in enumerate(titles) if _LENGTH_TITLE.fullmatch(title)]
        require(len(named) == 1, "", "has several columns; give one, and only one, the title length")
        column = named[0]
    lengths, read = [], cache(_length)
    for line, cells in rows[bool(titles) :]:
        # In a single column, a comma or a space can only group the digits.
        cell = "".join(cells[column : column + 1]) if len(titles) > 1 else ",".join(cells)
        is_whole_row = len(titles) < 2 or len(cells) <= len(titles)
        if not is_whole_row or (length := read(cell)) < 0:
            problem = f"{','.join(cells)[:40]!r} is not clearly one length; write one a line, such as 4096"
            raise InputError("", f"line {line}: {problem}")
        lengths.append(length)
    if (empty := lengths.count(0)) and warnings is not None:
        warnings.append(f"documents of length 0 were left out: {empty:,}")
    require(any(lengths), "", "has no lengths; write one on each line, such as 4096")
    return [length for length in lengths if length]


def _length(cell: str) -> int:
    """Negative if it is none. No length is written with three decimals, so 1,000 and 1.000 are a thousand."""
    return int(max(readings(cell, whole=True).values(), default=-1))


def _rows(text: str) -> list[Row]:
    """A comma may be part of a number, so a tab or a semicolon that is in most lines is the delimiter."""
    lines = io.StringIO(_NOT_DATA.sub("", io.StringIO(text, newline=None).read())).readlines()
    # The semicolon of (0F1;0B0)OVERLAP_F_B is no delimiter, nor is a tab that pads a cell.
    bare = [re.sub(r"\([^()]*\)|(?<=[,;])\t+", "", line.strip(" \n")) for line in lines if line.strip()]
    share = {mark: sum(mark in line for line in bare) / max(len(bare), 1) for mark in ",\t; "}
    delimiter = next((mark for mark in "\t;" if share[mark] > 0.5), max(",\t;", key=share.__getitem__))
    return list(read_rows(lines, delimiter if share[delimiter] or not share[" "] else " "))


def _under_header(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The titles, if there are any, and the rows of counts. Captions above and units below are dropped."""
    header = None
    for number, (_, cells) in enumerate(rows[: min(len(rows) - 1, LINES_ABOVE_HEADER)]):
        numbers = sum(bool(readings(cell)) for cell in cells)
        is_data = numbers > 1 or (numbers and len(cells) == len(rows[-1].cells))
        has_layers = any(map(_is_layer_title, cells))
        # Under a header of their own width, 0, 1, 2... are counts and not the experts' numbers.
        is_titled = header is not None and len(rows[header].cells) == len(cells)
        if is_data and not has_layers and (is_titled or not _is_header(cells)):
            break
        if _is_header(cells) and not set(map(title_of, cells)) <= set(_UNITS):
            header = number
            if has_layers or _numbered(list(map(title_of, cells))):
                break
    if header is None:
        return [], rows
    titles = rows[header].cells
    below = [row for row in rows[header + 1 :] if row.cells != titles]
    if below and set(map(title_of, below[0].cells)) <= set(_UNITS):
        del below[0]
    return list(map(title_of, titles)), below


def _is_header(cells: list[str]) -> bool:
    """Titles, or the experts' numbers as pandas writes them."""
    numbers = [cell for cell in cells if re.match(r"[-+.]?\d", cell)]
    if any(map(_is_layer_title, cells)):
        return True
    return len(numbers) != 1 and numbers == [str(expert) for expert in range(len(numbers))]


def _is_layer_title(cell: str) -> bool:
    return bool(_LAYER_TITLE.fullmatch(title_of(cell)))


def _numbered(titles: list[str]) -> dict[int, int]:
    """Each expert's number by its column: the largest set of titles that differ only in a number."""
    found = {
        n: match for n, title in enumerate(titles) if (match := re.fullmatch(r"(.*?)(\d{1,6})(\D*)", title))
    }
    for words, columns in Counter(match.group(1, 3) for match in found.values()).most_common(1):
        if columns > 1:
            return {n: int(match[2]) for n, match in found.items() if match.group(1, 3) == words}
    return {}


def _columns(titles: list[str], rows: list[Row], warnings: list[str]) -> tuple[int | None, list[int]]:
    """The column of layers, and those of the experts in order, which sorted titles (e1, e10, e2) are not."""
    named = [column for column, title in enumerate(titles) if _is_layer_title(title)]
    layer = named[0] if named else 0 if titles and titles[0] in _INDEX_TITLES else None
    numbers = _numbered(titles)  # trusted if they are about half of the titles or more
    if numbers and len(numbers) * 2 > len(titles) - 2 and len(rows[0].cells) <= len(titles):
        ((expert, times),) = Counter(numbers.values()).most_common(1)
        require(times == 1, "", f"has {times} columns for expert {expert}; keep one")
        experts = sorted(numbers, key=numbers.__getitem__)
    else:
        require(
            not numbers or len(rows[0].cells) <= len(titles),
            "",
            f"line {rows[0].line} has {len(rows[0].cells)} cells under {len(titles)} titles; "
            "give each column a title, and write numbers without commas",
        )
        labels = [column for column, title in enumerate(titles) if title in _LABELS]
        experts = [column for column in range(len(rows[0].cells)) if column not in (layer, *labels)]
    require(experts, "", "has no counts; write a column per expert")
    unread = [title for n, title in enumerate(titles) if n not in {layer, *experts} and title]
    if unread:
        warnings.append(f"these columns are no expert's, and were not read: {', '.join(unread)}")
    return layer, experts


def _by_layer(rows: list[Row], column: int, warnings: list[str]) -> list[Row]:
    """A label may be a number or a module's name, as in model.layers.3.mlp."""
    labels = [re.findall(r"\d{1,9}", "".join(row.cells[column : column + 1])) for row in rows]
    if not any(labels):
        return rows
    by_layer = {tuple(map(int, label)): row for label, row in zip(labels, rows, strict=True) if label}
    if len(by_layer) < len(rows):
        warnings.append(
            "the layers' numbers repeat or are missing, so the rows were taken in the file's order"
        )
        return rows
    return [by_layer[layer] for layer in sorted(by_layer)]


def _counts(rows: list[Row], warnings: list[str]) -> list[list[float]]:
    """Counts may be fractions. Where nothing tells 1.512 from 1512, the one nearer the others is taken."""
    found: dict[str, dict[str, float]] = {}
    for line, cells in rows:
        for expert, cell in enumerate(cells):
            if cell not in found:
                found[cell] = readings(cell)
            require(
                min(found[cell].values(), default=-1) >= 0,
                "",
                f"line {line}, expert {expert}: {cell[:40]!r} is not a count; write 0 or more, such as 4096",
            )
    mark = decimal_mark(found.values())
    doubtful = [cell for cell in found if is_ambiguous(found[cell])]
    clear = [max(each.values()) for each in found.values() if not is_ambiguous(each) and any(each.values())]
    if mark is None and doubtful and clear:  # with no clear ones, both readings have the same proportions

        def distance(mark: str) -> float:
            return abs(math.log(median(found[cell][mark] for cell in doubtful) / median(clear)))

        mark, cell = min(".,", key=distance), doubtful[0]
        if mark == "," and "," in cell:  # that is more often a thousands separator
            line, cells = next(row for row in rows if cell in row.cells)
            raise InputError("", f"line {line}, expert {cells.index(cell)}: {either(cell, found[cell])}")
        warnings.append(
            f"{either(cell, found[cell])}. It was read as {found[cell][mark]:g}, and others alike"
        )
    value = {cell: each.get(mark or ".", max(each.values())) for cell, each in found.items()}
    return [[value[cell] for cell in cells] for _, cells in rows]
