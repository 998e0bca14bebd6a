"""The three kinds of measurement. Each knows its file and line, for messages and for the record."""

from dataclasses import dataclass, field
from typing import NamedTuple

from clustersim.ops.kernels import Kernel
from clustersim.spec.workload import Workload


class Origin(NamedTuple):
    file: str = ""
    line: int = 0
    device: str = ""

    def __str__(self) -> str:
        return f"{self.file}: line {self.line}"


class KernelTiming(NamedTuple):
    """The GPU time of kernels run one after another: usually one, or attention's two passes."""

    kernels: tuple[Kernel, ...]
    seconds: float
    sustained: bool = True  # or in a burst, too short for power and heat to lower the clock
    origin: Origin = Origin()


class CollectiveTiming(NamedTuple):
    """`op` is as `clustersim collective` names it, and `bytes` is nccl-tests' size."""

    op: str
    gpus: int
    hosts: int | None  # None: the GPUs fill nodes in order
    bytes: float
    seconds: float
    origin: Origin = Origin()


class StepTiming(NamedTuple):
    workload: Workload
    gpus: int
    seconds: float
    model: str | None = None  # runs of one model are left out of a fit together
    topology: str | None = None
    origin: Origin = Origin()


@dataclass
class Timings:
    kernels: list[KernelTiming] = field(default_factory=list)
    collectives: list[CollectiveTiming] = field(default_factory=list)
    steps: list[StepTiming] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
