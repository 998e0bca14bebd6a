"""`simulate`: the one way to get from a workload and a topology to a result."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from clustersim.engine.run import run
from clustersim.formats import load_topology
from clustersim.hardware.network import Floats, Network
from clustersim.plan.plan import make_plan
from clustersim.result.gather import gather_result
from clustersim.result.result import Result
from clustersim.simulation.pricing import price
from clustersim.spec.errors import require
from clustersim.spec.faults import Faults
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
    warnings = list(workload.warnings)
    topology = topology or load_topology(workload.cluster.topology or DEFAULT_TOPOLOGY)
    if gpus is None and (gpus := workload.cluster.gpus) is None:
        gpus = fewest_gpus(workload)
        warnings.append(f"no GPU count was given, so this is the fewest that the layout allows: {gpus}")
    job = Job(workload, gpus)
    require(seed >= 0, "seed", "must not be negative; try 0")
    _check_hardware_can_run(workload, topology)
    speeds = _speeds(faults or Faults(), gpus)

    plan = make_plan(job, int(topology.device.kernels.workspace), seed)
    ranks, classes = price(plan, Network(topology, gpus), speeds, fold)
    return gather_result(plan, topology, ranks, classes, run(ranks, replay=fold), warnings)


def _check_hardware_can_run(workload: Workload, topology: Topology) -> None:
    require(
        workload.precision.fp8 == "none" or topology.device.fp8,
        "precision.fp8",
        f"the {topology.device.name} has no FP8; set it to none",
    )


def _speeds(faults: Faults, gpus: int) -> Floats:
    speeds = np.ones(gpus)
    for rank, speed in faults.slow_gpus.items():
        require(rank < gpus, "slow_gpus", f"there is no rank {rank} among {gpus} GPUs; use 0 to {gpus - 1}")
        speeds[rank] = speed
    return speeds
