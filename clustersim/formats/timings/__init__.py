"""Measurements to calibrate on: kernels, collectives and whole steps. A file's content tells its kind."""

import re
from collections.abc import Iterable
from pathlib import Path

from clustersim.formats.megatron.files import is_log
from clustersim.formats.text import read_text, user_path
from clustersim.formats.timings import collectives, kernels
from clustersim.formats.timings.collectives import collective_timing
from clustersim.formats.timings.kernels import kernel_csv, kernel_timing
from clustersim.formats.timings.records import (
    TIME_TITLES,
    CollectiveTiming,
    KernelTiming,
    StepTiming,
    Timings,
    read_records,
)
from clustersim.formats.timings.steps import Only, logged_step, read_steps
from clustersim.spec.errors import blaming, did_you_mean, require

__all__ = ["CollectiveTiming", "KernelTiming", "StepTiming", "Timings", "kernel_csv", "read_timings"]


_STARTS_AS_JSON = re.compile(r"(?:\s*(?:#|//).*\n)*\s*(?:\{|\[\s*\{)")


def read_timings(files: Iterable[str | Path], device: str | None = None, only: Only | None = None) -> Timings:
    """`device` picks among a CSV file's devices, and `only` among measured steps, as in {"set": "b200"}."""
    timings = Timings()
    for file in dict.fromkeys(map(str, files)):
        if is_log(user_path(file)):
            timings.steps.append(logged_step(file, timings.warnings))
            continue
        text = re.sub(r"\r\n?", "\n", read_text(user_path(file)))
        with blaming(file):
            if collectives.HEADER.search(text):
                timings.collectives += collectives.read_log(text, file, timings.warnings)
            elif _STARTS_AS_JSON.match(text):
                timings.steps += read_steps(text, file, only or {}, timings.warnings)
            else:
                _read_table(text, file, device, timings)
    origins = [each.origin for each in timings.kernels] + [each.origin for each in timings.collectives]
    require(not device or any(each.device for each in origins), "device", "no file names one; leave it out")
    require(not only or timings.steps, "only", "picks among measured steps, and none were given")
    return timings


def _read_table(text: str, file: str, device: str | None, timings: Timings) -> None:
    """A layout is told by several of its columns, since any one could be an extra column of another."""
    columns, records = read_records(text, file, device, timings.warnings)
    known: Iterable[str]
    found, reason = None, ""
    if "op" in columns and not {"kernel", "m"} <= columns and ("gpus" in columns or "kernel" not in columns):
        timings.collectives += map(collective_timing, records)
        known = ("op", "gpus", "nodes", "bytes")
    elif {"measured_tflops", "passes"} <= columns:
        found, reason = list(kernels.attention_charts(records)), "their libraries are not modelled"
        known = ("kernel", "passes", "causal", "head_dim", "seq", "measured_tflops")
    elif "shape" in columns and not any(each.cells.keys() & {"m", "queries", "bytes"} for each in records):
        found, reason = list(kernels.training_kernels(records)), "they are so short as to time the host"
        known = ("kernel", "shape")
    elif "measured_latency_ms" in columns and not {"kernel", "dtype"} <= columns:
        found, known = list(kernels.gemm_bursts(records)), ("m", "n", "k")
    else:
        found, known = list(map(kernel_timing, records)), kernels.COLUMNS

    # A misspelt column would otherwise take its default without a word.
    for column in sorted(columns - {*known, *TIME_TITLES, "device", ""}):
        timings.warnings.append(f"{file}: the column {column} was not read; {did_you_mean(column, known)}")
    if found is not None:
        require(found, "", f"has no timings that can be used, because {reason}")
        if dropped := len(records) - len(found):
            timings.warnings.append(f"{file}: {dropped} timings were left out, because {reason}")
        timings.kernels += found
