"""A search in words, in the terminal and as a picture.

rich and matplotlib are slow to load, so only the functions that use them import them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from clustersim.report.plot import write_figure
from clustersim.report.plot.style import ALARM, INK, MUTED, RULE, size_to_fit, style_axes
from clustersim.report.trust import RANGE_KEY, caveats, range_line, step_range, ties
from clustersim.report.wording import (
    EXPOSED,
    IDLE,
    NEGLIGIBLE,
    counted,
    degrees,
    duration,
    printable,
    time_unit,
)
from clustersim.spec.stages import split_layers
from clustersim.spec.training import Recompute
from clustersim.studies.gaps import is_within_error
from clustersim.studies.search.findings import Found, Search

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from rich.console import RenderableType
    from rich.table import Table

_BLUE, _AMBER = "#2a62c0", "#e0752e"
_ROOM = 0.03  # above the slowest layout listed, and below the lowest bound
_MOST_LISTED = 10
_LINE = 0.2  # inches
_DISPATCHERS = {"deepep": "DeepEP", "hybridep": "HybridEP"}
_WITH_TIGHT = "--memory-margin 0 lets tight layouts in."


def title(search: Search) -> str:
    return printable(f"{search.workload} on {search.gpus:,} GPUs of {search.topology}")


def verdict(search: Search) -> list[str]:
    if search.layouts:
        best, own = search.layouts[0], search.own
        unfit = "; yours does not fit" if own and not own.fits(search.margin_gib) else ""
        gain = f", {search.speedup(best):.2f} times as fast as yours" if own and not unfit else ""
        step = "step" if search.complete else "step so far"
        lines = [f"The best {step} takes {duration(best.step_time_s, 4)}{gain}{unfit}."]
        if search.complete and own and not unfit and own.step_time_s < best.step_time_s:
            lines.append(
                f"Yours is tight: it fits by less than our error. {_WITH_TIGHT}"
                if own.tight and not search.allows_tight
                else "Yours lies outside the space searched; loosen --only, or try --all-schedules."
            )
        lines += [range_line(best), *_ties(search)]
        if best.tight:
            lines.append(
                "The best is tight: it fits by less than our error. Leave out --memory-margin to avoid that."
            )
        return lines + caveats(best.run["uncovered"], best.run["assumptions"])
    if search.closest is None:
        return ["No layout had been found yet."]
    more, is_tight = search.on_more_gpus, search.closest.tight and not search.allows_tight
    return [
        f"NOTHING FITS{' SAFELY' * is_tight}: {search.shortfall}." + f" {_WITH_TIGHT}" * is_tight,
        f"The fewest GPUs found to do are {more.run['gpus']:,}: {describe(more)}{' (tight)' * more.tight}."
        if more
        else f"No larger number of GPUs was found to do {'either' if search.complete else 'in the time'}.",
    ]


def _ties(search: Search, most: int | None = None) -> list[str]:
    fitting = [(name, found) for name, found in shown(search, most).items() if found.fits(search.margin_gib)]
    named = [(f"#{name}" if name.isdigit() else name, found) for name, found in fitting]
    # The best leads, even if the user's own lies outside the space and is faster.
    return list(ties([*named[:1], *sorted(named[1:], key=lambda each: each[1].step_time_s)], is_within_error))


def _described(search: Search, found: Found) -> str:
    return describe(found) + (
        " (tight)" * found.tight if found.fits(search.margin_gib) else " (does not fit)"
    )


def shown(search: Search, most: int | None = None) -> dict[str, Found]:
    """The layouts to show, by name."""
    named = {str(place): found for place, found in enumerate(search.layouts[:most], 1)}
    return named | {
        name: found for name, found in (("closest", search.closest), ("yours", search.own)) if found
    }


def figures(search: Search, found: Found) -> dict[str, str]:
    return {
        "Step": duration(found.step_time_s, 4),
        "Range": step_range(found),
        **({"Speedup": f"{search.speedup(found):.3f}"} if search.own else {}),
        "MFU": f"{found.run['mfu']:.1%}",
        "GiB": f"{found.required_gib:,.1f}",
        "Layout": _described(search, found),
    }


def fates(search: Search) -> list[tuple[int, str]]:
    """How many layouts were illegal, too large, pruned and simulated."""
    passed_over = "are too slow, by a lower bound on their time" if search.complete else "were left open"
    counts = [
        *(
            (count, printable(f"are illegal, as in {key}: {example}"))
            for key, count, example in search.illegal
        ),
        (
            search.considered - search.fitting,
            "need too much memory" + ", or are tight" * (not search.allows_tight),
        ),
        (search.fitting - len(search.times), passed_over),
        (len(search.times), "fit, and were simulated"),
    ]
    return [(count, fate) for count, fate in counts if count]


def describe(found: Found) -> str:
    """As in "tp2 pp4 dp128, 5 chunks, microbatch 1, ZeRO-1, layers 3 4x18 5"."""
    workload, parallel, pipeline = found.workload, found.workload.parallel, found.workload.pipeline
    sizes = [len(stage.layers) for stage in split_layers(workload)]
    runs = [(size, len(list(run))) for size, run in groupby(sizes)]
    chunks = len(sizes) // parallel.pipeline
    phrases = [
        degrees(workload, found.run["data_parallel"]),
        pipeline.schedule * (pipeline.schedule not in ("1f1b", "interleaved")),
        f"{chunks} chunks" * (chunks > 1),
        f"microbatch {workload.batch.micro}",
        "FSDP2" if workload.uses_fsdp2 else f"ZeRO-{workload.data_parallel.zero}",
        _recompute(workload.recompute),
        # A search of a bare model tries each layout with and without these.
        *(name for key, name in _DISPATCHERS.items() if f"experts.dispatcher={key}" in found.assumed),
        "combined 1F1B" * ("overlap.experts=true" in found.assumed),
        ("layers " + " ".join(f"{size}x{n}" if n > 1 else str(size) for size, n in runs)) * (len(runs) > 1),
    ]
    return ", ".join(filter(None, phrases))


def _recompute(recompute: Recompute) -> str:
    if recompute.mode == "selective":
        return "recompute " + "+".join(recompute.modules)
    if recompute.mode == "full" and recompute.method == "interval":
        return f"recompute 1 layer in {recompute.layers}"
    if recompute.mode == "full":
        return f"recompute {recompute.layers} per chunk" if recompute.method == "block" else "full recompute"
    return ""


def print_search(search: Search) -> None:
    """The best layouts, where their time goes, and what became of the others."""
    from rich.console import Group
    from rich.table import Column, Table
    from rich.text import Text

    from clustersim.report.terminal import notes, print_report

    tone = "none" if search.layouts else "bold red"
    blocks: list[RenderableType | None] = [
        Group(Text(title(search), "bold"), *(Text(line, tone) for line in verdict(search)))
    ]
    if listed := shown(search):
        rows = [{"": name, **figures(search, found)} for name, found in listed.items()]
        fits = [found.fits(search.margin_gib) for found in listed.values()]
        blocks.append(ranking_table(rows, fits, [name == "1" for name in listed]))
        blocks.append(share_table(list(listed), [_split(found) for found in listed.values()]))
    counts = Table.grid(Column(justify="right"), Column(overflow="fold"), padding=(0, 2))
    for count, fate in fates(search):
        counts.add_row(f"{count:,}", fate)
    total = sum(count for count, _ in fates(search))
    blocks.append(Group(Text(f"Of {counted(total, 'layout')}", "bold"), counts))
    print_report(*filter(None, [*blocks, notes("Warnings", search.warnings, "yellow")]))
    for name, found in reversed(proposed(search).items()):  # the best ends nearest the prompt
        print_to_paste(found, name)


def proposed(search: Search) -> dict[str, Found]:
    """The layouts to launch, by name."""
    named = {f"Layout {place}": found for place, found in enumerate(search.layouts, 1)}
    if more := search.on_more_gpus:
        named[f"The layout on {more.run['gpus']:,} GPUs"] = more
    if search.closest and search.closest.fits():
        named["The closest layout"] = search.closest
    return named


def ranking_table(
    rows: Sequence[Mapping[str, str]], fits: Sequence[bool] = (), is_best: Sequence[bool] = ()
) -> Table:
    """Rows that are named under an empty heading. Those that do not fit are red, and the best is bold."""
    from clustersim.report.terminal import table_of

    table = table_of(rows, ["", "Layout"])
    table.columns[0].style = ""  # table_of stresses a column with no heading
    for row, fit, best in zip(table.rows, fits, is_best, strict=False):
        row.style = "red" if not fit else "bold cyan" if best else None
    return table


def share_table(
    names: Sequence[str], shares: Sequence[Mapping[str, float]], *styles: Sequence[bool]
) -> RenderableType:
    """Each row's share of its step in every part that some row spends time on. `styles` as above."""
    from rich.console import Group
    from rich.text import Text

    parts = [part for part in shares[0] if any(row[part] >= NEGLIGIBLE for row in shares)]
    rows = [
        {"": name} | {part: f"{row[part]:.1%}" for part in parts}
        for name, row in zip(names, shares, strict=True)
    ]
    heading = Text.assemble(("Share of the step", "bold"), ": compute, exposed communication, idle")
    return Group(heading, ranking_table(rows, *styles))


