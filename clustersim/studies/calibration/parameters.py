"""The parameters that calibration may move, and how far."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from clustersim.spec.fields import Spec
from clustersim.spec.topology import Topology

_Section = TypeVar("_Section", bound=Spec)


class Parameter(NamedTuple):
    """A key of the topology, with the range that is physically possible."""

    key: str
    low: float
    high: float
    firmness: float = 1.0  # of the pull towards its starting value

    def start(self, topology: Topology) -> float:
        """Fits are in logarithms, so a value of zero starts from the middle of the range."""
        return value_of(topology, self.key) or math.sqrt(self.low * self.high)


def _share(key: str) -> Parameter:
    return Parameter(key, 0.01, 1.0)


LATENCY = Parameter("device.kernels.latency", 0.5e-6, 50e-6)
MEMORY_EFFICIENCY = _share("device.kernels.memory_efficiency")
GEMM_EFFICIENCY = _share("device.kernels.gemm_efficiency")
SUSTAINED_SHARE = _share("device.kernels.sustained_share")
FP8_EFFICIENCY = _share("device.kernels.fp8_efficiency")

GEMM_CURVE = (
    Parameter("device.kernels.tile_startup", 0.02e-6, 50e-6),
    Parameter("device.kernels.small_tile_cost", 0.01, 2.0),
    _share("device.kernels.partial_wave_cost"),
    LATENCY,
)
GEMM_VARIANTS = (
    FP8_EFFICIENCY,
    _share("device.kernels.block_scaled_efficiency"),
    _share("device.kernels.grouped_efficiency"),
    _share("device.kernels.unaligned_efficiency"),
)
# Bursts all have 16-bit outputs, so they cannot tell it from the tiles' startup.
EXPOSED_OUTPUT = _share("device.kernels.exposed_output")

COLLECTIVE_LATENCY = Parameter("collectives.latency", 1e-6, 200e-6)
WITHIN_NODE = (
    _share("node.scale_up.efficiency"),
    Parameter("node.scale_up.latency", 0.05e-6, 20e-6),
    COLLECTIVE_LATENCY,
    Parameter("collectives.local_step", 0.05, 0.5),  # memory is more than twice as fast as any link
    Parameter("collectives.pipeline_fill", 0.5e6, 32e6),
    Parameter("collectives.ll_bandwidth", 1e9, 1e12),
    _share("collectives.send_efficiency"),
    _share("collectives.in_switch_efficiency"),
)
ACROSS_NODES = (
    _share("node.nic.efficiency"),
    Parameter("node.nic.latency", 0.1e-6, 50e-6),
    _share("collectives.tree_efficiency"),
    COLLECTIVE_LATENCY,
)

# All that whole steps may move, each with the factor by which it is tried to see what it does to a step.
WHOLE_STEP = {
    SUSTAINED_SHARE: 0.9,
    FP8_EFFICIENCY: 0.9,
    MEMORY_EFFICIENCY: 0.9,
    Parameter("node.host.launch", 2e-6, 200e-6, firmness=0.5): 1.3,
    Parameter("node.host.library_call", 5e-6, 2e-3, firmness=0.5): 1.3,
}


def attention_parameters(library: str) -> tuple[Parameter, ...]:
    return (
        _share(f"device.kernels.{library}.efficiency"),
        Parameter(f"device.kernels.{library}.backward_rate", 0.1, 2.0),
        Parameter(f"device.kernels.{library}.wide_head_rate", 0.1, 2.0),
        Parameter(f"device.kernels.{library}.startup_keys", 64, 2000),  # half the diagonal block is masked
    )


def value_of(topology: Topology, key: str) -> Any:
    return reduce(getattr, key.split("."), topology)


def with_values(section: _Section, values: Mapping[str, object]) -> _Section:
    """A copy with these dotted keys replaced. Nothing is validated, so it is cheap in a fit's loop."""
    for key, value in values.items():
        name, _, rest = key.partition(".")
        inner = with_values(getattr(section, name), {rest: value}) if rest else value
        section = section.model_copy(update={name: inner})
    return section
