"""A search as a picture: what memory buys in time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clustersim.report.plot.style import ALARM, INK, MUTED, RULE, style_axes
from clustersim.report.search.words import describe, shown, title
from clustersim.report.wording import counted, duration, time_unit
from clustersim.studies.search.findings import Search

_BLUE, _AMBER = "#2a62c0", "#e0752e"
_TALLEST = 1.6  # times the best step; slower layouts are of no interest
_MOST_LISTED = 10
_LINE = 0.2  # inches


def draw_search(search: Search) -> Figure:
    listed = shown(search, _MOST_LISTED)
    foot = 0.85 + _LINE * len(listed)
    page = Figure(figsize=(9, height := 5.2 + foot))
    axes = page.add_axes((0.08, foot / height, 0.89, 4.3 / height))
    page.text(0.02, 1 - 0.35 / height, title(search), size=12, weight="bold", color=INK, parse_math=False)

    steps = (
        [found.step_time_s for found in listed.values()]
        or [point.step_time_s for point in search.bounds]
        or [1]
    )
    unit, per_second = time_unit(min(steps))
    tallest = max(_TALLEST * min(steps), 1.05 * steps[-1]) * per_second
    _draw_layouts(search, axes, per_second, tallest)
    for line, (name, found) in enumerate(listed.items()):
        colour = _BLUE if name.isdigit() else _AMBER
        point = found.required_gib, found.step_time_s * per_second
        axes.plot(*point, "o" if name.isdigit() else "D", color=colour, markeredgecolor="white", markersize=7)
        if not name.isdigit() or name == "1":  # the best few lie too close together to be told apart
            axes.annotate(
                name, point, (-7, -9), textcoords="offset points", ha="right", color=colour, weight="bold"
            )
        words = f"{duration(found.step_time_s, 4)}, {found.required_gib:,.1f} GiB: {describe(found)}"
        y = (foot - 0.8 - _LINE * line) / height
        page.text(0.07, y, name, size=8.5, color=colour, weight="bold", ha="right")
        page.text(0.08, y, words, size=8.5, color=INK)

    _draw_limit(axes, search.capacity_gib, "a GPU's memory", "-")
    if search.margin_gib:
        _draw_limit(axes, search.capacity_gib - search.margin_gib, "less the margin", ":")
    style_axes(axes, "memory needed on the fullest GPU (GiB)", f"step time ({unit})")
    axes.set_xlim(left=0)
    axes.grid(axis="y", color=RULE, linewidth=0.4)
    if search.bounds:
        axes.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=8, labelcolor=INK
        )
    return page


def _draw_layouts(search: Search, axes: Axes, per_second: float, tallest: float) -> None:
    if not search.bounds:
        return
    least, memory = np.array(sorted(search.bounds, key=lambda point: point.required_gib)).T
    least, label = least * per_second, f"{counted(len(least), 'layout')} that fit: least time of the passes"
    near = least <= tallest
    axes.scatter(memory[near], least[near], 4, RULE, alpha=0.6, linewidths=0, label=label, rasterized=True)
    floor = np.minimum.accumulate(least)
    axes.step(
        memory, floor, where="post", color=MUTED, linewidth=1, label="no step is shorter in this memory"
    )
    if search.times:
        seconds, memory = np.array(search.times).T
        axes.scatter(memory, seconds * per_second, 12, _BLUE, alpha=0.45, linewidths=0, label="simulated")
    axes.set_ylim(0.96 * floor[-1], tallest)


def _draw_limit(axes: Axes, gib: float, name: str, style: str) -> None:
    axes.axvline(gib, color=ALARM, linewidth=1, linestyle=style)
    axes.text(
        gib,
        0.99,
        f"\n{name}",
        transform=axes.get_xaxis_transform(),
        rotation=90,
        va="top",
        ha="center",
        size=8,
        color=ALARM,
        linespacing=2,
    )
