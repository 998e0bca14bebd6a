"""What the engine is asked to run: programs, with the cost of each of their operations when alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from numpy.typing import ArrayLike

from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Kernel, Opaque
from clustersim.ops.steps import Op, RankProgram
from clustersim.spec.constants import constant

Progress = Callable[[int, int], object]  # called with how much is done, and of how much


class KernelCost(Protocol):
    """A kernel's duration when alone, and the shares of SMs and memory bandwidth that it needs for that."""

    @property
    def seconds(self) -> float: ...
    @property
    def sms(self) -> float: ...
    @property
    def memory(self) -> float: ...


@dataclass(frozen=True, eq=False)
class Processor:
    """A kind of GPU, with its host."""

    cost: Callable[[Kernel | Opaque], KernelCost]
    # Host seconds before an operation can start, and after that.
    issue: Callable[[Op], tuple[float, float]] = lambda op: (0.0, 0.0)
    most_reserved: float = 0.5  # the share of SMs that communication kernels can hold together


@dataclass(eq=False, slots=True)
class Transfer:
    """A collective on one group. Loads are shares of a resource, at the pace that takes `seconds`."""

    members: tuple[int, ...]  # indices into the list of ranks
    seconds: float
    links: ArrayLike = ()  # rows of a link and its load, which transfers of one pattern share
    sms: float = 0.0  # held on each member from launch, even while waiting for the others
    memory: float = 0.0  # on each member
    scale: float = 1.0  # of the loads in `links`


@dataclass(frozen=True, eq=False)
class Rank:
    """One GPU to simulate, which may stand for many."""

    number: int  # for messages
    program: RankProgram
    processor: Processor
    transfers: Mapping[Collective, Transfer]
    speed: float = 1.0
    pauses: tuple[tuple[float, float], ...] = ()  # when its host stops issuing, and when it goes on


class Change(NamedTuple):
    """From this time on, the same ranks have other speeds and transfers."""

    seconds: float
    ranks: Sequence[Rank]


LAUNCH_QUEUE = constant("host", 1024, "CUDA lets it issue {} operations ahead of its GPU")
