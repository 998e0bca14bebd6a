"""The per-operator tables, and the few shapes that waste the most time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.terminal import print_report
from clustersim.report.wording import counted, duration, figure
from clustersim.result.operators import CollectiveRow, KernelRow, Operators

_MOST_ROWS = 15
_MOST_WASTEFUL = 5
_NOTABLE_WASTE = 1e-3  # of the step
TEXT_COLUMNS = ("name", "shape", "kind", "group", "bound")
KEY = (
    "ms: of all calls, as they ran in the step; extrapolated, or with a *, measured",
    "waste: ms beyond the same work at the GPU's sustained large-shape rate",
    "launch: starting a call takes the host or the GPU longer than running it",
)

_Row = TypeVar("_Row", KernelRow, CollectiveRow)


class Listing(NamedTuple):
    title: str
    cells: list[dict[str, str]]
    seconds: list[float]


def listings(operators: Operators) -> tuple[Listing, Listing, Listing]:
    def listing(title: str, rows: Sequence[_Row], cells: Callable[[_Row], dict[str, str]]) -> Listing:
        return Listing(title, list(map(cells, rows)), [row.time_s for row in rows])

    math = [row for row in operators.kernels if row.kind != "elementwise"]
    traffic = [row for row in operators.kernels if row.kind == "elementwise"]
    return (
        listing("GEMMs (m x n x k) and attention (bf16 unless marked)", math, _kernel_cells),
        listing("Elementwise kernels (bytes moved by a call)", traffic, _kernel_cells),
        listing("Collectives (bus bandwidth in GB/s; times in ms)", operators.collectives, _collective_cells),
    )


def most_wasteful(kernels: Sequence[KernelRow]) -> list[KernelRow]:
    notable = [row for row in kernels if row.waste_cause and _wasted_share(row) >= _NOTABLE_WASTE]
    return sorted(notable, key=lambda row: -row.wasted_s)[:_MOST_WASTEFUL]


def named_shape(row: KernelRow) -> str:
    return f"{row.name}, {_whole_shape(row)}"


def print_operators(operators: Operators) -> None:
    math, traffic, collectives = map(_table, listings(operators))
    blocks = [
        Text(f"Operators of stage {operators.stage} (rank {operators.rank}), costliest first", "bold"),
        math,
        traffic,
        Text("\n".join(f" {line}" for line in KEY), "dim"),
        collectives,
        _waste(operators.kernels),
    ]
    print_report(*(block for block in blocks if block is not None))


def _table(listing: Listing) -> RenderableType | None:
    title, rows, seconds = listing
    if not rows:
        return None
    table = Table(*map(_column, rows[0]), box=None, padding=(0, 0, 0, 1), header_style="none")
    for row in rows[:_MOST_ROWS]:
        table.add_row(*row.values())
    if not (rest := seconds[_MOST_ROWS:]):
        return Group(Text(title, "bold"), table)
    more = f" and {len(rest):,} more, {duration(sum(rest))} in all; --json lists them"
    return Group(Text(title, "bold"), table, Text(more, "dim"))


def _column(heading: str) -> Column:
    """On a narrow terminal names and shapes wrap, so that figures stay whole."""
    wraps = heading in ("name", "shape")
    return Column(
        heading, justify="left" if heading in TEXT_COLUMNS else "right", no_wrap=not wraps, overflow="fold"
    )


def _kernel_cells(row: KernelRow) -> dict[str, str]:
    rate = {"GB/s": figure(row.gb_per_s)} if row.kind == "elementwise" else {"TF/s": figure(row.tflops)}
    return {
        "name": row.name + "*" * row.measured,
        "shape": _whole_shape(row),
        "calls": f"{row.calls:,}",
        "ms": _milliseconds(row.time_s),
        "step": f"{row.step_fraction:.1%}",
        **rate,
        "peak": f"{row.peak_fraction:.0%}",
        "bound": row.bound,
        "waste": _milliseconds(row.wasted_s),
    }


def _collective_cells(row: CollectiveRow) -> dict[str, str]:
    return {
        "name": row.name,
        "kind": row.kind,
        "group": row.group,
        "MiB": figure(row.bytes / 2**20) if row.bytes >= 2**20 / 100 else "<0.01",
        "calls": f"{row.calls:,}",
        "time": _milliseconds(row.time_s),
        "busbw": f"{row.busbw_gb_per_s:,.0f}",
        "exposed": _milliseconds(row.exposed_s),
    }


def _waste(kernels: Sequence[KernelRow]) -> RenderableType | None:
    if not (worst := most_wasteful(kernels)):
        return None
    table = Table.grid(Column(justify="right", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for row in worst:
        table.add_row(f" {duration(row.wasted_s)}", f"{named_shape(row)}:\n{row.waste_cause}")
    wasted_s, share = sum(row.wasted_s for row in kernels), sum(map(_wasted_share, kernels))
    extent = f" (all {counted(len(kernels), 'kernel')} waste {duration(wasted_s)}, {share:.1%} of the step)"
    return Group(Text.assemble(("Most wasteful shapes", "bold"), extent), table)


def _wasted_share(row: KernelRow) -> float:
    return row.step_fraction * row.wasted_s / row.time_s if row.time_s else 0.0


def _whole_shape(row: KernelRow) -> str:
    dtype = None if row.dtype == "bf16" else row.dtype
    return " ".join(part for part in (row.shape, row.layout, dtype) if part)


def _milliseconds(seconds: float) -> str:
    milliseconds = seconds * 1e3
    return f"{milliseconds:,.{0 if milliseconds >= 100 else 1 if milliseconds >= 1 else 2}f}"
