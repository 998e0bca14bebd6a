"""`simulate`: the one way to get from a workload and a topology to a result."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from clustersim.engine.run import Progress, run
from clustersim.formats import load_topology
from clustersim.plan.plan import Plan, make_plan
from clustersim.result.gather import Run, gather_result
from clustersim.result.result import Result
from clustersim.simulation.cluster import set_up
from clustersim.simulation.pricing import price, route
from clustersim.spec.errors import check_seed, require
from clustersim.spec.faults import Faults
from clustersim.spec.idle import idle_settings
from clustersim.spec.job import job_for
from clustersim.spec.topology import Device, Topology
from clustersim.spec.workload import Workload

DEFAULT_TOPOLOGY = "dgx-h100"


def own_topology(workload: Workload) -> Topology:
    return load_topology(workload.cluster.topology or DEFAULT_TOPOLOGY)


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


@collector_paused()
def simulate(
    workload: Workload,
    topology: Topology | None = None,
    *,
    gpus: int | None = None,
    faults: Faults | None = None,
    seed: int = 0,
    fold: bool = True,
    progress: Progress | None = None,
) -> Result:
    """Simulate one steady-state training step.

    `topology` and `gpus` default to the workload's own. `seed` fixes whatever is drawn at random. With
    `fold=False` every rank runs operation by operation, which is slower and gives the same answer.
    `progress` is called now and then with how much is done, and of how much.
    """
    topology = topology or own_topology(workload)
    warnings = [*workload.warnings, *topology.warnings, *idle_settings(workload)]
    job = job_for(workload, gpus)
    if gpus is None and workload.cluster.gpus is None:
        warnings.append(f"no GPU count was given, so this is the fewest that the layout allows: {job.gpus}")
    check_seed(seed)
    plan = make_plan(job, int(topology.device.kernels.workspace), seed)
    result = _run_plan(plan, topology, faults or Faults(), seed, fold, progress)
    result = replace(result, warnings=(*warnings, *result.warnings), faults=faults or Faults(), seed=seed)
    if faults is None or faults == Faults():
        return result
    healthy = _run_plan(plan, topology, Faults(), seed, fold=True, progress=None).step_time_s
    slowdown = result.step_time_s / healthy
    return replace(
        result, healthy_step_time_s=healthy, slowdown=slowdown, critical_path=result.find_critical_path()
    )


def _run_plan(
    plan: Plan, topology: Topology, faults: Faults, seed: int, fold: bool, progress: Progress | None
) -> Result:
    cluster = set_up(plan, topology, faults, seed)
    _check_hardware_can_run(plan.job.workload, topology, cluster.devices)
    route_on = cache(lambda network: route(plan, network, cluster.gpu_of_rank))
    routed = [route_on(spell.network) for spell in cluster.spells]
    (ranks, *later), classes = price(plan, cluster, routed, fold)
    changes = [(spell.start, each) for spell, each in zip(cluster.spells[1:], later, strict=True)]
    timelines = run(ranks, fold, changes, progress)
    devices = [cluster.devices[cluster.device_of_rank[rank.number]] for rank in ranks]
    speeds = [
        min(spell.speeds[rank.number] for spell in cluster.spells) * (not rank.pauses) for rank in ranks
    ]
    numbers = [rank.number for rank in ranks]
    return gather_result(
        Run(plan, cluster.spells[0].network, faults, routed[0], classes, numbers, speeds, devices, timelines)
    )


def _check_hardware_can_run(workload: Workload, topology: Topology, devices: Sequence[Device]) -> None:
    for device in devices:
        require(
            workload.precision.fp8 == "none" or device.fp8,
            "precision.fp8",
            f"the {device.name} has no FP8; set it to none",
        )
    most = topology.collectives.max_sms
    require(
        workload.experts.dispatcher != "deepep" or workload.experts.deepep_sms <= most,
        "experts.deepep_sms",
        f"is more than the topology's collectives.max_sms; use {most} or fewer, or raise that",
    )
