"""The three kinds of measurement, and the CSV records that they are read from."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from clustersim.ops.kernels import Kernel
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import whole_number
from clustersim.spec.workload import Workload

_SECONDS_IN = {"time_s": 1.0, "time_ms": 1e-3, "time_us": 1e-6, "measured_latency_ms": 1e-3}
_MEASURES = {*_SECONDS_IN, "measured_tflops"}
_SYNONYMS = {"gpu": "device", "size_bytes": "bytes"}
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50


class Origin(NamedTuple):
    """Where a timing was read, for messages and for the topology's record."""

    file: str = ""
    line: int = 0
    device: str = ""

    def __str__(self) -> str:
        return f"{self.file}: line {self.line}"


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
        spellings = {each.lower(): each for each in known}
        if word.lower() not in spellings:
            raise self.error(column, f"{word[:40]!r} is unknown; {did_you_mean(word, spellings.values())}")
        return spellings[word.lower()]

    def flag(self, column: str) -> bool:
        with suppress(ValueError):
            if (number := float(self.text(column))) in (0, 1):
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
        text = self.text(column)
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not 0 < number < math.inf:
            hint = "write it like 1234.5, with a decimal point and no unit or separators"
            raise self.error(column, f"{text[:40]!r} is not a number above 0; {hint}")
        return number

    def seconds(self) -> float:
        given = [column for column in _SECONDS_IN if column in self.cells]
        if len(given) != 1:
            raise self.error("time", "needs exactly one of time_us, time_ms and time_s")
        return self.positive(given[0]) * _SECONDS_IN[given[0]]


def read_records(text: str, file: str, device: str | None) -> tuple[set[str], list[Record]]:
    """The columns, and the records of one device."""
    lines = io.StringIO(text).readlines()
    above, delimiter, titles = _header(lines)
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True)
    records = []
    try:
        for row in reader:
            line, cells = above + reader.line_num, [cell.strip() for cell in row]
            if not any(cells) or cells[0].startswith("#") or list(map(_title, cells)) == titles:
                continue
            require(
                not any(cells[len(titles) :]),
                f"line {line}",
                f"has {len(cells)} cells under {len(titles)} titles; write numbers without commas",
            )
            named = {title: cell for title, cell in zip(titles, cells, strict=False) if cell}
            records.append(Record(named, Origin(file, line, named.get("device", ""))))
    except csv.Error as failure:
        raise InputError(f"line {above + reader.line_num}", f"is not CSV: {failure}") from None
    require(records, "", "has a header and no timings; add a row for each")
    return set(titles), _of_device(records, device)


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header is the first line that names a time. Titles and notes may stand above it."""
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER], start=1):
        delimiter = max(_DELIMITERS, key=line.count)
        titles = [_title(cell) for cell in line.split(delimiter)]
        if len(titles) > 1 and _MEASURES.intersection(titles):
            repeated = [title for title in titles if title and titles.count(title) > 1]
            require(not repeated, f"line {number}", f"has the column {''.join(repeated[:1])} twice; keep one")
            return number, delimiter, titles
    raise InputError(
        "",
        "is not a file of timings; give a CSV file with a time_us, time_ms or time_s column, "
        "an nccl-tests log, or measured steps as JSON lines",
    )


def _title(cell: str) -> str:
    title = re.sub(r"[^a-z0-9]+", "_", cell.lower().replace("\u00b5", "u")).strip("_")
    return _SYNONYMS.get(title, title)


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
