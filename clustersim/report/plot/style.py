"""The look that the panels share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the studies' reports import this even when they draw nothing
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

INK = "#22272e"
MUTED = "#667080"
RULE = "#c9ced6"
ALARM = "#c62f3e"


def style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label, color=MUTED, fontsize=9)
    axes.set_ylabel(y_label, color=MUTED, fontsize=9)
    axes.tick_params(color=RULE, labelcolor=MUTED, labelsize=8)
    for side, spine in axes.spines.items():
        spine.set(visible=side == "bottom", color=RULE)


def add_legend(axes: Axes, handles: Sequence[Artist]) -> None:
    """To the right of the axes, where it covers neither the data nor a title."""
    axes.legend(
        handles=handles,
        loc="upper left",
        bbox_to_anchor=(1.005, 1),
        borderaxespad=0,
        frameon=False,
        fontsize=8,
        handlelength=1.3,
        labelcolor=INK,
        labelspacing=0.35,
    )
