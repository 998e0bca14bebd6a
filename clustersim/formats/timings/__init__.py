"""Measurements to calibrate on: kernels, collectives and whole steps. A file's content tells its kind."""

import re
from collections.abc import Iterable
from pathlib import Path

from clustersim.formats.megatron.files import is_log
from clustersim.formats.text import read_text
from clustersim.formats.timings import collectives, kernels
from clustersim.formats.timings.collectives import collective_timing
from clustersim.formats.timings.kernels import kernel_csv, kernel_timing, unread_columns
from clustersim.formats.timings.records import (
    CollectiveTiming,
    KernelTiming,
    StepTiming,
    Timings,
    read_records,
)
from clustersim.formats.timings.steps import Only, logged_step, read_steps
from clustersim.spec.errors import blaming, require

__all__ = ["CollectiveTiming", "KernelTiming", "StepTiming", "Timings", "kernel_csv", "read_timings"]


_STARTS_AS_JSON = re.compile(r"(?:\s*#.*\n)*\s*(?:\{|\[\s*\{)")


def read_timings(files: Iterable[str | Path], device: str | None = None, only: Only | None = None) -> Timings:
    """`device` picks among a CSV file's devices, and `only` among measured steps, as in {"set": "b200"}."""
    timings = Timings()
    for file in dict.fromkeys(map(str, files)):
        if is_log(Path(file)):
            timings.steps.append(logged_step(file, timings.warnings))
            continue
        text = re.sub(r"\r\n?", "\n", read_text(Path(file)))
        with blaming(file):
            if collectives.HEADER.search(text):
                timings.collectives += collectives.read_log(text, file, timings.warnings)
            elif _STARTS_AS_JSON.match(text):
                timings.steps += read_steps(text, file, only or {})
            else:
                _read_table(text, file, device, timings)
    origins = [each.origin for each in timings.kernels] + [each.origin for each in timings.collectives]
    require(not device or any(each.device for each in origins), "device", "no file names one; leave it out")
    require(not only or timings.steps, "only", "picks among measured steps, and none were given")
    return timings


def _read_table(text: str, file: str, device: str | None, timings: Timings) -> None:
    columns, records = read_records(text, file, device)
    if "op" in columns:
        timings.collectives += map(collective_timing, records)
        return
    if "measured_tflops" in columns:
        found, reason = list(kernels.attention_charts(records)), "their libraries are not modelled"
    elif "shape" in columns:
        found, reason = list(kernels.training_kernels(records)), "they are so short as to time the host"
    elif "measured_latency_ms" in columns:
        found, reason = list(kernels.gemm_bursts(records)), ""
    else:
        found, reason = list(map(kernel_timing, records)), ""
        timings.warnings += (f"{file}: {warning}" for warning in unread_columns(columns))
    require(found, "", f"has no timings that can be used, because {reason}")
    if dropped := len(records) - len(found):
        timings.warnings.append(f"{file}: {dropped} timings were left out, because {reason}")
    timings.kernels += found
