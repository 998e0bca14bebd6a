"""The look that pictures share, which the user's matplotlib settings do not change."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:  # the studies' reports import this even when they draw nothing
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK = "#22272e"
MUTED = "#667080"
RULE = "#c9ced6"
ALARM = "#c62f3e"
CAUTION = "#a86500"
_DPI = 140
_LETTER = 0.0075  # inches of a mean character, per point of its size
# With no date and no random ids, the same result is the same file.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SETTINGS = {"svg.hashsalt": "clustersim"}


def style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label, color=MUTED, fontsize=9)
    axes.set_ylabel(y_label, color=MUTED, fontsize=9)
    axes.tick_params(color=RULE, labelcolor=MUTED, labelsize=8)
    for side, spine in axes.spines.items():
        spine.set(visible=side == "bottom", color=RULE)


def add_legend(axes: Axes, handles: Sequence[Artist]) -> None:
    """To the right of the axes, where it covers neither the data nor a title."""
    legend = axes.legend(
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
    for text in legend.get_texts():
        text.set_parse_math(False)  # it may be a name of the user's


def save_figure(draw: Callable[[], Figure], file: BinaryIO, file_format: str) -> None:
    import matplotlib.style

    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script
        draw().savefig(file, format=file_format, dpi=_DPI, metadata=_METADATA[file_format])


def size_to_fit(text: str, inches: float, size: float) -> float:
    """The font size in points, or a smaller one if the line would be longer than that."""
    return min(size, inches / (_LETTER * max(len(text), 1)))


def write_heading(page: Figure, title: str, figures: str, left_inches: float) -> None:
    left, inch = left_inches / page.get_figwidth(), 1 / page.get_figheight()
    page.text(left, 1 - 0.38 * inch, title, color=INK, size=14, weight="bold", parse_math=False)
    size = size_to_fit(figures, page.get_figwidth() - 2 * left_inches, 10)
    page.text(left, 1 - 0.64 * inch, figures, color=MUTED, size=size, parse_math=False)
