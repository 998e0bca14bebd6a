"""The pipeline's timeline: a row per stage, and a box per pass."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from clustersim.report.plot.boxes import ROW_HEIGHT, Box
from clustersim.report.plot.colours import explain_colours, is_dark, shade
from clustersim.report.plot.numbers import Label, Numbers
from clustersim.report.plot.rows import Row, choose_rows
from clustersim.report.plot.style import ALARM, INK, add_legend, style_axes
from clustersim.result.result import Result

_MOST_NAMED = 32  # rows
_OUTLINED_UP_TO = 200  # boxes in a row; beyond this, outlines would hide the colours
_VECTOR_UP_TO = 20_000  # boxes in all; beyond this, an SVG or PDF holds them as an image


def draw_boxes(result: Result, boxes: Sequence[Box], axes: Axes) -> None:
    shown = choose_rows(result)
    rows = len(shown)
    idle = [Box(0, result.step_time_s, row - ROW_HEIGHT / 2, ROW_HEIGHT, "idle") for row in range(rows)]
    axes.add_collection(PolyCollection(_corners(idle), facecolors=shade("idle"), linewidths=0, snap=False))
    axes.add_collection(
        PolyCollection(
            _corners(boxes),
            facecolors=to_rgba_array([shade(box.kind, box.lateness) for box in boxes]),
            edgecolors="white",
            linewidths=0.4 if len(boxes) <= _OUTLINED_UP_TO * rows else 0,
            snap=False,  # snapped to pixels, boxes thinner than one would beat against the grid
            rasterized=len(boxes) > _VECTOR_UP_TO,
        )
    )
    axes.add_artist(Numbers(axes, [_label(box) for box in boxes if box.microbatch is not None]))

    # Left to autoscale, axes that share a clock are as wide as the longest step among them.
    axes.margins(x=0)
    axes.autoscale_view(scaley=False)
    axes.set_ylim(rows - 0.5, -0.5)
    axes.yaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1, steps=[1, 2, 4, 8, 10]))
    style_axes(axes, "time (s)", "stage")
    axes.tick_params(axis="y", length=0)
    if shown[0].label:
        _name_rows(shown, axes)


def _name_rows(rows: Sequence[Row], axes: Axes) -> None:
    """Every row if they fit, and otherwise the culprit's and evenly spaced ones that keep clear of it."""
    stride = math.ceil(len(rows) / _MOST_NAMED)
    culprit = next(number for number, row in enumerate(rows) if row.is_culprit)
    named = range(culprit % stride, len(rows), stride)
    axes.set_yticks(named, [rows[number].label for number in named])
    axes.set_ylabel("")
    axes.get_yticklabels()[named.index(culprit)].set(color=ALARM, weight="bold")


def explain_boxes(boxes: Sequence[Box], axes: Axes) -> None:
    add_legend(axes, [Patch(color=colour, label=name) for name, colour in explain_colours(boxes).items()])


def _corners(boxes: Sequence[Box]) -> Any:
    left, right, top, height = np.array([box[:4] for box in boxes]).reshape(-1, 4).T
    bottom = top + height
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)]).transpose(2, 0, 1)


def _label(box: Box) -> Label:
    middle = (box.start + box.end) / 2, box.top + box.height / 2
    colour = "white" if is_dark(box.kind, box.lateness) else INK
    return Label(str(box.microbatch), colour, *middle, box.end - box.start, box.height)
