"""The three kinds of measurement, and the CSV records that they are read from."""

import io
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from clustersim.formats.cells import (
    LINES_ABOVE_HEADER,
    decimal_mark,
    either,
    is_ambiguous,
    read_rows,
    readings,
    title_of,
)
from clustersim.ops.kernels import Kernel
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import whole_number
from clustersim.spec.units import SIZE, TIME
from clustersim.spec.workload import Workload

_SECONDS = "time"  # a record's time in seconds, whatever its column's title and unit

_TIME_TITLE = re.compile(r"(time|measured_latency|latency|duration)(?:_(?:in_)?([a-z]+))?")
TIME_TITLES = ("time_s", "time_ms", "time_us", "measured_latency_ms")
_FRACTIONAL = ("measured_tflops", "visible", "bytes")
_WHOLE = re.compile(r"[mnk]|batch|calls|queries|keys|\w*heads|\w+_dim|seq|gpus|nodes")
_SYNONYMS = {"gpu": "device", "size_bytes": "bytes", "collective": "op", "operation": "op"}
_OF_COLLECTIVES = {
    **dict.fromkeys(("num_nodes", "n_nodes", "nnodes", "hosts", "num_hosts"), "nodes"),
    **dict.fromkeys(("num_gpus", "n_gpus", "ngpus", "ranks", "nranks", "world_size"), "gpus"),
    **dict.fromkeys(("size", "size_b"), "bytes"),
}
_NUMBER_AND_UNIT = re.compile(r"(.*\d)\s*([^\W\d_]+)")
_DELIMITERS = ",;\t|"


class Origin(NamedTuple):
    """Where a timing was read, for messages and for the topology's record."""

    file: str = ""
    line: int = 0
    device: str = ""

    def __str__(self) -> str:
        return f"{self.file}: line {self.line}" if self.line else self.file


class KernelTiming(NamedTuple):
    """The GPU time of kernels run one after another: usually one, or attention's two passes."""

    kernels: tuple[Kernel, ...]
    seconds: float
    sustained: bool = True  # or in a burst, too short for power and heat to lower the clock
    origin: Origin = Origin()


class CollectiveTiming(NamedTuple):
    """`op` is as `clustersim collective` names it, and `bytes` is nccl-tests' size."""

    op: str
    gpus: int
    hosts: int | None  # None: the GPUs fill nodes in order
    bytes: float
    seconds: float
    origin: Origin = Origin()


class StepTiming(NamedTuple):
    workload: Workload
    gpus: int
    seconds: float
    model: str | None = None  # runs of one model are left out of a fit together
    topology: str | None = None
    origin: Origin = Origin()


@dataclass
class Timings:
    kernels: list[KernelTiming] = field(default_factory=list)
    collectives: list[CollectiveTiming] = field(default_factory=list)
    steps: list[StepTiming] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Record:
    cells: Mapping[str, str]  # empty cells are left out
    origin: Origin

    def error(self, column: str, problem: str) -> InputError:
        return InputError(f"line {self.origin.line}, {column}", problem, self.origin.file)

    def text(self, column: str) -> str:
        if column not in self.cells:
            raise self.error(column, "is missing; add the column, or fill its cell")
        return self.cells[column]

    def choice(self, column: str, known: Iterable[str], default: str | None = None) -> str:
        word = (self.cells.get(column, default) if default else None) or self.text(column)
        spellings = {title_of(each).replace("_", ""): each for each in known}
        if (key := title_of(word).replace("_", "")) not in spellings:
            raise self.error(column, f"{word[:40]!r} is unknown; {did_you_mean(word, spellings.values())}")
        return spellings[key]

    def flag(self, column: str) -> bool:
        if (number := readings(self.text(column)).get(".")) in (0, 1):
            return bool(number)
        return self.choice(column, ("true", "false")) == "true"

    def count(self, column: str, default: int | None = None) -> int:
        if default and column not in self.cells:
            return default
        try:
            if (number := whole_number(self.text(column))) < 1:
                raise ValueError(f"must be 1 or more, not {number}")
        except ValueError as failure:
            raise self.error(column, str(failure)) from None
        return number

    def positive(self, column: str) -> float:
        if (number := readings(text := self.text(column)).get(".", 0)) <= 0:
            raise self.error(column, f"{text[:40]!r} is not a number above 0; write it like 1234.5")
        return number

    def seconds(self) -> float:
        return self.positive(_SECONDS)


