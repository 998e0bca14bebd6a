"""A timeline as coloured boxes, in seconds along x and rows down y. Pictures and pages share it, so it does
not import matplotlib."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import cycle
from typing import NamedTuple

import numpy as np

from clustersim.ops.collectives import Collective
from clustersim.report.subject import Drawable, Row, choose_rows, timeline_of
from clustersim.report.wording import printable
from clustersim.result.rank import RankResult
from clustersim.result.result import Result
from clustersim.result.timeline import Timeline
from clustersim.spec.actions import parts

BLUE, ORANGE, GREY, PALE = "#2b62c0", "#e08a2e", "#8b94a3", "#c9ced6"

# Blue and green, as in Megatron's papers. Where passes are thinner than a pixel they blend to teal, not mud.
STEP_COLOURS = {
    "forward": BLUE,
    "backward": "#62bd78",
    "input gradient": "#35b0a5",
    "weight gradient": "#ecc04e",
    "gradient reduction": "#b565b8",
    "optimizer": "#4a5361",
    "waiting for a peer": "#f0603c",
    "idle": "#f0f1f3",
}
_PALEST = 0.5  # the share of white in the last chunk's colour
_DARK = 0.5  # the brightness below which a number is written in white


_PALETTE = (
    BLUE,
    "#62bd78",
    ORANGE,
    "#b565b8",
    "#35b0a5",
    "#ecc04e",
    "#4a5361",
    "#8a5a44",
    "#7fa6e6",
    "#e58fb1",
)
_OF_ANY_PROGRAM = {"exposed comm": "#f3c4b8", "idle": STEP_COLOURS["idle"]}
_MOST_EXPLAINED = 14  # kinds in a legend
_MOST_LANES = 3  # rows of transfers for each rank of a program
_STEPS_DRAWN = 3  # of the slowest of colocated jobs
_PASSES = {"F": "forward", "B": "backward", "I": "input gradient", "W": "weight gradient"}
_VISIBLE = 0.005  # of a task
ROW_HEIGHT = 0.86

Stretch = tuple[float, float]


class Box(NamedTuple):
    start: float
    end: float
    top: float
    height: float
    kind: str
    lateness: float = 0.0  # from 0 for a rank's first chunk to 1 for its last
    microbatch: int | None = None


class Chart(NamedTuple):
    rows: list[Row]
    boxes: list[Box]
    end_s: float
    colours: dict[str, str]  # by kind of box

    def shade(self, kind: str, lateness: float = 0.0) -> str:
        return _paled(self.colours[kind], lateness)

    def is_dark(self, kind: str, lateness: float) -> bool:
        red, green, blue = bytes.fromhex(self.shade(kind, lateness)[1:])
        return 0.299 * red + 0.587 * green + 0.114 * blue < 255 * _DARK  # luma, from ITU-R BT.601

    def legend(self) -> dict[str, str]:
        drawn = {box.kind for box in self.boxes} | {"idle"}
        kinds = [kind for kind in self.colours if kind in drawn]
        entries = {kind: self.colours[kind] for kind in kinds[:_MOST_EXPLAINED]}
        if len(kinds) > len(entries):
            entries[f"and {len(kinds) - len(entries):,} more"] = "none"
        if any(box.lateness for box in self.boxes):
            entries["paler: later chunk"] = self.shade("forward", 1)
        if any(box.height < ROW_HEIGHT for box in self.boxes):
            entries["stacked: overlapped"] = "none"
        return entries


@cache
def _paled(colour: str, lateness: float) -> str:
    mixed = (round(value + (255 - value) * _PALEST * lateness) for value in bytes.fromhex(colour[1:]))
    return f"#{bytes(mixed).hex()}"


def lay_out(answer: Drawable) -> Chart:
    timeline, rows = timeline_of(answer), choose_rows(answer)
    timeline.internals.keep_spans(row.rank for row in rows)
    if isinstance(answer, Timeline):
        return _operations(timeline, rows)
    boxes: list[Box] = []
    for number, row in enumerate(rows):
        boxes += passes_of(timeline.rank(row.rank), number)
        if row.shows_waits:
            boxes += _late_peers(timeline.rank(row.rank), number)
    if isinstance(answer, Result):
        return Chart(rows, boxes, timeline.end_s, STEP_COLOURS)
    end = _STEPS_DRAWN * max(job.step_time_s for job in answer.jobs)
    return Chart(
        rows, [box._replace(end=min(box.end, end)) for box in boxes if box.start < end], end, STEP_COLOURS
    )


def _operations(timeline: Timeline, shown: Sequence[Row]) -> Chart:
    """A program's kernels on a row for each rank, with its transfers on as few rows as they need beneath."""
    rows: list[Row] = []
    boxes: list[Box] = []
    for row in shown:
        top, free_at = len(rows) - ROW_HEIGHT / 2, list[float]()
        for state, op, start, end in sorted(
            timeline.rank(row.rank).intervals(), key=lambda each: each.start_s
        ):
            if op is None or end == start:
                continue
            if state == "compute":
                boxes.append(Box(start, end, top, ROW_HEIGHT, _kind_named(op.name)))
            elif state == "exposed" and isinstance(op, Collective):
                boxes.append(Box(start, end, top, ROW_HEIGHT, "exposed comm"))
            elif state == "transfer":
                lane = next(
                    (n for n, time in enumerate(free_at) if time <= start), min(len(free_at), _MOST_LANES - 1)
                )
                free_at[lane : lane + 1] = [max([end, *free_at[lane : lane + 1]])]
                boxes.append(Box(start, end, top + 1 + lane, ROW_HEIGHT, _kind_named(op.name)))
        rows += [row, *[Row(row.rank, row.place, "transfers")] * len(free_at)]
    named = sorted({box.kind for box in boxes} - _OF_ANY_PROGRAM.keys())
    return Chart(
        rows, boxes, timeline.end_s or 1.0, dict(zip(named, cycle(_PALETTE), strict=False)) | _OF_ANY_PROGRAM
    )


