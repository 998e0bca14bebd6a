"""Draws and saves a figure in a style that the user's matplotlib settings do not change."""

import warnings
from collections.abc import Callable
from typing import BinaryIO

import matplotlib.style
from matplotlib.figure import Figure

_DPI = 140
# With no date and no random ids, the same result is the same file.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SETTINGS = {"svg.hashsalt": "clustersim"}


def save_figure(draw: Callable[[], Figure], file: BinaryIO, file_format: str) -> None:
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script
        draw().savefig(file, format=file_format, dpi=_DPI, metadata=_METADATA[file_format])
