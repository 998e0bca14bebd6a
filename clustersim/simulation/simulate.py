"""`simulate`: the one way to get from a workload and a topology to a result."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from clustersim.engine.run import run
from clustersim.formats import load_topology
from clustersim.hardware.network import Indices, Network
from clustersim.hardware.placement import place
from clustersim.plan.plan import make_plan
from clustersim.result.gather import Run, gather_result
from clustersim.result.result import Result
from clustersim.simulation.pricing import Gpus, price, route
from clustersim.spec.errors import require
from clustersim.spec.faults import Faults
from clustersim.spec.idle import idle_settings
from clustersim.spec.job import Job, fewest_gpus
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload

DEFAULT_TOPOLOGY = "dgx-h100"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A step makes millions of small objects that last. Searching them for cycles would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def simulate(
    workload: Workload,
    topology: Topology | None = None,
    *,
    gpus: int | None = None,
    faults: Faults | None = None,
    seed: int = 0,
    fold: bool = True,
) -> Result:
    """Simulate one steady-state training step.

    `topology` and `gpus` default to the workload's own. `seed` fixes whatever is drawn at random. With
    `fold=False` every rank runs operation by operation, which is slower and gives the same answer.
    """
    warnings = [*workload.warnings, *idle_settings(workload)]
    topology = topology or load_topology(workload.cluster.topology or DEFAULT_TOPOLOGY)
    if gpus is None and (gpus := workload.cluster.gpus) is None:
        gpus = fewest_gpus(workload)
        warnings.append(f"no GPU count was given, so this is the fewest that the layout allows: {gpus}")
    job = Job(workload, gpus)
    require(seed >= 0, "seed", "must not be negative; try 0")
    faults = faults or Faults()
    for key in ("slow_gpus", "slow_nics"):
        last = max(getattr(faults, key), default=0)
        require(last < gpus, key, f"there is no rank {last} among {gpus} GPUs; use 0 to {gpus - 1}")

    plan = make_plan(job, int(topology.device.kernels.workspace), seed)
    placed = _gpus(topology, place(topology, plan.grid.turns(topology.placement.order), seed), faults)
    for device in placed.devices:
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
    slow_nics = {int(placed.number[rank]): speed for rank, speed in faults.slow_nics.items()}
    network = Network(topology, int(placed.number.max()) + 1, seed, faults.slow_links, slow_nics)
    families = route(plan, network, placed.number)
    ranks, classes = price(plan, network, families, placed, fold)
    devices = [placed.devices[placed.device[rank.number]] for rank in ranks]
    return gather_result(
        Run(plan, network, faults, families, classes, ranks, devices, run(ranks, replay=fold)), warnings
    )


def _gpus(topology: Topology, gpu_of_rank: Indices, faults: Faults) -> Gpus:
    speeds = np.ones(len(gpu_of_rank))
    speeds[list(faults.slow_gpus)] = list(faults.slow_gpus.values())
    devices = [topology.device, *(other.device for other in topology.other_devices)]
    if not topology.graph:
        return Gpus(gpu_of_rank, speeds, np.zeros_like(gpu_of_rank), devices)
    others = {name: number for number, other in enumerate(topology.other_devices, 1) for name in other.gpus}
    used, kinds = np.unique(
        [others.get(topology.graph.gpus[gpu], 0) for gpu in gpu_of_rank], return_inverse=True
    )
    return Gpus(gpu_of_rank, speeds, kinds, [devices[number] for number in used])
