"""Chrome traces, for Perfetto and for tools that read PyTorch's profiler: which ranks, and in which files."""

import gzip
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import chain, islice
from operator import index
from pathlib import Path
from typing import TYPE_CHECKING

from clustersim.report.files import check_file, check_folder, whole_file, whole_folder
from clustersim.report.subject import Drawable, choose_rows, find_culprits, timeline_of
from clustersim.report.trace.events import count_kernels, find_arrows, rank_events
from clustersim.report.trace.failure import failure_events
from clustersim.report.trace.profiler import ProcessGroups, profiler_events, profiler_header
from clustersim.result.failure import Failure
from clustersim.result.peers import peers_of, pipeline_of
from clustersim.result.result import Result
from clustersim.result.timeline import Timeline
from clustersim.spec.errors import require
from clustersim.spec.training import Precision

if TYPE_CHECKING:
    from clustersim.studies.campaign.result import CampaignResult
    from clustersim.studies.replay import Replay

# Every trace opens with this, which is how an earlier one of ours is told from someone else's file.
_OPENING = b'{"generator": "clustersim", '
_RANK_FILE = re.compile(r"rank-[0-9]+\.json")
_EVENTS_PER_WRITE = 4096
_GZIP_LEVEL = 4  # about twice as fast as the default, for a slightly larger file
MOST_KERNELS = 10_000_000  # over 2 GB of JSON, which is more than a viewer will open
_EVERY_RANK_UP_TO = 128
_CULPRITS_TRACED = 4


def write_trace(
    result: "Drawable | Failure | CampaignResult | Replay",
    path: str | Path,
    ranks: Iterable[int] | None = None,
) -> None:
    """Write a step, a program or colocated jobs as a Chrome trace, which https://ui.perfetto.dev opens.

    "x.json" or "x.json.gz" is one file, by default with one rank per pipeline stage, and any faulty ranks and
    their peers. "folder/" is a file per rank, as PyTorch's profiler writes, by default for every rank of a
    small job and one per stage of a large. A campaign's trace is one file, of its first run. So is
    a failure's, with the dead rank and its peers. A replay's has every traced rank.
    """
    from clustersim.report.trace.campaign import about_run, run_events  # `run` starts sooner without them
    from clustersim.studies.campaign.result import CampaignResult
    from clustersim.studies.replay import Replay

    if isinstance(result, CampaignResult):
        require(ranks is None, "ranks", "a campaign's trace is of the whole job; leave them out")
        check_trace_file(path)
        _write_events(path, about_run(result), run_events(result.first_run))
        return
    if isinstance(result, Failure):
        check_trace_file(path)
        _write_failure(result, path, ranks)
        return
    check_trace_path(path)
    if isinstance(result, Replay):
        _write_replay(result, path, ranks)
        return
    per_rank = _names_folder(path)
    chosen = select_ranks(result, ranks, per_rank)
    timeline_of(result).internals.keep_spans(chosen)
    (_write_folder if per_rank else _write_file)(result, path, chosen)


def _write_folder(answer: Drawable, path: str | Path, ranks: list[int]) -> None:
    result, precision = (
        timeline_of(answer),
        answer.workload.precision if isinstance(answer, Result) else Precision(),
    )
    groups = ProcessGroups(result)
    _write_ranks(
        path,
        {
            rank: _document(
                profiler_header(result, groups, rank), profiler_events(result, groups, rank, precision)
            )
            for rank in ranks
        },
    )


def _write_ranks(path: str | Path, documents: Mapping[int, Iterator[bytes]]) -> None:
    with whole_folder(path, is_superseded=_is_our_rank_file) as folder:
        for rank, document in documents.items():
            with (folder / f"rank-{rank}.json").open("wb") as file:
                file.writelines(document)


def _write_replay(found: "Replay", path: str | Path, asked: Iterable[int] | None) -> None:
    from clustersim.report.trace.replay import replay_events

    traced = {worker.rank: number for number, worker in enumerate(found.recording.workers)}
    ranks = list(traced) if asked is None else sorted(set(map(index, asked)))
    require(
        ranks and traced.keys() >= set(ranks),
        "ranks",
        f"must be among the traced ones, such as {min(traced)}",
    )
    events = {rank: replay_events(found, traced[rank]) for rank in ranks}
    if _names_folder(path):
        size = {"world_size": found.recording.world_size}
        _write_ranks(
            path,
            {
                rank: _document({"distributedInfo": {"rank": rank, **size}}, own)
                for rank, own in events.items()
            },
        )
    else:
        _write_events(path, {"replay": found.name, "step_time_s": found.step_time_s}, chain(*events.values()))


