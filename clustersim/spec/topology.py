"""A cluster's design: its GPU, its node and the fabric between nodes. It scales to any GPU count."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from clustersim.spec.fabric import Collectives, Costs, Fabric, Graph, Link, Names, Placement, ScaleUp
from clustersim.spec.fields import (
    AnyCase,
    Bandwidth,
    Bytes,
    Count,
    Efficiency,
    FlopRate,
    Fraction,
    Number,
    OneOrMore,
    Seconds,
    Spec,
)
from clustersim.spec.measured import Calibration, Measured, Part

_UNWIRED = 1e9  # a graph takes the place of a node's links; without one, they must be given
_USUAL_DOMAIN = ("switch", 8)


class AttentionLibrary(Spec):
    """A fused attention kernel on one device."""

    efficiency: Efficiency = Field(0.6, description="Share of peak in a burst: forward, long, heads of 128")
    backward_rate: Number = Field(0.85, ge=0.01, le=2, description="Backward FLOP rate over forward")
    wide_head_rate: Number = Field(
        0.8, ge=0.01, le=2, description="Relative rate of heads wider than 128, which need smaller tiles"
    )
    startup_keys: Number = Field(
        200, ge=0, description="What a block spends on starting and ending, in keys that it could have read"
    )


class Kernels(Spec):
    """How close the device's kernel libraries come to its data sheet."""

    gemm_efficiency: Efficiency = Field(0.8, description="Share of peak in a short burst of large GEMMs")
    sustained_share: Efficiency = Field(
        0.85, description="Share of the burst rate that power and heat leave to GEMMs and attention"
    )
    fp8_efficiency: Number = Field(
        0.9, gt=0, le=2, description="An FP8 GEMM's share of its peak, over a 16-bit one's"
    )
    fp4_efficiency: Number = Field(
        0.7, gt=0, le=2, description="An FP4 GEMM's share of its peak, over a 16-bit one's"
    )
    fp8_any_layout: bool = Field(
        False,
        description="FP8 GEMMs read operands either way round, as Blackwell's do, so none is transposed",
    )
    block_scaled_efficiency: Efficiency = Field(
        0.9, description="Rate of an FP8 GEMM with a scale for each block, over one with a scale per tensor"
    )
    grouped_efficiency: Efficiency = Field(0.95, description="Rate of a grouped GEMM over a batched one")
    unaligned_efficiency: Efficiency = Field(
        0.5, description="Relative rate of a GEMM whose rows are not multiples of 16 bytes"
    )
    tile_startup: Seconds = Field(1e-6, description="Prologue and epilogue of a GEMM's 256 x 128 tile")
    small_tile_cost: Number = Field(
        0.2, ge=0, description="Slowdown of a tile that loads twice as much per FLOP as 256 x 128 does"
    )
    partial_wave_cost: Fraction = Field(0.7, description="Share of the idle SMs of a last wave that is lost")
    exposed_output: Fraction = Field(
        0.4, description="Share of a GEMM's output traffic that math cannot hide"
    )
    memory_efficiency: Efficiency = Field(0.8, description="Share of memory bandwidth that a kernel reaches")
    latency: Seconds = Field(3e-6, description="GPU time of a kernel that does no work")
    slice_latency: Seconds = Field(
        25e-6, description="What each slice of a GEMM under overlap.tensor loses to signals and idle SMs"
    )
    attention: Annotated[Literal["cudnn", "flash"], AnyCase] = Field(
        "flash", description="The fused attention kernel used by default; flash is FlashAttention-2"
    )
    flash: AttentionLibrary = Field(default_factory=AttentionLibrary)
    cudnn: AttentionLibrary = Field(default_factory=AttentionLibrary)
    workspace: Bytes = Field(32 * 2**20, description="A GEMM library workspace")


