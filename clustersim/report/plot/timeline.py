"""Draws a timeline: its rows, its boxes, and microbatch numbers in the boxes that have room for them."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, IdentityTransform

from clustersim.report.plot.boxes import ROW_HEIGHT, Box, Chart
from clustersim.report.plot.style import ALARM, INK, add_legend, style_axes
from clustersim.report.subject import Row

_MOST_NAMED = 32  # rows
_OUTLINED_UP_TO = 200  # boxes in a row; beyond this, outlines would hide the colours
_NARROW = 0.001  # of the width; a white outline would hide such a box
_VECTOR_UP_TO = 20_000  # boxes in all; beyond this, an SVG or PDF holds them as an image
_LARGEST_POINTS, _SMALLEST_POINTS = 8.0, 4.5
_DIGIT_WIDTH, _DIGIT_HEIGHT = 0.64, 0.73  # of DejaVu Sans, as shares of the font's size
_MARGIN_POINTS = 1.2
_FEWEST_SHOWN = 0.25  # of the labels; a scattered few are only noise


def draw_boxes(chart: Chart, axes: Axes) -> None:
    shown, boxes = chart.rows, chart.boxes
    rows = len(shown)
    colours, is_outlined = (
        [chart.shade(box.kind, box.lateness) for box in boxes],
        len(boxes) <= _OUTLINED_UP_TO * rows,
    )
    idle = [Box(0, chart.end_s, row - ROW_HEIGHT / 2, ROW_HEIGHT, "idle") for row in range(rows)]
    axes.add_collection(
        PolyCollection(_corners(idle), facecolors=chart.shade("idle"), linewidths=0, snap=False)
    )
    axes.add_collection(
        PolyCollection(
            _corners(boxes),
            facecolors=to_rgba_array(colours),
            edgecolors=[
                "white" if box.end - box.start > _NARROW * chart.end_s else colour
                for box, colour in zip(boxes, colours, strict=True)
            ]
            if is_outlined
            else "none",
            linewidths=0.4 * is_outlined,
            snap=False,  # snapped to pixels, boxes thinner than one would beat against the grid
            rasterized=len(boxes) > _VECTOR_UP_TO,
        )
    )
    axes.add_artist(Numbers(axes, [_label(chart, box) for box in boxes if box.microbatch is not None]))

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
    culprit = next((number for number, row in enumerate(rows) if row.is_culprit), 0)
    named = range(culprit % stride, len(rows), stride)
    axes.set_yticks(named, [rows[number].label for number in named], parse_math=False)
    axes.set_ylabel("")
    if rows[culprit].is_culprit:
        axes.get_yticklabels()[named.index(culprit)].set(color=ALARM, weight="bold")


def explain_boxes(chart: Chart, axes: Axes) -> None:
    add_legend(axes, [Patch(color=colour, label=name) for name, colour in chart.legend().items()])


def _corners(boxes: Sequence[Box]) -> Any:
    left, right, top, height = np.array([box[:4] for box in boxes]).reshape(-1, 4).T
    bottom = top + height
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)]).transpose(2, 0, 1)


def _label(chart: Chart, box: Box) -> "Label":
    middle = (box.start + box.end) / 2, box.top + box.height / 2
    colour = "white" if chart.is_dark(box.kind, box.lateness) else INK
    return Label(str(box.microbatch), colour, *middle, box.end - box.start, box.height)


class Label(NamedTuple):
    """Text, and the middle and size of its box in the axes' own units."""

    text: str
    colour: str
    x: float
    y: float
    width: float
    height: float


class Numbers(Artist):
    """Decides what fits as it is drawn, when the axes' size and limits are final.

    The digits are outlines in one collection, because thousands of Text artists take many seconds.
    """

    zorder = 3

    def __init__(self, axes: Axes, labels: Sequence[Label]) -> None:
        super().__init__()
        self._host, self._labels = axes, labels
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        if not (fitting := self.fitting()):
            return
        labels, points = zip(*fitting, strict=True)
        digits = PathCollection(
            [_outline(label.text) for label in labels],
            sizes=np.square(points),
            offsets=[(label.x, label.y) for label in labels],
            offset_transform=self._host.transData,
            transform=IdentityTransform(),
            facecolors=[label.colour for label in labels],
            linewidths=0,
            snap=False,
            clip_box=self._host.bbox,
        )
        digits.set_figure(self._host.figure)
        digits.draw(renderer)

    def fitting(self) -> list[tuple[Label, float]]:
        """The labels that can be read, each with its font size."""
        origin, unit = self._host.transData.transform([(0, 0), (1, 1)])
        across, down = (abs(unit - origin) * 72 / self._host.figure.dpi).tolist()

        def size(label: Label) -> float:
            by_width = (label.width * across - _MARGIN_POINTS) / (_DIGIT_WIDTH * len(label.text))
            by_height = (label.height * down - _MARGIN_POINTS) / _DIGIT_HEIGHT
            return float(min(by_width, by_height, _LARGEST_POINTS))

        legible = [(label, points) for label in self._labels if (points := size(label)) >= _SMALLEST_POINTS]
        if len(legible) <= _FEWEST_SHOWN * len(self._labels):
            return []
        usual = median(points for _, points in legible)
        return [(label, min(points, usual)) for label, points in legible]


@cache
def _outline(text: str) -> Path:
    """The text at a size of one point, centred on the origin."""
    centring = Affine2D().translate(-_DIGIT_WIDTH * len(text) / 2, -_DIGIT_HEIGHT / 2)
    return centring.transform_path(
        TextPath((0, 0), text, size=1, prop=FontProperties(family=["DejaVu Sans"]))
    )
