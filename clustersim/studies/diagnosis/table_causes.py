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
from clustersim.studies.recording.recording import NONE, Recording, Work, means_in, medians_in, numbered, some

_MOST_STEPS = 0.8  # a slow worker is the slower in this share of the steps. Long sequences move about
_FASTEST = 0.1  # of its passes. Those are slow too, but not with pauses or with long sequences
_PAUSED = 1.25  # times the median of like operations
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
    alike = numbered(stage, ops["chunk"][rows], ops["name"][rows])
    workers = _slow_workers(recording, rows, stage, alike)
    mends = [*causes.slow_gpus(recording, workers), *_slow_links(recording, {each.ranks for each in workers})]

    def on_passes(factors: Rows) -> Rows:
        whole = np.ones(len(ops))
        whole[rows] = factors
        return whole

    seconds = mended(recording, mends)[rows]
    excess = seconds - means_in(alike, seconds)
    # Each microbatch's excess, forward and backward.
    microbatch = numbered(ops["worker"][rows], ops["step"][rows], ops["microbatch"][rows])
    is_forward = ops["name"][rows] == recording.names.index(PASSES[0])
    forward, backward = (np.bincount(microbatch, excess * each) for each in (is_forward, ~is_forward))
    pausing = np.flatnonzero(recording.doing(Work.HOST))
    if forward @ backward > _CORRELATED * np.linalg.norm(forward) * np.linalg.norm(backward):
        varies = f"a stage's passes vary by {abs(excess).sum() / seconds.sum():.0%} on average"
        factors = on_passes(ratio(seconds - excess, seconds))
        mends.append(Mend("uneven-sequences", factors, f"{varies}, forward and backward alike"))
    else:
        pausing = np.r_[pausing, rows]
    mends += _pauses(recording, pausing, mended(recording, mends))

    seconds = mended(recording, mends)[rows]
    of_stage = means_in(numbered(stage, ops["name"][rows]), seconds)
    work = np.bincount(stage, seconds) / np.bincount(causes.stages_of(recording)).clip(1)
    even = ratio(means_in(numbered(ops["name"][rows]), seconds), of_stage)
    return [*mends, *causes.heaviest_stage(recording, on_passes(even), work)]


def unexplained(recording: Recording, seconds: Rows) -> str:
    """Where these costs are furthest above the ideal ones."""
    stage, name = causes.stages_of(recording)[recording.ops["worker"]], recording.ops["name"]
    alike = numbered(stage, name)
    row = np.argmax(alike == np.bincount(alike, (seconds - ideal_costs(recording)).clip(0)).argmax())
    return f"{recording.names[name[row]]} on stage {stage[row]}"


def _pauses(recording: Recording, rows: Rows, seconds: Rows) -> Iterator[Mend]:
    """Those of these rows that are much longer than like ones take the median."""
    ops, own, factors = recording.ops[rows], seconds[rows], np.ones(len(seconds))
    usual = medians_in(numbered(causes.stages_of(recording)[ops["worker"]], ops["chunk"], ops["name"]), own)
    pauses = (own - usual) * (own > _PAUSED * usual)
    factors[rows] = ratio(own - pauses, own)
    lost, step_s = np.bincount(ops["worker"], pauses) / recording.steps, recording.measured_step_time_s
    # Each rank's pauses may hold all the others up.
    if lost.sum() > causes.LATE * step_s:
        suspects = [
            Suspect((worker.rank,), "host", 1 - each / step_s, f"pauses for {1e3 * each:,.1f} ms a step")
            for worker, each in zip(recording.workers, lost.tolist(), strict=True)
            if each > lost.max() / 2
        ]
        ranks = tuple(each.ranks[0] for each in suspects)
        evidence = f"pauses in single passes or in gc, most of all on rank {some(ranks)}"
        yield Mend("late-host", factors, evidence, ranks, suspects=suspects)


def compared_workers(recording: Recording) -> int:
    """Those whose stage has another."""
    stages = causes.stages_of(recording)
    return int((np.bincount(stages)[stages] > 1).sum())


def _slow_workers(recording: Recording, rows: Rows, stage: Rows, alike: Rows) -> list[Suspect]:
    ops = recording.ops[rows]
    own = numbered(ops["worker"], ops["step"])
    first, seconds = np.unique(own, return_index=True)[1], np.bincount(own, ops["seconds"])
    speeds = ratio(medians_in(numbered(stage[first], ops["step"][first]), seconds), seconds)
    own = numbered(alike, ops["worker"])
    fastest = medians_in(own, ops["seconds"], _FASTEST)
    at_best = np.ones(len(recording.workers))
    np.minimum.at(at_best, ops["worker"], ratio(medians_in(alike, fastest), fastest))
    found = {}
    for number, worker in enumerate(recording.workers):
        by_step = speeds[ops["worker"][first] == number]
        is_steady = len(by_step) and (
            max(np.quantile(by_step, _MOST_STEPS), at_best[number]) < (1 + np.median(by_step)) / 2
        )
        found[worker.rank] = Speed(float(np.median(by_step)) if is_steady else 1.0, len(PASSES))
    evidence = "its passes, against those of the same stage on other replicas"
    return [Suspect(each.ranks, "gpu", each.speed, evidence) for each in find.slow_gpus(found)]


def _slow_links(recording: Recording, slow_gpus: set[tuple[int, ...]]) -> Iterator[Mend]:
    """From the sends, which are all of one size. A slow GPU's are slow too."""
    times = defaultdict(list)
    for transfer, seconds in zip(recording.transfers, recording.transfer_seconds().tolist(), strict=True):
        if transfer.kind == "send_recv" and len(transfer.ranks) == 2:
            times[transfer.ranks].append(seconds)
    stage = {each.rank: each.stage for each in recording.workers}
    alike = defaultdict(list)
    for pair, own in times.items():
        alike[stage[pair[0]], stage[pair[1]]].append(median(own))
    speeds = {
        CommOp("sends", pair, ""): median_low(alike[stage[pair[0]], stage[pair[1]]]) / median(own)
        for pair, own in times.items()
        if median(own) > _SHORTEST_SEND and slow_gpus.isdisjoint(zip(pair, strict=True))
    }
    suspects, others = find.slow_nics(speeds, {each.rank: each.place for each in recording.workers})
    # A worker's other sends may stay within its host, so they are no alibi.
    pairs = {tuple(sorted(op.ranks)): speeds[op] for op in others}
    suspects += (Suspect(pair, "nic", speed, "sends between these two") for pair, speed in pairs.items())
    slow = {rank for each in suspects for rank in each.ranks}
    is_slow = np.array([not slow.isdisjoint(each.ranks) for each in recording.transfers] + [False])
    factors = ratio(ideal_costs(recording), recording.ops["seconds"]).clip(max=1)
    is_mended = is_slow[recording.ops["transfer"]] & (recording.ops["transfer"] != NONE)
    return causes.of_suspects("slow-nic", np.where(is_mended, factors, 1), suspects)
