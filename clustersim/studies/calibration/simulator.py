"""Simulates measured runs in batches, for a fit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from clustersim.formats import load_topology
from clustersim.formats.timings import StepTiming
from clustersim.hardware.network import Floats
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import blaming, require
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.parameters import with_values
from clustersim.studies.workers import Workers

Progress = Callable[[str], object]
StepErrors = Callable[[Sequence[Topology], Sequence[StepTiming]], Floats]


@contextmanager
def simulator(
    start: Topology, runs: Sequence[StepTiming], jobs: int, progress: Progress
) -> Iterator[StepErrors]:
    """A function from topologies and runs, in pairs, to the logarithms of simulated over measured."""
    networks = _other_networks(start, runs)

    def on_its_network(topology: Topology, run: StepTiming) -> Topology:
        if run.topology not in networks:
            return topology
        return with_values(
            networks[run.topology], {"device": topology.device, "node.host": topology.node.host}
        )

    def errors(topologies: Sequence[Topology], chosen: Sequence[StepTiming]) -> Floats:
        progress(f"simulating {len(chosen)} steps")
        pairs = zip(map(on_its_network, topologies, chosen), chosen, strict=True)
        return np.array(workers.map(_error, list(pairs)))

    with Workers(jobs) as workers:
        yield errors


def _other_networks(topology: Topology, runs: Sequence[StepTiming]) -> dict[str, Topology]:
    """Runs from several clusters of one device are fitted together, each on its own network."""
    named = {run.topology: run for run in runs if run.topology}
    networks = {}
    for name, run in named.items():
        if len(named) > 1 and name != topology.name:
            networks[name] = load_topology(name)
            with blaming(str(run.origin)):
                require(
                    networks[name].hardware("gemm") == topology.hardware("gemm"),
                    "topology",
                    f"{name} has another device than {topology.name}; fit each device by itself",
                )
    return networks


def _error(pair: tuple[Topology, StepTiming]) -> float:
    topology, run = pair
    with blaming(str(run.origin)):
        return float(np.log(simulate(run.workload, topology, gpus=run.gpus).step_time_s / run.seconds))
