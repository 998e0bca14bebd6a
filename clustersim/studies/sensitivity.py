"""`sensitivity`: what a step gains from each aspect of the hardware, by simulating it improved."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from clustersim.hardware.kernels import kernel_time
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel
from clustersim.result.result import SCHEMA_VERSION
from clustersim.result.timeline import figures_of
from clustersim.simulation.simulate import own_topology, simulate
from clustersim.spec.errors import require
from clustersim.spec.fabric import SCALE_UP
from clustersim.spec.fields import Spec
from clustersim.spec.measured import Measured, Timed
from clustersim.spec.topology import Device, Topology
from clustersim.spec.workload import Workload
from clustersim.studies.comparison import Combination, Row
from clustersim.studies.workers import Progress, Workers

_LARGEST_FACTOR = 1000

_Section = TypeVar("_Section", bound=Spec)
_Row = TypeVar("_Row", bound=Timed)


@dataclass(frozen=True)
class Gain:
    aspect: str
    step_time_s: float
    speedup: float  # the step as it is, over this one
    bottleneck: str  # once this aspect is improved
    step_time_range_s: tuple[float, float]
    tight: bool
    within_error: bool  # it cannot be told apart from the hardware as it is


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
            "gains": [figures_of(gain) for gain in self.gains],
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
        Gain(
            aspect=aspect,
            step_time_s=row.step_time_s,
            speedup=baseline.step_time_s / row.step_time_s,
            bottleneck=row.bottleneck.text,
            step_time_range_s=row.step_time_range_s,
            tight=row.tight,
            within_error=row.is_near(baseline),
        )
        for aspect, row in zip(IMPROVEMENTS, rows, strict=True)
    ]
    return Sensitivity(baseline, factor, tuple(sorted(gains, key=lambda gain: -gain.speedup)))


def _evaluate(workload: Workload, topology: Topology, gpus: int | None, seed: int) -> Row:
    return Row.of(
        Combination(workload.name, topology.name, {}), simulate(workload, topology, gpus=gpus, seed=seed)
    )


def _with(section: _Section, **changes: object) -> _Section:
    return section.model_copy(update=changes)


def _scaled(section: _Section, factor: float, *keys: str) -> _Section:
    """Keys that are unset stay so."""
    return _with(section, **{key: value * factor for key in keys if (value := getattr(section, key))})


def _faster_devices(topology: Topology, factor: float, keys: tuple[str, ...]) -> Topology:
    def faster(device: Device) -> Device:
        modelled = _with(device, measured=None)
        improved = _scaled(modelled, factor, *keys)
        return _with(improved, measured=device.measured and _retimed(device.measured, modelled, improved))

    others = tuple(_with(other, device=faster(other.device)) for other in topology.other_devices)
    return _with(topology, device=faster(topology.device), other_devices=others)


def _retimed(measured: Measured, old: Device, new: Device) -> Measured:
    """Scale each measured time by the kernel model's ratio of new to old for that shape."""

    def retimed(rows: tuple[_Row, ...], kind: Callable[..., Kernel]) -> tuple[_Row, ...]:
        kernels = (kind("", *row.shape) for row in rows)
        ratios = (kernel_time(new, kernel).seconds / kernel_time(old, kernel).seconds for kernel in kernels)
        return tuple(_scaled(row, ratio, "time") for row, ratio in zip(rows, ratios, strict=True))

    return Measured(
        gemm=retimed(measured.gemm, Gemm),
        attention=retimed(measured.attention, Attention),
        elementwise=retimed(measured.elementwise, Elementwise),
    )


def _scale_links(topology: Topology, factor: float, key: str, *, scale_up: bool) -> Topology:
    if graph := topology.graph:
        links = (
            _scaled(link, factor, key) if (link.tier == SCALE_UP) == scale_up else link
            for link in graph.links
        )
        return _with(topology, graph=_with(graph, links=tuple(links)))
    node = topology.node
    if scale_up:
        return _with(topology, node=_with(node, scale_up=_scaled(node.scale_up, factor, key)))
    return _with(topology, node=_with(node, nic=_scaled(node.nic, factor, key)))  # uplinks follow the NIC


def _lower_latency(topology: Topology, factor: float) -> Topology:
    for scale_up in (True, False):
        topology = _scale_links(topology, 1 / factor, "latency", scale_up=scale_up)
    return _with(topology, collectives=_scaled(topology.collectives, 1 / factor, "latency"))


def _faster_host(topology: Topology, factor: float) -> Topology:
    host = _scaled(topology.node.host, 1 / factor, "launch", "library_call")
    return _with(topology, node=_with(topology.node, host=host))


# Each makes one aspect better by a factor, on every device and link.
IMPROVEMENTS: dict[str, Callable[[Topology, float], Topology]] = {
    "flops": partial(_faster_devices, keys=("bf16", "fp8", "fp32")),
    "memory_bandwidth": partial(_faster_devices, keys=("memory_bandwidth",)),
    "scale_up_bandwidth": partial(_scale_links, key="bandwidth", scale_up=True),
    "scale_out_bandwidth": partial(_scale_links, key="bandwidth", scale_up=False),
    "latency": _lower_latency,
    "host_speed": _faster_host,
}