def read_records(
    text: str, file: str, device: str | None, warnings: list[str]
) -> tuple[set[str], list[Record]]:
    """The columns, and the records of one device, with plain numbers in seconds and bytes."""
    lines = io.StringIO(text).readlines()
    above, delimiter, written = _header(lines)
    titles = _renamed(written, _SYNONYMS)
    if "op" in titles and "kernel" not in titles:
        titles = _renamed(titles, _OF_COLLECTIVES)
    rows = [
        row
        for row in read_rows(lines, delimiter, above)
        if not row.cells[0].startswith("#") and list(map(title_of, row.cells)) != written[: len(row.cells)]
    ]
    for line, cells in rows:
        require(
            len(cells) <= len(titles),
            f"line {line}",
            f"has {len(cells)} cells under {len(titles)} titles; write numbers without commas",
        )
    table = [
        Record({title: cell for title, cell in zip(titles, cells, strict=False) if cell}, Origin(file, line))
        for line, cells in rows
    ]
    has_units = len(table) > 1 and not re.search(r"\d", "".join(rows[0].cells))
    units = {title: cell.strip("()[]") for title, cell in table.pop(0).cells.items()} if has_units else {}
    require(table, "", "has a header and no timings; add a row for each")

    times = [each for each in titles if each in TIME_TITLES] or [each for each in titles if _is_time(each)][
        :1
    ]
    numeric = [each for each in titles if each in (*times, *_FRACTIONAL) or _WHOLE.fullmatch(each)]
    table = _with_plain_numbers(table, numeric, delimiter, warnings)
    records = [_in_base_units(record, times, units) for record in table]
    return set(titles) - {each for each in times if each not in TIME_TITLES}, _of_device(records, device)


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header is the first line that names a time. Captions and notes may stand above it."""
    candidates = []
    for number, line in enumerate(lines[:LINES_ABOVE_HEADER], start=1):
        delimiter = max(_DELIMITERS, key=line.count)
        titles = [title_of(cell) for cell in line.split(delimiter)]
        is_ours = any(title in (*TIME_TITLES, "measured_tflops") for title in titles)
        if len(titles) > 1 and (is_ours or (len(titles) > 2 and any(map(_is_time, titles)))):
            candidates.append((not is_ours, number, delimiter, titles))
    require(
        candidates,
        "",
        "is not a file of timings; give a CSV file with a time_us, time_ms or time_s column, "
        "an nccl-tests log, or measured steps as JSON lines",
    )
    _, number, delimiter, titles = min(candidates)
    repeated = [title for title in titles if title and titles.count(title) > 1]
    require(not repeated, f"line {number}", f"has the column {''.join(repeated[:1])} twice; keep one")
    return number, delimiter, titles


def _is_time(title: str) -> bool:
    return bool((match := _TIME_TITLE.fullmatch(title)) and match[2] in (None, *TIME.units))


def _renamed(titles: list[str], synonyms: Mapping[str, str]) -> list[str]:
    """A synonym stands in only for a column that is not there."""
    renamed = list(titles)
    for column, title in enumerate(titles):
        if title in synonyms and synonyms[title] not in renamed:
            renamed[column] = synonyms[title]
    return renamed


def _split_unit(cell: str) -> tuple[str, str]:
    match = _NUMBER_AND_UNIT.fullmatch(cell)
    return (match[1], match[2]) if match else (cell, "")


def _with_plain_numbers(
    table: list[Record], columns: list[str], delimiter: str, warnings: list[str]
) -> list[Record]:
    """With a decimal point and no thousands separators. The whole table tells which mark is which."""

    @cache
    def possible(column: str, cell: str) -> dict[str, float]:
        number, unit = _split_unit(cell)
        is_size = column == "bytes" and not unit and "op" in table[0].cells
        found = readings(number, whole=is_size or bool(_WHOLE.fullmatch(column)))
        # Where commas delimit, a point is a decimal point, and 4.096 rows is left to be refused.
        return {} if delimiter == "," and list(found) == [","] and "," not in number else found

    cells = [
        (each, column, each.cells[column]) for each in table for column in columns if column in each.cells
    ]
    mark = decimal_mark(possible(column, cell) for _, column, cell in cells)
    plain = {record.origin: dict(record.cells) for record in table}
    doubts = []
    for record, column, cell in cells:
        found, (number, unit) = possible(column, cell), _split_unit(cell)
        if mark is None and is_ambiguous(found):
            if "," in number:
                raise record.error(column, either(number, found))
            if delimiter != "," or _WHOLE.fullmatch(column):
                doubts.append(f"{record.origin}, {column}: {either(number, found)}")
        if found:
            value = found.get(mark or ".", max(found.values()))
            plain[record.origin][column] = f"{value:.17g}{unit}" if value.is_integer() else f"{value}{unit}"
    warnings += (f"{doubt}. The point was read as a decimal point" for doubt in doubts[:1])
    return [Record(named, origin) for origin, named in plain.items()]


def _in_base_units(record: Record, times: list[str], units: Mapping[str, str]) -> Record:
    """A cell's own unit comes first, then the one in a row of units, then its title's."""
    cells = dict(record.cells)
    given = [column for column in times if column in cells]
    if times and len(given) != 1:
        raise record.error(
            "time",
            f"needs a value in exactly one of {', '.join(times)}" if times[1:] else "is missing; fill it in",
        )
    for column in given:
        number, unit = _split_unit(cells[column])
        stated = (unit, units.get(column, ""), column.rpartition("_")[2])
        known = [each for each in map(title_of, stated) if each in TIME.units]
        if not known or (unit and title_of(unit) not in TIME.units):
            raise record.error(
                column, f"{cells[column][:40]!r} has no unit of time; title the column time_us"
            )
        seconds = Record({column: number}, record.origin).positive(column) * TIME.units[known[0]]
        cells[_SECONDS] = repr(seconds)
    if "bytes" in cells:
        number, unit = _split_unit(cells["bytes"])
        if unit := unit or units.get("bytes", "").strip("-"):
            try:
                cells["bytes"] = f"{SIZE.parse(number + unit):.0f}"
            except ValueError as failure:
                raise record.error("bytes", str(failure)) from None
    device = " ".join(unicodedata.normalize("NFC", cells.get("device", "")).split())
    return Record(cells, record.origin._replace(device=device))


def _of_device(records: list[Record], device: str | None) -> list[Record]:
    named = [record for record in records if record.origin.device]
    if not named:
        return records
    if len(named) < len(records):
        blank = next(record for record in records if not record.origin.device)
        raise blank.error("device", "is empty, but other rows name one; fill it in")
    names = {record.origin.device.lower(): record.origin.device for record in records}
    wanted = (device or "").lower()
    matches = [wanted] if wanted in names else [name for name in names if wanted in name]
    require(
        len(matches) == 1,
        "device",
        f"the file has timings of {', '.join(names.values())}; name one, or a part of its name",
    )
    return [record for record in records if record.origin.device.lower() == matches[0]]
