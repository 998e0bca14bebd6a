"""What the step put on each tier of the network, and which parallel groups put it there."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.wording import counted, figure, printable
from clustersim.result.network_use import TierUse
from clustersim.result.result import Result

_SIZE_UNITS = (("PB", 1e15), ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


def network_section(result: Result) -> RenderableType | None:
    lines: list[RenderableType] = []
    if result.tiers:
        busiest = result.busiest_links[0]
        use = f"{busiest.mean_use:.1%} mean, {busiest.peak_use:.0%} peak"
        lines += [_tiers(result), printable(f" busiest link: {busiest.link} ({busiest.tier}), {use}")]
    if result.unused_gpus:
        lines.append(f" the job leaves {counted(result.unused_gpus, 'GPU')} of its nodes unused")
    scope = " (mean use of the links that carry anything; peak of the busiest)" if result.tiers else ""
    return Group(Text.assemble(("Network", "bold"), scope), *lines) if lines else None


def _tiers(result: Result) -> Table:
    figures = (Column(name, justify="right", no_wrap=True) for name in ("carried", "mean", "peak"))
    tier_column = Column(" tier", overflow="fold")
    table = Table(tier_column, *figures, "crossed by", box=None, pad_edge=False, header_style="none")
    for tier in result.tiers:
        name, *cells = tier_cells(result, tier).values()
        table.add_row(f" {printable(name)}", *cells)
    return table


def tier_cells(result: Result, tier: TierUse) -> dict[str, str]:
    return {
        "tier": tier.tier,
        "carried": _size(tier.bytes),
        "mean": f"{tier.mean_use:.1%}",
        "peak": f"{tier.peak_use:.0%}",
        "crossed by": ", ".join(group.group for group in result.groups if tier.tier in group.tiers),
    }


def _size(size: float) -> str:
    unit, scale = next(((unit, scale) for unit, scale in _SIZE_UNITS if size >= scale), ("B", 1.0))
    return f"{figure(size / scale)} {unit}"
