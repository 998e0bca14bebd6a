"""A failure's timeline: the failed step, the long waits shortened, and the same step done again."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from clustersim.report.failure import milestones, verdict
from clustersim.report.plot.boxes import ROW_HEIGHT, STEP_COLOURS, Box, Chart, passes_of
from clustersim.report.plot.page import blank_page
from clustersim.report.plot.style import ALARM, INK, MUTED, write_heading
from clustersim.report.plot.timeline import draw_boxes, explain_boxes
from clustersim.report.subject import Row
from clustersim.report.wording import counted, duration, job_title, time_unit
from clustersim.result.failure import Failure

_COLOURS = STEP_COLOURS | {
    "blocked": "#f3c4b8",
    "dead": ALARM,
    "restart": "#c9ced6",
    "redone steps": "#a5cfc6",
}
_WAIT = 0.2  # the width of a labelled stretch, in steps
_AROUND, _LONGEST_CLOSE_UP = 1.5, 0.25  # of the time until the last peer blocks; of the step
_ROW, _LOWEST, _TALLEST, _LEFT, _LABELS = 0.36, 1.6, 5.0, 1.6, 0.3  # inches


class Stretch(NamedTuple):
    """True times, from the start of the failed step. One with a label is drawn at a fixed width."""

    start: float
    end: float
    label: str = ""


def draw_failure_page(failure: Failure) -> Figure:
    # The dead rank's own replica may block too soon for that to show beside a whole step.
    soon = _AROUND * max(
        (each.blocked_s or 0 for each in failure.peers if each.relation != "data"), default=0
    )
    has_close_up = 0 < soon < _LONGEST_CLOSE_UP * failure.result.step_time_s
    tall = _LABELS + min(max(_ROW * (len(failure.peers) + 1), _LOWEST), _TALLEST)
    page, grid = blank_page([tall] * (1 + has_close_up))
    height = page.get_figheight()
    grid.update(left=_LEFT / page.get_figwidth(), top=grid.get_subplot_params().top - _LABELS / height)
    figures = f"{verdict(failure)}   |   {milestones(failure)}"
    write_heading(page, job_title(failure.result), figures, _LEFT)
    draw_failure(failure, page.add_subplot(grid[0, :]))
    if has_close_up:
        _draw_close_up(failure, page.add_subplot(grid[1, :]), soon)
    return page


def _draw_close_up(failure: Failure, axes: Axes, reach: float) -> None:
    rows, death = _rows(failure), failure.died_at_s
    first, last = max(death - reach, 0), death + min(reach, failure.detected_s)
    boxes = [
        box._replace(start=max(box.start, first) - first, end=min(box.end, last) - first)
        for number, row in enumerate(rows)
        for box in _boxes(failure, row.rank, number)
        if min(box.end, last) > max(box.start, first)
    ]
    draw_boxes(Chart(rows, boxes, last - first, _COLOURS), axes)
    axes.axvline(death - first, color=ALARM, lw=1.2)
    unit, per_second = time_unit(reach)
    ticks = [
        t for t in MaxNLocator(10).tick_values(first - death, last - death) if first <= death + t <= last
    ]
    axes.set_xticks([death - first + t for t in ticks], [f"{round(t * per_second, 6) + 0:g}" for t in ticks])
    axes.set_xlabel(f"time from the death ({unit})", color=MUTED, fontsize=9)
    axes.set_title("The death, magnified", loc="left", color=INK, size=9, weight="bold", pad=4)


def draw_failure(failure: Failure, axes: Axes, legend: bool = True) -> None:
    """Along x, a second of a step is one unit. The ticks give true times."""
    stretches, step = list(stretches_of(failure)), failure.result.step_time_s
    times = [0.0, *(each.end for each in stretches)]
    places = np.cumsum([0, *(_WAIT * step if each.label else each.end - each.start for each in stretches)])

    def place(time: float) -> float:
        return float(np.interp(time, times, places))

    rows = _rows(failure)
    failure.result.internals.timeline.internals.keep_spans(row.rank for row in rows)
    boxes = [
        box._replace(start=place(box.start), end=place(box.end))
        for number, row in enumerate(rows)
        for box in _boxes(failure, row.rank, number)
        if box.end > box.start
    ]
    chart = Chart(rows, boxes, places[-1], _COLOURS)
    draw_boxes(chart, axes)
    if legend:
        explain_boxes(chart, axes)

    def write(x: float, text: str, colour: str, weight: str = "normal") -> None:
        where = axes.get_xaxis_transform()
        axes.text(
            x, 1.01, text, transform=where, color=colour, size=8, va="bottom", ha="center", weight=weight
        )

    for stretch, (left, right) in zip(stretches, pairwise(places), strict=True):
        if stretch.label:
            write((left + right) / 2, f"{stretch.label}\n{duration(stretch.end - stretch.start)}", MUTED)
            axes.vlines([left, right], -0.5, len(rows) - 0.5, color="white", lw=1.5)
    death, caught_up = failure.died_at_s, failure.died_at_s + failure.caught_up_s
    for time, text, colour in ((death, "death", ALARM), (caught_up, "caught up", INK)):
        axes.axvline(place(time), color=colour, lw=1.2, clip_on=False)
        write(place(time), f"{text}\n\n", colour, weight="bold")

    unit, per_second = time_unit(failure.caught_up_s)
    ticks = _spaced([death, caught_up, *times], times, places, _WAIT * step)
    digits = max(0, 2 - int(np.log10(step * per_second) // 1) - 1)
    axes.set_xticks(list(map(place, ticks)), [f"{(time - death) * per_second:,.{digits}f}" for time in ticks])
    axes.set_xlabel(
        f"time from the death ({unit}); the labelled stretches are not to scale", color=MUTED, fontsize=9
    )


def stretches_of(failure: Failure) -> Iterator[Stretch]:
    death, step = failure.died_at_s, failure.result.step_time_s
    timeout, *restart, redo = failure.phases
    blocked = max(
        (timeout.end_s if each.blocked_s is None else each.blocked_s for each in failure.peers), default=0
    )
    again = failure.caught_up_s  # the failed step begins again as long before the catching up as it had run
    parts = [
        Stretch(0, death + blocked),
        Stretch(death + blocked, death + timeout.end_s, "rest of\ntime-out" if blocked else "time-out"),
        *(Stretch(death + each.start_s, death + each.end_s, each.name) for each in restart),
        Stretch(
            death + redo.start_s, again if failure.lost_steps else 0, counted(failure.lost_steps, "step")
        ),
        Stretch(again, again + step),
    ]
    return (each for each in parts if each.end > each.start)


def _spaced(wanted: list[float], times: list[float], places: np.ndarray, gap: float) -> list[float]:
    """The earlier in the list wins, where two would print over each other."""
    kept: dict[float, float] = {}
    for time, at in zip(wanted, np.interp(wanted, times, places).tolist(), strict=True):
        if all(abs(at - other) > 0.7 * gap for other in kept.values()):
            kept[time] = at
    return sorted(kept)


def _rows(failure: Failure) -> list[Row]:
    stage = failure.result.rank(failure.rank).pipeline_rank
    rows = [
        Row(
            each.rank,
            "",
            f"stage {each.stage}, rank {each.rank}"
            if each.relation == "pipeline"
            else f"{each.relation} peer, rank {each.rank}",
        )
        for each in failure.peers
    ]
    rows.insert(stage, Row(failure.rank, "", f"stage {stage}, rank {failure.rank}", is_culprit=True))
    return rows


def _boxes(failure: Failure, rank: int, row: int) -> Iterator[Box]:
    death, again, top = failure.died_at_s, failure.caught_up_s, row - ROW_HEIGHT / 2
    detected, resumed = death + failure.detected_s, death + failure.resumed_s
    blocked = 0.0 if rank == failure.rank else failure.survivor(rank).blocked_s
    stops = detected if blocked is None else death + blocked
    for box in passes_of(failure.internals.halted.rank(rank), row):
        yield box._replace(end=min(box.end, stops))
    yield Box(stops, detected, top, ROW_HEIGHT, "dead" if rank == failure.rank else "blocked")
    yield Box(detected, resumed, top, ROW_HEIGHT, "restart")
    if failure.lost_steps:
        yield Box(resumed, again, top, ROW_HEIGHT, "redone steps")
    for box in passes_of(failure.result.rank(rank), row):
        yield box._replace(start=again + box.start, end=again + box.end)
