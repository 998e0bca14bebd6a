"""The plot, page and trace that a command writes beside the answer that it prints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from clustersim.cli.options import check_output, print_json
from clustersim.report.html import check_report_path, write_report
from clustersim.report.plot import check_plot_path
from clustersim.report.progress import busy
from clustersim.report.trace import check_trace_path, write_trace
from clustersim.spec.errors import blaming


@dataclass(frozen=True)
class Outputs:
    """Making it refuses a path that cannot be written, so it is made before any work is done."""

    as_json: bool
    report: str | None = None
    plot: str | None = None
    trace: str | None = None
    check_trace: Callable[[str], object] = check_trace_path

    def __post_init__(self) -> None:
        check_output("--plot", self.plot, check_plot_path)
        check_output("--trace", self.trace, self.check_trace)
        check_output("--report", self.report, check_report_path)

    def put(
        self, answer: Any, show: Callable[[Any], object], draw: Callable[[Any, str], object] | None = None
    ) -> None:
        # A trace can still be refused for its size, so it goes first, while nothing has been written.
        if self.trace is not None:
            with blaming("--trace"), busy("Writing the trace"):
                write_trace(answer, self.trace)
        if self.plot is not None and draw:
            with busy("Drawing"):
                draw(answer, self.plot)
        if self.report is not None:
            with busy("Writing the report"):
                write_report(answer, self.report)
        if self.as_json:
            print_json(answer.to_dict())
        else:
            show(answer)
