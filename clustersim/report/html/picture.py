"""A matplotlib figure as part of a page."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

from clustersim.report.html.page import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def picture_of(draw: Callable[[], "Figure"], description: str) -> Picture:
    from clustersim.report.plot.saving import save_figure

    svg = io.BytesIO()
    save_figure(draw, svg, "svg")
    return Picture(svg.getvalue(), description)
