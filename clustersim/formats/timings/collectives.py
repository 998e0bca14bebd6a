"""Collective timings: a CSV table, or a log of nccl-tests from version 1.0 on, with any launcher's prefix."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from clustersim.formats.cells import readings
from clustersim.formats.timings.records import CollectiveTiming, Origin, Record
from clustersim.ops.collectives import bus_factor
from clustersim.spec.errors import InputError, require

# nccl-tests' names, and ours.
OPERATIONS = {
    "all_reduce": "all_reduce",
    "all_gather": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "sendrecv": "send_recv",
}


HEADER = re.compile(r"#\s*(?:size|bytes)\s+(?:count|N)\s+type\s+(.*\balgbw\s+busbw\b.*)")

_START = re.compile(r"\bnThread\s+\d+\s+nGpus\s+(\d+)")
_PROGRAM = re.compile(r"(?<![a-z_])(?<!concluded: )([a-z_]{1,20})_perf")
_RANK = re.compile(r"#\s*Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?(?:Pid\s+\d+\s+)?on\s+(\S+)")
_TYPES = r"char|u?int\d*|half|float\d*|double|bfloat16|fp?8_?e\dm\d"
_ROW = re.compile(rf"(?<![\w.])(\d{{1,15}})\s+\d+\s+(?:{_TYPES})\b(.*)")
_FAILURE = re.compile(r"Test (?:NCCL |CUDA )?(?:failure|timeout)|Avg bus bandwidth.*FAILED")
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values.*FAILED")
_CHECKS = ("#wrong", "error", "res")  # older logs print the largest rounding error, which need not be 0
_REDUCING = ("all_reduce", "reduce_scatter")
_BANDWIDTH_ROUNDING = 0.005e9  # they are printed to 0.01 GB/s
# One thread that launches on several GPUs in turn sets a floor, which a process per GPU does not have.
_FLOORS_TO_BE_GPU_TIME = 3


class _Row(NamedTuple):
    line: int
    size: int
    labels: dict[str, str]  # redop and root, where they are printed
    time: float  # out of place, in the log's unit
    algbw: float
    busbw: float
    checked: tuple[bool, ...]  # whether the results out of place, and in place, were
    is_wrong: bool  # #wrong is above 0


@dataclass
class _Test:
    program: str = ""
    gpus_per_thread: int = 1
    ranks: dict[int, tuple[str, str]] = field(default_factory=dict)  # the group and host of each
    columns: list[str] = field(default_factory=list)
    rows: list[_Row] = field(default_factory=list)
    wrong_at: int = 0  # the first line that reports wrong results


def collective_timing(record: Record) -> CollectiveTiming:
    op = record.choice("op", [*OPERATIONS, *OPERATIONS.values()])
    hosts = record.count("nodes") if "nodes" in record.cells else None
    gpus, size = record.count("gpus"), record.count("bytes")
    return CollectiveTiming(OPERATIONS.get(op, op), gpus, hosts, size, record.seconds(), record.origin)


def read_log(text: str, file: str, warnings: list[str]) -> list[CollectiveTiming]:
    """The out-of-place times of each test in a log."""
    tests, failures = [_Test()], []
    for number, line in enumerate(text.split("\n"), start=1):
        program, start, rank = _PROGRAM.search(line), _START.search(line), _RANK.search(line)
        if (program or start or rank) and tests[-1].rows:
            tests.append(_Test())
        test = tests[-1]
        if program:
            test.program = program[1]
        elif start:
            test.gpus_per_thread = int(start[1])
        elif rank:
            test.ranks[int(rank[1])] = (rank[2], rank[3])
        elif header := HEADER.search(line):
            test.columns = header[1].replace(" op ", " redop ").split()
            require("time" in test.columns, f"line {number}", "has CPU times; run the test without -C 1")
        elif _OUT_OF_BOUNDS.search(line):
            test.wrong_at = test.wrong_at or number
        elif failure := _FAILURE.search(line):
            failures.append(f"line {number} says that the test failed ({' '.join(failure[0].split())})")
        elif test.columns and (found := _ROW.search(line)):
            if not (row := _row(number, int(found[1]), found[2].split(), test.columns)):
                warnings.append(f"{file}: line {number} is cut short, and was left out")
            elif row.size:  # sizes are rounded down to a multiple of the ranks
                test.rows.append(row)
                test.wrong_at = test.wrong_at or number * row.is_wrong
    wrong = [
        f"line {test.wrong_at}: the test failed with wrong results (#wrong, out of bounds values), so its "
        "times are not those of a healthy cluster"
        for test in tests
        if test.wrong_at
    ]
    sound = [test for test in tests if test.rows and not test.wrong_at]
    timings = [timing for test in sound for timing in _timings(test, file, warnings)]
    for cause in () if timings else (*wrong, *failures):
        raise InputError("", f"{cause}; mend the cause, and run it again")
    require(timings, "", "has no timings to fit to; run the test up to a large size, as with -e 1G")
    warnings += (f"{file}: {cause} and were left out" for cause in wrong)
    warnings += (f"{file}: {cause}; the sizes that finished were used" for cause in failures[:1])
    return timings


def _row(line: int, size: int, words: list[str], columns: list[str]) -> _Row | None:
    labels = {}
    for column in columns[: columns.index("time")]:
        if words and (column == "root" or words[0].isalpha()):  # old alltoall leaves its redop blank
            labels["root" if column == "root" else "redop"] = words.pop(0)
    figures = columns[columns.index("time") :]
    if len(words) <= figures.index("busbw") + 1 or "NCCL" in words[:6]:
        return None
    try:
        time, algbw, busbw = (float(words[figures.index(name)]) for name in ("time", "algbw", "busbw"))
    except ValueError:
        time = algbw = busbw = math.nan
    require(
        math.isfinite(time + algbw + busbw) and (time > 0 or not size),
        f"line {line}",
        f"cannot read a time and two bandwidths from {' '.join(words[:3])[:60]!r}; give the log unedited",
    )
    checks = [(name, word) for name, word in zip(figures, words, strict=False) if name in _CHECKS]
    checked = tuple(word != "N/A" for _, word in checks)
    is_wrong = any(name == "#wrong" and readings(word).get(".") for name, word in checks)
    return _Row(line, size, labels, time, algbw * 1e9, busbw * 1e9, checked, is_wrong)


def _timings(test: _Test, file: str, warnings: list[str]) -> list[CollectiveTiming]:
    where = f"line {test.rows[0].line}"
    # With NCCL_TESTS_SPLIT the ranks form groups, and times are those of one group.
    first_group = test.ranks[min(test.ranks)][0] if test.ranks else None
    hosts = [host for group, host in test.ranks.values() if group == first_group]
    require(len(hosts) > 1, where, "needs two or more '#  Rank' lines above it; give the whole log")

    clearest = max(test.rows, key=lambda row: row.busbw)
    in_microseconds = clearest.size / (clearest.time * 1e-6)
    unit = 1e-3 if in_microseconds > 30 * (clearest.algbw + _BANDWIDTH_ROUNDING) else 1e-6  # 1.0 printed ms
    op = _operation(test, clearest, len(hosts), clearest.size / (clearest.time * unit), file)

    rows = test.rows
    if test.gpus_per_thread > 1:
        floor = _FLOORS_TO_BE_GPU_TIME * min(row.time for row in rows)
        rows = [row for row in rows if row.time >= floor or row.size >= 2**24]
        if dropped := len(test.rows) - len(rows):
            warnings.append(
                f"{file}: {dropped} small sizes were left out, because one thread launched on "
                f"{test.gpus_per_thread} GPUs and they time that; run one process per GPU (-g 1) to use them"
            )
    return [
        CollectiveTiming(op, len(hosts), len(set(hosts)), row.size, row.time * unit, Origin(file, row.line))
        for row in rows
    ]


def _operation(test: _Test, row: _Row, ranks: int, rate: float, file: str) -> str:
    """Only recent logs name their test. Otherwise its columns and its bus bandwidth nearly always tell."""
    where = f"line {row.line}"
    if test.program:
        known = ", ".join(OPERATIONS)
        require(test.program in OPERATIONS, where, f"is from {test.program}_perf; give a log of {known}")
    possible = [
        name
        for name in ([test.program] if test.program else OPERATIONS)
        if abs(rate * bus_factor(OPERATIONS[name], ranks) - row.busbw) < 0.02 * rate + _BANDWIDTH_ROUNDING
        and (test.program or _could_print(name, row))
    ]
    require(
        possible,
        where,
        f"its bus bandwidth is not that of {test.program or 'any collective that we model'} on {ranks} GPUs; "
        "give the whole log, with all its '#  Rank' lines",
    )
    stem = re.sub("[^a-z]", "", Path(file).stem.lower())
    possible = [name for name in possible if name.replace("_", "") in stem] or possible
    if len(possible) > 1:
        raise InputError(where, f"could be {' or '.join(possible)}; put which in the file's name")
    return OPERATIONS[possible[0]]


def _could_print(name: str, row: _Row) -> bool:
    reduces = row.labels.get("redop", "none") != "none"
    has_root = row.labels.get("root", "-1") != "-1"
    # These two have no in-place form, so its result is never checked.
    skips_in_place = name in ("alltoall", "sendrecv")
    if len(row.checked) == 2 and row.checked[0] and row.checked[1] == skips_in_place:
        return False
    return has_root == (name == "broadcast") and (name == "sendrecv" or reduces == (name in _REDUCING))
