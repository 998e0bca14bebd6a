"""A replay in words and for the terminal, and one of its steps as a chart."""

from collections.abc import Iterator

import numpy as np
from rich.console import Group
from rich.text import Text

from clustersim.formats.profiles import Rows
from clustersim.report.plot.boxes import BLUE, GREY, ORANGE, ROW_HEIGHT, STEP_COLOURS, Box, Chart
from clustersim.report.subject import Row
from clustersim.report.terminal import notes, print_report, table_of
from clustersim.report.wording import counted, duration, printable
from clustersim.studies.recording.recording import HOST, MAIN, NONE, Work
from clustersim.studies.replay import Replay

_WAITING = "waiting for a peer"
_OF_WORK = {
    Work.HOST: ("host", GREY),
    Work.GEMM: ("GEMM", BLUE),
    Work.ATTENTION: ("attention", "#35b0a5"),
    Work.OTHER_KERNEL: ("other kernels", "#62bd78"),
    Work.HOST_COPY: ("copies", "#b565b8"),
    Work.TRANSFER: ("transfer", ORANGE),
}
_IN_TABLE = {"forward-compute": "forward", "backward-compute": "backward", "optimizer": "optimizer"}
_COLOURS = dict(_OF_WORK.values()) | {name: STEP_COLOURS[name] for name in (*_IN_TABLE.values(), "idle")}
_COLOURS[_WAITING] = "#f6c9bd"
_MOST_RANKS, _MOST_WORKERS = 8, 32
_MOST_BOXES = 4000  # in a row; more are sampled at as many times


def title(found: Replay) -> str:
    return printable(
        f"{found.name}: {counted(found.traced_ranks, 'traced rank')}, {counted(found.steps, 'step')}"
    )


def verdict(found: Replay) -> str:
    step, error = duration(found.step_time_s, 4), found.replayed_step_time_s / found.measured_step_time_s - 1
    if not found.changes:
        return (
            f"Replays in {step} a step, {error:+.1%} against the measured "
            f"{duration(found.measured_step_time_s, 4)}"
        )
    return f"With the changes it takes {step} a step, {found.speedup:.2f} times as fast as it was"


def time_rows(found: Replay) -> list[dict[str, str]]:
    times = {"measured": found.measured_step_time_s, "replayed as it was": found.replayed_step_time_s}
    times |= {"with the changes": found.step_time_s} if found.changes else {}
    return [
        {
            "Step": name,
            "Time": duration(time, 4),
            "Against measured": f"{time / found.measured_step_time_s - 1:+.1%}" * (name != "measured"),
        }
        for name, time in times.items()
    ]


def link_rows(found: Replay) -> list[dict[str, str]]:
    return [
        {"Tier": each.tier, "Mean use": f"{each.mean_use:.1%}", "Peak": f"{each.peak_use:.0%}"}
        for each in found.tiers
    ]


def print_replay(found: Replay) -> None:
    blocks = [
        Group(Text(title(found), "bold"), verdict(found)),
        table_of(time_rows(found), ["Step"]) if found.changes else None,
        notes("Changes", found.changes),
        table_of(link_rows(found), ["Tier"]) if found.tiers else None,
        notes("Assumptions", found.recording.assumptions, "dim"),
        notes("Warnings", found.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))


def lay_out_replay(found: Replay) -> Chart:
    """The step of median length. Of many ranks, the one that computes longest and evenly spaced others."""
    recording, rerun = found.recording, found.rerun
    ops, spans = recording.ops, recording.step_spans(rerun.ends)
    first, last = spans[np.argsort(np.diff(spans).ravel())[len(spans) // 2]]
    is_shown = (rerun.ends > first) & (rerun.launched < last)
    times = (np.column_stack([rerun.launched, rerun.starts, rerun.ends]) - first).clip(0, last - first)
    is_busy = is_shown & (ops["lane"] == MAIN) & (ops["work"] != Work.TRANSFER)
    busiest = int(np.bincount(ops["worker"], (times[:, 2] - times[:, 1]) * is_busy).argmax())
    stride = -(-len(recording.workers) // (_MOST_WORKERS if recording.is_table else _MOST_RANKS))

    kinds = np.array([name for name, _ in _OF_WORK.values()])[ops["work"]].astype(object)
    for number, name in enumerate(recording.names):
        if recording.is_table and name in _IN_TABLE:
            kinds[ops["name"] == number] = _IN_TABLE[name]
    rows, boxes = list[Row](), list[Box]()
    for number in range(busiest % stride, len(recording.workers), stride):
        rank, _, stage, replica = recording.workers[number]
        place = f"replica {replica}, stage {stage}" if recording.is_table else f"rank {rank}"
        lanes = {place: ops["lane"] == MAIN}
        if not recording.is_table:
            lanes |= {"other streams": ops["lane"] > HOST, "host": ops["lane"] == HOST}
        for label, in_lane in lanes.items():
            if len(own := np.flatnonzero(is_shown & in_lane & (ops["worker"] == number))):
                boxes += _boxes(len(rows), times[own], kinds[own], ops["microbatch"][own])
                rows.append(Row(rank, place, label))
    return Chart(rows, boxes, float(last - first) or 1.0, _COLOURS)


def _boxes(row: int, times: Rows, kinds: Rows, microbatches: Rows) -> Iterator[Box]:
    """Waits come first, so that work on another stream of the row covers them."""
    starts, ends = np.r_[times[:, 0], times[:, 1]], np.r_[times[:, 1], times[:, 2]]
    kinds, microbatches = np.r_[[_WAITING] * len(times), kinds], np.r_[[NONE] * len(times), microbatches]
    drawn = np.flatnonzero(ends > starts)
    if len(drawn) > _MOST_BOXES:
        edges, sampled = np.linspace(0, ends.max(), _MOST_BOXES + 1), np.full(_MOST_BOXES, NONE)
        firsts, lasts = (np.searchsorted(edges[:-1], each[drawn]) for each in (starts, ends))
        for box, first, last in zip(
            *(each[firsts < lasts].tolist() for each in (drawn, firsts, lasts)), strict=True
        ):
            sampled[first:last] = box
        starts, ends, kinds, microbatches = edges[:-1], edges[1:], kinds[sampled], np.full(_MOST_BOXES, NONE)
        drawn = np.flatnonzero(sampled != NONE)
    for box in drawn.tolist():
        microbatch = int(microbatches[box]) if microbatches[box] != NONE else None
        yield Box(
            float(starts[box]),
            float(ends[box]),
            row - ROW_HEIGHT / 2,
            ROW_HEIGHT,
            str(kinds[box]),
            0.0,
            microbatch,
        )
