"""Words and figures that the terminal, the plot and the trace share."""

import math
import os
import shlex
from collections.abc import Sequence

from clustersim.result.result import Result, StageResult
from clustersim.spec.job import Job
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload

NEGLIGIBLE = 5e-4  # of the step: it would print as 0.0%
# What tables call each axis of exposed communication, and each cause of idle time.
EXPOSED = {axis: axis for axis in ("tensor", "context", "expert", "pipeline", "data")} | {"offload": "host"}
IDLE = {"bubble": "pipeline", "host": "host"}

_SCHEDULES = {
    "1f1b": "1F1B",
    "interleaved": "interleaved 1F1B",
    "gpipe": "GPipe",
    "zb_h1": "ZB-H1",
    "zb_interleaved": "interleaved zero-bubble",
    "zbv": "ZBV",
    "dualpipe": "DualPipe",
    "dualpipev": "DualPipeV",
    "custom": "custom schedule",
}


def printable(text: str) -> str:
    """A user's text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def command_line(words: Sequence[str]) -> str:
    """One printable line, from which a shell gets these words back."""

    def escaped(word: str) -> str:  # as bash and zsh read it
        plain = (c if c.isprintable() and c not in "'\\" else _hex_escapes(c) for c in word)
        return f"$'{''.join(plain)}'"

    return " ".join(shlex.quote(word) if word.isprintable() else escaped(word) for word in words)


def _hex_escapes(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))


def figure(value: float, digits: int = 3) -> str:
    """At least `digits` significant digits, and never an exponent."""
    rounded = float(f"{value:.{digits}g}")
    decimals = digits - 1 - math.floor(math.log10(rounded)) if rounded > 0 else 0
    return f"{value:,.{max(decimals, 0)}f}"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit that suits a time, and how many of it make a second."""
    return ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)


def duration(seconds: float, digits: int = 3) -> str:
    unit, per_second = time_unit(seconds)
    return f"{figure(seconds * per_second, digits)} {unit}"


def job_title(result: Result) -> str:
    return title_of(result.workload.name, result.gpus, result.topology)


def title_of(name: str, gpus: int, topology: Topology) -> str:
    devices = dict.fromkeys([topology.device.name, *(each.device.name for each in topology.other_devices)])
    return printable(f"{name} on {gpus:,} x {' or '.join(devices)} ({topology.name})")


def degrees(workload: Workload, replicas: int) -> str:
    parallel = workload.parallel
    sizes = [
        f"tp{parallel.tensor}",
        *[f"cp{parallel.context}"] * (parallel.context > 1),
        *[f"ep{parallel.expert}"] * (parallel.expert > 1),
        *[f"etp{workload.expert_tensor}"] * (workload.expert_tensor != parallel.tensor),
        f"pp{parallel.pipeline}",
        f"dp{replicas}",
    ]
    return " ".join(sizes)


def layout(result: Result) -> str:
    """How the job is split, as in "tp4 cp2 pp4 dp2, interleaved 1F1B, 5 chunks, 64 microbatches"."""
    workload, parallel = result.workload, result.workload.parallel
    phrases = [degrees(workload, result.data_parallel)]
    chunks = len(Job(workload, result.gpus).stages) // parallel.pipeline
    if parallel.pipeline * chunks > 1:
        schedule = workload.pipeline.schedule
        phrases.append(_SCHEDULES["interleaved" if schedule == "1f1b" and chunks > 1 else schedule])
    if chunks > 1:
        phrases.append(f"{chunks} chunks")
    return ", ".join([*phrases, counted(result.microbatches, "microbatch", "microbatches")])


def fullest_stage(result: Result) -> tuple[int, StageResult]:
    return max(
        enumerate(result.stages), key=lambda numbered: numbered[1].required_gib - numbered[1].capacity_gib
    )


def shortfall(result: Result) -> str:
    """Of a job that does not fit, where and by how much."""
    number, stage = fullest_stage(result)
    needed, capacity = stage.required_gib, result.capacity_gib
    excess = f"{needed - capacity:,.1f}" if needed - capacity >= 1 else figure(needed - capacity, digits=2)
    return f"stage {number} needs {needed:,.1f} GiB, {excess} GiB more than a GPU's {capacity:,.1f}"
