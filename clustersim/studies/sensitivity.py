"""`sensitivity`: what a step gains from each aspect of the hardware, by simulating it improved."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from clustersim.result.result import SCHEMA_VERSION
from clustersim.simulation.simulate import own_topology, simulate
from clustersim.spec.errors import require
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.comparison.rows import Combination, Row
from clustersim.studies.improvements import IMPROVEMENTS
from clustersim.studies.workers import Progress, Workers

_LARGEST_FACTOR = 1000


@dataclass(frozen=True)
class Gain:
    aspect: str
    step_time_s: float
    speedup: float  # the step as it is, over this one
    bottleneck: str  # once this aspect is improved


@dataclass(frozen=True)
class Sensitivity:
    """`to_dict` gives what `clustersim sensitivity --json` prints."""

    baseline: Row
    factor: float
    gains: tuple[Gain, ...]  # largest first

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "factor": self.factor,
            "gains": [asdict(gain) for gain in self.gains],
            "baseline": self.baseline.to_dict(),
            "warnings": self.baseline.run["warnings"],
        }


def sensitivity(
    workload: Workload,
    topology: Topology | None = None,
    *,
    gpus: int | None = None,
    factor: float = 2.0,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Sensitivity:
    """Simulate the step with each aspect of the hardware in turn `factor` times as good.

    The aspects are flops, memory_bandwidth, scale_up_bandwidth, scale_out_bandwidth, latency and host_speed.
    """
    require(1 < factor <= _LARGEST_FACTOR, "factor", f"must be over 1 and at most {_LARGEST_FACTOR}; try 2")
    topology = topology or own_topology(workload)
    designs = [topology, *(improve(topology, factor) for improve in IMPROVEMENTS.values())]
    with Workers(jobs, scheduler, calls=len(designs)) as workers:
        baseline, *rows = workers.map(partial(_evaluate, workload, gpus=gpus, seed=seed), designs, progress)
    gains = [
        Gain(aspect, row.step_time_s, baseline.step_time_s / row.step_time_s, row.bottleneck.text)
        for aspect, row in zip(IMPROVEMENTS, rows, strict=True)
    ]
    return Sensitivity(baseline, factor, tuple(sorted(gains, key=lambda gain: -gain.speedup)))


def _evaluate(workload: Workload, topology: Topology, gpus: int | None, seed: int) -> Row:
    return Row.of(
        Combination(workload.name, topology.name, {}), simulate(workload, topology, gpus=gpus, seed=seed)
    )
