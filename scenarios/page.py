"""What every scenario does with its answers: print a table, save a picture and check its claims."""

import sys
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table

BLUE, ORANGE, GREEN, GREY = "#2a62c0", "#e08a2e", "#4aa868", "#b4bac4"

plt.switch_backend("agg")
plt.rcParams |= {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(*header, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, width=120).print(table)


def draw_step_bars(axes: Axes, results: dict) -> None:
    """A bar per result: the mean stage's compute, exposed communication and idle time."""
    left = [0.0] * len(results)
    parts = {
        "compute": ("compute_s", BLUE),
        "exposed communication": ("exposed_comm_s", ORANGE),
        "idle": ("idle_s", GREY),
    }
    for label, (key, colour) in parts.items():
        widths = [mean_of_stages(result, key) for result in results.values()]
        bars = axes.barh(list(results), widths, left=left, color=colour, label=label)
        left = [start + width for start, width in zip(left, widths, strict=True)]
    axes.bar_label(bars, [f" {total:.2f} s" for total in left])
    axes.set(xlabel="step time (s)", xlim=(0, 1.15 * max(left)))
    axes.invert_yaxis()
    if not axes.figure.legends:
        axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)


def mean_of_stages(result, key: str) -> float:
    return sum(getattr(stage, key) for stage in result.stages) / len(result.stages)


def picture_path() -> Path:
    """In out/, under the script's name."""
    path = Path("out", Path(sys.argv[0]).stem + ".png")
    path.parent.mkdir(exist_ok=True)
    print(f"drawing {path}")
    return path


def save(figure: Figure) -> None:
    figure.savefig(picture_path(), dpi=130)


def check(claims: dict[str, bool]) -> None:
    """Print whether each claim holds, and end the scenario with status 1 if any does not."""
    for claim, holds in claims.items():
        print(f"{'holds' if holds else 'FAILS'}: {claim}")
    sys.exit(int(not all(claims.values())))
