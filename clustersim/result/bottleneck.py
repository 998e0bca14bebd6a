"""What holds a step back most, and what in the hardware is behind it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clustersim.ops.collectives import Collective, Communicator
from clustersim.result.assumptions import summarise_faults
from clustersim.result.network_use import NetworkUse
from clustersim.result.result import Result

# Compute is nearly always the largest part of a step, so it is named only if no loss is as large as this.
NOTABLE_LOSS = 0.1

_KERNELS = {"gemm": "GEMMs", "memory_bound": "memory-bound kernels", "roofline": "roofline kernels"}
_IDLE = {"pipeline": "pipeline bubble", "host": "host launching kernels"}


@dataclass(frozen=True)
class Bottleneck:
    kind: str  # compute, communication, idle or fault
    cause: str  # a kind of kernel, a parallel axis, for idle time pipeline or host, or faults
    seconds: float  # of compute, all of it; otherwise of this cause. The mean over stages
    tier: str | None  # of the link that limits the communication, if a link does
    link: str | None
    text: str


class Limit(NamedTuple):
    text: str
    tier: str | None = None  # if it is a link
    link: str | None = None


class _Spans(NamedTuple):
    """All the time that a rank spent in one state over one collective."""

    state: str
    rank: int
    op: Collective
    seconds: float

    @property
    def queue(self) -> tuple[int, str]:
        return self.rank, self.op.stream


def mean_split(splits: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The mean of the stages' seconds under each name, largest first."""
    mean: dict[str, float] = defaultdict(float)
    for split in splits:
        for name, seconds in split.items():
            mean[name] += seconds / len(splits)
    return dict(sorted(mean.items(), key=lambda item: -item[1]))


def find_bottleneck(result: Result) -> Bottleneck:
    stages, notable_s = result.stages, NOTABLE_LOSS * result.step_time_s
    exposed = mean_split([stage.exposed_by_axis_s for stage in stages])
    idle = _idle_by_origin(result, at_least_s=max([notable_s, *exposed.values()]))
    seconds, kind, cause = max(
        (seconds, kind, cause)
        for kind, split in (("communication", exposed), ("idle", idle))
        for cause, seconds in split.items()
    )
    # Waits for a slow part show as communication or idle time, so all that faults cost may be in that loss.
    faults_s = max(result.step_time_s - result.healthy_step_time_s, 0)
    if faults_s >= max(notable_s, seconds - faults_s):
        return Bottleneck("fault", "faults", faults_s, None, None, summarise_faults(result.faults))
    if seconds - faults_s < notable_s:
        compute = mean_split([stage.compute_by_kind_s for stage in stages])
        cause = next(iter(compute))
        text = f"compute, led by {kernels_named(cause)}"
        return Bottleneck("compute", cause, sum(compute.values()), None, None, text)
    if kind == "idle":
        return Bottleneck(kind, cause, seconds, None, None, _IDLE[cause])

    collective, (limit, tier, link) = limit_on(result, cause)
    what = "offloading" if cause == "host" else f"{cause}-parallel {collective.kind}"
    return Bottleneck(kind, cause, seconds, tier, link, f"{what}, limited by {limit}")


def kernels_named(kind: str) -> str:
    return _KERNELS.get(kind, kind)


def limit_on(result: Result, axis: str) -> tuple[Collective, Limit]:
    """The collective that costs most, of an axis with exposed communication, and what limits it."""
    rank, collective = _culprit(result, axis)
    communicator = result.internals.plan.grid[collective.communicator]
    return collective, _limit(result.internals.network_use, communicator, rank, collective)


def _idle_by_origin(result: Result, at_least_s: float) -> dict[str, float]:
    """Idle seconds by cause, where waits for a stage that waits for its host count as the host's.

    Those are the host's time on the critical path. Finding that can take a second run, so it is done only if
    the host's share could reach `at_least_s`.
    """
    splits = [stage.idle_by_cause_s for stage in result.stages]
    idle = mean_split(splits)
    total = sum(idle.values())
    if len(splits) == 1 or min(total, sum(split["host"] for split in splits)) < at_least_s:
        return idle
    path = result.critical_path or result.find_critical_path()
    on_path = sum(share.time_s for share in path if share.activity == "host")
    # Copies to the host's memory go by the same name on the path, and are not launches.
    on_path -= sum(stage.exposed_by_axis_s.get("host", 0) for stage in result.stages)
    host = min(max(on_path, idle["host"]), total)
    return {"host": host, "pipeline": total - host}


def _culprit(result: Result, axis: str) -> tuple[int, Collective]:
    """A rank, and the collective of this axis that costs it most.

    That need not be the one waited for, which may be small but queued behind others. So take the stream that
    is waited for longest, the kind of transfer that keeps it busiest, and the longest of that kind.
    """
    spans = [
        _Spans(state, stage.rank, op, seconds)
        for stage in result.stages
        for state, op, _, _, seconds in result.rank(stage.rank).totals
        if isinstance(op, Collective) and op.axis == axis
    ]
    waited = _longest([each for each in spans if each.state == "exposed"], lambda each: each.queue)
    busy = [each for each in spans if each.state == "transfer" and each.queue == waited[0].queue]
    longest = max(_longest(busy or waited, lambda each: each.op.kind), key=lambda each: each.seconds)
    return longest.rank, longest.op


def _longest(spans: Iterable[_Spans], key: Callable[[_Spans], object]) -> list[_Spans]:
    """Those that share the key with the most seconds."""
    groups: dict[object, list[_Spans]] = defaultdict(list)
    for each in spans:
        groups[key(each)].append(each)
    return max(groups.values(), key=lambda group: sum(each.seconds for each in group))


def _limit(use: NetworkUse, communicator: Communicator, rank: int, collective: Collective) -> Limit:
    """Its groups are taken to run together."""
    network = use.network
    routed = next(each for each in use.routed if each.communicator is communicator)
    group = communicator.group_of(rank)
    algorithm = next(algorithm for each, algorithm, _ in routed.runs_of(group) if each == collective)
    if algorithm.pattern is None:
        return Limit("latency")

    traffic = routed.traffic[algorithm.pattern]
    load = np.bincount(traffic.link, traffic.share, len(network.bandwidth)) / network.bandwidth
    own = traffic.link[traffic.group == group]
    on_wire = algorithm.volume * load[own].max(initial=0)
    in_gpu = max(algorithm.in_memory, algorithm.polling)
    if algorithm.window > max(on_wire, algorithm.latency, in_gpu):
        return Limit("the bytes in flight on a long link (collectives.buffer)")
    if on_wire <= max(algorithm.latency, in_gpu):
        return Limit("latency" if algorithm.latency >= in_gpu else "the GPU's rate of copying")

    # An uplink that only keeps pace with the links below it is not to blame.
    fullest = own[load[own] >= load[own].max() * (1 - 1e-9)]
    link = int(fullest[network.tier_of_link[fullest].argmin()])
    tier, name = network.tiers[network.tier_of_link[link]], network.name(link)
    return Limit(f"{tier} links ({name})", tier, name)
