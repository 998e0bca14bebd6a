"""`diagnose`: compares the ranks of a traced job, and replays it without each cause of slowness."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clustersim.formats.profiles import Profile, Rows
from clustersim.result.timeline import plain
from clustersim.spec.errors import InputError
from clustersim.studies.diagnosis import suspects as find
from clustersim.studies.diagnosis import table_causes
from clustersim.studies.diagnosis.causes import FAULTS, CauseName, Mend, mended, mends_in_profiles, stages_of
from clustersim.studies.diagnosis.suspects import CommOp, Suspect, Transfer
from clustersim.studies.recording.from_profiles import USUAL_GPUS_PER_HOST, places_of
from clustersim.studies.recording.programs import poor_replay, rerun
from clustersim.studies.recording.reading import Traces, read_traces
from clustersim.studies.recording.recording import KERNELS, NONE, Place, Recording, Work, some
from clustersim.studies.workers import Progress

# The gain, as a share of the mended step, from which a cause counts. Some unevenness is in every job.
_LISTED = 0.01
_COUNTS: dict[CauseName, float] = {
    "slow-gpu": _LISTED,
    "slow-nic": _LISTED,
    "late-host": 0.05,
    "uneven-sequences": 0.05,
    "uneven-routing": 0.05,
    "uneven-stages": 0.10,
}
_UNEXPLAINED = 0.10


@dataclass(frozen=True)
class Cause:
    """What mending this alone would gain in each step. The gains of several causes need not add up."""

    cause: CauseName
    gain_s: float
    ranks: tuple[int, ...]
    stage: int | None
    evidence: str


class RankTimes(NamedTuple):
    """A rank's seconds in a step. `waiting_s` is in transfers, for their other members."""

    rank: int
    column: str  # its place in a heat map
    row: str
    compute_s: float
    transfer_s: float
    waiting_s: float


@dataclass(frozen=True)
class Diagnosis:
    """`to_dict` gives what `clustersim diagnose --json` prints. Times are None if it could not be
    replayed."""

    suspects: tuple[Suspect, ...]  # most likely first
    traced_ranks: int
    gpus_compared: int
    nics_compared: int
    warnings: tuple[str, ...]
    measured_step_time_s: float | None = None
    replayed_step_time_s: float | None = None
    ideal_step_time_s: float | None = None  # with every cause mended
    slowdown: float | None = None  # the replayed step over that
    cause: CauseName | None = None
    causes: tuple[Cause, ...] = ()  # largest first, with those too small to be the cause
    assumptions: tuple[str, ...] = ()
    by_rank: tuple[RankTimes, ...] = field(default=(), repr=False)

    def to_dict(self) -> dict[str, Any]:
        answer = plain(self)
        for each in (*answer["suspects"], *answer["causes"]):
            each["ranks"] = list(each["ranks"])
        return answer


class Findings(NamedTuple):
    """What comparing the ranks shows, before anything is replayed."""

    suspects: list[Suspect]
    gpus: int  # compared
    nics: int
    warnings: list[str]
    speeds: dict[int, float]  # of the GPUs in profiles, by rank


def diagnose(folder: str | Path, *, progress: Progress | None = None) -> Diagnosis:
    """Find what slows a job, and what mending each cause would gain.

    `folder` holds traces from PyTorch's profiler, or is one, or is a table of operations. `progress` is
    called with the number of files read, and the number in all.
    """
    return diagnose_traces(read_traces(folder, progress))


def diagnose_traces(traces: Traces) -> Diagnosis:
    found = compare_ranks(traces)
    warnings = [*traces.warnings, *found.warnings]
    try:
        recording = traces.recording
        replayed = rerun(recording, recording.ops["seconds"]).step_time_s
    except InputError as error:
        warnings.append(f"no cause was priced: {error}")
        return Diagnosis(
            _likeliest_first(found.suspects), len(traces.profiles), found.gpus, found.nics, tuple(warnings)
        )

    mends = find_mends(recording, found)
    steps = [rerun(recording, mended(recording, [each])).step_time_s for each in mends]
    if recording.is_table or len(mends) > 1:
        costs = table_causes.ideal_costs(recording) if recording.is_table else mended(recording, mends)
        ideal = rerun(recording, costs).step_time_s
    else:
        ideal = steps[0] if steps else replayed
    if not recording.is_table:  # evening work out can also lengthen a step
        ideal = min(ideal, *steps, replayed)
    elif min([replayed, *steps]) > (1 + _UNEXPLAINED) * ideal:
        left = mended(recording, mends)
        if (excess := rerun(recording, left).step_time_s / ideal - 1) > _UNEXPLAINED:
            where = table_causes.unexplained(recording, left)
            warnings.append(f"with every cause mended, the step is {excess:.0%} over the ideal; see {where}")
    priced = sorted(zip(mends, steps, strict=True), key=lambda each: each[1])

    def counts(mend: Mend, step_s: float, least: float) -> bool:
        """A part that is plainly slow counts even if the job hides it."""
        is_plain = mend.cause == "slow-gpu" or not set(mend.suspects).isdisjoint(found.suspects)
        return is_plain or replayed > (1 + least) * step_s

    counted = [mend for mend, step in priced if counts(mend, step, _COUNTS[mend.cause])]
    suspects = [each for mend in counted for each in mend.suspects]
    return Diagnosis(
        _likeliest_first(suspects),
        len(recording.workers),
        found.gpus,
        found.nics,
        (*warnings, *recording.warnings, *poor_replay(recording, replayed)),
        recording.measured_step_time_s,
        replayed,
        ideal,
        replayed / ideal,
        counted[0].cause if counted else None,
        tuple(
            Cause(mend.cause, max(replayed - step, 0.0), mend.ranks, mend.stage, mend.evidence)
            for mend, step in priced
            if counts(mend, step, _LISTED)
        ),
        recording.assumptions,
        tuple(_by_rank(recording)),
    )


