"""Where a trace goes: one file, or a folder with a file per rank."""

import gzip
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path

from clustersim.report.files import check_file, check_folder, whole_file, whole_folder
from clustersim.report.trace.arrows import find_arrows
from clustersim.report.trace.events import rank_events
from clustersim.report.trace.process_groups import ProcessGroups
from clustersim.report.trace.profiler import profiler_events, profiler_header
from clustersim.report.trace.selection import select_ranks
from clustersim.result.result import Result
from clustersim.spec.errors import require

# Every trace opens with this, which is how an earlier one of ours is told from someone else's file.
_OPENING = b'{"generator": "clustersim", '
_RANK_FILE = re.compile(r"rank-[0-9]+\.json")
_EVENTS_PER_WRITE = 4096
_GZIP_LEVEL = 4  # about twice as fast as the default, for a slightly larger file


def write_trace(result: Result, path: str | Path, ranks: Iterable[int] | None = None) -> None:
    """Write the step as a Chrome trace, which https://ui.perfetto.dev opens.

    "x.json" or "x.json.gz" is one file, by default with one rank per pipeline stage, and any faulty ranks and
    their peers. "folder/" is a file per rank, as PyTorch's profiler writes, by default for every rank of a
    small job and one per stage of a large.
    """
    check_trace_path(path)
    per_rank = _names_folder(path)
    chosen = select_ranks(result, ranks, per_rank)
    (_write_folder if per_rank else _write_file)(result, path, chosen)


def _write_folder(result: Result, path: str | Path, ranks: list[int]) -> None:
    groups = ProcessGroups(result)
    with whole_folder(path, is_superseded=_is_our_rank_file) as folder:
        for rank in ranks:
            header, events = profiler_header(result, groups, rank), profiler_events(result, groups, rank)
            with (folder / f"rank-{rank}.json").open("wb") as file:
                file.writelines(_document(header, events))


def _write_file(result: Result, path: str | Path, ranks: list[int]) -> None:
    arrows = find_arrows(result, ranks)
    events = chain.from_iterable(rank_events(result, rank, arrows[rank]) for rank in ranks)
    job = {
        "workload": result.workload.name,
        "topology": result.topology.name,
        "step_time_s": result.step_time_s,
    }
    zipped = str(path).lower().endswith(".gz")
    with (
        whole_file(path) as raw,
        # With no name and no time in its header, the same trace is the same bytes.
        gzip.GzipFile("", "wb", _GZIP_LEVEL, raw, mtime=0) if zipped else nullcontext(raw) as stream,
    ):
        stream.writelines(_document({"otherData": job}, events))


def check_trace_path(path: str | Path) -> None:
    if not _names_folder(path):
        require(
            str(path).lower().endswith((".json", ".json.gz")),
            str(path),
            "must end in .json, in .json.gz, or in / for a file per rank, as in step.json",
        )
        check_file(path)
        return
    for file in check_folder(path).glob("rank-*.json"):
        require(
            not _RANK_FILE.fullmatch(file.name) or _is_our_rank_file(file),
            str(path),
            f"holds {file.name}, which clustersim did not write; choose another folder",
        )


def _names_folder(path: str | Path) -> bool:
    if isinstance(path, Path) and not path.suffix:  # a Path cannot keep a trailing slash
        return True
    is_json = str(path).lower().endswith((".json", ".json.gz"))
    return str(path).endswith(("/", os.sep)) or (not is_json and os.path.isdir(path))  # noqa: PTH112 (never raises)


def _is_our_rank_file(file: Path) -> bool:
    if not (_RANK_FILE.fullmatch(file.name) and file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as content:
        return content.read(len(_OPENING)) == _OPENING


def _document(about: Mapping[str, object], events: Iterator[str]) -> Iterator[bytes]:
    header = {"schemaVersion": 1, "displayTimeUnit": "ms", **about}
    # Not the compact encoding: HolisticTraceAnalysis needs the space after "rank":
    yield _OPENING + json.dumps(header)[1:-1].encode() + b',\n"traceEvents": ['
    separator = "\n"
    while batch := list(islice(events, _EVENTS_PER_WRITE)):
        yield (separator + ",\n".join(batch)).encode()
        separator = ",\n"
    yield b"\n]}\n"
