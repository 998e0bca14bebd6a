"""A topology with one aspect of its hardware made better by a factor, on every device and link."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from clustersim.hardware.kernels import kernel_time
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel
from clustersim.spec.fabric import SCALE_UP
from clustersim.spec.fields import Spec
from clustersim.spec.measured import Measured, Timed
from clustersim.spec.topology import Device, Topology

_Section = TypeVar("_Section", bound=Spec)
_Row = TypeVar("_Row", bound=Timed)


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
    """A measured kernel gains what the model says that its shape gains, and so keeps its own efficiency."""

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
    return _with(topology, node=_with(node, nic=_scaled(node.nic, factor, key)))  # and so every tier above


def _lower_latency(topology: Topology, factor: float) -> Topology:
    for scale_up in (True, False):
        topology = _scale_links(topology, 1 / factor, "latency", scale_up=scale_up)
    return _with(topology, collectives=_scaled(topology.collectives, 1 / factor, "latency"))


def _faster_host(topology: Topology, factor: float) -> Topology:
    host = _scaled(topology.node.host, 1 / factor, "launch", "library_call")
    return _with(topology, node=_with(topology.node, host=host))


IMPROVEMENTS: dict[str, Callable[[Topology, float], Topology]] = {
    "flops": partial(_faster_devices, keys=("bf16", "fp8", "fp32")),
    "memory_bandwidth": partial(_faster_devices, keys=("memory_bandwidth",)),
    "scale_up_bandwidth": partial(_scale_links, key="bandwidth", scale_up=True),
    "scale_out_bandwidth": partial(_scale_links, key="bandwidth", scale_up=False),
    "latency": _lower_latency,
    "host_speed": _faster_host,
}
