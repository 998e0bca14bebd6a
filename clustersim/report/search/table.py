"""A search in the terminal: the best layouts, where their time goes, and what became of the others."""

from statistics import fmean

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.search import words
from clustersim.report.terminal import notes, print_report
from clustersim.report.wording import EXPOSED, IDLE, NEGLIGIBLE, counted
from clustersim.studies.search.findings import Found, Search


def print_search(search: Search) -> None:
    shown, tone = words.shown(search), "none" if search.layouts else "bold red"
    blocks = [
        Group(Text(words.title(search), "bold"), *(Text(line, tone) for line in words.verdict(search))),
        *((_layouts(search, shown), _shares(shown)) if shown else ()),
        _counts(search),
        notes("Warnings", search.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))
    if best := next(iter(search.layouts), search.on_more_gpus):
        _print_to_paste(best, "Layout 1" if search.layouts else f"The layout on {best.run['gpus']:,} GPUs")


def _layouts(search: Search, shown: dict[str, Found]) -> Table:
    rows = [words.figures(search, found) for found in shown.values()]
    *numbers, layout = rows[0]
    table = _table(*(Column(each, justify="right", no_wrap=True) for each in numbers), Column(layout))
    for (name, found), row in zip(shown.items(), rows, strict=True):
        style = "red" if not found.fits(search.margin_gib) else "bold cyan" if name == "1" else None
        table.add_row(name, *row.values(), style=style)
    return table


def _shares(shown: dict[str, Found]) -> RenderableType:
    rows = {name: _split(found) for name, found in shown.items()}
    parts = [
        part for part in ("compute", *EXPOSED, *IDLE) if any(row[part] >= NEGLIGIBLE for row in rows.values())
    ]
    table = _table(*(Column(part, justify="right") for part in parts))
    for name, row in rows.items():
        table.add_row(name, *(f"{row[part]:.1%}" for part in parts))
    return Group(
        Text.assemble(("Share of the step", "bold"), ": compute, exposed communication, idle"), table
    )


def _split(found: Found) -> dict[str, float]:
    """Means over the stages."""
    stages = found.run["stages"]
    seconds = {"compute": fmean(stage["compute_s"] for stage in stages)}
    for field, keys in (("exposed_by_axis_s", EXPOSED), ("idle_by_cause_s", IDLE)):
        seconds |= {part: fmean(stage[field].get(key, 0.0) for stage in stages) for part, key in keys.items()}
    return {part: spent / found.step_time_s for part, spent in seconds.items()}


def _counts(search: Search) -> RenderableType:
    table = Table.grid(Column(justify="right"), Column(overflow="fold"), padding=(0, 2))
    for count, fate in (fates := words.fates(search)):
        table.add_row(f"{count:,}", fate)
    total = sum(count for count, _ in fates)
    return Group(Text(f"Of {counted(total, 'layout')}", "bold"), table)


def _table(*columns: Column) -> Table:
    return Table(Column(no_wrap=True), *columns, box=None, pad_edge=False, header_style="none")


def _print_to_paste(found: Found, name: str) -> None:
    """Not through rich, which would break the lines."""
    if (args := found.megatron_args) is not None:
        print(f"\n{name} as Megatron-LM's arguments\n{args}")
    else:
        print(f"\n{name} as YAML ({found.megatron_obstacle})\n{found.workload_yaml}", end="")
