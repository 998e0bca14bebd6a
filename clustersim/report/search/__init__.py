"""A search as a table or a picture. matplotlib is loaded only when one is drawn."""

from pathlib import Path
from typing import TYPE_CHECKING

from clustersim.report.files import whole_file
from clustersim.report.plot import check_plot_path

if TYPE_CHECKING:
    from clustersim.studies.search.findings import Search


def plot_search(search: "Search", path: str | Path) -> None:
    """Draw step time against memory for the layouts that fit: .png, .svg or .pdf."""
    from clustersim.report.plot.saving import save_figure
    from clustersim.report.search.plot import draw_search

    file_format = check_plot_path(path)
    with whole_file(path) as file:
        save_figure(lambda: draw_search(search), file, file_format)
