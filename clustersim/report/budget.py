"""A budget in words, in the terminal and as a picture.

rich and matplotlib are slow to load, so only the functions that use them import them.
"""

from __future__ import annotations

import math
from itertools import cycle, groupby
from pathlib import Path
from typing import TYPE_CHECKING

from clustersim.report.campaign import span, token_count
from clustersim.report.plot import write_figure
from clustersim.report.plot.boxes import BLUE, ORANGE
from clustersim.report.plot.style import ALARM, INK, MUTED, RULE, style_axes, write_heading
from clustersim.report.search import describe, print_to_paste
from clustersim.report.trust import cannot_tell, caveats, caveats_by_name
from clustersim.report.wording import duration, figure, printable
from clustersim.spec import limits
from clustersim.spec.campaign import DAY
from clustersim.studies.budget import Budget, Option
from clustersim.studies.gaps import is_within_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SUMS = (
    "Days are the steps times the step's time, over the goodput. "
    "The range should hold four real runs in five, failures included."
)
_COLOURS = (BLUE, ORANGE, "#2e8b6a", "#8455b5", MUTED)
_MARKERS = "osD^"
_LOG_FROM = 20  # the ratio of the longest run to the shortest


def title(budget: Budget) -> str:
    deadline = f" within {span(budget.within_s)}" if budget.within_s else ""
    return printable(f"{budget.workload} for {token_count(budget.tokens)} tokens{deadline}")


def amount(value: float) -> str:
    """To three digits, since more would claim more than the range allows."""
    return figure(float(f"{value:.3g}"))


def outlay(option: Option) -> str:
    hours = f"{amount(option.gpu_hours)} GPU hours"
    return hours if option.cost is None else f"{hours}, which cost {amount(option.cost)}"


def likely(option: Option) -> str:
    return " to ".join(span(days * DAY) for days in option.days_range)


def may_be_late(budget: Budget, option: Option) -> bool:
    return budget.within_s is not None and option.days_range[1] * DAY > budget.within_s


def verdict(budget: Budget) -> list[str]:
    lines = _choice(budget, budget.chosen) if budget.chosen else _no_choice(budget)
    doubts = [
        (each.name, caveats(each.layout.run["uncovered"], each.layout.run["assumptions"]))
        for each in budget.options
    ]
    return list(map(printable, lines + caveats_by_name(doubts)))


def _choice(budget: Budget, chosen: Option) -> list[str]:
    lines = [
        f"Choose {chosen.name}: {span(chosen.days * DAY)} and {outlay(chosen)}.",
        f"Four real runs in five should take {likely(chosen)}.",
    ]
    others = [each for each in budget.options if each.in_time and each is not chosen]
    if may_be_late(budget, chosen):
        safe = [each for each in others if not may_be_late(budget, each)]
        safest = min(safe, key=lambda each: each.outlay, default=None)
        instead = "No option has its whole range in time."
        if safest:
            extra = safest.outlay / chosen.outlay - 1
            instead = f"The whole range is in time on {safest.name}, for {extra:.1%} more."
        lines.append(f"It may miss the deadline. {instead}")
    alike = [
        each.name
        for each in others
        if is_within_error(
            each, chosen, same_device=each.topology == chosen.topology, ratio=each.outlay / chosen.outlay
        )
    ]
    what = "GPU hours" if chosen.cost is None else "cost"
    return lines + ([cannot_tell(alike, f"the choice by {what}")] if alike else [])


def _no_choice(budget: Budget) -> list[str]:
    if (remedy := budget.would_meet) is None:
        fewest = [each for each in budget.left_out if each.fewest_gpus]
        least = min(fewest, key=lambda each: each.fewest_gpus or 0, default=None)
        hint = [f"A layout fits on {least.fewest_gpus:,} GPUs of {least.topology}."] if least else []
        return ["NO OPTION: the run cannot be done on any of these.", *hint]
    fastest = min(budget.options, key=lambda each: each.days)
    fewer = f"{token_count(remedy.tokens)} tokens"
    doubled = fastest.gpus << math.ceil(math.log2(remedy.gpus / fastest.gpus))  # which a batch may divide
    more = (
        f"or at least {remedy.gpus:,} GPUs of {remedy.topology}. That is not simulated, and may need a "
        f"larger batch: try --gpus {doubled}."
        if doubled <= limits.GPUS
        else "and no number of GPUs that can be simulated would."
    )
    return [
        f"NOTHING MEETS THE DEADLINE: the fastest, {fastest.name}, takes {span(fastest.days * DAY)}.",
        f"What would: a deadline that long (likely {likely(fastest)}), {fewer}, {more}",
    ]


def rows(budget: Budget) -> list[dict[str, str]]:
    has_spares = any(each.spare_gpus for each in budget.options)
    return [
        {
            "": "chosen" if each is budget.chosen else "" if each.in_time else "late",
            "Topology": each.topology,
            "GPUs": f"{each.gpus:,}" + f" + {each.spare_gpus:,} spare" * has_spares,
            "Step": duration(each.step_time_s, 4),
            "Goodput": f"{each.goodput:.1%}",
            "Days": figure(each.days),
            "Range": "-".join(map(figure, each.days_range)),
            "GPU hours": amount(each.gpu_hours),
            **({} if each.cost is None else {"Cost": amount(each.cost)}),
        }
        for each in budget.options
    ]


