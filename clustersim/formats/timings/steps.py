"""Measured training steps, as JSON objects or in a Megatron log."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from clustersim.formats.documents import distinct_keys
from clustersim.formats.loading import load_workload, preset_files
from clustersim.formats.megatron import workload_from_args
from clustersim.formats.text import user_path
from clustersim.formats.timings.records import Origin, StepTiming
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.fields import whole_number
from clustersim.spec.job import Job
from clustersim.spec.units import TIME
from clustersim.spec.workload import Workload

Only = Mapping[str, str | Sequence[str]]

_EXAMPLE = '{"workload": "job.args", "gpus": 64, "step_time_s": 12.3}'
_BETWEEN_RUNS = re.compile(r"(?:[\s,\[\]]|#.*|//.*)*")


def read_steps(text: str, file: str, only: Only, warnings: list[str]) -> list[StepTiming]:
    """The runs that have, for each key of `only`, one of its values."""
    runs = dict(_objects(text))
    for key, values in only.items():
        wanted = [values] if isinstance(values, str) else values
        present = dict.fromkeys(str(run[key]) for run in runs.values() if key in run)
        for value in wanted:
            hint = f"use one of {', '.join(present)}" if present else "none has that key"
            require(value in present, "only", f"no run has {key}={value}; {hint}")
        runs = {number: run for number, run in runs.items() if str(run.get(key)) in wanted}
    keys = dict.fromkeys(key for run in runs.values() for key in run)
    unused = [each for each in ("model", "topology") if each not in keys]
    for key in keys:
        if key not in only and (meant := get_close_matches(key.lower(), unused, n=1, cutoff=0.8)):
            warnings.append(f"{file}: the key {key} was not read; did you mean {meant[0]}?")
    timings = []
    for (number, _), run in runs.items():
        try:
            timings.append(_timing(run, Origin(file, number)))
        except InputError as error:
            raise InputError(f"line {number}", str(error), file) from None
    return timings


def logged_step(file: str, warnings: list[str]) -> StepTiming:
    from clustersim.formats.megatron.log import read_log  # every command imports this module

    log = read_log(user_path(file))
    if (seconds := log.step_time_s) is None:
        raise InputError("", "has no iteration line after warm-up; give a log with two or more", file)
    with blaming(file):
        workload = log.workload()
        Job(workload, log.gpus)
    warnings += (f"{file}: {warning}" for warning in workload.warnings)
    return StepTiming(workload, log.gpus, seconds, origin=Origin(file, log.line))


def _objects(text: str) -> Iterator[tuple[tuple[int, int], dict[str, Any]]]:
    """Each run by its line and offset, whether the runs are on lines of their own or in one JSON array."""
    decoder, line, end = json.JSONDecoder(object_pairs_hook=distinct_keys), 1, 0
    previous = 0
    while (start := _BETWEEN_RUNS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, previous = line + text.count("\n", previous, start), start
        try:
            run, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            run = None
        except InputError as error:
            raise InputError(f"line {line}", str(error)) from None
        if not isinstance(run, dict):
            raise InputError(f"line {line}", f"is not a JSON object; write each run like {_EXAMPLE}")
        yield (line, start), run


def _timing(run: dict[str, Any], origin: Origin) -> StepTiming:
    for key in ("gpus", "step_time_s"):
        require(run.get(key) is not None, key, f"is required, as in {_EXAMPLE}")
    try:
        gpus = whole_number(run["gpus"])
    except ValueError as failure:
        raise InputError("gpus", str(failure)) from None
    try:
        seconds = TIME.parse(run["step_time_s"])
    except ValueError:
        seconds = math.nan
    require(seconds > 0, "step_time_s", f"must be seconds above 0, not {str(run['step_time_s'])[:40]}")
    workload = _workload(run, user_path(origin.file).parent)
    Job(workload, gpus)  # refuses a layout that these GPUs cannot hold, before anything is simulated
    model, topology = (None if run.get(key) is None else str(run[key]) for key in ("model", "topology"))
    return StepTiming(workload, gpus, seconds, model, topology, origin)


def _workload(run: dict[str, Any], folder: Path) -> Workload:
    args, name = run.get("args"), run.get("workload")
    if isinstance(args, str) and name is None:
        with blaming("args"):
            return workload_from_args(args)
    if isinstance(name, str) and args is None:
        return load_workload(name if name in preset_files("workloads") or name[:1] == "~" else folder / name)
    raise InputError("", "needs either args (Megatron's, as one string) or workload (a preset or a file)")
