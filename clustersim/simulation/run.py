"""The one way from programs and a cluster to a timeline: price, fold, run and gather."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from clustersim.engine.inputs import Change, Progress
from clustersim.engine.run import Engine, check_engine, run
from clustersim.hardware.network import Indices
from clustersim.ops.steps import Programs
from clustersim.result.network_use import NetworkUse
from clustersim.result.timeline import Timeline, gather_timeline
from clustersim.simulation.cluster import Halt, set_up, with_halt
from clustersim.simulation.pricing import price, route
from clustersim.spec.faults import Faults
from clustersim.spec.limits import require_memory
from clustersim.spec.topology import Topology

_BYTES_PER_GPU = 3700  # of this process, measured on a fat tree


class Options(NamedTuple):
    seed: int = 0
    fold: bool = True
    host: bool = True  # whether issuing an operation takes time
    progress: Progress | None = None
    engine: Engine = "auto"


@contextmanager
def collector_paused() -> Iterator[None]:
    """A step makes millions of small objects that last. Searching them for cycles would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def run_programs(
    programs: Programs, topology: Topology, gpu_of_rank: Indices, faults: Faults, options: Options
) -> Timeline:
    """With faults, the programs are also run without them, to show what they cost."""
    check_engine(options.engine)
    timeline = run_once(programs, topology, gpu_of_rank, faults, options)
    if faults == Faults():
        return timeline
    engine = "compiled" if timeline.engine == "compiled" else options.engine  # it is loaded by now
    healthy = run_once(
        programs, topology, gpu_of_rank, Faults(), options._replace(fold=True, engine=engine)
    ).end_s
    slowdown = timeline.end_s / healthy if healthy else 1.0
    idle = [
        f"the pause at {window.start:g} s has no effect: the host had run far enough ahead of its GPU"
        for window in faults.windows
        if window.paused_hosts and window.start < healthy and math.isclose(slowdown, 1)
    ]
    return replace(
        timeline,
        warnings=(*timeline.warnings, *idle),
        healthy_end_s=healthy,
        slowdown=slowdown,
        critical_path=timeline.find_critical_path(),
    )


def run_once(
    programs: Programs,
    topology: Topology,
    gpu_of_rank: Indices,
    faults: Faults,
    options: Options,
    halt: Halt | None = None,
) -> Timeline:
    """A single run, with none to compare it to."""
    gpus = int(gpu_of_rank.max()) + 1
    require_memory(_BYTES_PER_GPU * gpus, f"the links and routes of {gpus:,} GPUs", "use fewer")
    cluster = set_up(topology, gpu_of_rank, faults, options.seed)
    if halt is not None:
        cluster = with_halt(cluster, halt)
    route_on = cache(lambda network: route(programs, network, gpu_of_rank))
    routed = [route_on(interval.network) for interval in cluster.intervals]
    (ranks, *later), classes = price(programs, cluster, routed, options.fold, options.host)
    changes = [
        Change(interval.start, each) for interval, each in zip(cluster.intervals[1:], later, strict=True)
    ]
    use = NetworkUse(cluster.intervals[0].network, routed[0], classes.of)
    outcome = run(
        ranks,
        changes,
        options.engine,
        memoise=options.fold,
        watched=use.watched,
        follows_path=faults != Faults(),
        progress=options.progress,
    )
    devices = [cluster.devices[cluster.device_of_rank[rank.number]] for rank in ranks]
    # A rank counts as slow if it ever is, and as slowest if its host pauses.
    speeds = [
        min(each.speeds[rank.number] for each in cluster.intervals) * (not rank.pauses) for rank in ranks
    ]
    return gather_timeline(
        programs, outcome, classes, devices, speeds, use, gpu_of_rank, faults, options.seed, options.host
    )
