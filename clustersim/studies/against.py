"""`run --against`: a prediction beside the traces of the real job, part by part."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from clustersim.formats.profiles import Rows
from clustersim.ops.collectives import HOST_KINDS, Collective
from clustersim.ops.kernels import Attention, Gemm
from clustersim.result.rank import RankResult
from clustersim.result.result import SCHEMA_VERSION, Result
from clustersim.result.timeline import figures_of
from clustersim.spec.errors import require
from clustersim.studies.diagnosis.causes import FAULTS, CauseName
from clustersim.studies.diagnosis.diagnose import Diagnosis, diagnose_traces
from clustersim.studies.recording.reading import read_traces
from clustersim.studies.recording.recording import HOST, KERNELS, MAIN, NONE, Recording, Work
from clustersim.studies.workers import Progress

Verdict = Literal["agrees", "sick", "model-wrong", "unknown"]

_KERNELS = {
    Work.GEMM: "GEMM kernels",
    Work.ATTENTION: "attention kernels",
    Work.OTHER_KERNEL: "other kernels",
}
_PASSES, _COPIES, _UNKNOWN = "passes and optimizer", "copies to and from the host", "other transfers"
_FOR_HOST, _FOR_OTHERS = "idle, waiting for the host", "idle, waiting for transfers or peers"
_IN_PASSES = ("tensor", "context", "expert")  # a table has no rows for these transfers


@dataclass(frozen=True)
class Part:
    """Seconds in a step, as a mean over the traced ranks. A transfer's leave out the wait for its members."""

    name: str
    measured_s: float
    predicted_s: float


@dataclass(frozen=True)
class Against:
    """`to_dict` has what `clustersim run --against` adds to the JSON, under `against`."""

    measured_step_time_s: float
    predicted_step_time_s: float
    parts: tuple[Part, ...]  # largest gap first
    verdict: Verdict
    cause: CauseName | None  # in the traces, and not in the prediction
    explanation: str
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        figures = figures_of(self)
        return {"schema_version": SCHEMA_VERSION, "warnings": figures.pop("warnings"), "against": figures}


def against(result: Result, traces: str | Path, *, progress: Progress | None = None) -> Against:
    """Compare a simulated step with traces of the same job, and say whether a gap is the job's or the
    model's.

    `traces` and `progress` are as in `replay`.
    """
    require(
        isinstance(result, Result), "against", f"takes what simulate returns, not a {type(result).__name__}"
    )
    read = read_traces(traces, progress)
    read.require_gpus(result.gpus)
    recording, diagnosis = read.recording, diagnose_traces(read)
    measured, predicted = _measured(recording), Counter[str]()
    for rank, count in Counter(result.rank(each.rank) for each in recording.workers).items():
        for name, seconds in _predicted(rank, result.step_time_s, recording.is_table).items():
            predicted[name] += seconds * count / len(recording.workers)  # type: ignore[assignment]
    parts = [Part(name, measured.get(name, 0.0), predicted[name] or 0.0) for name in measured | predicted]
    parts = [each for each in parts if each.measured_s or each.predicted_s]
    parts.sort(key=lambda each: -abs(each.predicted_s - each.measured_s))
    device = result.topology.device
    others = {each.model or "a GPU" for each in read.profiles.values() if each.sms not in (0, device.sms)}
    mismatches = (f"the traces are of {each}, but the topology has {device.name}" for each in sorted(others))
    return Against(
        recording.measured_step_time_s,
        result.step_time_s,
        tuple(parts),
        *_judge(result, recording, diagnosis, parts),
        (*mismatches, *diagnosis.warnings),
    )


def _transfer_name(kind: str | None) -> str:
    return _COPIES if kind in HOST_KINDS else "send_recv" if kind == "shift" else kind or _UNKNOWN


def _measured(recording: Recording) -> dict[str, float]:
    ops, per_step = recording.ops, 1 / (len(recording.workers) * recording.steps)
    spans, counted = ops["end"] - ops["start"], ops["step"] != NONE
    kernels = {_PASSES: KERNELS} if recording.is_table else {name: (work,) for work, name in _KERNELS.items()}
    seconds = {name: spans[counted & recording.doing(*works)].sum() for name, works in kernels.items()}
    seconds[_COPIES] = spans[counted & recording.doing(Work.HOST_COPY)].sum()
    kinds = np.array([*(_transfer_name(each.kind) for each in recording.transfers), _UNKNOWN])[
        ops["transfer"]
    ]
    is_transfer = counted & recording.doing(Work.TRANSFER)
    seconds |= {str(kind): ops["seconds"][is_transfer & (kinds == kind)].sum() for kind in np.unique(kinds)}

    for_host = 0.0 if recording.is_table else _waiting_for_host(recording)
    seconds[_FOR_HOST] = for_host + spans[counted & recording.doing(Work.HOST) & (ops["lane"] == MAIN)].sum()
    busy = spans[counted & (ops["lane"] == MAIN) & recording.doing(*KERNELS)].sum()
    found = {name: float(total * per_step) for name, total in seconds.items()}
    return found | {
        _FOR_OTHERS: max(recording.measured_step_time_s - float(busy * per_step) - found[_FOR_HOST], 0.0)
    }


