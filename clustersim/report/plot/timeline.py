"""The pipeline's timeline: a row per stage, and a box per pass."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from clustersim.report.plot.boxes import ROW_HEIGHT, Box
from clustersim.report.plot.numbers import Label, Numbers
from clustersim.report.plot.rows import Row, choose_rows
from clustersim.report.plot.style import ALARM, INK, add_legend, style_axes
from clustersim.result.result import Result

# Blue and green, as in Megatron's papers. Where passes are thinner than a pixel they blend to teal, not mud.
_COLOURS = {
    "forward": "#2b62c0",
    "backward": "#62bd78",
    "input gradient": "#35b0a5",
    "weight gradient": "#ecc04e",
    "gradient reduction": "#b565b8",
    "optimizer": "#4a5361",
    "waiting for a peer": "#f0603c",
}
_IDLE = "#f0f1f3"
_PALEST = 0.5  # the share of white in the last chunk's colour
_DARK = 0.5  # the brightness below which a number is written in white
_MOST_NAMED = 32  # rows
_OUTLINED_UP_TO = 200  # boxes in a row; beyond this, outlines would hide the colours
_VECTOR_UP_TO = 20_000  # boxes in all; beyond this, an SVG or PDF holds them as an image


def draw_boxes(result: Result, boxes: Sequence[Box], axes: Axes) -> None:
    shown = choose_rows(result)
    rows = len(shown)
    idle = [Box(0, result.step_time_s, row - ROW_HEIGHT / 2, ROW_HEIGHT, "idle") for row in range(rows)]
    axes.add_collection(PolyCollection(_corners(idle), facecolors=_IDLE, linewidths=0, snap=False))
    axes.add_collection(
        PolyCollection(
            _corners(boxes),
            facecolors=np.array([_shade(box.kind, box.lateness) for box in boxes]),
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
    drawn = {box.kind for box in boxes}
    entries = [Patch(color=colour, label=kind) for kind, colour in _COLOURS.items() if kind in drawn]
    entries.append(Patch(color=_IDLE, label="idle"))
    if any(box.lateness for box in boxes):
        entries.append(Patch(color=_shade("forward", 1), label="paler: later chunk"))
    if any(box.height < ROW_HEIGHT for box in boxes):
        entries.append(Patch(color="none", label="stacked: overlapped"))
    add_legend(axes, entries)


def _corners(boxes: Sequence[Box]) -> Any:
    left, right, top, height = np.array([box[:4] for box in boxes]).reshape(-1, 4).T
    bottom = top + height
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)]).transpose(2, 0, 1)


@cache
def _shade(kind: str, lateness: float) -> tuple[float, float, float]:
    red, green, blue = (value + (1 - value) * _PALEST * lateness for value in to_rgb(_COLOURS[kind]))
    return red, green, blue


def _label(box: Box) -> Label:
    red, green, blue = _shade(box.kind, box.lateness)
    brightness = 0.299 * red + 0.587 * green + 0.114 * blue  # luma, from ITU-R BT.601
    middle = (box.start + box.end) / 2, box.top + box.height / 2
    colour = "white" if brightness < _DARK else INK
    return Label(str(box.microbatch), colour, *middle, box.end - box.start, box.height)
