"""A measurement in the terminal: a progress bar while it runs, then what was and was not timed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.progress import Progress
from rich.text import Text

from clustersim.report.terminal import print_report
from clustersim.report.wording import counted, printable
from clustersim.studies.measure import Measurement


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda activity, done: bar.update(task, description=activity, completed=done)


def print_measurement(measurement: Measurement, path: str) -> None:
    shapes = counted(len(measurement.seconds) + len(measurement.skipped), "kernel shape")
    done = f"Timed {len(measurement.seconds):,} of {shapes} on the {measurement.device}, and wrote {path}"
    warnings = (Text(f"Warning: {printable(line)}", "yellow") for line in measurement.warnings)
    print_report(Text(printable(done), "bold"), *_skipped(measurement), *warnings)


def _skipped(measurement: Measurement) -> Iterator[RenderableType]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for kernel, reason in measurement.skipped.items():
        by_reason[reason].append(f"{kernel.name}: {kernel.shape}")
    for reason, lines in by_reason.items():
        yield Group(Text(f"Skipped: {printable(reason)}", "yellow"), Padding("\n".join(lines), (0, 0, 0, 2)))
