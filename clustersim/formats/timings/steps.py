"""Measured training steps, as a JSON object on each line or in a Megatron log."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clustersim.formats.loading import load_workload, preset_files
from clustersim.formats.megatron import workload_from_args
from clustersim.formats.timings.records import Origin, StepTiming
from clustersim.spec.errors import InputError, blaming, require
from clustersim.spec.fields import whole_number
from clustersim.spec.job import Job
from clustersim.spec.units import TIME
from clustersim.spec.workload import Workload

Only = Mapping[str, str | Sequence[str]]

_EXAMPLE = '{"workload": "job.args", "gpus": 64, "step_time_s": 12.3}'


def read_steps(text: str, file: str, only: Only) -> list[StepTiming]:
    """The runs that have, for each key of `only`, one of its values."""
    lines = enumerate(text.split("\n"), start=1)
    runs = {number: _object(line, number) for number, line in lines if line.strip()[:1] not in ("", "#")}
    for key, values in only.items():
        wanted = [values] if isinstance(values, str) else values
        present = dict.fromkeys(str(run[key]) for run in runs.values() if key in run)
        for value in wanted:
            hint = f"use one of {', '.join(present)}" if present else "none has that key"
            require(value in present, "only", f"no run has {key}={value}; {hint}")
        runs = {number: run for number, run in runs.items() if str(run.get(key)) in wanted}
    timings = []
    for number, run in runs.items():
        try:
            timings.append(_timing(run, Origin(file, number)))
        except InputError as error:
            raise InputError(f"line {number}", str(error), file) from None
    return timings


def logged_step(file: str, warnings: list[str]) -> StepTiming:
    from clustersim.formats.megatron.log import read_log  # every command imports this module

    log = read_log(Path(file))
    if (seconds := log.step_time_s) is None:
        raise InputError("", "has no iteration line after warm-up; give a log with two or more", file)
    with blaming(file):
        workload = log.workload()
        Job(workload, log.gpus)
    warnings += (f"{file}: {warning}" for warning in workload.warnings)
    return StepTiming(workload, log.gpus, seconds, origin=Origin(file, log.line))


def _object(line: str, number: int) -> dict[str, Any]:
    try:
        run = json.loads(line)
    except (ValueError, RecursionError):
        run = None
    if not isinstance(run, dict):
        raise InputError(f"line {number}", f"is not a JSON object; write each run on one line, as {_EXAMPLE}")
    return run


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
    workload = _workload(run, Path(origin.file).parent)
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
