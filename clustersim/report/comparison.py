"""A comparison in words, in the terminal, as CSV and as a picture.

rich and matplotlib are slow to load, so only the functions that use them import them.
"""

from __future__ import annotations

import csv
import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from clustersim.formats.loading import TOPOLOGY_PREFIX
from clustersim.report import differences
from clustersim.report.files import check_file, check_suffix, whole_file
from clustersim.report.plot import write_figure
from clustersim.report.plot.style import ALARM, INK, MUTED, style_axes
from clustersim.report.search import describe, ranking_table, share_table
from clustersim.report.trust import caveats, caveats_by_name, step_range, table_key, ties
from clustersim.report.wording import (
    EXPOSED,
    IDLE,
    NEGLIGIBLE,
    counted,
    duration,
    figure,
    printable,
    time_unit,
)
from clustersim.studies.comparison import Combination, Comparison, Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from rich.console import RenderableType

# The name and colour of each part of a step.
PARTS = {
    "compute": ("compute", "#2a62c0"),
    "tensor": ("exposed tensor", "#f2c14e"),
    "context": ("exposed context", "#4aa868"),
    "expert": ("exposed expert", "#e0752e"),
    "pipeline": ("exposed pipeline", "#9a6bc4"),
    "data": ("exposed data", "#c62f3e"),
    "offload": ("exposed offload", "#8a6244"),
    "bubble": ("pipeline bubble", "#c9ced6"),
    "host": ("waiting for the host", "#667080"),
}

# Columns of the CSV, by their names in the JSON.
_OF_STEP = ("gpus", "step_time_s", "over_best", "tokens_per_s", "mfu", "fits", "peak_allocated_gib")
_OF_BILL = ("nics", "switches", "cables", "cost_per_token", "energy_per_token_j")
_OF_RANGE = ("step_time_range_low_s", "step_time_range_high_s", "tight", "within_error")

_BILL_HEADINGS = ("Switches", "Cables", "Cost/Mtoken", "J/token")
_MOST_PANELS, _MOST_ROWS = 12, 40  # more would be no easier to read than the CSV
_LONGEST_LABEL, _LONGEST_LINE = 70, 90  # in characters

# In inches.
_CHARACTER, _BARS, _COLUMN, _MARGIN = 0.07, 5.0, 1.0, 0.3
_ROW, _ABOVE, _BELOW, _FOOT, _NOTE = 0.3, 0.65, 0.55, 0.45, 0.18


def title(rows: Sequence[Row]) -> str:
    """What the rows of one workload have in common."""
    sizes, topologies = {row.gpus for row in rows}, {row.combination.topology for row in rows}
    where = [f"{rows[0].gpus:,} GPUs"] * (len(sizes) == 1) + [*topologies] * (len(topologies) == 1)
    return printable(" on ".join(filter(None, (rows[0].combination.workload, " of ".join(where)))))


def labels(rows: Sequence[Row]) -> list[str]:
    """What tells the rows apart. Varied keys are cut to their last two parts, if that keeps them distinct."""
    keys = list(rows[0].combination.varied)
    short = {key: ".".join(key.removeprefix(TOPOLOGY_PREFIX).split(".")[-2:]) for key in keys}
    names = short if len(set(short.values())) == len(keys) else dict(zip(keys, keys, strict=True))
    named = not keys or len({row.combination.topology for row in rows}) > 1
    return [
        printable(" ".join([topology] * named + [f"{names[key]}={value}" for key, value in varied.items()]))
        for _, topology, varied in (row.combination for row in rows)
    ]


