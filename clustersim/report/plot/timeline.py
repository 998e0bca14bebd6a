"""The pipeline's timeline: a row per stage, and a box per pass."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from clustersim.report.plot.numbers import Label, Numbers
from clustersim.report.plot.style import INK, add_legend, style_axes
from clustersim.result.rank import RankResult
from clustersim.result.result import Result
from clustersim.spec.actions import parts

_COLOURS = {
    "forward": "#2f6fc0",
    "backward": "#e07b21",
    "input gradient": "#d1495b",
    "weight gradient": "#2a9470",
    "gradient reduction": "#8561b5",
    "optimizer": "#4a5361",
}
_IDLE = "#eef0f3"
_PASSES = {"F": "forward", "B": "backward", "I": "input gradient", "W": "weight gradient"}
# A hand-over is only ever a wait, so it is left as idle. Other chores count with the optimizer.
_CHORES = {"reduce gradients": "gradient reduction", "deferred head gradients": "weight gradient"}
_WAITS = "hand-over"

_ROW_HEIGHT = 0.86
_PALEST = 0.55  # the share of white in the last chunk's colour
_OUTLINED_UP_TO = 400  # boxes in a row; beyond this, outlines would hide the colours
_VECTOR_UP_TO = 20_000  # boxes in all; beyond this, an SVG or PDF holds them as an image


class _Box(NamedTuple):
    start: float
    end: float
    top: float
    height: float
    kind: str
    paleness: float = 0.0
    microbatch: int | None = None


def draw_passes(result: Result, axes: Axes, legend: bool) -> None:
    rows = [list(_boxes(result.rank(stage.rank))) for stage in result.stages]
    boxes = [box for row in rows for box in row]
    idle = [
        _Box(0, result.step_time_s, row - _ROW_HEIGHT / 2, _ROW_HEIGHT, "idle") for row in range(len(rows))
    ]
    outlined = max(map(len, rows)) <= _OUTLINED_UP_TO
    axes.add_collection(PolyCollection(_corners(idle), facecolors=_IDLE, linewidths=0))
    axes.add_collection(
        PolyCollection(
            _corners(boxes),
            facecolors=[_shade(box.kind, box.paleness) for box in boxes],
            edgecolors="white",
            linewidths=0.4 if outlined else 0,
            snap=False,  # snapped to pixels, boxes thinner than one would beat against the grid
            rasterized=len(boxes) > _VECTOR_UP_TO,
        )
    )
    axes.add_artist(Numbers(axes, [_label(box) for box in boxes if box.microbatch is not None]))

    # Left to autoscale, axes that share a clock are as wide as the longest step among them.
    axes.margins(x=0)
    axes.autoscale_view(scaley=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.yaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1, steps=[1, 2, 4, 8, 10]))
    style_axes(axes, "time (s)", "stage")
    axes.tick_params(axis="y", length=0)
    if legend:
        add_legend(axes, _legend(boxes))


def _boxes(rank: RankResult) -> Iterator[_Box]:
    tasks, row = list(rank.parts()), rank.pipeline_rank
    held = {action.stage for label, _, _ in tasks if not isinstance(label, str) for action in parts(label)}
    # The rank's own stage comes first, so that each direction of DualPipe keeps one shade throughout.
    chunks = sorted(held, key=lambda stage: (stage != row, stage))
    paleness = {stage: _PALEST * chunk / max(len(chunks) - 1, 1) for chunk, stage in enumerate(chunks)}
    top = row - _ROW_HEIGHT / 2
    for label, start, end in tasks:
        if not isinstance(label, str):
            height = _ROW_HEIGHT / len(parts(label))  # an overlapped pair is a forward above a backward
            for level, (stage, kind, microbatch) in enumerate(parts(label)):
                yield _Box(
                    start, end, top + level * height, height, _PASSES[kind], paleness[stage], microbatch
                )
        elif label != _WAITS and end > start:
            yield _Box(start, end, top, _ROW_HEIGHT, _CHORES.get(label, "optimizer"))


def _corners(boxes: list[_Box]) -> Any:
    left, right, top, height = np.array([box[:4] for box in boxes]).T
    bottom = top + height
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)]).transpose(2, 0, 1)


@cache
def _shade(kind: str, paleness: float) -> tuple[float, float, float]:
    red, green, blue = (value + (1 - value) * paleness for value in to_rgb(_COLOURS[kind]))
    return red, green, blue


def _label(box: _Box) -> Label:
    colour = "white" if box.paleness < _PALEST / 2 else INK
    middle = (box.start + box.end) / 2, box.top + box.height / 2
    return Label(str(box.microbatch), colour, *middle, box.end - box.start, box.height)


def _legend(boxes: list[_Box]) -> list[Patch]:
    drawn = {box.kind for box in boxes}
    entries = [Patch(color=colour, label=kind) for kind, colour in _COLOURS.items() if kind in drawn]
    entries.append(Patch(color=_IDLE, label="idle"))
    if any(box.paleness for box in boxes):
        entries.append(Patch(color=_shade("forward", _PALEST), label="paler: later chunk"))
    if any(box.height < _ROW_HEIGHT for box in boxes):
        entries.append(Patch(color="none", label="stacked: overlapped"))
    return entries
