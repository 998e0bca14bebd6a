"""The errors of the kernel and collective models, as logarithms of predicted over measured."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from clustersim.formats.timings import CollectiveTiming, KernelTiming
from clustersim.hardware.kernels import kernel_time
from clustersim.hardware.network import Floats
from clustersim.spec.errors import blaming
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.parameters import with_values
from clustersim.studies.collective import time_collective

_MOST_GPUS_IN_A_HOST = 16


def kernel_errors(topology: Topology, timings: Sequence[KernelTiming]) -> Floats:
    """Of the curve alone: a table of measured shapes would only give these timings back."""
    sustained = with_values(topology.device, {"measured": None})
    burst = with_values(sustained, {"kernels.sustained_share": 1.0})
    predicted = [
        sum(kernel_time(sustained if timing.sustained else burst, each).seconds for each in timing.kernels)
        for timing in timings
    ]
    return np.log(np.divide(predicted, [timing.seconds for timing in timings]))


def collective_errors(topology: Topology, timings: Sequence[CollectiveTiming]) -> Floats:
    sweeps: dict[tuple[str, int, int | None], list[int]] = defaultdict(list)
    for number, timing in enumerate(timings):
        sweeps[timing.op, timing.gpus, _nodes(topology, timing)].append(number)
    predicted = np.zeros(len(timings))
    for (op, gpus, nodes), numbers in sweeps.items():
        with blaming(str(timings[numbers[0]].origin)):
            result = time_collective(
                op, topology, gpus, [timings[each].bytes for each in numbers], nodes=nodes
            )
        predicted[numbers] = [row.time_s for row in result.rows]
    return np.log(predicted / [timing.seconds for timing in timings])


def crosses_nodes(topology: Topology, timing: CollectiveTiming) -> bool:
    return timing.gpus > topology.node.gpus or (_nodes(topology, timing) or 1) > 1


def _nodes(topology: Topology, timing: CollectiveTiming) -> int | None:
    """A log tells hosts apart, but a rack-sized scale-up domain is one node however many hosts it has.

    A graph has nodes of its own, and its GPUs are taken as its placement says.
    """
    return None if topology.graph or topology.node.gpus > _MOST_GPUS_IN_A_HOST else timing.hosts
