"""A sensitivity study in words, and for the terminal."""

from rich.console import Group
from rich.text import Text

from clustersim.report.comparison import bottleneck, title
from clustersim.report.terminal import notes, print_report, table_of
from clustersim.report.trust import TIGHT_KEY, cannot_tell, caveats, range_line, step_range
from clustersim.report.wording import duration
from clustersim.studies.sensitivity import Sensitivity

DOES_NOT_FIT = "DOES NOT FIT: the times below assume enough memory."
_NAMES = {
    "flops": "FLOP/s",
    "memory_bandwidth": "memory bandwidth",
    "scale_up_bandwidth": "scale-up bandwidth",
    "scale_out_bandwidth": "scale-out bandwidth",
    "latency": "network latency",
    "host_speed": "host speed",
}


def as_it_is(study: Sensitivity) -> str:
    step = duration(study.baseline.step_time_s, digits=4)
    return f"The step takes {step}. Bottleneck: {bottleneck(study.baseline)}"


def trust_lines(study: Sensitivity) -> list[str]:
    baseline = study.baseline
    near = [_NAMES[gain.aspect] for gain in study.gains if gain.within_error]
    return [
        range_line(baseline),
        *[TIGHT_KEY] * baseline.tight,
        *([cannot_tell([f"better {near[0]}", *near[1:]], "the hardware as it is")] if near else []),
        *caveats(baseline.run["uncovered"], baseline.run["assumptions"]),
    ]


def rows(study: Sensitivity) -> list[dict[str, str]]:
    return [
        {
            f"{study.factor:g} times as good": _NAMES[gain.aspect],
            "Step": duration(gain.step_time_s, digits=4),
            "Range": step_range(gain),
            "Speedup": f"{gain.speedup:.3f}",
            "Bottleneck then": gain.bottleneck,
        }
        for gain in study.gains
    ]


def print_sensitivity(study: Sensitivity) -> None:
    baseline, gains = study.baseline, rows(study)
    first, *_, last = gains[0]
    blocks = [
        None if baseline.fits else Text(DOES_NOT_FIT, "bold red"),
        Group(Text(title([baseline]), "bold"), as_it_is(study), *trust_lines(study)),
        table_of(gains, [first, last], stress="Speedup"),
        notes("Warnings", baseline.run["warnings"], "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))
