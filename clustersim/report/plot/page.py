"""The whole picture: a heading, the timeline, and for a step its memory and close-ups where it is crowded."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec

from clustersim.report.plot.boxes import Box, Chart, Stretch, lay_out
from clustersim.report.plot.style import ALARM, CAUTION, INK, RULE, add_legend, style_axes, write_heading
from clustersim.report.plot.timeline import draw_boxes, explain_boxes
from clustersim.report.subject import Drawable, heading
from clustersim.report.trust import tightness
from clustersim.report.wording import figure, fullest_stage, shortfall
from clustersim.result.result import Result
from clustersim.result.timeline import Timeline
from clustersim.spec.units import GIB

# In inches.
_WIDTH, _LEFT, _RIGHT = 15.0, 0.75, 1.75
_LETTER, _NAMED_ROW = 0.045, 0.2
_HEADING, _GAP, _MEMORY, _FOOT = 1.05, 0.65, 2.7, 0.55
_ROW, _SHORTEST_TIMELINE, _TALLEST_TIMELINE = 0.4, 1.0, 4.0

_PASSES_IN_CLOSE_UP, _AND_PER_STAGE = 28, 2  # enough to see the pipeline fill, or drain
_LONGEST_CLOSE_UP = 0.25  # of the step; a longer one would show little that is new
_MOST_CURVES = 8  # more cannot be told apart, and each costs a walk over all of its rank's kernels
_WINDOWS = 1500  # about one per pixel
_LIGHTEST = 0.85  # of the colour map, whose far end is too pale to read


def draw_chart_page(chart: Chart, title: str, figures: str, caption: str) -> Figure:
    """A timeline alone."""
    height = max(
        min(_ROW * len(chart.rows), _TALLEST_TIMELINE), _MEMORY, _NAMED_ROW * min(len(chart.rows), 32)
    )
    return _with_timeline(chart, [height], (title, figures), caption)[0]


def _with_timeline(
    chart: Chart, heights: Sequence[float], words: tuple[str, str], caption: str
) -> tuple[Figure, GridSpec, Axes]:
    page, rows = blank_page(heights)
    if chart.rows[0].label:
        rows.update(left=(_LEFT + _LETTER * min(max(len(row.label) for row in chart.rows), 60)) / _WIDTH)
    write_heading(page, *words, _LEFT)
    timeline = page.add_subplot(rows[0, :])
    draw_boxes(chart, timeline)
    explain_boxes(chart, timeline)
    _caption(timeline, caption)
    return page, rows, timeline


def draw_page(result: Drawable) -> Figure:
    chart = lay_out(result)
    caption = "Kernels and transfers" if isinstance(result, Timeline) else "Passes, by stage and microbatch"
    if not isinstance(result, Result):
        return draw_chart_page(chart, *heading(result), caption)
    boxes, shown = chart.boxes, chart.rows
    height, close_ups = (
        min(max(_ROW * len(shown), _SHORTEST_TIMELINE), _TALLEST_TIMELINE),
        _close_ups(result, boxes),
    )
    page, rows, timeline = _with_timeline(
        chart, [height, _MEMORY, *[height] * bool(close_ups)], heading(result), caption
    )

    memory = page.add_subplot(rows[1, :], sharex=timeline)
    draw_memory(result, memory)
    if result.tight:
        _caption(memory, f"Memory is tight: {tightness(result)}", CAUTION)
    elif result.fits:
        _caption(memory, "Memory")
    else:
        _caption(memory, f"Does not fit: {shortfall(result)}", ALARM)

    for column, (caption, (start, end)) in enumerate(close_ups.items()):
        close_up = page.add_subplot(rows[2, column])
        draw_boxes(
            chart._replace(boxes=[box for box in boxes if box.end > start and box.start < end]), close_up
        )
        close_up.set_xlim(start, end)
        close_up.tick_params(labelleft=not (column and shown[0].label))
        _caption(close_up, caption)
    return page


def _close_ups(result: Result, boxes: Sequence[Box]) -> dict[str, Stretch]:
    """The stretches of time to magnify, by caption."""
    stages, step = len(result.stages), result.step_time_s
    share = (_PASSES_IN_CLOSE_UP + _AND_PER_STAGE * stages) / (len(boxes) / stages)
    if share > _LONGEST_CLOSE_UP:
        return {}
    last_pass_ends = max(box.end for box in boxes if box.microbatch is not None)
    span = share * last_pass_ends
    return {"The start, magnified": (0, span), "The end, magnified": (last_pass_ends - span, step)}


def blank_page(heights: Sequence[float]) -> tuple[Figure, GridSpec]:
    """Margins are fixed in inches. A layout engine would draw everything twice to find them."""
    height = _HEADING + sum(heights) + _GAP * (len(heights) - 1) + _FOOT
    page = Figure(figsize=(_WIDTH, height))
    return page, page.add_gridspec(
        len(heights),
        2,
        height_ratios=heights,
        left=_LEFT / _WIDTH,
        right=1 - _RIGHT / _WIDTH,
        top=1 - _HEADING / height,
        bottom=_FOOT / height,
        hspace=_GAP * len(heights) / sum(heights),
        wspace=0.09,
    )


def _caption(axes: Axes, text: str, colour: str = INK) -> None:
    axes.set_title(text, loc="left", color=colour, size=9, weight="bold", pad=4)


def draw_memory(result: Result, axes: Axes) -> None:
    shown = _stages_shown(result)
    result.internals.timeline.internals.keep_spans(result.stages[number].fullest_rank for number in shown)
    curves: list[Artist] = []
    for order, number in enumerate(shown):
        rank = result.rank(result.stages[number].fullest_rank)
        seconds, allocated = np.array(rank.thinned_memory_curve(result.step_time_s, _WINDOWS)).T
        seconds, gib = np.append(seconds, result.step_time_s), np.append(allocated, allocated[-1]) / GIB
        colour = colormaps["viridis"](0.1 + (_LIGHTEST - 0.1) * order / max(len(shown) - 1, 1))
        curves += axes.plot(
            seconds, gib, drawstyle="steps-post", color=colour, lw=0.9, label=f"stage {number}"
        )

    limits = _draw_limits(result, axes)
    axes.margins(x=0)
    axes.set_ylim(0, 1.08 * max(result.capacity_gib, result.peak_allocated_gib))
    axes.grid(axis="y", color=RULE, lw=0.4)
    axes.set_axisbelow(True)
    style_axes(axes, "time (s)", "allocated memory (GiB)")
    add_legend(axes, limits + curves)


def _stages_shown(result: Result) -> list[int]:
    """Evenly spaced stages, with the first, the last and the fullest among them."""
    spaced = np.linspace(0, len(result.stages) - 1, _MOST_CURVES).round().astype(int)
    return sorted({*spaced.tolist(), fullest_stage(result)[0]})


def _draw_limits(result: Result, axes: Axes) -> list[Artist]:
    """The capacity, and beneath it what tensors cannot use: a curve that enters that band does not fit."""
    capacity, (_, stage) = result.capacity_gib, fullest_stage(result)
    usable = max(capacity - sum(stage.overhead_gib.values()), 0)
    return [
        axes.axhline(capacity, color=ALARM, lw=1.1, ls="--", label=f"capacity, {figure(capacity)} GiB"),
        axes.axhspan(usable, capacity, color=ALARM, alpha=0.09, lw=0, label="slack, context, NCCL"),
    ]
