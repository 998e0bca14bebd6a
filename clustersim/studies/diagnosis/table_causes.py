"""The causes in a table of operations, which has whole passes and no kernels."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median, median_low

import numpy as np

from clustersim.formats.profiles import Rows
from clustersim.studies.diagnosis import causes
from clustersim.studies.diagnosis import suspects as find
from clustersim.studies.diagnosis.causes import Mend, mended, ratio
from clustersim.studies.diagnosis.suspects import CommOp, Speed, Suspect
from clustersim.studies.recording.from_table import PASSES
from clustersim.studies.recording.recording import NONE, Recording, Work, means_in, medians_in, numbered

_MOST_STEPS = 0.8  # a slow worker is the slower in this share of the steps. Long sequences move about
_CORRELATED = 0.5  # a long sequence lengthens both of its passes, and a pause of the host only one
_SHORTEST_SEND = 1e-4  # a shorter one shows the host's timing, and not a link's


def ideal_costs(recording: Recording) -> Rows:
    """Over all workers and steps, the mean of each kind of pass, and the median of each kind of transfer."""
    kinds, seconds = numbered(recording.ops["name"]), recording.ops["seconds"]
    return np.where(recording.doing(Work.TRANSFER), medians_in(kinds, seconds), means_in(kinds, seconds))


def mends_in_table(recording: Recording) -> list[Mend]:
    ops = recording.ops
    rows = np.flatnonzero(np.isin(recording.names, PASSES)[ops["name"]])
    stage = causes.stages_of(recording)[ops["worker"][rows]]
    workers = _slow_workers(recording, rows, stage)
    mends = [*causes.slow_gpus(recording, workers), *_slow_links(recording, {each.ranks for each in workers})]

    def on_passes(factors: Rows) -> Rows:
        whole = np.ones(len(ops))
        whole[rows] = factors
        return whole

    seconds = mended(recording, mends)[rows]
    of_stage = means_in(numbered(stage, ops["name"][rows]), seconds)
    work = np.bincount(stage, seconds) / np.bincount(causes.stages_of(recording)).clip(1)
    even = ratio(means_in(numbered(ops["name"][rows]), seconds), of_stage)
    mends += causes.heaviest_stage(recording, on_passes(even), work)

    factors, excess = on_passes(ratio(of_stage, seconds)), seconds - of_stage
    varies = f"a stage's passes vary by {abs(excess).sum() / seconds.sum():.0%} on average"
    # Each microbatch's excess, forward and backward.
    microbatch = numbered(ops["worker"][rows], ops["step"][rows], ops["microbatch"][rows])
    is_forward = ops["name"][rows] == recording.names.index(PASSES[0])
    forward, backward = (np.bincount(microbatch, excess * each) for each in (is_forward, ~is_forward))
    if forward @ backward > _CORRELATED * np.linalg.norm(forward) * np.linalg.norm(backward):
        return [*mends, Mend("uneven-sequences", factors, f"{varies}, forward and backward alike")]
    return [
        *mends,
        Mend("late-host", factors, f"{varies}, forward and backward apart, as pauses of a host would"),
    ]


def compared_workers(recording: Recording) -> int:
    """Those whose stage has another."""
    stages = causes.stages_of(recording)
    return int((np.bincount(stages)[stages] > 1).sum())


def _slow_workers(recording: Recording, rows: Rows, stage: Rows) -> list[Suspect]:
    ops = recording.ops[rows]
    own = numbered(ops["worker"], ops["step"])
    first, seconds = np.unique(own, return_index=True)[1], np.bincount(own, ops["seconds"])
    speeds = ratio(medians_in(numbered(stage[first], ops["step"][first]), seconds), seconds)
    found = {}
    for number, worker in enumerate(recording.workers):
        by_step = speeds[ops["worker"][first] == number]
        is_steady = len(by_step) and np.quantile(by_step, _MOST_STEPS) < (1 + np.median(by_step)) / 2
        found[worker.rank] = Speed(float(np.median(by_step)) if is_steady else 1.0, len(PASSES))
    evidence = "its passes, against those of the same stage on other replicas"
    return [Suspect(each.ranks, "gpu", each.speed, evidence) for each in find.slow_gpus(found)]


def _slow_links(recording: Recording, slow_gpus: set[tuple[int, ...]]) -> Iterator[Mend]:
    """From the sends, which are all of one size. A slow GPU's are slow too."""
    times = defaultdict(list)
    for transfer, seconds in zip(recording.transfers, recording.transfer_seconds().tolist(), strict=True):
        if transfer.kind == "send_recv" and len(transfer.ranks) == 2:
            times[tuple(sorted(transfer.ranks))].append(seconds)
    stage = {each.rank: each.stage for each in recording.workers}
    alike = defaultdict(list)
    for pair, own in times.items():
        alike[stage[pair[0]], stage[pair[1]]].append(median(own))
    speeds = {
        CommOp("sends", pair, ""): median_low(alike[stage[pair[0]], stage[pair[1]]]) / median(own)
        for pair, own in times.items()
        if median(own) > _SHORTEST_SEND and slow_gpus.isdisjoint(zip(pair, strict=True))
    }
    suspects = find.slow_nics(speeds, {each.rank: each.place for each in recording.workers}).suspects
    slow = {rank for each in suspects for rank in each.ranks}
    is_slow = np.array([not slow.isdisjoint(each.ranks) for each in recording.transfers] + [False])
    factors = ratio(ideal_costs(recording), recording.ops["seconds"]).clip(max=1)
    is_mended = is_slow[recording.ops["transfer"]] & (recording.ops["transfer"] != NONE)
    return causes.of_suspects("slow-nic", np.where(is_mended, factors, 1), suspects)
