"""A miniature autograd. Layers are written as forward code that registers its own backward code, as in
PyTorch; which tensors are saved, and when each is freed, then follows from who reads them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from clustersim.ops.collectives import Collective
from clustersim.ops.kernels import Elementwise, Kernel
from clustersim.ops.steps import Start, Step, Sync, Wait
from clustersim.spec.training import DTYPE_BYTES
from clustersim.spec.workload import Workload

WORD_EMBEDDING = "word embedding"


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    bytes: int
    lent: bool = False  # it lives in a lasting buffer, and takes no memory of its own

    def like(self, name: str) -> "Tensor":
        return Tensor(name, self.bytes)

    def gradient(self) -> "Tensor":
        return self.like(f"{self.name} gradient")


class Parameter(NamedTuple):
    """The part of a weight that one GPU holds."""

    name: str
    shape: tuple[int, int]
    split: Literal["tensor", "expert", "none"]
    copies: int = 1  # one for each local expert
    is_gemm_weight: bool = False
    fp8: bool = False

    @property
    def elements(self) -> int:
        return self.shape[0] * self.shape[1] * self.copies


class Op(NamedTuple):
    """A step, or none for a mere change in which tensors exist."""

    step: Step | None
    reads: tuple[Tensor, ...]
    makes: tuple[Tensor, ...]
    for_weights: bool  # only weight gradients need it, so it can be put off


def rerun(step: Step | None) -> Step | None:
    """The same step, named as a repeat."""
    match step:
        case Start(collective):
            return Start(collective._replace(name=f"{collective.name} (recompute)"))
        case Wait(collectives):
            return Wait(tuple(each._replace(name=f"{each.name} (recompute)") for each in collectives))
        case tuple():
            return step._replace(name=f"{step.name} (recompute)")
    return step


class Tape:
    def __init__(self, workload: Workload, fp8: bool = False) -> None:
        self.workload, self.fp8 = workload, fp8
        self.dtype = workload.precision.dtype
        self.width = DTYPE_BYTES[self.dtype]
        self.ops: list[Op] = []
        self.parameters: dict[str, Parameter] = {}
        self.gather_buffer = 0  # bytes needed of the one lasting buffer that Megatron gathers into
        self.kept_anyway: set[Tensor] = set()
        self._nodes: list[Callable[[], None]] = []
        self._gradients: dict[Tensor, Tensor] = {}
        self._discarded: dict[Tensor, Callable[[], Tensor]] = {}
        self._for_weights = self._rerunning = self.in_backward = False

    def tensor(self, name: str, elements: int) -> Tensor:
        return Tensor(name, elements * self.width)

    def parameter(self, parameter: Parameter) -> None:
        self.parameters[parameter.name] = parameter

    def run(
        self, step: Kernel | Start | Wait | Sync | None, reads: Iterable[Tensor] = (), *makes: Tensor
    ) -> None:
        if self.in_backward:
            reads = [self._discarded[each]() if each in self._discarded else each for each in reads]
        self.ops.append(Op(rerun(step) if self._rerunning else step, tuple(reads), makes, self._for_weights))

    def map(
        self, name: str, reads: Iterable[Tensor], *makes: Tensor, passes: float = 1, calls: int = 1
    ) -> None:
        """Memory-bound kernels that go over their inputs and outputs `passes` times."""
        reads = tuple(reads)
        self.run(Elementwise(name, passes * sum(each.bytes for each in reads + makes), calls), reads, *makes)

    def hold(self, *tensors: Tensor) -> None:
        """Keep tensors alive up to here, as a Python variable does."""
        self.run(None, tensors)

    def start(self, collective: Collective, source: Tensor, *makes: Tensor) -> None:
        self.run(Start(collective), [source], *makes)

    def wait(self, collective: Collective, *in_use: Tensor) -> None:
        self.run(Wait((collective,)), in_use)

    def communicate(self, collective: Collective, source: Tensor, *makes: Tensor) -> None:
        self.start(collective, source, *makes)
        self.wait(collective, source, *makes)

    @contextmanager
    def for_weights(self) -> Iterator[None]:
        self._for_weights = True
        yield
        self._for_weights = False

    def on_backward(self, output: Tensor, backward: Callable[[Tensor], None]) -> Tensor:
        """Have `backward` called with the gradient of `output`, which is returned."""
        self._nodes.append(lambda: backward(self._gradients.pop(output)))
        return output

    def give(self, tensor: Tensor, gradient: Tensor) -> None:
        """Hand `tensor` a gradient, adding it to any that it has."""
        if earlier := self._gradients.get(tensor):
            total = tensor.gradient()
            self.map("gradient add", [earlier, gradient], total)
            gradient = total
        self._gradients[tensor] = gradient

    def recomputed(self, function: Callable[[], Tensor], keep_output: bool = True) -> Tensor:
        """Run `function` saving nothing, and again when the backward pass first needs what it would have
        saved. Without `keep_output`, that includes its output."""
        output, _ = self._capture(function)
        repeats: list[tuple[Tensor, list[Callable[[], None]]]] = []

        def restore() -> Tensor:
            if not repeats:
                state, self._for_weights, self._rerunning = (self._for_weights, self._rerunning), False, True
                repeats.append(self._capture(function))
                self._for_weights, self._rerunning = state
            return repeats[0][0]

        def backward(gradient: Tensor) -> None:
            self.give(restore(), gradient)
            for node in reversed(repeats[0][1]):
                node()

        if not keep_output:
            self._discarded[output] = restore
        return self.on_backward(output, backward)

    def is_at_hand(self, tensor: Tensor) -> bool:
        """Whether the backward pass has `tensor` even if its consumer does not save it."""
        return tensor in self._discarded or tensor in self.kept_anyway

    def backward(self, output: Tensor, gradient: Tensor, source: Tensor) -> tuple[list[Op], Tensor | None]:
        """The operations of the backward pass, and the gradient that they leave for `source`."""
        forward, self.ops, self.in_backward = self.ops, [], True
        self.give(output, gradient)
        for node in reversed(self._nodes):
            node()
        backward, self.ops = self.ops, forward
        return backward, self._gradients.get(source)

    def _capture(self, function: Callable[[], Tensor]) -> tuple[Tensor, list[Callable[[], None]]]:
        outer, self._nodes = self._nodes, []
        output = function()
        inner, self._nodes = self._nodes, outer
        return output, inner