def layout_of(option: Option) -> str:
    memory = f"{option.layout.required_gib:,.1f} GiB" + " (tight)" * option.layout.tight
    return f"{describe(option.layout)}; {option.layout.run['mfu']:.1%} MFU, {memory}"


def left_out(budget: Budget) -> list[str]:
    return [f"{each.name}: {each.reason}" for each in budget.left_out]


def print_budget(budget: Budget) -> None:
    from rich.console import Group
    from rich.text import Text

    from clustersim.report.terminal import notes, print_report, table_of

    answer, *reasons = verdict(budget)
    heading = Text(title(budget), "bold"), Text(answer, "bold cyan" if budget.chosen else "bold red")
    table = table_of(rows(budget), ["Topology"])
    for row, each in zip(table.rows, budget.options, strict=True):
        row.style = "bold cyan" if each is budget.chosen else None if each.in_time else "red"
    for column in table.columns:
        column.style = ""  # table_of stresses a column with no heading
    blocks = [
        Group(*heading, *reasons),
        Group(table, Text(SUMS, "dim")) if budget.options else None,
        notes("Layouts", [f"{each.name}: {layout_of(each)}" for each in budget.options]),
        notes("Left out", left_out(budget)),
        notes("Warnings", budget.warnings, "yellow"),
    ]
    print_report(*filter(None, blocks))
    for each in sorted(budget.options, key=lambda each: each is budget.chosen):  # it ends nearest the prompt
        print_to_paste(each.layout, printable(f"The layout on {each.name}"))


def plot_budget(budget: Budget, path: str | Path) -> None:
    """Draw each option's days against its cost, or its GPU hours, with the choice: .png, .svg or .pdf."""
    write_figure(lambda: _draw_page(budget), path)


def _draw_page(budget: Budget) -> Figure:
    from matplotlib.figure import Figure

    page = Figure(figsize=(9, 5.6))
    write_heading(page, title(budget), verdict(budget)[0], 0.75)
    _draw_options(budget, page.add_axes((0.085, 0.1, 0.88, 0.68)))
    return page


def draw_budget(budget: Budget) -> Figure:
    """With no heading, for a page that says the rest in text."""
    from matplotlib.figure import Figure

    page = Figure(figsize=(9, 4.4), layout="constrained")
    _draw_options(budget, page.subplots())
    return page


def _draw_options(budget: Budget, axes: Axes) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator

    is_priced = any(each.cost is not None for each in budget.options)
    style_axes(axes, "cost" if is_priced else "GPU hours", "days")
    if not budget.options:
        axes.set(xticks=[], yticks=[])
        return
    styles = zip(cycle(_COLOURS), cycle(_MARKERS))
    handles, labels = [], []
    for (name, group), (colour, marker) in zip(
        groupby(budget.options, lambda o: o.topology), styles, strict=False
    ):
        own = list(group)
        points = [each.outlay for each in own], [each.days for each in own]
        handles += axes.plot(*points, color=colour, marker=marker, markersize=6, linewidth=1)
        labels.append(printable(name))
        for each in own:
            _draw_option(axes, each, colour, each is budget.chosen)
    handles += axes.plot([], [], color=MUTED, alpha=0.3, linewidth=4)
    labels.append("four real runs in five")

    days = [end for each in budget.options for end in each.days_range]
    if budget.within_s:
        days.append(deadline := budget.within_s / DAY)
        handles.append(axes.axhline(deadline, color=ALARM, linewidth=1, linestyle="--"))
        labels.append("deadline")
    axes.margins(0.1)
    if max(days) > _LOG_FROM * min(days):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.minorticks_off()
    else:
        axes.set_ylim(0, 1.08 * max(days))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.12g}"))
    axes.locator_params(axis="x", nbins=7)
    axes.grid(axis="y", color=RULE, linewidth=0.4)
    legend = axes.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=5,
        frameon=False,
        fontsize=8,
        labelcolor=INK,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # it may be a name of the user's


def _draw_option(axes: Axes, option: Option, colour: str, is_chosen: bool) -> None:
    """A longer run also costs more, so the range is a slanted line."""
    point, outlays = (
        (option.outlay, option.days),
        [option.outlay * d / option.days for d in option.days_range],
    )
    axes.plot(outlays, option.days_range, color=colour, alpha=0.25, linewidth=4, solid_capstyle="butt")
    if is_chosen:
        axes.plot(
            *point, "o", markersize=15, markerfacecolor="none", markeredgecolor=INK, markeredgewidth=1.5
        )
    axes.annotate(
        f"{option.gpus:,} GPUs" + ", chosen" * is_chosen,
        point,
        (-10, 7),
        textcoords="offset points",
        ha="right",
        size=8.5,
        color=INK if is_chosen else colour,
        weight="bold" if is_chosen else "normal",
    )
