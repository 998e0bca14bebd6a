"""A search as a table or a picture. matplotlib is loaded only when one is drawn."""

from pathlib import Path
from typing import TYPE_CHECKING

from clustersim.report.plot import write_figure

if TYPE_CHECKING:
    from clustersim.studies.search.findings import Search


def plot_search(search: "Search", path: str | Path) -> None:
    """Draw step time against memory for the layouts that fit: .png, .svg or .pdf."""
    from clustersim.report.search.plot import draw_search

    write_figure(lambda: draw_search(search), path)
