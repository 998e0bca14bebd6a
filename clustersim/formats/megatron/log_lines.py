"""One pass over a Megatron log, which keeps only the few kinds of line that are of use."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from clustersim.formats.text import reading
from clustersim.spec import limits
from clustersim.spec.errors import require
from clustersim.spec.units import MIB

_LONGEST_LINE = 2**16

# None is anchored, because launchers put a rank or a time before each line.
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_DUMP_START = re.compile(r"--- arguments ---")
_DUMP_END = re.compile(r"--- end of arguments ---")
_ARGUMENT = re.compile(r"\b([a-z]\w*+)\s++\.++\s(.*)")
_VOCABULARY = re.compile(r"padded vocab \(size: (\d{1,9})\) with \d+ dummy tokens \(new size: (\d{1,9})\)")
_NUMBER = r"(\d{1,12}(?:\.\d+)?)"
_ITERATION = re.compile(r"iteration\s++(\d{1,12})\s*/")
_ELAPSED = re.compile(rf"elapsed time per iteration \(ms\):\s*{_NUMBER}\s*\|")
_BATCH = re.compile(r"global batch size:\s*(\d{1,12})\s*\|")
_MEMORY = re.compile(
    rf"\[Rank (\d{{1,9}})\] \(after (\d{{1,12}}) iterations\) memory \(MB\)"
    rf"[^\[]{{,80}}?max allocated: {_NUMBER}\s*\|"
)


class Iteration(NamedTuple):
    seconds: float  # the mean since the line before
    batch: str | None


class Peak(NamedTuple):
    after_iterations: int
    bytes: float


@dataclass
class Start:
    """What was logged from one start of the job until the next."""

    line: int
    dump: dict[str, str] = field(default_factory=dict)
    dump_is_whole: bool = False
    vocabulary: tuple[int, int] | None = None  # before and after padding
    iterations: dict[int, Iteration] = field(default_factory=dict)
    peaks: dict[int, Peak] = field(default_factory=dict)  # by rank


def read_starts(path: Path) -> list[Start]:
    starts: list[Start] = []
    for number, line in enumerate(_lines(path), start=1):
        if _DUMP_START.search(line):
            if not starts or starts[-1].dump_is_whole:  # or else several ranks are printing at once
                starts.append(Start(number))
        elif starts and starts[-1].dump_is_whole:
            _read_progress(line, starts[-1])
        elif starts and _DUMP_END.search(line):
            starts[-1].dump_is_whole = True
        elif starts and (argument := _ARGUMENT.search(line)):
            starts[-1].dump[argument[1]] = argument[2].strip()
    return starts


def _read_progress(line: str, start: Start) -> None:
    if (elapsed := _ELAPSED.search(line)) and (iteration := _ITERATION.search(line)):
        batch = _BATCH.search(line)
        start.iterations[int(iteration[1])] = Iteration(float(elapsed[1]) / 1e3, batch[1] if batch else None)
    elif vocabulary := _VOCABULARY.search(line):
        start.vocabulary = int(vocabulary[1]), int(vocabulary[2])
    for rank, after, mebibytes in _MEMORY.findall(line):  # ranks print at once, often onto one line
        peak = Peak(int(after), float(mebibytes) * MIB)  # which Megatron calls MB
        start.peaks[int(rank)] = max(peak, start.peaks.get(int(rank), peak))


def _lines(path: Path) -> Iterator[str]:
    too_large = f"is larger than the limit of {limits.LOG_BYTES >> 30} GiB for a log; give its first part"
    # Any program in the job may write to a log, so a stray byte is no reason to refuse it.
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        require(path.stat().st_size <= limits.LOG_BYTES, "", too_large)
        size = 0
        for line in iter(partial(file.readline, _LONGEST_LINE), ""):
            size += len(line)  # a pipe has no size on disk
            require(size <= limits.LOG_BYTES, "", too_large)
            yield _COLOUR.sub("", line).replace("\N{NO-BREAK SPACE}", " ")
