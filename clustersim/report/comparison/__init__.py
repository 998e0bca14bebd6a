"""A comparison as a table, a CSV file or a picture. matplotlib is loaded only when one is drawn."""

from pathlib import Path

from clustersim.report.plot import write_figure
from clustersim.studies.comparison.rows import Comparison


def plot_comparison(comparison: Comparison, path: str | Path) -> None:
    """Draw each row's step, split by where the time went, beside its figures: .png, .svg or .pdf."""
    from clustersim.report.comparison.plot import draw_comparison

    write_figure(lambda: draw_comparison(comparison), path)
