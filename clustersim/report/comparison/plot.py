"""A comparison as a picture: a bar for each row's step, with its figures in columns beside it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from clustersim.report.comparison import columns
from clustersim.report.plot.style import ALARM, INK, MUTED, style_axes
from clustersim.report.wording import counted, time_unit
from clustersim.studies.comparison.rows import Comparison, Row

_MOST_PANELS, _MOST_ROWS = 12, 40  # more would be no easier to read than the CSV
_LONGEST_LABEL, _LONGEST_LINE = 70, 90  # in characters

# In inches.
_CHARACTER, _BARS, _COLUMN, _MARGIN = 0.07, 5.0, 0.85, 0.3
_ROW, _ABOVE, _BELOW, _FOOT = 0.3, 0.65, 0.55, 0.45


def draw_comparison(comparison: Comparison) -> Figure:
    panels = [_fastest(rows) for rows in comparison.by_workload().values()][:_MOST_PANELS]
    shown = [row for rows in panels for row in rows]
    left = 2 * _MARGIN + _CHARACTER * max(len(label) for rows in panels for label in _labels(rows))
    causes = _CHARACTER * max(len(_cut(columns.bottleneck(row), _LONGEST_LINE)) for row in shown)
    width = left + _BARS + _COLUMN * len(columns.figures(shown)) + causes + 2 * _MARGIN
    height = top = len(shown) * _ROW + len(panels) * (_ABOVE + _BELOW) + _FOOT
    page = Figure(figsize=(width, height))

    for rows in panels:
        heading = _cut(columns.title(rows), _LONGEST_LINE)
        page.text(_MARGIN / width, (top - 0.35) / height, heading, size=12, weight="bold", parse_math=False)
        tall = len(rows) * _ROW
        axes = page.add_axes((left / width, (top - _ABOVE - tall) / height, _BARS / width, tall / height))
        _draw_bars(rows, axes)
        _write_columns(rows, axes)
        top -= _ABOVE + tall + _BELOW

    keys = [
        Patch(label=columns.PARTS[part][0], color=columns.PARTS[part][1])
        for part in columns.seconds_by_part(shown)
    ]
    page.legend(handles=keys, loc="lower left", ncols=len(keys), frameon=False, fontsize=8, labelcolor=INK)
    omitted = {"illegal": len(comparison.rejected), "more": len(comparison.rows) - len(shown)}
    if note := ", ".join(counted(number, f"{why} combination") for why, number in omitted.items() if number):
        page.text(1 - _MARGIN / width, 0.15 / height, f"Not drawn: {note}", ha="right", size=8, color=MUTED)
    return page


def _fastest(rows: Sequence[Row]) -> list[Row]:
    """In their own order."""
    ranking = sorted(range(len(rows)), key=lambda number: (not rows[number].fits, rows[number].over_best))
    return [rows[number] for number in sorted(ranking[:_MOST_ROWS])]


def _labels(rows: Sequence[Row]) -> list[str]:
    return [_cut(label, _LONGEST_LABEL) for label in columns.labels(rows)]


def _cut(text: str, length: int) -> str:
    """In the middle, because rows differ at both ends."""
    return text if len(text) <= length else f"{text[: length // 2 - 2]}...{text[1 - length // 2 :]}"


def _draw_bars(rows: Sequence[Row], axes: Axes) -> None:
    longest = max(row.step_time_s for row in rows)
    unit, per_second = time_unit(longest)
    start = np.zeros(len(rows))
    for part, seconds in columns.seconds_by_part(rows).items():
        widths = np.array(seconds) * per_second
        axes.barh(range(len(rows)), widths, 0.7, start, color=columns.PARTS[part][1])
        start = start + widths
    style_axes(axes, f"step time ({unit})", "")
    axes.set_yticks(range(len(rows)), _labels(rows), color=INK, parse_math=False)
    axes.tick_params(left=False)
    axes.set(xlim=(0, longest * per_second), ylim=(len(rows) - 0.5, -0.5))


def _write_columns(rows: Sequence[Row], axes: Axes) -> None:
    def write(inches: float, heading: str, cells: Sequence[str], align: str) -> None:
        colours = [MUTED, *(INK if row.fits else ALARM for row in rows)]
        for line, (text, colour) in enumerate(zip([heading, *cells], colours, strict=True), -1):
            axes.text(
                1 + inches / _BARS,
                line,
                _cut(text, _LONGEST_LINE),
                transform=axes.get_yaxis_transform(),
                color=colour,
                size=8.5,
                ha=align,
                va="center",
                parse_math=False,
            )

    figures = columns.figures(rows)
    for number, (heading, cells) in enumerate(figures.items(), 1):
        write(number * _COLUMN, heading, cells, "right")
    write(len(figures) * _COLUMN + _MARGIN, "Bottleneck", [columns.bottleneck(row) for row in rows], "left")