def _kind_named(name: str) -> str:
    return f'"{name}"' if name in _OF_ANY_PROGRAM else printable(name)


def passes_of(rank: RankResult, row: int) -> Iterator[Box]:
    tasks = list(rank.parts())
    held = {action.stage for label, _, _ in tasks if not isinstance(label, str) for action in parts(label)}
    # The rank's own stage comes first, so that each direction of DualPipe keeps one shade throughout.
    chunks = sorted(held, key=lambda stage: (stage != rank.pipeline_rank, stage))
    lateness = {stage: chunk / max(len(chunks) - 1, 1) for chunk, stage in enumerate(chunks)}
    top, waits = row - ROW_HEIGHT / 2, _waits_for_stages(rank)
    for task, (label, start, end) in zip(rank.program.tasks, tasks, strict=True):
        if not isinstance(label, str):
            height = ROW_HEIGHT / len(parts(label))  # an overlapped pair is a forward above a backward
            for level, (stage, kind, microbatch) in enumerate(parts(label)):
                yield Box(
                    start, end, top + level * height, height, _PASSES[kind], lateness[stage], microbatch
                )
        elif task.kind:
            for busy in _without(waits, start, end):
                yield Box(*busy, top, ROW_HEIGHT, task.kind)


def _late_peers(rank: RankResult, row: int) -> Iterator[Box]:
    """A task's waits are too many and too short to see, so they are gathered at its start."""
    for (_, start, end), waited in zip(rank.parts(), _waits_for_peers(rank), strict=True):
        if waited > _VISIBLE * (end - start):
            yield Box(start, start + waited, row - ROW_HEIGHT / 2, ROW_HEIGHT, "waiting for a peer")


def _waits_for_stages(rank: RankResult) -> list[Stretch]:
    """A stage that drains early waits for the rest inside its optimizer step, which is idle time too."""
    waits = rank.stage_waits()
    return [
        (start, end) for _, op, start, end in waits if isinstance(op, Collective) and op.kind != "send_recv"
    ]


def _without(waits: list[Stretch], start: float, end: float) -> Iterator[Stretch]:
    inside = [time for wait in waits if start <= wait[0] < end for time in wait]
    edges = [start, *inside, end]
    return ((first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if last > first)


def _waits_for_peers(rank: RankResult) -> list[float]:
    """By task, the time for which compute was held up by a stream that was itself waiting for a member."""
    spans: dict[tuple[str, Collective], list[tuple[float, float]]] = defaultdict(list)
    for state, op, start, end in rank.intervals():
        if state in ("exposed", "meeting") and isinstance(op, Collective):
            spans[state, op].append((start, end))
    by_stream: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for (name, collective), stretches in spans.items():
        if not collective.joins_stages:
            by_stream[collective.stream][name] += stretches

    task_starts = [part.start_s for part in rank.parts()]
    waits = np.zeros(len(task_starts))
    for stream in by_stream.values():
        if stream["exposed"] and stream["meeting"]:
            exposed, edges = np.array(stream["exposed"]), np.array(sorted(stream["meeting"])).ravel()
            # The stream's waiting so far, which grows during each rendezvous and is level between them.
            so_far = np.cumsum(np.diff(edges, prepend=0) * (np.arange(len(edges)) % 2))
            before, after = np.interp(exposed, edges, so_far).T
            np.add.at(waits, np.searchsorted(task_starts, exposed[:, 0], side="right") - 1, after - before)
    return list(map(float, waits))
