"""Pictures of a result. matplotlib is slow to import, so it is loaded only when one is drawn."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from clustersim.report.files import check_file, check_suffix, whole_file
from clustersim.report.subject import Drawable
from clustersim.result.failure import Failure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from clustersim.studies.replay import Replay


def check_plot_path(path: str | Path) -> str:
    """The format that the name asks for, if such a file can be written."""
    suffix = check_suffix(path, (".png", ".svg", ".pdf"))
    check_file(path)
    return suffix.removeprefix(".")


def write_figure(draw: Callable[[], "Figure"], path: str | Path) -> None:
    from clustersim.report.plot.style import save_figure

    file_format = check_plot_path(path)
    with whole_file(path) as file:
        save_figure(draw, file, file_format)


def plot_result(result: "Drawable | Failure | Replay", path: str | Path) -> None:
    """Draw the timeline, and a training step's memory beneath it, into a .png, .svg or .pdf file."""
    from clustersim.report.plot.failure import draw_failure_page
    from clustersim.report.plot.page import draw_chart_page, draw_page
    from clustersim.report.replay import lay_out_replay, title, verdict
    from clustersim.studies.replay import Replay

    def draw() -> "Figure":
        if isinstance(result, Replay):
            return draw_chart_page(
                lay_out_replay(result), title(result), verdict(result), "The step of median length"
            )
        return draw_failure_page(result) if isinstance(result, Failure) else draw_page(result)

    write_figure(draw, path)


def plot_topology(result: Drawable, path: str | Path) -> None:
    """Draw the cluster, with each link coloured by its mean use, into a .png, .svg or .pdf file."""
    from clustersim.report.plot.topology import draw_topology

    write_figure(lambda: draw_topology(result), path)


def draw_timeline(result: "Drawable | Failure | Replay", axes: "Axes", *, legend: bool = True) -> None:
    """Draw the timeline on matplotlib axes: seconds along x, and a row per stage or rank from the top."""
    from clustersim.report.plot.boxes import lay_out
    from clustersim.report.plot.failure import draw_failure
    from clustersim.report.plot.timeline import draw_boxes, explain_boxes
    from clustersim.report.replay import lay_out_replay
    from clustersim.studies.replay import Replay

    if isinstance(result, Failure):
        draw_failure(result, axes, legend)
        return
    chart = lay_out_replay(result) if isinstance(result, Replay) else lay_out(result)
    draw_boxes(chart, axes)
    if legend:
        explain_boxes(chart, axes)