def find_mends(recording: Recording, found: Findings) -> list[Mend]:
    return (
        table_causes.mends_in_table(recording)
        if recording.is_table
        else mends_in_profiles(recording, found.suspects, found.speeds)
    )


def faults_in(traces: Traces) -> tuple[list[Mend], list[str]]:
    """The mends of slow GPUs, NICs and hosts, and warnings of what could not be checked."""
    found = compare_ranks(traces)
    return [each for each in find_mends(traces.recording, found) if each.cause in FAULTS], found.warnings


def _likeliest_first(suspects: Sequence[Suspect]) -> tuple[Suspect, ...]:
    """A GPU's own kernels are direct evidence, and a NIC is only inferred."""
    return tuple(sorted(suspects, key=lambda each: (("gpu", "nic", "host").index(each.kind), each.speed)))


def compare_ranks(traces: Traces) -> Findings:
    if traces.table:
        compared, has_sends = table_causes.compared_workers(traces.table), stages_of(traces.table).max() > 0
        alone = ["with one replica, a slow GPU cannot be told from a heavy stage"] * (not compared)
        return Findings([], compared, compared * bool(has_sends), alone, {})
    return _compare_profiles(traces.profiles)


def _compare_profiles(profiles: Mapping[int, Profile]) -> Findings:
    places, guessed = places_of(profiles)
    gpus = find.gpu_speeds({rank: find.time_kernels(each) for rank, each in profiles.items()})
    calls = {rank: find.list_calls(each) for rank, each in profiles.items()}
    transfers = find.best_transfers(calls)
    ops = find.transfer_speeds(transfers, places)
    nic_suspects, unexplained = find.slow_nics(ops, places)
    nics = {rank for op in ops for rank in op.ranks}

    def warnings() -> Iterator[str]:
        if unchecked := sorted(profiles.keys() - gpus.keys()):
            yield f"GPUs not checked, as they share too few kernels with others: rank {some(unchecked)}"
        if not any(op.ranks for own in calls.values() for op in own):
            yield (
                "NICs not checked, as no kernel names its collective, size and process group; "
                "profile with a recent PyTorch 2 and record_shapes=True"
            )
        elif len({place.host for place in places.values()}) > 1 and (
            unchecked := sorted(profiles.keys() - nics)
        ):
            yield f"NICs not checked, as no other group makes like transfers: rank {some(unchecked)}"
            yield from _to_check_by_hand(transfers, places, set(unchecked))
        if guessed and nics:
            yield f"no hosts or devices are named, so each {USUAL_GPUS_PER_HOST} ranks count as a host"
        if among := sorted({rank for op in unexplained for rank in op.ranks}):
            yield f"no NIC explains slow transfers among rank {some(among)}; a link may be slow or shared"

    speeds = {rank: each.fraction for rank, each in gpus.items()}
    return Findings([*find.slow_gpus(gpus), *nic_suspects], len(gpus), len(nics), list(warnings()), speeds)


def _to_check_by_hand(
    transfers: Mapping[CommOp, Transfer], places: Mapping[int, Place], unchecked: set[int]
) -> Iterator[str]:
    """A trace does not give a NIC's rate, but its reader can find out what a transfer should take."""
    between_hosts = [
        op
        for op in transfers
        if not unchecked.isdisjoint(op.ranks) and len({places[rank].host for rank in op.ranks}) > 1
    ]
    if between_hosts:
        op = max(between_hosts, key=lambda each: transfers[each].seconds)
        size, seconds = transfers[op]
        yield (
            f"a slow NIC is not ruled out: {op.name} of {size / 2**20:,.0f} MiB among "
            f"{len(op.ranks):,} ranks took {1e3 * seconds:,.2f} ms at best; "
            "compare that with nccl-tests or `clustersim collective`"
        )


def _by_rank(recording: Recording) -> Iterator[RankTimes]:
    ops = recording.ops

    def per_step(seconds: Rows, *works: Work) -> list[float]:
        counted = seconds * recording.doing(*works) * (ops["step"] != NONE)
        return list(np.bincount(ops["worker"], counted, len(recording.workers)) / recording.steps)

    spans = ops["end"] - ops["start"]
    # A rank may wait on several streams at once, which counts once.
    waits = np.zeros(len(ops))
    rows = np.flatnonzero(recording.doing(Work.TRANSFER))
    rows = rows[np.lexsort((ops["start"][rows], ops["worker"][rows]))]
    for own in np.split(rows, np.flatnonzero(np.diff(ops["worker"][rows])) + 1):
        until = np.maximum.accumulate(ops["end"][own] - ops["seconds"][own])
        waits[own] = until - np.maximum(ops["start"][own], np.r_[-np.inf, until[:-1]])
    columns = (
        per_step(spans, *KERNELS),
        per_step(ops["seconds"], Work.TRANSFER),
        per_step(waits.clip(0), Work.TRANSFER),
    )
    hosts = list(dict.fromkeys(each.place.host for each in recording.workers))
    for (rank, (host, device), stage, replica), *times in zip(recording.workers, *columns, strict=True):
        if recording.is_table:
            yield RankTimes(rank, f"replica {replica}", f"stage {stage}", *times)
        else:
            yield RankTimes(
                rank, f"GPU {device}", host if isinstance(host, str) else f"host {hosts.index(host)}", *times
            )
