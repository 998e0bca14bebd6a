"""A diagnosis as heat maps of ranks: a slow one computes longest, and it is the others that wait."""

import numpy as np
from matplotlib.figure import Figure

from clustersim.report.plot.style import ALARM, INK, MUTED, style_axes
from clustersim.report.wording import figure, printable, time_unit
from clustersim.studies.diagnosis.diagnose import Diagnosis

_PANELS = {
    "compute_s": ("Computing", "Blues"),
    "transfer_s": ("Transferring", "Oranges"),
    "waiting_s": ("Waiting for peers", "Purples"),
}
_MOST_WRITTEN, _MOST_NAMED = 128, 32


def draw_heat_maps(found: Diagnosis) -> Figure:
    """Suspects have a red frame."""
    rows, columns = (
        list(dict.fromkeys(getattr(each, name) for each in found.by_rank)) for name in ("row", "column")
    )
    cells = [(rows.index(each.row), columns.index(each.column)) for each in found.by_rank]
    named = {rank for each in found.suspects for rank in each.ranks}
    named |= {rank for each in found.causes if each.cause == found.cause for rank in each.ranks}
    page = Figure(figsize=(12, min(1.5 + 0.42 * len(rows), 9)), layout="constrained")
    for axes, (name, (title, colours)) in zip(
        page.subplots(1, len(_PANELS), sharey=True), _PANELS.items(), strict=True
    ):
        values = np.full((len(rows), len(columns)), np.nan)
        values[tuple(zip(*cells, strict=True))] = [getattr(each, name) for each in found.by_rank]
        unit, per_second = time_unit(most := float(np.nanmax(values)))
        usual = float(np.nanmedian(values))  # like ranks share a middle shade, however little they differ
        low, high = min(float(np.nanmin(values)), 0.85 * usual), max(most, 1.25 * usual) or 1
        image = axes.imshow(
            values * per_second, colours, vmin=low * per_second, vmax=high * per_second, aspect="auto"
        )
        for each, (row, column) in zip(found.by_rank, cells, strict=True):
            if each.rank in named:
                axes.bar(column, 0.92, 0.92, row - 0.46, fill=False, edgecolor=ALARM, linewidth=1.8)
            if len(cells) <= _MOST_WRITTEN and len(columns) <= 8:
                ink = "white" if values[row, column] > low + 0.6 * (high - low) else INK
                axes.text(
                    column,
                    row,
                    figure(round(values[row, column] * per_second, 2), 2),
                    ha="center",
                    va="center",
                    size=8,
                    color=ink,
                )
        if len(cells) > _MOST_WRITTEN or len(columns) > 8:
            page.colorbar(image, location="bottom", shrink=0.6).ax.tick_params(labelsize=8, labelcolor=MUTED)
        axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5))
        axes.set_title(f"{title} ({unit} a step)", loc="left", color=INK, size=10, weight="bold")
        across, down = (
            range(0, len(each), -(-len(each) // limit)) for each, limit in ((columns, 8), (rows, _MOST_NAMED))
        )
        axes.set_xticks(across, [columns[each].split()[-1] for each in across])
        axes.set_yticks(down, [printable(rows[each])[:40] for each in down], parse_math=False)
        style_axes(axes, columns[0].split()[0], "")
    return page
