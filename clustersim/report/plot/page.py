"""The whole picture: a heading, the timeline, memory on the same clock, and close-ups of a crowded step."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec

from clustersim.report.plot.boxes import Box, Stretch, lay_out
from clustersim.report.plot.memory import draw_memory
from clustersim.report.plot.rows import choose_rows
from clustersim.report.plot.style import ALARM, INK, MUTED
from clustersim.report.plot.timeline import draw_boxes, explain_boxes
from clustersim.report.wording import duration, figure, job_title, layout, shortfall
from clustersim.result.result import Result

# In inches.
_WIDTH, _LEFT, _RIGHT = 15.0, 0.75, 1.75
_LEFT_OF_NAMED_ROWS = 1.55
_HEADING, _GAP, _MEMORY, _FOOT = 1.05, 0.65, 2.7, 0.55
_ROW, _SHORTEST_TIMELINE, _TALLEST_TIMELINE = 0.4, 1.0, 4.0

_PASSES_IN_CLOSE_UP, _AND_PER_STAGE = 28, 2  # enough to see the pipeline fill, or drain
_LONGEST_CLOSE_UP = 0.25  # of the step; a longer one would show little that is new


def draw_page(result: Result) -> Figure:
    boxes = lay_out(result)
    close_ups = _close_ups(result, boxes)
    shown = choose_rows(result)
    timeline_height = min(max(_ROW * len(shown), _SHORTEST_TIMELINE), _TALLEST_TIMELINE)
    heights = [timeline_height, _MEMORY, *[timeline_height] * bool(close_ups)]
    page, rows = _blank_page(heights)
    if shown[0].label:
        rows.update(left=_LEFT_OF_NAMED_ROWS / _WIDTH)
    _write_heading(result, page)

    timeline = page.add_subplot(rows[0, :])
    draw_boxes(result, boxes, timeline)
    explain_boxes(boxes, timeline)
    _caption(timeline, "Passes, by stage and microbatch")

    memory = page.add_subplot(rows[1, :], sharex=timeline)
    draw_memory(result, memory)
    if result.fits:
        _caption(memory, "Memory")
    else:
        _caption(memory, f"Does not fit: {shortfall(result)}", ALARM)

    for column, (caption, (start, end)) in enumerate(close_ups.items()):
        close_up = page.add_subplot(rows[2, column])
        draw_boxes(result, [box for box in boxes if box.end > start and box.start < end], close_up)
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


def _blank_page(heights: Sequence[float]) -> tuple[Figure, GridSpec]:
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


def _write_heading(result: Result, page: Figure) -> None:
    figures = (
        f"{duration(result.step_time_s, digits=4)} a step, {figure(result.tokens_per_s)} tokens/s, "
        f"{figure(result.tflops_per_gpu)} TFLOP/s/GPU, {result.mfu:.1%} MFU   |   {layout(result)}"
    )
    left, inch = _LEFT / _WIDTH, 1 / page.get_figheight()
    page.text(left, 1 - 0.38 * inch, job_title(result), color=INK, size=14, weight="bold", parse_math=False)
    page.text(left, 1 - 0.64 * inch, figures, color=MUTED, size=10)


def _caption(axes: Axes, text: str, colour: str = INK) -> None:
    axes.set_title(text, loc="left", color=colour, size=9, weight="bold", pad=4)
