"""A measurement in the terminal: a progress bar while it runs, then what was and was not timed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from clustersim.report import progress
from clustersim.report.terminal import print_report
from clustersim.report.wording import counted, printable
from clustersim.studies.measure import Measurement


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], object]]:
    with progress.progress_bar("Measuring") as show:
        yield lambda _, done: show and show(round(100 * done), 100)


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
