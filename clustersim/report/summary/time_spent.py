"""Where the step's time went: compute by kind, exposed communication by axis, and idle time by cause."""

from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from clustersim.report.wording import NEGLIGIBLE, duration
from clustersim.result.bottleneck import mean_split
from clustersim.result.result import Result

_BAR_CELLS = 24
_COLOURS = ("green", "yellow", "red")
_NAMES = {"gemm": "GEMM", "memory_bound": "memory-bound"}


@dataclass(frozen=True)
class _Bar:
    share: float
    colour: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        whole, eighths = divmod(round(self.share * _BAR_CELLS * 8), 8)
        cells = "#" * whole if options.ascii_only else "█" * whole + " ▏▎▍▌▋▊▉"[eighths]
        yield Text(cells.rstrip(), self.colour)


def time_by_cause(result: Result) -> dict[str, tuple[float, dict[str, float]]]:
    """For each part of the step, its seconds and those of its notable causes, as means over stages."""
    stages, least = result.stages, NEGLIGIBLE * result.step_time_s
    splits = {
        "compute": mean_split([stage.compute_by_kind_s for stage in stages]),
        "exposed comm": mean_split([stage.exposed_by_axis_s for stage in stages]),
        "idle": mean_split([stage.idle_by_cause_s for stage in stages]),
    }
    return {
        part: (
            sum(split.values()),
            {_NAMES.get(name, name): spent for name, spent in split.items() if spent >= least},
        )
        for part, split in splits.items()
    }


def time_spent(result: Result) -> RenderableType:
    stages, step = result.stages, result.step_time_s
    table = Table.grid(padding=(0, 2))
    for justify in "left", "right", "left", "right", "right":
        table.add_column(justify=justify)
    table.add_column(width=_BAR_CELLS)
    for (title, (total, causes)), colour in zip(time_by_cause(result).items(), _COLOURS, strict=True):
        heading = f" {title}", f"{total / step:.1%}"
        for cause, spent in causes.items():
            table.add_row(*heading, cause, duration(spent), f"{spent / step:.1%}", _Bar(spent / step, colour))
            heading = "", ""
        if any(heading):
            table.add_row(*heading)
    scope = " (mean over stages)" if len(stages) > 1 else ""
    return Group(Text.assemble(("Where the time went", "bold"), scope), table)
