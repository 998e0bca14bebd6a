"""A job whose layouts simulate in milliseconds, and a way to list a space's layouts without searching."""

from clustersim import InputError, Workload, load_topology, simulate
from clustersim.studies.search.layout import Layout, Template
from clustersim.studies.search.space import Space, read_limits
from tests.report.jobs import SMALL

_WIDE = {"model": SMALL["model"] | {"hidden": 8192, "heads": 64}, "batch": {"sequence": 4096, "total": 8}}
JOB = Workload.from_dict(SMALL | _WIDE)
FEW = {
    "parallel.context": 1,
    "batch.micro": 1,
    "recompute.mode": ["none", "full"],
    "data_parallel.zero": [0, 1],
}


def with_memory(size):
    return load_topology("dgx-h100", {"device.memory": size})


def every_layout(workload, gpus, only, all_schedules=False):
    space = Space(workload, gpus, read_limits(only), all_schedules)
    return [
        Layout(shape, split, recompute, zero)
        for shape in space.shapes()
        for split in space.splits()
        for recompute in space.recomputes(split)
        for zero in space.zeros(split)
    ]


def simulated(workload, topology, gpus, layout, seed=0):
    """None if the layout is illegal."""
    try:
        return simulate(Template(workload, gpus).fit(layout).job.workload, topology, seed=seed)
    except InputError:
        return None
