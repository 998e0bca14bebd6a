"""A recording from each rank's profile."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from clustersim.engine.inputs import Progress
from clustersim.formats.profiles import NoKernelsError, Profile, Rows, read_profile
from clustersim.spec.errors import InputError
from clustersim.studies.recording.dependencies import has_host_clock, launch_times, link
from clustersim.studies.recording.matching import Matches, communicating, match
from clustersim.studies.recording.recording import (
    HOST,
    MAIN,
    NONE,
    Place,
    Recording,
    Work,
    Worker,
    blank_ops,
    some,
)

MOST_HELD = 0.25  # of a GPU's SMs, by all transfers together
USUAL_GPUS_PER_HOST = 8

# The first that a kernel's name matches. cuBLAS calls its newer GEMMs nvjet, and hipBLASLt Cijk.
_WORK = {
    Work.HOST_COPY: re.compile(r"^Memcpy (HtoD|DtoH)"),
    Work.OTHER_KERNEL: re.compile("elementwise"),
    Work.ATTENTION: re.compile(r"flash|fmha|attn|attention|sdpa", re.IGNORECASE),
    Work.GEMM: re.compile(
        r"gemm|nvjet|cutlass|xmma|matmul|cijk_|cudnn.*conv|wgrad|dgrad|scudnn", re.IGNORECASE
    ),
}
_FILLS_GPU = 0.9  # a kernel with fewer blocks than this share of the SMs leaves room for transfers
_LONGEST_GAP = 20e-6  # a longer one between operations has some other cause than the GPU's own turnaround
_NOTABLE_OFFSET = 1e-3
_SPOKEN_OF = 0.01  # of a step: less time than this in unmatched transfers is not worth a warning


def read_profiles(files: Sequence[Path], progress: Progress | None) -> tuple[dict[int, Profile], list[str]]:
    """By rank, in order; and warnings. Only columns are kept, so only one file is ever in memory."""
    profiles: dict[int, Profile] = {}
    repeats, rankless, idle = [], [], list[str]()
    for done, file in enumerate(files):
        if progress:
            progress(done, len(files))
        try:
            profile = read_profile(file)
        except NoKernelsError:
            if len(idle) + 1 == len(files):
                raise
            idle.append(file.name)
            continue
        if profile.rank is None and len(files) > 1:
            rankless.append(file)
            continue
        if (first := next(iter(profiles.values()), None)) and first.world_size != profile.world_size:
            problem = f"differs from that of {first.file.name}; keep one job's traces in a folder"
            raise InputError("distributedInfo.world_size", problem, str(file))
        if profiles.setdefault(profile.rank or 0, profile) is not profile:
            repeats.append(file.name)
    if not profiles:
        problem = "must give the rank; the profiler writes it once torch.distributed is initialised"
        raise InputError("distributedInfo.rank", problem, str(rankless[0]))
    warnings = [f"skipped, as an earlier file has the same rank: {some(repeats)}"] * bool(repeats)
    warnings += [f"skipped, as they name no rank: {some([each.name for each in rankless])}"] * bool(rankless)
    warnings += [f"skipped, as they have no GPU kernels: {some(idle)}"] * bool(idle)
    if len(profiles) < (world := next(iter(profiles.values())).world_size or 0):
        warnings.append(
            f"only {len(profiles):,} of {world:,} ranks are traced, so time spent waiting for the others "
            "counts as transfer, and no change shortens it"
        )
    return dict(sorted(profiles.items())), warnings


def places_of(profiles: Mapping[int, Profile]) -> tuple[dict[int, Place], bool]:
    """Where each rank runs, and whether that is a guess."""
    if all(each.host for each in profiles.values()):
        return {rank: Place(each.host, each.device) for rank, each in profiles.items()}, False
    if any(
        each.device for each in profiles.values()
    ):  # launchers number a host's ranks in its devices' order
        return {rank: Place(rank - each.device, each.device) for rank, each in profiles.items()}, False
    return {rank: Place(*divmod(rank, USUAL_GPUS_PER_HOST)) for rank in profiles}, True


def record_profiles(name: str, profiles: Mapping[int, Profile]) -> Recording:
    spans, profiles = _steps(profiles), dict(profiles)
    longer = [rank for rank, each in profiles.items() if len(each.steps) > len(spans[rank])]
    longer *= all(each.steps for each in profiles.values())
    profiles |= {rank: _within(profiles[rank], spans[rank]) for rank in longer}
    steps = {rank: _step_of(launch_times(each), spans[rank]) for rank, each in profiles.items()}
    matches = match(
        profiles,
        {rank: own != NONE for rank, own in steps.items()},
        {rank: own[0, 0] for rank, own in spans.items()},
    )
    names: dict[str, int] = defaultdict(lambda: len(names))
    parts, pairs, firsts = list[Rows](), [], {}
    for worker, (rank, profile) in enumerate(profiles.items()):
        own, follows = _operations(profile, spans[rank], steps[rank], names)
        own["worker"], firsts[rank] = worker, sum(map(len, parts))
        own["start"] += matches.clock_offsets[rank]
        own["end"] += matches.clock_offsets[rank]
        parts.append(own)
        pairs.append(follows + firsts[rank])
    ops, follows = np.concatenate(parts), np.concatenate(pairs)

    # Each host's first piece of work is the time until it begins.
    first_pieces = [firsts[rank] + len(each.ops) for rank, each in profiles.items()]
    origin = ops["end"][first_pieces].min()
    ops["start"][first_pieces] = origin
    ops["start"] -= origin
    ops["end"] -= origin
    ops["seconds"][first_pieces] = ops["end"][first_pieces]
    for number, (_, members) in enumerate(matches.transfers):
        # Data moves from the last arrival. That member's own time needs no clock, and bounds the others'.
        began, least = max(each.start for each in members), min(each.end - each.start for each in members)
        for rank, row, start, end, _ in members:
            ops["transfer"][firsts[rank] + row] = number
            ops["seconds"][firsts[rank] + row] = min(max(end - began, least), end - start)

    places, gap = places_of(profiles)[0], _gap(ops, follows)
    return Recording(
        name,
        [Worker(rank, places[rank]) for rank in profiles],
        next(iter(profiles.values())).world_size or max(profiles) + 1,
        ops,
        list(names),
        follows,
        [transfer for transfer, _ in matches.transfers],
        gap,
        is_table=False,
        warnings=tuple(_warnings(profiles, longer, matches, float(ops["end"].max()))),
        assumptions=tuple(_assumptions(profiles, matches, gap)),
    )


def _steps(profiles: Mapping[int, Profile]) -> dict[int, Rows]:
    """For each rank, the start and end of each step that all traced. With no steps, a whole trace is one."""
    if not all(each.steps for each in profiles.values()):
        launches = {rank: launch_times(each) for rank, each in profiles.items()}
        return {rank: np.array([[own.min(), own.max()]]) for rank, own in launches.items()}
    first, *others = profiles.values()
    common = set(first.steps)
    for each in others:
        if not (common := common.intersection(each.steps)):
            problem = (
                f"has other steps than {first.file.name}; keep one job's traces of the same steps in a folder"
            )
            raise InputError("", problem, str(each.file))
    return {rank: np.array([each.steps[step] for step in sorted(common)]) for rank, each in profiles.items()}


def _step_of(times: Rows, spans: Rows) -> Rows:
    step = np.searchsorted(spans[:, 0], times, "right") - 1
    return np.where(times <= spans[step, 1], step, NONE)


def _within(profile: Profile, spans: Rows) -> Profile:
    """Without what was launched before or after the common steps, which has no counterpart on some ranks."""
    first, last, calls = spans[0, 0], spans[-1, 1], profile.calls
    is_kept = (first <= (launched := launch_times(profile))) & (launched <= last)
    if not is_kept.any():
        raise InputError("", "has no GPU work in the steps that all ranks traced", str(profile.file))
    calls = calls[(first <= calls["start"]) & (calls["start"] <= last)]
    return profile._replace(ops=profile.ops[is_kept], calls=calls)


def _operations(profile: Profile, spans: Rows, steps: Rows, names: dict[str, int]) -> tuple[Rows, Rows]:
    """The GPU's operations and then the host's pieces of work, and their dependencies."""
    traced, count = profile.ops, len(profile.ops)
    by_name = [
        next((w for w, words in _WORK.items() if words.search(n)), Work.OTHER_KERNEL) for n in profile.names
    ]
    work = np.where(communicating(profile), Work.TRANSFER, np.array(by_name)[traced["name"]])
    computing = (traced["end"] - traced["start"]) * (work < Work.HOST_COPY)
    main = int(np.bincount(traced["stream"], computing).argmax())
    links = link(profile, main, spans.ravel().tolist())

    ops = blank_ops(count + len(links.piece_ends))
    gpu, host = ops[:count], ops[count:]
    gpu["start"], gpu["end"], gpu["work"], gpu["step"] = traced["start"], traced["end"], work, steps
    gpu["name"] = np.array([names[each] for each in profile.names])[traced["name"]]
    gpu["lane"] = np.where(
        traced["stream"] == main, MAIN, HOST + traced["stream"] + (traced["stream"] < main)
    )
    for lane in np.unique(gpu["lane"]):  # a kernel may be launched into the tail of the one before it
        rows = np.flatnonzero(gpu["lane"] == lane)
        ends = np.maximum.accumulate(gpu["end"][rows])
        gpu["seconds"][rows] = ends - np.maximum(gpu["start"][rows], np.r_[-np.inf, ends[:-1]])
    if profile.sms:
        _share_sms(
            gpu, np.array([math.prod(grid or [0]) for grid in profile.grids])[traced["grid"]] / profile.sms
        )

    host["lane"], host["work"], host["name"] = HOST, Work.HOST, names["host"]
    host["name"][links.launched_by] = gpu["name"]
    host["end"], host["seconds"] = links.piece_ends, links.piece_seconds
    host["start"] = host["end"] - host["seconds"]
    host["opens"][links.marks[::2]] = host["step"][links.marks[1::2]] = np.arange(len(spans))
    if not has_host_clock(profile):  # a step's end on the host would be a copied time
        host["seconds"][links.marks[1::2]] = 0
    launches = np.column_stack([count + links.launched_by, np.arange(count)])
    return ops, np.concatenate([links.between_streams, launches, links.syncs + np.array([0, count])])


def _share_sms(gpu: Rows, blocks: Rows) -> None:
    """A transfer holds an SM for each block, even while it waits, which slowed the large kernels beside it.
    That is taken out of their times, since the engine puts it back in."""
    holds = (gpu["work"] == Work.TRANSFER) & (gpu["lane"] != MAIN) & (blocks > 0)
    needs = np.isin(gpu["work"], (Work.GEMM, Work.ATTENTION)) & (gpu["lane"] == MAIN) & (blocks > _FILLS_GPU)
    gpu["sms"][holds], gpu["sms"][needs] = blocks[holds].clip(max=MOST_HELD), 1
    if holds.any():
        times = np.r_[gpu["start"][holds], gpu["end"][holds]]
        order = np.argsort(times)
        held = np.cumsum(np.r_[gpu["sms"][holds], -gpu["sms"][holds]][order], dtype=float).clip(0, MOST_HELD)
        lost = np.r_[0, np.cumsum(held[:-1] * np.diff(times[order]))]
        ends = gpu["end"][needs]
        after, before = (np.interp(each, times[order], lost) for each in (ends, ends - gpu["seconds"][needs]))
        gpu["seconds"][needs] -= after - before


def _gap(ops: Rows, follows: Rows) -> float:
    order = np.lexsort((ops["lane"], ops["worker"]))
    is_next = (np.diff(ops["lane"][order]) == 0) & (np.diff(ops["worker"][order]) == 0)
    ready = np.full(len(ops), -np.inf)
    ready[order[1:][is_next]] = ops["end"][order[:-1][is_next]]
    np.maximum.at(ready, follows[:, 1], ops["end"][follows[:, 0]])
    return float((ops["start"] - ready)[ops["lane"] != HOST].clip(0, _LONGEST_GAP).mean())


def _warnings(
    profiles: Mapping[int, Profile], longer: list[int], matches: Matches, length_s: float
) -> Iterator[str]:
    def files(ranks: Sequence[int]) -> str:
        return some([profiles[rank].file.name for rank in ranks], 3)

    if longer:
        yield f"left out, as other ranks lack them: some steps of {files(longer)}"
    if stepless := [rank for rank, each in profiles.items() if not each.steps]:
        yield f"no ProfilerStep in {files(stepless)}, so each whole trace counts as one step"
    if clockless := [rank for rank, each in profiles.items() if not has_host_clock(each)]:
        yield f"no real times of launches in {files(clockless)}, so the host's work is left out"
    if off := [rank for rank, offset in matches.corrected.items() if abs(offset) > _NOTABLE_OFFSET]:
        most = max(abs(matches.corrected[rank]) for rank in off)
        yield (
            f"clocks disagree by up to {most:.3g} s, in {files(off)}; they were aligned on the ends of "
            "collectives"
        )
    alone: dict[int, float] = defaultdict(float)
    for transfer, members in matches.transfers:
        if len(members) < max(
            sum(rank in profiles for rank in transfer.ranks),
            min(2, len(profiles)) * (len(transfer.ranks) < 2),
        ):
            for member in members:
                alone[member.rank] += member.end - member.start
    if unmatched := sorted(
        (rank for rank in alone if alone[rank] > _SPOKEN_OF * length_s), key=lambda rank: -alone[rank]
    ):
        yield (
            f"some transfers in {files(unmatched)} have no counterpart on the other ranks, so their waiting "
            "counts as transfer; are these traces of one job, and of the same steps?"
        )


def _assumptions(profiles: Mapping[int, Profile], matches: Matches, gap_s: float) -> Iterator[str]:
    yield f"each operation starts {gap_s * 1e6:.1f} us after it could, which is the trace's mean"
    yield "a rank's threads are one host, whose time between CUDA calls is work and not waiting"
    if any(each.sms for each in profiles.values()):
        yield (
            f"a transfer holds an SM for each of its blocks, up to {MOST_HELD:.0%}, and GEMMs and "
            "attention lose those"
        )
    if not all(each.awaited for each in profiles.values()):
        yield (
            "waits between streams are guessed from their times, so one that cost nothing may be missed; "
            "profile with enable_cuda_sync_events"
        )
    if matches.by_time or (len(profiles) > 1 and not any(each.groups for each in profiles.values())):
        yield "transfers that name no process group are one collective if they end together"
