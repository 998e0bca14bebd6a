"""A sensitivity study in the terminal."""

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.comparison.columns import bottleneck, title
from clustersim.report.terminal import notes, print_report
from clustersim.report.wording import duration, printable
from clustersim.studies.sensitivity import Sensitivity

_NAMES = {
    "flops": "FLOP/s",
    "memory_bandwidth": "memory bandwidth",
    "scale_up_bandwidth": "scale-up bandwidth",
    "scale_out_bandwidth": "scale-out bandwidth",
    "latency": "network latency",
    "host_speed": "host speed",
}


def print_sensitivity(study: Sensitivity) -> None:
    baseline = study.baseline
    table = Table(
        Column(f"{study.factor:g} times as good", no_wrap=True),
        Column("Step", justify="right", no_wrap=True),
        Column("Speedup", justify="right", no_wrap=True, style="bold cyan"),
        Column("Bottleneck then", overflow="fold"),
        box=None,
        pad_edge=False,
        header_style="none",
    )
    for gain in study.gains:
        step = duration(gain.step_time_s, digits=4)
        table.add_row(_NAMES[gain.aspect], step, f"{gain.speedup:.3f}", printable(gain.bottleneck))
    now = f"The step takes {duration(baseline.step_time_s, digits=4)}. Bottleneck: {bottleneck(baseline)}"
    blocks = [
        None if baseline.fits else Text("DOES NOT FIT: the times below assume enough memory.", "bold red"),
        Group(Text(title([baseline]), "bold"), now),
        table,
        notes("Warnings", baseline.run["warnings"], "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))