def _waiting_for_host(recording: Recording) -> float:
    """Seconds, over all ranks and steps, in which the host works and the main stream is empty for want of a
    launch. The host's own wait in a sync is not its work."""
    ops, (before, after) = recording.ops, recording.follows.T
    is_host, opens = ops["lane"] == HOST, recording.step_spans(ops["end"])[:, 0]
    launched, asked, awaited = np.zeros((3, len(ops)))
    launches, waits = is_host[before], ~is_host[before] & ~is_host[after]
    launched[after[launches]] = ops["end"][before[launches]]
    np.maximum.at(asked, after[waits], launched[before[waits]])
    np.maximum.at(awaited, after[waits], ops["end"][before[waits]])

    def latest(times: Rows, rows: Rows) -> Rows:
        """In each step."""
        np.maximum.at(found := opens.copy(), ops["step"][rows], times[rows])
        return found

    total = 0.0
    for own in np.split(np.arange(len(ops)), np.flatnonzero(np.diff(ops["worker"])) + 1):
        host, counted = ops[own[is_host[own]]], own[ops["step"][own] != NONE]
        gpu, main = counted[~is_host[counted]], counted[ops["lane"][counted] == MAIN]
        free = np.maximum(np.r_[0, ops["end"][main]][:-1], opens[ops["step"][main]])
        gaps = [
            (free, asked[main]),  # until a transfer that it needs is launched
            (np.maximum(free, awaited[main]), launched[main]),
            (latest(ops["end"], main), latest(launched, gpu)),  # these two end a step
            (latest(ops["end"], gpu), latest(ops["end"], counted)),
        ]
        worked = np.cumsum(host["seconds"])
        times, sums = np.c_[host["start"], host["end"]], np.c_[worked - host["seconds"], worked]
        total += np.diff(np.interp(np.hstack(gaps), times.ravel(), sums.ravel()), axis=0).clip(0).sum()
    return total


def _predicted(rank: RankResult, step_s: float, as_table: bool) -> dict[str, float]:
    parts = dict.fromkeys((_FOR_HOST, _PASSES), 0.0)
    for state, op, _, _, seconds in rank.totals:
        in_passes = as_table and isinstance(op, Collective) and op.axis in _IN_PASSES
        if as_table and (state in ("compute", "host") or (state == "exposed" and in_passes)):
            name = _PASSES
        elif state == "compute":
            name = _KERNELS[
                Work.GEMM
                if isinstance(op, Gemm)
                else Work.ATTENTION
                if isinstance(op, Attention)
                else Work.OTHER_KERNEL
            ]
        elif state == "transfer" and isinstance(op, Collective) and op.kind == "on_host":
            name = _FOR_HOST
        elif state == "transfer" and isinstance(op, Collective) and not in_passes:
            name = _transfer_name(op.kind)
        elif state == "host":
            name = _FOR_HOST
        else:
            continue
        parts[name] = parts.get(name, 0.0) + seconds
    return parts | {_FOR_OTHERS: step_s - parts[_FOR_HOST] - (parts[_PASSES] if as_table else rank.compute_s)}


def _judge(
    result: Result, recording: Recording, diagnosis: Diagnosis, parts: list[Part]
) -> tuple[Verdict, CauseName | None, str]:
    """Uneven work that the workload describes, as it does its stages, is in the prediction too."""
    workload, (low, high), measured = (
        result.workload,
        result.step_time_range_s,
        recording.measured_step_time_s,
    )
    described = {
        "uneven-stages": True,
        "uneven-sequences": bool(workload.batch.lengths),
        "uneven-routing": workload.routing != type(workload.routing)(),
        **dict.fromkeys(FAULTS, result.slowdown > 1),
    }
    # A cause counts if mending it would close much of the gap.
    gap = measured - result.step_time_s
    for each in diagnosis.causes if diagnosis.cause and gap > 0 else ():
        if not described[each.cause] and each.gain_s > gap / 3:
            left = measured - each.gain_s
            after = "within" if low <= left <= high else "still outside"
            explanation = (
                f"{each.evidence}. Mending that would gain {each.gain_s / measured:.0%}, which is {after} "
                "the predicted range"
            )
            return "sick", each.cause, explanation
    if low <= measured <= high:
        return (
            "agrees",
            None,
            "the measured step is within the predicted range, and no fault explains the gap",
        )
    largest = f"the largest gap is in {parts[0].name}"
    if gap > 0 and (len(recording.workers) < recording.world_size and not recording.is_table):
        return "unknown", None, f"{largest}, but an untraced rank may be slow; give every rank's trace"
    is_unchecked = (
        diagnosis.nics_compared < len(recording.workers)
        and len({each.place.host for each in recording.workers}) > 1
    )
    if gap > 0 and is_unchecked and parts[0].name not in (*_KERNELS.values(), _PASSES, _FOR_HOST):
        return (
            "unknown",
            None,
            f"{largest}, and the NICs have no peers to be checked by; run nccl-tests on each pair of hosts",
        )
    return (
        "model-wrong",
        None,
        f"no fault that was found explains it, and {largest}. Check the workload and the topology, or "
        "calibrate on these traces",
    )
