"""Microbatch numbers, shown in the boxes that have room for them."""

from collections.abc import Sequence
from functools import cache
from statistics import median
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PathCollection
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D, IdentityTransform

_LARGEST_POINTS, _SMALLEST_POINTS = 8.0, 4.5
_DIGIT_WIDTH, _DIGIT_HEIGHT = 0.64, 0.73  # of DejaVu Sans, as shares of the font's size
_MARGIN_POINTS = 1.2
_FEWEST_SHOWN = 0.25  # of the labels; a scattered few are only noise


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
