"""What holds a step back most, and what in the hardware is behind it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clustersim.ops.collectives import Collective, Communicator
from clustersim.result.network_use import NetworkUse
from clustersim.result.result import Result

# Compute is nearly always the largest part of a step, so it is named only if no loss is as large as this.
NOTABLE_LOSS = 0.1

_KERNELS = {"gemm": "GEMMs", "memory_bound": "memory-bound kernels", "roofline": "roofline kernels"}
_IDLE = {"pipeline": "pipeline bubble", "host": "host launching kernels"}


@dataclass(frozen=True)
class Bottleneck:
    kind: str  # compute, communication or idle
    cause: str  # a kind of kernel, a parallel axis, or for idle time, pipeline or host
    seconds: float  # of compute, all of it; otherwise of this cause. The mean over stages
    tier: str | None  # of the link that limits the communication, if a link does
    link: str | None
    text: str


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
    stages = result.stages
    exposed = mean_split([stage.exposed_by_axis_s for stage in stages])
    idle = mean_split([stage.idle_by_cause_s for stage in stages])
    seconds, kind, cause = max(
        (seconds, kind, cause)
        for kind, split in (("communication", exposed), ("idle", idle))
        for cause, seconds in split.items()
    )
    if seconds < NOTABLE_LOSS * result.step_time_s:
        compute = mean_split([stage.compute_by_kind_s for stage in stages])
        cause = next(iter(compute))
        text = f"compute, led by {_KERNELS.get(cause, cause)}"
        return Bottleneck("compute", cause, sum(compute.values()), None, None, text)
    if kind == "idle":
        return Bottleneck(kind, cause, seconds, None, None, _IDLE[cause])

    rank, collective = _culprit(result, cause)
    communicator = result.internals.plan.grid[collective.communicator]
    limit, tier, link = _limit(result.internals.network_use, communicator, rank, collective)
    what = "offloading" if cause == "host" else f"{cause}-parallel {collective.kind}"
    return Bottleneck(kind, cause, seconds, tier, link, f"{what}, limited by {limit}")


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


def _limit(
    use: NetworkUse, communicator: Communicator, rank: int, collective: Collective
) -> tuple[str, str | None, str | None]:
    """In words, and the tier and link if it is one. Its groups are taken to run together."""
    network = use.network
    routed = next(each for each in use.routed if each.communicator is communicator)
    group = communicator.group_of(rank)
    algorithm = next(algorithm for each, algorithm, _ in routed.runs_of(group) if each == collective)
    if algorithm.pattern is None:
        return "latency", None, None

    traffic = routed.traffic[algorithm.pattern]
    load = np.bincount(traffic.link, traffic.share, len(network.bandwidth)) / network.bandwidth
    own = traffic.link[traffic.group == group]
    on_wire = algorithm.volume * load[own].max(initial=0)
    in_gpu = max(algorithm.in_memory, algorithm.polling)
    if algorithm.window > max(on_wire, algorithm.latency, in_gpu):
        return "the bytes in flight on a long link (collectives.buffer)", None, None
    if on_wire <= max(algorithm.latency, in_gpu):
        return "latency" if algorithm.latency >= in_gpu else "the GPU's rate of copying", None, None

    # An uplink that only keeps pace with the links below it is not to blame.
    fullest = own[load[own] >= load[own].max() * (1 - 1e-9)]
    link = int(fullest[network.tier_of_link[fullest].argmin()])
    tier, name = network.tiers[network.tier_of_link[link]], network.name(link)
    return f"{tier} links ({name})", tier, name
