"""`calibrate`: from a topology and files of timings to a topology that predicts them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from clustersim.formats.timings import StepTiming, Timings, read_timings
from clustersim.formats.timings.steps import Only
from clustersim.hardware.network import Floats
from clustersim.ops.kernels import Gemm
from clustersim.spec.errors import blaming, require
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.fitting import Fit
from clustersim.studies.calibration.outcome import CalibrationResult, Change, FitResult
from clustersim.studies.calibration.parameters import value_of, with_values
from clustersim.studies.calibration.parts import fit_stage, stages
from clustersim.studies.calibration.record import with_evidence, with_shapes
from clustersim.studies.calibration.simulator import Progress
from clustersim.studies.calibration.steps import choose_parameters, fit_steps

_STEPS = "whole steps"
_POOR_FIT = 0.2
_MOST_JOBS = 61  # what a process pool allows on every platform


def calibrate(
    topology: Topology,
    files: str | Path | Iterable[str | Path],
    *,
    device: str | None = None,
    only: Only | None = None,
    fit: Sequence[str] = (),
    shapes: bool = True,
    jobs: int = 1,
    progress: Progress = lambda message: None,
) -> CalibrationResult:
    """Fit a topology to kernel timings, nccl-tests logs, collective timings and measured steps.

    `device` picks among a CSV file's devices, and `only` among the steps, as in `{"set": "b200"}`. `fit`
    narrows the parameters that steps may move. With `shapes`, timed kernels keep their measured time.
    Steps are simulated in `jobs` processes.
    """
    require(1 <= jobs <= _MOST_JOBS, "jobs", f"must be from 1 to {_MOST_JOBS}, not {jobs}")
    choose_parameters(fit)
    timings = read_timings([files] if isinstance(files, str | Path) else files, device, only)
    _check(topology, timings, fit)
    warnings, results = timings.warnings, []
    runs = _runs_for(topology, timings.steps, bool(only), warnings)

    start = topology
    settled: set[str] = set()
    for stage in stages(start, timings):
        progress(f"fitting {stage.name}")
        found = fit_stage(topology, stage, settled)
        found = found._replace(before=np.expm1(stage.errors(start, stage.timings)))
        results.append(_summary(stage.name, topology, found))
        warnings += _doubts(stage.name, found)
        settled.update(found.values)
        origins = [timing.origin for timing in stage.timings]
        topology = with_evidence(with_values(topology, found.values), stage.part, stage.name, origins)
    if shapes:
        topology = with_shapes(topology, timings.kernels)

    if runs:
        found = fit_steps(topology, runs, fit, jobs, progress)
        results.append(_summary(_STEPS, topology, found))
        warnings += _doubts(_STEPS, found)
        warnings += (f"{key} was not fitted: none of the steps depends on it" for key in found.unseen if fit)
        topology = with_values(topology, found.values)
        if found.values:
            topology = with_evidence(topology, "steps", _STEPS, [run.origin for run in runs])
    return CalibrationResult(Topology.from_dict(topology.model_dump()), tuple(results), tuple(warnings))


def _check(topology: Topology, timings: Timings, fit: Sequence[str]) -> None:
    require(timings.kernels or timings.collectives or timings.steps, "files", "give at least one")
    require(timings.steps or not fit, "fit", "chooses what measured steps may move, and none were given")
    for timing in timings.kernels:
        in_fp8 = any(isinstance(each, Gemm) and each.dtype == "fp8" for each in timing.kernels)
        with blaming(str(timing.origin)):
            require(
                topology.device.fp8 or not in_fp8,
                "dtype",
                f"the {topology.device.name} has no FP8; set device.fp8 in the topology",
            )


def _runs_for(
    topology: Topology, runs: list[StepTiming], picked: bool, warnings: list[str]
) -> list[StepTiming]:
    """Of runs from several clusters, those on this one, unless the user picked some."""
    names = list(dict.fromkeys(run.topology for run in runs if run.topology))
    if len(names) == 1 and names != [topology.name]:
        warnings.append(f"the steps were measured on {names[0]}, and are fitted as if on {topology.name}")
    if len(names) > 1 and not picked:
        require(
            topology.name in names,
            "only",
            f"the steps are from {', '.join(names)}; pick some, as with topology={names[0]}",
        )
        kept = [run for run in runs if run.topology in (None, topology.name)]
        warnings.append(f"{len(runs) - len(kept)} steps from other topologies were left out")
        runs = kept
    warnings += dict.fromkeys(warning for run in runs for warning in run.workload.warnings)
    return runs


def _summary(name: str, start: Topology, found: Fit) -> FitResult:
    left_out = found.left_out
    return FitResult(
        name,
        len(found.after),
        error_before=_mean(found.before),
        error_fitted=_mean(found.after),
        error_left_out=None if left_out is None else _mean(left_out),
        worst_left_out=None if left_out is None else float(abs(left_out).max()),
        changes=tuple(Change(key, value_of(start, key), value) for key, value in found.values.items()),
        unseen=found.unseen,
    )


def _doubts(name: str, found: Fit) -> Iterator[str]:
    if found.left_out is None:
        needed = "runs of a second model" if name == _STEPS else "more shapes"
        yield f"{name}: nothing could be left out to check the fit on; give {needed}"
    if _mean(found.after) > _POOR_FIT:
        stopped = f" ({', '.join(found.at_limit)} can go no further)" if found.at_limit else ""
        yield (
            f"{name}: still {_mean(found.after):.0%} off{stopped}; "
            "check the timings' units, and the topology's peaks and link rates"
        )


def _mean(errors: Floats) -> float:
    return float(abs(errors).mean())