def _split(found: Found) -> dict[str, float]:
    """The share of the step in each part, as a mean over the stages."""
    stages = found.run["stages"]
    seconds = {"compute": sum(stage["compute_s"] for stage in stages)}
    for field, keys in (("exposed_by_axis_s", EXPOSED), ("idle_by_cause_s", IDLE)):
        seconds |= {part: sum(stage[field].get(key, 0.0) for stage in stages) for part, key in keys.items()}
    return {part: spent / len(stages) / found.step_time_s for part, spent in seconds.items()}


def print_to_paste(found: Found, name: str) -> None:
    """Not through rich, which would break the lines."""
    form, text = found.to_paste
    print(f"\n{name} as {form}\n{text.rstrip()}")


def plot_search(search: Search, path: str | Path) -> None:
    """Draw step time against memory for the best layouts: .png, .svg or .pdf."""
    write_figure(lambda: draw_search(search), path)


def draw_search(search: Search) -> Figure:
    from matplotlib.figure import Figure

    listed = shown(search, _MOST_LISTED)
    key = [*_ties(search, _MOST_LISTED), RANGE_KEY] if listed else []
    foot = 0.85 + _LINE * (len(listed) + len(key))
    page = Figure(figsize=(9, height := 5.2 + foot))
    axes = page.add_axes((0.08, foot / height, 0.89, 4.3 / height))
    page.text(0.02, 1 - 0.35 / height, title(search), size=12, weight="bold", color=INK, parse_math=False)

    steps = (
        [found.step_time_s for found in listed.values()]
        or [point.step_time_s for point in search.bounds]
        or [1]
    )
    unit, per_second = time_unit(min(steps))
    tallest = (1 + _ROOM) * max(steps) * per_second
    _draw_layouts(search, axes, per_second, tallest)
    for line, (name, found) in enumerate(listed.items()):
        colour = _BLUE if name.isdigit() else _AMBER
        point = found.required_gib, found.step_time_s * per_second
        axes.plot(*point, "o" if name.isdigit() else "D", color=colour, markeredgecolor="white", markersize=7)
        if not name.isdigit() or name == "1":  # the best few lie too close together to be told apart
            axes.annotate(
                name, point, (-7, -9), textcoords="offset points", ha="right", color=colour, weight="bold"
            )
        step = f"{duration(found.step_time_s, 4)} ({step_range(found)})"
        words = f"{step}, {found.required_gib:,.1f} GiB: {_described(search, found)}"
        y = (foot - 0.8 - _LINE * line) / height
        page.text(0.07, y, name, size=8.5, color=colour, weight="bold", ha="right")
        page.text(0.08, y, words, size=size_to_fit(words, 8.1, 8.5), color=INK)
    for line, words in enumerate(key, len(listed)):
        page.text(0.08, (foot - 0.8 - _LINE * line) / height, words, size=8.5, color=MUTED)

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
    least, memory = np.array(search.bounds).T
    least, label = least * per_second, f"lower bounds of the {counted(len(least), 'layout')} that came near"
    near = least <= tallest
    axes.scatter(memory[near], least[near], 9, MUTED, alpha=0.5, linewidths=0, label=label)
    if search.times:
        seconds, memory = np.array(search.times).T
        axes.scatter(memory, seconds * per_second, 12, _BLUE, alpha=0.45, linewidths=0, label="simulated")
    axes.set_ylim((1 - _ROOM) * least.min(), tallest)


def _draw_limit(axes: Axes, gib: float, name: str, style: str) -> None:
    axes.axvline(gib, color=ALARM, linewidth=1, linestyle=style)
    label = axes.text(gib, 0.99, f"\n{name}", transform=axes.get_xaxis_transform(), size=8, color=ALARM)
    label.set(rotation=90, va="top", ha="center", linespacing=2)