def _write_file(answer: Drawable, path: str | Path, ranks: list[int]) -> None:
    result = timeline_of(answer)
    arrows = find_arrows(result, ranks)
    events = chain.from_iterable(rank_events(result, rank, arrows[rank]) for rank in ranks)
    name, length = (
        (answer.workload.name, "step_time_s") if isinstance(answer, Result) else (result.name, "end_s")
    )
    job = {"workload": name, "topology": result.topology.name, length: result.end_s}
    _write_events(path, job, events)


def _write_failure(failure: Failure, path: str | Path, asked: Iterable[int] | None) -> None:
    result, peers = failure.result, [failure.rank, *(each.rank for each in failure.peers)]
    ranks = select_ranks(result, peers if asked is None else asked, per_rank=False, steps=2)
    job = {
        "workload": result.workload.name,
        "topology": result.topology.name,
        "step_time_s": result.step_time_s,
    }
    _write_events(path, job | {"failure": failure.figures()}, failure_events(failure, ranks))


def _write_events(path: str | Path, job: Mapping[str, object], events: Iterator[str]) -> None:
    zipped = str(path).lower().endswith(".gz")
    with (
        whole_file(path) as raw,
        # With no name and no time in its header, the same trace is the same bytes.
        gzip.GzipFile("", "wb", _GZIP_LEVEL, raw, mtime=0) if zipped else nullcontext(raw) as stream,
    ):
        stream.writelines(_document({"otherData": job}, events))


def check_trace_file(path: str | Path) -> None:
    """For a trace that cannot be a folder of profiles."""
    is_json = str(path).lower().endswith((".json", ".json.gz"))
    require(is_json, str(path), "must end in .json or .json.gz, as in run.json")
    check_file(path)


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


def select_ranks(answer: Drawable, asked: Iterable[int] | None, per_rank: bool, steps: int = 1) -> list[int]:
    result, kernels = timeline_of(answer), cache(count_kernels)

    def total(ranks: Iterable[int]) -> int:
        return steps * sum(kernels(result.rank(rank)) for rank in ranks)

    if asked is not None:
        ranks = sorted(set(map(index, asked)))
        check_ranks(ranks, result.ranks)
    else:
        *fuller, fewest = _defaults(answer, per_rank)
        ranks = sorted(next((each for each in fuller if total(each) <= MOST_KERNELS), fewest))

    affordable = MOST_KERNELS // max(total([rank]) for rank in ranks)
    remedy = (
        f"choose at most {affordable:,} of these {len(ranks):,} ranks" if affordable else "lower batch.total"
    )
    require(
        total(ranks) <= MOST_KERNELS,
        "ranks",
        f"the trace would hold {total(ranks):,} kernels, past the limit of {MOST_KERNELS:,}; {remedy}",
    )
    return ranks


def _defaults(answer: Drawable, per_rank: bool) -> list[set[int]]:
    """Fullest first."""
    if isinstance(answer, Result):
        return _defaults_for_folder(answer) if per_rank else _defaults_for_file(answer)
    ranks, drawn = timeline_of(answer).ranks, {row.rank for row in choose_rows(answer)}
    is_whole = ranks <= _EVERY_RANK_UP_TO and (per_rank or isinstance(answer, Timeline))
    return [set(range(ranks)), drawn] if is_whole else [drawn]


def _defaults_for_folder(result: Result) -> list[set[int]]:
    """A stage's own `rank` is its slowest, which a profiler could not know to choose."""
    pipeline = set(pipeline_of(result, 0))
    return [set(range(result.gpus)), pipeline] if result.gpus <= _EVERY_RANK_UP_TO else [pipeline]


def _defaults_for_file(result: Result) -> list[set[int]]:
    """The worst culprit's pipeline and peers, with the next few culprits and then without."""
    if not (culprits := find_culprits(result.internals.timeline)):
        return [{stage.rank for stage in result.stages}]
    pipeline = set(pipeline_of(result, culprits[0]))
    affected = pipeline | set(peers_of(result, culprits[0]).values())
    return [affected | set(culprits[:_CULPRITS_TRACED]), affected, pipeline]


def check_ranks(ranks: Sequence[int], gpus: int) -> None:
    require(ranks, "ranks", "a trace needs at least one rank; try 0")
    for rank in min(ranks), max(ranks):
        require(0 <= rank < gpus, "ranks", f"there is no rank {rank} among {gpus} GPUs; use 0 to {gpus - 1}")