class Device(Spec):
    name: str = Field("GPU", description="Shown in reports")
    bf16: FlopRate = Field(description="Dense 16-bit peak, such as 989 TFLOP/s")
    fp8: FlopRate | None = Field(None, description="Dense FP8 peak. Unset: no FP8")
    fp4: FlopRate | None = Field(None, description="Dense FP4 peak. Unset: no FP4")
    formats: Annotated[tuple[Annotated[Literal["mxfp8"], AnyCase], ...], OneOrMore] = Field(
        (), description="Formats whose block scales the tensor cores apply themselves, as Blackwell's do"
    )
    fp32: FlopRate | None = Field(None, description="Peak of fp32 GEMMs. Unset: a sixteenth of bf16")
    sms: Count = Field(description="Streaming multiprocessors, such as 132")
    memory: Bytes = Field(gt=0, description="Memory that the driver shows, such as 79.1 GiB")
    memory_bandwidth: Bandwidth = Field(description="Peak memory bandwidth, such as 3.35 TB/s")
    context_memory: Bytes = Field(2**30, description="Taken by the CUDA context and loaded libraries")
    allocator_slack: Number = Field(
        0.01,
        ge=0,
        le=1,
        description="The least that the allocator reserves beyond its peak, as a share of it",
    )
    kernels: Kernels = Field(default_factory=Kernels)
    measured: Measured | None = None

    @property
    def achieved_bandwidth(self) -> float:
        return self.memory_bandwidth * self.kernels.memory_efficiency


class OtherDevice(Spec):
    gpus: Names = Field(description="GPUs of the graph that are not of the topology's own device")
    device: Device


class Host(Spec):
    launch: Seconds = Field(18e-6, description="CPU time to issue a plain PyTorch kernel")
    library_call: Seconds = Field(210e-6, description="CPU time to issue a GEMM or a collective")
    bandwidth: Bandwidth = Field(25e9, description="Achieved rate between a GPU and host memory, each way")
    memory_bandwidth: Bandwidth = Field(200e9, description="Achieved rate of a node's host memory")
    gpus: Count | None = Field(None, description="GPUs that a host's failure takes. Unset: its whole node")


class Node(Spec):
    gpus: Count = Field(8, le=16_384, description="GPUs in one scale-up domain")
    scale_up: ScaleUp = Field(default_factory=lambda: ScaleUp(bandwidth=_UNWIRED))
    nics: Count = Field(8, description="NICs per node. Neighbouring GPUs share one if there are fewer")
    nic: Link = Field(default_factory=lambda: Link(bandwidth=_UNWIRED))
    host: Host = Field(default_factory=Host)

    @property
    def gpus_per_host(self) -> int:
        return min(self.host.gpus or self.gpus, self.gpus)


class Topology(Spec):
    """A cluster. Make one with `load_topology`."""

    version: Literal[1] = Field(1, description="Version of this file format")
    name: str = Field("topology", description="Shown in reports")
    description: str = Field("", description="One line, shown by `clustersim list`")
    warnings: tuple[str, ...] = Field((), description="Caveats that every result repeats")
    device: Device
    node: Node = Field(default_factory=Node)
    fabric: Fabric = Field(default_factory=Fabric)
    graph: Graph | None = None
    other_devices: tuple[OtherDevice, ...] = ()
    placement: Placement = Field(default_factory=Placement)
    collectives: Collectives = Field(default_factory=Collectives)
    costs: Costs = Field(default_factory=Costs)
    calibration: Calibration = Field(default_factory=Calibration)

    def hardware(self, part: Part) -> str:
        """The nominal figures that a part's measurements hold for."""
        device = self.device
        chip = f"{device.bf16 / 1e12:g} TFLOP/s, {device.sms} SMs, {device.memory_bandwidth / 1e12:g} TB/s"
        if device.fp8:
            chip = f"{device.fp8 / 1e12:g} FP8 and {chip}"
        return {"collectives": self._links, "steps": f"{chip}, {self._links}"}.get(part, chip)

    @property
    def _links(self) -> str:
        if self.graph:
            rates = sorted({link.bandwidth for link in self.graph.links})
            return f"a graph with links of {' and '.join(f'{rate / 1e9:g}' for rate in rates)} GB/s"
        node, scale_up = self.node, self.node.scale_up
        domain = (
            "" if (scale_up.kind, node.gpus) == _USUAL_DOMAIN else f" in a {scale_up.kind} of {node.gpus}"
        )
        return (
            f"{scale_up.bandwidth / 1e9:g} GB/s scale-up{domain}, {node.nic.bandwidth * 8 / 1e9:g} Gb/s NICs"
        )

    @model_validator(mode="after")
    def _obeys_rules(self) -> Self:
        from clustersim.spec.topology_rules import check_topology  # the rules are written against this class

        check_topology(self)
        return self
