"""What each cause of a slow step is, as the costs that operations would have without it.

A mend is a factor on each operation's cost. What it gains is for a replay to find.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Literal, NamedTuple

import networkx as nx
import numpy as np

from clustersim.formats.profiles import Rows
from clustersim.studies.diagnosis.suspects import Suspect
from clustersim.studies.recording.recording import (
    HOST,
    KERNELS,
    NONE,
    Recording,
    Work,
    means_in,
    medians_in,
    numbered,
    some,
    turns_in,
)

CauseName = Literal[
    "slow-gpu", "slow-nic", "late-host", "uneven-stages", "uneven-sequences", "uneven-routing"
]
FAULTS: tuple[CauseName, ...] = ("slow-gpu", "slow-nic", "late-host")

LATE = 0.05  # of a step: a host that is later than this is a suspect
_UNEVEN = 0.02  # work that differs by less than this is even


class Mend(NamedTuple):
    cause: CauseName
    factors: Rows
    evidence: str
    ranks: tuple[int, ...] = ()
    stage: int | None = None
    suspects: Sequence[Suspect] = ()


def ratio(wanted: Rows, present: Rows) -> Rows:
    return np.asarray(np.divide(wanted, present, out=np.ones(len(present)), where=present > 0))


def of_suspects(cause: CauseName, factors: Rows, suspects: Sequence[Suspect]) -> Iterator[Mend]:
    if suspects:
        ranks = tuple(rank for each in suspects for rank in each.ranks)
        evidence = f"rank {some(ranks)}, at {min(each.speed for each in suspects):.2f} of its peers' speed"
        yield Mend(cause, factors, evidence, ranks, suspects=suspects)


def _on_kernels(recording: Recording, by_rank: Mapping[int, float]) -> Rows:
    factors = np.array([by_rank.get(each.rank, 1.0) for each in recording.workers])
    return np.where(recording.doing(*KERNELS), factors[recording.ops["worker"]], 1)


def slow_gpus(recording: Recording, suspects: Sequence[Suspect]) -> Iterator[Mend]:
    speeds = {each.ranks[0]: each.speed for each in suspects}
    return of_suspects("slow-gpu", _on_kernels(recording, speeds), suspects)


def slow_nics(recording: Recording, suspects: Sequence[Suspect]) -> Iterator[Mend]:
    """A transfer from a suspect's host takes what like ones of other ranks do, or else gains the NIC's
    speed."""
    if not suspects:
        return iter(())
    speeds = {rank: each.speed for each in suspects for rank in each.ranks}
    host_of = {each.rank: each.place.host for each in recording.workers}
    seconds, slow_hosts = recording.transfer_seconds(), {host_of[rank] for rank in speeds}
    likeness, speed, is_near = [], [], []
    for each in recording.transfers:
        hosts = {host_of.get(rank) for rank in each.ranks}
        likeness.append((each.kind, each.bytes, len(each.ranks), len(hosts), each.combine))
        speed.append(min(speeds.get(rank, 1.0) for rank in each.ranks or [NONE]) if len(hosts) > 1 else 1.0)
        is_near.append(len(hosts) > 1 and not slow_hosts.isdisjoint(hosts))
    numbers = {key: number for number, key in enumerate(dict.fromkeys(likeness))}
    kinds, is_clear = np.array([numbers[key] for key in likeness]), np.array(speed) == 1
    usual = np.full(len(numbers), np.nan)
    usual[kinds[is_clear]] = medians_in(numbered(kinds[is_clear]), seconds[is_clear])
    factors = np.where(np.isnan(usual[kinds]), speed, ratio(usual[kinds], seconds)).clip(min(speed), 1)
    return of_suspects(
        "slow-nic", np.r_[np.where(is_near, factors, 1), 1][recording.ops["transfer"]], suspects
    )


def late_hosts(recording: Recording) -> Iterator[Mend]:
    """A late host begins its first step with the earliest, and takes what others do before like launches."""
    ops, factors = recording.ops, np.ones(len(recording.ops))
    rows = np.flatnonzero(ops["lane"] == HOST)
    worker, seconds, workers = ops["worker"][rows], ops["seconds"][rows], len(recording.workers)
    is_early = rows <= np.flatnonzero(ops["opens"] == 0)[worker]
    begins = ops["end"][ops["opens"] == 0]
    lead_in = np.bincount(worker, seconds * is_early, workers)
    delay = np.minimum(begins - begins.min(), lead_in)

    names = np.where(is_early, NONE, ops["name"][rows])
    own = numbered(worker, names)
    alike = numbered(stages_of(recording)[worker], names, np.bincount(own)[own], turns_in(own))
    usual = np.where(is_early, seconds, medians_in(alike, seconds))
    slowness = np.bincount(worker, seconds - usual, workers)
    slowness -= np.sort(slowness)[(workers - 1) // 2]  # every host is the slower at times
    least = LATE * recording.measured_step_time_s * recording.steps
    delay, slowness = delay * (delay > least), slowness * (slowness > least)
    factors[rows] = np.where(
        is_early,
        ratio(lead_in - delay, lead_in)[worker],
        np.where(slowness[worker] > 0, ratio(usual, seconds), 1),
    )
    work, suspects = np.bincount(worker, seconds * ~is_early, workers), []
    for number in np.flatnonzero(delay + slowness).tolist():
        reasons = [f"begins {1e3 * delay[number]:,.1f} ms after the first rank"] * bool(delay[number])
        extra = 1e3 * slowness[number] / recording.steps
        reasons += [f"works {extra:,.1f} ms a step longer than others do before the same launches"] * bool(
            extra
        )
        speed = (work[number] - slowness[number]) / (work[number] + delay[number])
        suspects.append(
            Suspect((recording.workers[number].rank,), "host", float(speed), ", and ".join(reasons))
        )
    late = f"up to {1e3 * (delay + slowness).max() / recording.steps:,.1f} ms late in a step"
    for mend in of_suspects("late-host", factors, suspects):
        yield mend._replace(evidence=f"rank {some(mend.ranks)}, {late}")


def uneven_sequences(recording: Recording, seconds: Rows) -> Iterator[Mend]:
    """The i-th call of an attention kernel takes the mean of all ranks that call it as often."""
    ops, factors = recording.ops, np.ones(len(seconds))
    rows = np.flatnonzero(recording.doing(Work.ATTENTION))
    own = numbered(ops["worker"][rows], ops["name"][rows])
    even = means_in(numbered(ops["name"][rows], np.bincount(own)[own], turns_in(own)), seconds[rows])
    if len(rows) and (apart := abs(seconds[rows] - even).sum() / (even.sum() or 1)) > _UNEVEN:
        factors[rows] = ratio(even, seconds[rows])
        yield Mend("uneven-sequences", factors, f"attention differs between ranks by {apart:.0%} on average")


def uneven_routing(recording: Recording, seconds: Rows) -> Iterator[Mend]:
    """Between two all-to-alls of a group, each member computes for their mean, and each gets as many
    bytes."""
    ops, factors = recording.ops, np.ones(len(seconds))
    exchanges = np.array([each.kind == "all_to_all" for each in recording.transfers] + [False])
    exchanges[:-1] &= np.bincount(ops["transfer"] + 1, minlength=len(exchanges))[1:] > 1
    rows, after = np.flatnonzero(recording.doing(Work.GEMM, Work.OTHER_KERNEL)), np.full(len(ops), NONE)
    for worker in range(len(recording.workers)):
        own = rows[ops["worker"][rows] == worker]
        cuts = np.flatnonzero((ops["worker"] == worker) & exchanges[ops["transfer"]])
        cuts = cuts[np.argsort(ops["end"][cuts])]
        count = np.searchsorted(ops["end"][cuts], (ops["start"][own] + ops["end"][own]) / 2)
        after[own] = np.r_[NONE, ops["transfer"][cuts]][count]
    rows = rows[after[rows] != NONE]
    if not len(rows):
        return
    stretch = numbered(after[rows], ops["worker"][rows])
    first, work = rows[np.unique(stretch, return_index=True)[1]], np.bincount(stretch, seconds[rows])
    even = means_in(numbered(after[first]), work)
    excess = np.bincount(ops["worker"][first], (work - even).clip(0))
    if excess.sum() > _UNEVEN / 2 * even.sum():
        factors[rows] = ratio(even, work)[stretch]
        fullest = np.array(
            [max(each.shares) * len(each.shares) if each.shares else 1 for each in recording.transfers] + [1]
        )
        busiest = recording.workers[int(excess.argmax())].rank
        evidence = f"work between all-to-alls differs within their groups, and rank {busiest} has the most"
        yield Mend("uneven-routing", factors / fullest[ops["transfer"]], evidence, (busiest,))


def uneven_stages(recording: Recording, seconds: Rows) -> Iterator[Mend]:
    """Every stage of a pipeline computes for their mean."""
    stages = stages_of(recording)
    stage, is_kernel = stages[recording.ops["worker"]], recording.doing(*KERNELS)
    rows = np.flatnonzero(is_kernel & (stage != NONE))
    if len(rows) and stage.max() > 0:
        workers = np.bincount(stages + 1)[1:]
        work = np.bincount(stage[rows], seconds[rows], len(workers)) / workers
        factors = np.where(
            is_kernel & (stage != NONE), ratio(np.full(len(work), work.mean()), work)[stage], 1
        )
        yield from heaviest_stage(recording, factors, work)


def heaviest_stage(recording: Recording, factors: Rows, work: Rows) -> Iterator[Mend]:
    """`work` is by stage."""
    stage = int(work.argmax())
    if (excess := work[stage] / work.mean() - 1) > _UNEVEN:
        ranks = tuple(each.rank for each in compress(recording.workers, stages_of(recording) == stage))
        evidence = f"stage {stage} has {excess:.0%} more work than the mean"
        yield Mend("uneven-stages", factors, evidence, ranks, stage)


def stages_of(recording: Recording) -> Rows:
    """By worker. In a profile, ranks that send to one another are a pipeline, in order of rank."""
    if recording.is_table:
        return np.array([each.stage for each in recording.workers])
    sends = nx.Graph(
        {each.ranks for each in recording.transfers if each.kind == "send_recv" and len(each.ranks) == 2}
    )
    stage = {
        rank: n for pipeline in nx.connected_components(sends) for n, rank in enumerate(sorted(pipeline))
    }
    found = np.array([stage.get(each.rank, NONE) for each in recording.workers])
    return np.where(found == NONE, NONE, numbered(found) - (found.min() == NONE))


def mends_in_profiles(
    recording: Recording, suspects: Sequence[Suspect], speeds: Mapping[int, float]
) -> list[Mend]:
    """Each cause is looked for in what the earlier ones leave. `speeds` are the GPUs', by rank."""
    gpus, nics = ([each for each in suspects if each.kind == kind] for kind in ("gpu", "nic"))
    mends = [*slow_gpus(recording, gpus), *slow_nics(recording, nics), *late_hosts(recording)]
    # Healthy GPUs differ a little in speed, which is not uneven work.
    healthy = {**speeds, **{each.ranks[0]: 1.0 for each in gpus}}
    for cause in uneven_sequences, uneven_routing, uneven_stages:
        mends += cause(recording, mended(recording, mends) * _on_kernels(recording, healthy))
    return mends


def mended(recording: Recording, mends: Sequence[Mend]) -> Rows:
    """Each operation's cost."""
    return np.asarray(recording.ops["seconds"] * np.prod([each.factors for each in mends], axis=0))