def figures(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Columns by heading. Cost and energy are left out if no row has them."""
    columns = {
        "Step": [duration(row.step_time_s, digits=4) for row in rows],
        "Range": [step_range(row) for row in rows],
        "Over best": [f"{row.over_best:.3f}" for row in rows],
        "MFU": [f"{row.mfu:.1%}" for row in rows],
        "Fits": ["tight" if row.tight else "yes" if row.fits else "NO" for row in rows],
        "Switches": [f"{row.bill.switches:,}" for row in rows],
        "Cables": [f"{row.bill.cables:,}" for row in rows],
        "Cost/Mtoken": [_optional(row.bill.cost_per_token, 1e6) for row in rows],
        "J/token": [_optional(row.bill.energy_per_token_j, 1) for row in rows],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def ranking(rows: Sequence[Row]) -> list[tuple[str, Row]]:
    """The rows that fit, with their labels, fastest first."""
    fitting = (each for each in zip(labels(rows), rows, strict=True) if each[1].fits)
    return sorted(fitting, key=lambda each: each[1].over_best)


def tie_lines(rows: Sequence[Row]) -> list[str]:
    return list(ties(ranking(rows), Row.is_near))


def key_lines(rows: Sequence[Row]) -> list[str]:
    """What the range and a tight fit mean, and what the rows' figures do not rest on."""
    of_each = [caveats(row.run["uncovered"], row.run["assumptions"]) for row in rows]
    named = caveats_by_name(list(zip(labels(rows), of_each, strict=True)))
    return [table_key(any(row.tight for row in rows)), *named]


def seconds_by_part(rows: Sequence[Row]) -> dict[str, list[float]]:
    """Compute, exposed communication by axis, and idle time by cause: those that some row spends time on."""
    parts = {
        "compute": [row.compute_s for row in rows],
        **{name: [row.exposed_by_axis_s.get(axis, 0.0) for row in rows] for name, axis in EXPOSED.items()},
        **{name: [row.idle_by_cause_s[cause] for row in rows] for name, cause in IDLE.items()},
    }
    return {
        name: seconds
        for name, seconds in parts.items()
        if any(spent >= NEGLIGIBLE * row.step_time_s for spent, row in zip(seconds, rows, strict=True))
    }


def bottleneck(row: Row) -> str:
    return printable(f"{row.bottleneck.seconds / row.step_time_s:.0%} {row.bottleneck.text}")


def _optional(value: float | None, scale: float) -> str:
    return "" if value is None else figure(value * scale)


def print_comparison(comparison: Comparison) -> None:
    from clustersim.report.terminal import notes, print_report

    blocks = [
        *(block for rows in comparison.by_workload().values() for block in _tables(rows)),
        notes("Not legal", [f"{each.combination}: {each.reason}" for each in comparison.rejected], "red"),
        notes("Warnings", comparison.warnings, "yellow"),
    ]
    print_report(*filter(None, blocks))


def _tables(rows: Sequence[Row]) -> Iterator[RenderableType]:
    """One workload's figures, why they differ, where its time went, and what the figures rest on."""
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    from clustersim.report.terminal import notes

    names, styles = labels(rows), ([row.fits for row in rows], [row.over_best == 1 for row in rows])
    columns, parts = {"": names, **figures(rows)}, seconds_by_part(rows)
    cells = [dict(zip(columns, line, strict=True)) for line in zip(*columns.values(), strict=True)]
    steps = [{name: cell for name, cell in row.items() if name not in _BILL_HEADINGS} for row in cells]
    bills = [{name: cell for name, cell in row.items() if name in ("", *_BILL_HEADINGS)} for row in cells]
    key = (Text(line, "dim") for line in key_lines(rows))
    yield Group(Text(title(rows), "bold"), ranking_table(steps, *styles), *tie_lines(rows), *key)
    if gaps := differences.gaps(names, rows):
        yield Group(Text(differences.WHY_TITLE, "bold"), differences.gap_key(names, rows), _gap_grid(gaps))
    yield Group(Text("What it takes", "bold"), ranking_table(bills, *styles))
    shares = [{part: parts[part][at] / row.step_time_s for part in parts} for at, row in enumerate(rows)]
    yield share_table(names, shares, *styles)

    layouts = [describe(row.retuned) for row in rows if row.retuned]  # of all rows, or of none
    for heading, lines in (("Bottleneck", [bottleneck(row) for row in rows]), ("Best layout", layouts)):
        if lines:
            table = Table.grid(Column(overflow="fold"), Column(overflow="fold"), padding=(0, 2))
            for name, line in zip(names, lines, strict=True):
                table.add_row(name, line)
            yield Group(Text(heading, "bold"), table)
    yield notes(differences.BASIS_TITLE, differences.basis_lines(names, rows), "dim") or ""


def _gap_grid(gaps: Sequence[differences.Gap]) -> RenderableType:
    from rich.console import Group
    from rich.table import Column, Table

    lines: list[RenderableType] = []
    for gap in gaps:
        causes = Table.grid(Column(no_wrap=True), Column(overflow="fold", style="dim"), padding=(0, 2))
        for change, detail in gap.causes:
            causes.add_row(f"   {change}", detail)
        lines += [f" {gap.label}: {gap.size}", *[causes] * bool(gap.causes)]
    return Group(*lines)


def check_csv_path(path: str | Path) -> None:
    check_suffix(path, (".csv",))
    check_file(path)


def write_csv(comparison: Comparison, path: str | Path) -> None:
    """A line for each combination, legal or not."""
    check_csv_path(path)
    lines = [_named(row.combination) | _csv_figures(row) for row in comparison.rows]
    lines += [_named(each.combination) | {"rejected": each.reason} for each in comparison.rejected]
    # Newer columns come last, so that the first release's keep their places.
    headings, text = (
        [*(key for key in lines[0] if key not in _OF_RANGE), "rejected", *_OF_RANGE],
        io.StringIO(),
    )
    csv.writer(text, lineterminator="\n").writerows(
        map(_cell, cells) for cells in (headings, *(map(line.get, headings) for line in lines))
    )
    with whole_file(path) as file:
        file.write(text.getvalue().encode())


def _named(combination: Combination) -> dict[str, object]:
    return {"workload": combination.workload, "topology": combination.topology, **combination.varied}


def _csv_figures(row: Row) -> dict[str, object]:
    figures = row.to_dict()
    return {
        **{key: figures[key] for key in _OF_STEP},
        "compute_s": row.compute_s,
        **{f"exposed_{axis}_s": row.exposed_by_axis_s.get(axis, 0.0) for axis in EXPOSED.values()},
        **{f"idle_{cause}_s": row.idle_by_cause_s[cause] for cause in ("pipeline", "host")},
        "bottleneck": row.bottleneck.text,
        **{key: figures[key] for key in _OF_BILL},
        **dict(zip(_OF_RANGE, (*row.step_time_range_s, row.tight, row.within_error), strict=True)),
    }


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula. After an apostrophe it stays text."""
    if value is None or isinstance(value, int | float):
        return value
    text = printable(str(value))
    return f"'{text}" if re.match(r"\s*[=+\-@]", text) else text


def plot_comparison(comparison: Comparison, path: str | Path) -> None:
    """Draw each row's step, split by where the time went, beside its figures: .png, .svg or .pdf."""
    write_figure(lambda: _draw_comparison(comparison), path)


def _draw_comparison(comparison: Comparison) -> Figure:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    panels = [_fastest(rows) for rows in comparison.by_workload().values()][:_MOST_PANELS]
    shown = [row for rows in panels for row in rows]
    left = 2 * _MARGIN + _CHARACTER * max(len(label) for rows in panels for label in _short_labels(rows))
    causes = _CHARACTER * max(len(_cut(bottleneck(row), _LONGEST_LINE)) for row in shown)
    width = left + _BARS + _COLUMN * len(figures(shown)) + causes + 2 * _MARGIN
    notes = [_wrapped([*tie_lines(rows), *key_lines(rows)], width) for rows in panels]
    height = top = len(shown) * _ROW + len(panels) * (_ABOVE + _BELOW) + sum(map(len, notes)) * _NOTE + _FOOT
    page = Figure(figsize=(width, height))

    for rows, lines in zip(panels, notes, strict=True):
        heading = _cut(title(rows), _LONGEST_LINE)
        page.text(_MARGIN / width, (top - 0.35) / height, heading, size=12, weight="bold", parse_math=False)
        tall = len(rows) * _ROW
        axes = page.add_axes((left / width, (top - _ABOVE - tall) / height, _BARS / width, tall / height))
        _draw_bars(rows, axes)
        _write_columns(rows, axes)
        top -= _ABOVE + tall + _BELOW
        for line in lines:
            top -= _NOTE
            page.text(_MARGIN / width, (top + 0.05) / height, line, size=8, color=MUTED, parse_math=False)

    keys = [Patch(label=PARTS[part][0], color=PARTS[part][1]) for part in seconds_by_part(shown)]
    page.legend(handles=keys, loc="lower left", ncols=len(keys), frameon=False, fontsize=8, labelcolor=INK)
    omitted = {"illegal": len(comparison.rejected), "more": len(comparison.rows) - len(shown)}
    if note := ", ".join(counted(number, f"{why} combination") for why, number in omitted.items() if number):
        page.text(1 - _MARGIN / width, 0.15 / height, f"Not drawn: {note}", ha="right", size=8, color=MUTED)
    return page


def _wrapped(lines: Sequence[str], inches: float) -> list[str]:
    return [part for line in lines for part in textwrap.wrap(line, int(inches / _CHARACTER))]


def _fastest(rows: Sequence[Row]) -> list[Row]:
    """The rows to draw, in their own order."""
    order = sorted(range(len(rows)), key=lambda number: (not rows[number].fits, rows[number].over_best))
    return [rows[number] for number in sorted(order[:_MOST_ROWS])]


def _short_labels(rows: Sequence[Row]) -> list[str]:
    return [_cut(label, _LONGEST_LABEL) for label in labels(rows)]


def _cut(text: str, length: int) -> str:
    """In the middle, because rows differ at both ends."""
    return text if len(text) <= length else f"{text[: length // 2 - 2]}...{text[1 - length // 2 :]}"


def _draw_bars(rows: Sequence[Row], axes: Axes) -> None:
    steps = np.array([row.step_time_s for row in rows])
    low, high = np.array([row.step_time_range_s for row in rows]).T
    unit, per_second = time_unit(steps.max())
    start = np.zeros(len(rows))
    for part, seconds in seconds_by_part(rows).items():
        widths = np.array(seconds) * per_second
        axes.barh(range(len(rows)), widths, 0.7, start, color=PARTS[part][1])
        start = start + widths
    whiskers = np.array([steps - low, high - steps]) * per_second
    axes.errorbar(steps * per_second, range(len(rows)), xerr=whiskers, fmt="none", color=INK, lw=1, capsize=3)
    style_axes(axes, f"step time and its range ({unit})", "")
    axes.set_yticks(range(len(rows)), _short_labels(rows), color=INK, parse_math=False)
    axes.tick_params(left=False)
    axes.set(xlim=(0, 1.01 * high.max() * per_second), ylim=(len(rows) - 0.5, -0.5))


def _write_columns(rows: Sequence[Row], axes: Axes) -> None:
    def write(inches: float, heading: str, cells: Sequence[str], align: str) -> None:
        colours = [MUTED, *(INK if row.fits else ALARM for row in rows)]
        for line, (text, colour) in enumerate(zip([heading, *cells], colours, strict=True), -1):
            cell = axes.text(1 + inches / _BARS, line, _cut(text, _LONGEST_LINE), parse_math=False)
            cell.set(transform=axes.get_yaxis_transform(), color=colour, size=8.5, ha=align, va="center")

    columns = figures(rows)
    for number, (heading, cells) in enumerate(columns.items(), 1):
        write(number * _COLUMN, heading, cells, "right")
    write(len(columns) * _COLUMN + _MARGIN, "Bottleneck", [bottleneck(row) for row in rows], "left")
