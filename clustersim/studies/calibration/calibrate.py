"""`calibrate`: from a topology and files of timings to a topology that predicts them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clustersim.formats.conversion import spelled
from clustersim.formats.text import user_path
from clustersim.formats.timings import KernelTiming, StepTiming, Timings, read_timings
from clustersim.formats.timings.kernels import kind_of
from clustersim.formats.timings.records import Origin
from clustersim.formats.timings.steps import Only
from clustersim.formats.trace_files import is_trace
from clustersim.hardware.kernels import library_of
from clustersim.hardware.network import Floats
from clustersim.ops.kernels import Attention, Gemm, Kernel, shape_fields, shape_of, single_call
from clustersim.result.assumptions import describe_trust
from clustersim.result.result import SCHEMA_VERSION
from clustersim.result.uncertainty import basis_of, traits
from clustersim.spec.errors import blaming, require
from clustersim.spec.measured import Evidence, Measured, Part, Spread
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.calibration.fitting import Fit, value_of, with_values
from clustersim.studies.calibration.parts import fit_stage, stages
from clustersim.studies.calibration.steps import Progress, choose_parameters, fit_steps, too_slow
from clustersim.studies.calibration.traces import add_traces

_FOUR_IN_FIVE = 1.28  # standard deviations
_LEAST_SPREAD = 0.02  # half of the median gap between releases of one job, in the published runs
_STEPS = "whole steps"
_POOR_FIT = 0.2
_RATES = (".efficiency", "gemm_efficiency", "memory_efficiency", "sustained_share")
_COLLAPSE = 0.6  # of such a rate's starting value. Assumed
_MOST_JOBS = 61  # what a process pool allows on every platform
_FILES_NAMED = 3


@dataclass(frozen=True)
class Change:
    key: str
    before: float
    after: float


@dataclass(frozen=True)
class FitResult:
    """One kind of timing. An error is the mean of |predicted / measured - 1|."""

    name: str
    timings: int
    error_before: float
    error_fitted: float
    error_left_out: float | None  # on timings that the fit did not see; None if none could be spared
    worst_left_out: float | None
    changes: tuple[Change, ...]
    unseen: tuple[str, ...]  # parameters that no timing depends on, and which were left alone


@dataclass(frozen=True)
class CalibrationResult:
    """A calibrated topology. `to_dict` gives what `clustersim calibrate --json` prints."""

    topology: Topology
    fits: tuple[FitResult, ...]
    warnings: tuple[str, ...]

    @property
    def measured_shapes(self) -> int:
        measured = self.topology.device.measured
        return len(measured.seconds) if measured else 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "topology": self.topology.name,
            "fits": [asdict(fit) for fit in self.fits],
            "measured_shapes": self.measured_shapes,
            "trust": describe_trust(self.topology),
            "warnings": list(self.warnings),
        }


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
    workload: Workload | None = None,
) -> CalibrationResult:
    """Fit a topology to kernel timings, nccl-tests logs, collective timings, measured steps and traces.

    `device` picks among a CSV file's devices, and `only` among the steps, as in `{"set": "b200"}`. `fit`
    narrows the parameters that steps may move; without it, steps too slow for healthy hardware are left out.
    With `shapes`, timed kernels keep their measured time. Steps are simulated in `jobs` processes. `workload`
    is the job that the traces are of, to fit its step too.
    """
    require(1 <= jobs <= _MOST_JOBS, "jobs", f"must be from 1 to {_MOST_JOBS}, not {jobs}")
    choose_parameters(fit)
    names = list(dict.fromkeys(map(str, [files] if isinstance(files, str | Path) else files)))
    traces = [name for name in names if is_trace(user_path(name))]
    require(traces or not workload, "workload", "names the job of some traces, and none were given")
    timings = read_timings([name for name in names if name not in traces], device, only)
    for name in traces:
        progress(f"reading {name}")
        add_traces(timings, name, workload)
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
        warnings += _warnings(stage.name, found)
        warnings += _collapses(stage.name, topology, found)
        settled.update(found.values)
        origins = [timing.origin for timing in stage.timings]
        topology = _with_evidence(with_values(topology, found.values), stage.part, stage.name, origins, found)
    if shapes:
        topology = _with_shapes(topology, timings.kernels)

    slow = too_slow(topology, runs, jobs, progress) if runs else {}
    if slow:
        warnings.append(
            _slow_runs(topology, [(runs[each], ratio) for each, ratio in slow.items()], bool(fit))
        )
    if slow and not fit:
        runs = [run for number, run in enumerate(runs) if number not in slow]
        if not runs:
            errors = np.array(list(slow.values())) - 1
            results.append(_summary(_STEPS, topology, Fit({}, errors, errors, None, (), ())))
    if runs:
        before_steps = topology
        found = fit_steps(topology, runs, fit, jobs, progress)
        results.append(_summary(_STEPS, topology, found))
        warnings += _warnings(_STEPS, found)
        warnings += (f"{key} was not fitted: none of the steps depends on it" for key in found.unseen if fit)
        topology = with_values(topology, found.values)
        if found.values:
            spreads = _spreads(before_steps, runs, found)
            topology = _with_evidence(topology, "steps", _STEPS, [run.origin for run in runs], found)
            topology = with_values(topology, {"calibration.steps.spreads": spreads})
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


def _warnings(name: str, found: Fit) -> Iterator[str]:
    if found.left_out is None:
        needed = "runs of a second model" if name == _STEPS else "more shapes"
        yield f"{name}: nothing could be left out to check the fit on; give {needed}"
    if _mean(found.after) > _POOR_FIT:
        stopped = f" ({', '.join(found.at_limit)} can go no further)" if found.at_limit else ""
        yield (
            f"{name}: still {_mean(found.after):.0%} off{stopped}; "
            "check the timings' units, and the topology's peaks and link rates"
        )


def _slow_runs(topology: Topology, slow: list[tuple[StepTiming, float]], is_fitted: bool) -> str:
    named = [f"{run.origin} takes {1 / ratio - 1:.0%} longer than predicted" for run, ratio in slow]
    listed = "; ".join(named[:_FILES_NAMED]) + (f"; {len(named)} runs in all" if named[_FILES_NAMED:] else "")
    outcome = (
        "--fit made the fit absorb that, so every later prediction inherits it"
        if is_fitted
        else "Such runs were left out of the fit; if the cluster is sound, say what may move, as with "
        "--fit sustained_share"
    )
    return (
        f"{listed}, which is slower than a healthy {topology.name} can explain. Look for a slow GPU or NIC "
        f"(`clustersim diagnose`), a wait for data, or a setting that is not modelled. {outcome}"
    )


def _collapses(name: str, start: Topology, found: Fit) -> Iterator[str]:
    """Timings of a part show its real speed, so the fit stands, but the part may be faulty."""
    for key, value in found.values.items():
        before = value_of(start, key)
        if key.endswith(_RATES) and value < _COLLAPSE * before:
            yield (
                f"{name}: {key} fell from {before:g} to {value:g}, which is unusually slow; check the "
                "topology's nominal rates and the health of what was timed, or every prediction inherits it"
            )


def _mean(errors: Floats) -> float:
    return float(abs(errors).mean())


def _with_evidence(
    topology: Topology, part: Part, name: str, origins: Sequence[Origin], found: Fit
) -> Topology:
    """Record what a part was fitted to. Earlier data of other kinds stays, if the hardware is the same."""
    files = list(dict.fromkeys(Path(each.file).name for each in origins))
    listed = ", ".join(files[:_FILES_NAMED]) + (", ..." if len(files) > _FILES_NAMED else "")
    device = f" of {origins[0].device}" if origins[0].device else ""
    entry = f"{name} ({len(origins):,}{device} in {listed})"

    hardware, old = topology.hardware(part), getattr(topology.calibration, part)
    kept = old.data if old and old.hardware == hardware else ()
    data = (*(each for each in kept if not each.startswith(f"{name} (")), entry)
    fitted = [each for each in (old.fitted if kept else ()) if each.partition("=")[0] not in found.values]
    fitted += [f"{key}={spelled(key, value)}" for key, value in found.values.items()]
    evidence = Evidence(data=data, hardware=hardware, fitted=tuple(fitted))
    changes: dict[str, Evidence | None] = {f"calibration.{part}": evidence}
    if part not in ("steps", "collectives"):
        changes["calibration.steps"] = None  # whole steps were matched with the kernels as they were
    return with_values(topology, changes)


def _spreads(before: Topology, runs: Sequence[StepTiming], found: Fit) -> tuple[Spread, ...]:
    """Earlier records of this device, and one for these runs. What was expected counts as one more run."""
    errors = found.after if found.left_out is None else found.left_out
    expected = max(basis_of(run.workload, before).within for run in runs)
    squares = _FOUR_IN_FIVE**2 * float((errors**2).sum()) + expected**2
    within = min(3.0, max(_LEAST_SPREAD, (squares / (len(runs) + 1)) ** 0.5))
    covers = tuple(dict.fromkeys(name for run in runs for name in traits(run.workload)))
    old = before.calibration.steps
    earlier = old.spreads if old and old.hardware == before.hardware("steps") else ()
    return (*earlier, Spread(within=round(within, 3), covers=covers))


def _with_shapes(topology: Topology, timings: Sequence[KernelTiming]) -> Topology:
    """Add the sustained timings to the device's table. A shape that was timed again takes the median."""
    samples: dict[Kernel, list[float]] = defaultdict(list)
    for timing in timings:
        if timing.sustained and len(timing.kernels) == 1:
            kernel = timing.kernels[0]
            samples[_one_call(topology, kernel)].append(timing.seconds / kernel.calls)
    if not samples:
        return topology

    table: dict[str, Any] = (topology.device.measured or Measured()).model_dump()
    for kernel, seconds in samples.items():
        shape = dict(zip(shape_fields(type(kernel)), shape_of(kernel), strict=True))
        others = [row for row in table[kind_of(kernel)] if row | shape != row]
        table[kind_of(kernel)] = [*others, shape | {"time": float(f"{np.median(seconds):.5g}")}]
    measured = Measured.from_dict(table | {"hardware": topology.hardware("gemm")})
    return with_values(topology, {"device.measured": measured})


def _one_call(topology: Topology, kernel: Kernel) -> Kernel:
    if isinstance(kernel, Attention):
        kernel = kernel._replace(library=library_of(topology.device, kernel))
    return single_call(kernel)._replace(name="")
