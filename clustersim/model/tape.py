"""A miniature autograd. Layers are written as forward code that registers its own backward code, as in
PyTorch; which tensors are saved, and when each is freed, then follows from who reads them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from clustersim.ops.collectives import Collective, Issuer
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Roofline
from clustersim.ops.steps import Allocate, Block, MemoryKind, Start, Step, Steps, Sync, Wait
from clustersim.spec.constants import constant
from clustersim.spec.number_formats import DTYPE_BYTES, NumberFormat
from clustersim.spec.workload import Workload

_LEAST_OFFLOADED = constant(
    "memory",
    2**20,
    "offload.modules moves tensors of {:,} elements or more",
    "Megatron-LM 0.19",
    lambda w: w.offload.modules,
)
_REPLAY_PASSES = constant(
    "layers",
    2,
    "replaying a layer's CUDA graph takes a library call, and {} passes over its input to copy it",
    when=lambda w: set(w.framework.cuda_graphs) - {"full_iteration"},
)


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    bytes: int
    lent: bool = False  # it lives in a persistent buffer, and takes no memory of its own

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
    quantised: bool = False
    role: Literal["embedding", "head", "router"] | None = None  # of the weights that get special treatment
    split_axis: int = 0  # of `shape`, along which tensor parallelism cuts it
    borrowed: bool = False  # an earlier layer of the stage holds it, and its gradient

    @property
    def elements(self) -> int:
        return self.shape[0] * self.shape[1] * self.copies


class Op(NamedTuple):
    """A step and its tensors. Without a step, it only allocates tensors or keeps them alive."""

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
        case Gemm() | Attention() | Elementwise() | Roofline():
            return step._replace(name=f"{step.name} (recompute)", recomputed=True)
    return step


def unissued(step: Step | None) -> Step | None:
    """The same step inside a CUDA graph."""
    match step:
        case Start(collective):
            return Start(collective._replace(issued_by="nobody"))
        case Wait(collectives):
            return Wait(tuple(each._replace(issued_by="nobody") for each in collectives))
        case Gemm() | Attention() | Elementwise() | Roofline():
            return step._replace(issued_by="nobody")
    return step


class _Within(NamedTuple):
    """What holds for the part of a layer that is being run."""

    graphed: bool = False
    offloaded: bool = False


_Node = tuple[_Within, Callable[[], None]]  # of the backward pass
_Result = TypeVar("_Result")


def graph_scopes(workload: Workload) -> frozenset[str]:
    """The parts of a layer that graphs replay. None can hold the host's wait for token counts."""
    scopes = frozenset[str](workload.framework.cuda_graphs)
    if "full" in scopes:
        scopes |= {"attn", "mlp", "mamba", "moe"}
    if "moe" in scopes and workload.waits_for_counts:
        scopes = scopes - {"moe"} | {"moe_router", "moe_preprocess"}
    return scopes


class Tape:
    def __init__(
        self,
        workload: Workload,
        quantised: NumberFormat | None = None,
        recomputes: frozenset[str] = frozenset(),
    ) -> None:
        """`quantised` is the format of the layer's GEMMs, and `recomputes` the modules that it recomputes."""
        self.workload, self.quantised, self.recomputes = workload, quantised, recomputes
        self.dtype = workload.precision.dtype
        self.width = DTYPE_BYTES[self.dtype]
        self.ops: list[Op] = []
        self.parameters: dict[str, Parameter] = {}
        self.gather_buffer = 0  # bytes needed of Megatron's global memory buffer, for gathers
        self.multiply_adds = self.in_scores = 0.0
        self.costs: dict[str, tuple[float, int]] = {}  # passes and kernels by name, for a result to list
        self.kept_anyway: set[Tensor] = set()
        self._nodes: list[_Node] = []
        self._gradients: dict[Tensor, Tensor] = {}
        self._discarded: dict[Tensor, Callable[[], Tensor]] = {}
        self._for_weights = self._rerunning = self.in_backward = False
        self._scopes = graph_scopes(workload)
        self._within = _Within(graphed="full_iteration" in self._scopes)
        self.parts: set[str] = set()  # the names of those that have run
        self._replaying = False  # the last operation was in a graph
        self.kept_on_gpu: set[Tensor] = set()  # read in the backward pass by a part that is not offloaded

    def tensor(self, name: str, elements: int) -> Tensor:
        return Tensor(name, elements * self.width)

    def parameter(self, parameter: Parameter) -> None:
        self.parameters[parameter.name] = parameter

    def count(self, multiply_adds: float) -> None:
        """Add to the model FLOPs: a token's forward work on all GPUs together, recompute left out."""
        self.multiply_adds += 0 if self.in_backward else multiply_adds

    def count_scores(self, multiply_adds: float) -> None:
        """As `count`, for work that grows with the square of a document's length."""
        self.count(multiply_adds)
        self.in_scores += 0 if self.in_backward else multiply_adds

    def run(self, step: Step | None, reads: Iterable[Tensor] = (), *makes: Tensor) -> None:
        if self.in_backward:
            reads = [self._discarded[each]() if each in self._discarded else each for each in reads]
            if self.workload.offload.modules and not self._within.offloaded:
                self.kept_on_gpu.update(reads)
        if self._scopes and step is not None:
            step = self._replayed(step)
        self.ops.append(Op(rerun(step) if self._rerunning else step, tuple(reads), makes, self._for_weights))

    def _replayed(self, step: Step) -> Step | None:
        """Adjacent parts form one graph, whose replay first copies the hidden states into its fixed input."""
        begins, self._replaying = not self._replaying, self._within.graphed
        if not self._within.graphed:
            return step
        if begins and "full_iteration" not in self._scopes:
            hidden = self.workload.local_tokens * self.workload.model.hidden * self.width
            replay = Elementwise("graph replay", _REPLAY_PASSES * hidden, issued_by="library")
            self.ops.append(Op(rerun(replay) if self._rerunning else replay, (), (), False))
        return None if isinstance(step, Sync) else unissued(step)

    def part(self, function: Callable[[], Tensor], *names: str) -> Tensor:
        """Run what `framework.cuda_graphs` or `offload.modules` call any of these names."""
        if not (self._scopes or self.workload.offload.modules):
            return function()
        self.parts.update(names)
        graphed, offloaded = self._within
        within = _Within(
            graphed or not self._scopes.isdisjoint(names),
            offloaded or any(name in self.workload.offload.modules for name in names),
        )
        return function() if within == self._within else self._as(within, function)

    def _as(self, within: _Within, function: Callable[[], _Result]) -> _Result:
        outer, self._within = self._within, within
        result = function()
        self._within = outer
        return result

    def map(
        self,
        name: str,
        reads: Iterable[Tensor],
        *makes: Tensor,
        passes: float = 1,
        calls: int = 1,
        strided: bool = False,
        wrapped: bool = False,
    ) -> None:
        """Memory-bound kernels that go over their inputs and outputs `passes` times.

        They are `wrapped` if Megatron reaches them through a module, Triton or a compiled function.
        """
        reads, self.costs[name] = tuple(reads), (passes, calls)
        size = passes * sum(each.bytes for each in reads + makes)
        issuer: Issuer = "wrapper" if wrapped and self.workload.behaviours.transformer_engine else "kernel"
        self.run(Elementwise(name, size, calls, False, issuer, strided), reads, *makes)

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
        self._nodes.append((self._within, lambda: backward(self._gradients.pop(output))))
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
        repeats: list[tuple[Tensor, list[_Node]]] = []
        within = self._within

        def restore() -> Tensor:
            if not repeats:
                state, self._for_weights, self._rerunning = (self._for_weights, self._rerunning), False, True
                repeats.append(self._as(within, lambda: self._capture(function)))
                self._for_weights, self._rerunning = state
            return repeats[0][0]

        def backward(gradient: Tensor) -> None:
            self.give(restore(), gradient)
            self._run_nodes(repeats[0][1])

        if not keep_output:
            self._discarded[output] = restore
        return self.on_backward(output, backward)

    def module(self, name: str, function: Callable[[], Tensor], keep_output: bool = True) -> Tensor:
        """Run the part of a layer that `recompute.modules` calls `name`, recomputed if it is listed."""
        return self.recomputed(function, keep_output) if name in self.recomputes else function()

    def is_kept_anyway(self, tensor: Tensor) -> bool:
        """Whether the backward pass has `tensor` even if its consumer does not save it."""
        return tensor in self._discarded or tensor in self.kept_anyway

    def backward(self, output: Tensor, gradient: Tensor, source: Tensor) -> tuple[list[Op], Tensor | None]:
        """The operations of the backward pass, and the gradient that they leave for `source`."""
        forward, self.ops, self.in_backward = self.ops, [], True
        self._replaying = False
        self.give(output, gradient)
        self._run_nodes(self._nodes)
        backward, self.ops = self.ops, forward
        return backward, self._gradients.get(source)

    def _run_nodes(self, nodes: list[_Node]) -> None:
        outer = self._within
        for self._within, node in reversed(nodes):
            node()
        self._within = outer

    def _capture(self, function: Callable[[], Tensor]) -> tuple[Tensor, list[_Node]]:
        outer, self._nodes = self._nodes, []
        output = function()
        inner, self._nodes = self._nodes, outer
        return output, inner


HIDDEN = "hidden states"
HIDDEN_GRADIENT = "hidden-state gradient"

Role = Literal["embedding", "layer", "head"]
Phase = Literal[
    "forward",
    "backward",
    "input gradient",
    "weight gradient",
    "delayed backward",  # weight gradients wait until they can run beside a token exchange
    "checkpoint",  # forward, saving only the input
    "no grad",  # forward, saving nothing
    "recompute",
    "needed recompute",  # it stops once the backward pass has all that it reads
]


class Unit:
    """A layer, an embedding or a head as blocks of steps, with each tensor freed after its last reader.

    A unit allocates its output and its input's gradient, and frees its input and its output's gradient.
    """

    def __init__(
        self, name: Role, tape: Tape, input_bytes: int, function: Callable[[Tensor], Tensor]
    ) -> None:
        self.name = name
        self._input = Tensor(HIDDEN, input_bytes)
        self._output = function(self._input)
        self._output_gradient = self._output.gradient()
        self._forward = tape.ops
        self._backward, input_gradient = tape.backward(self._output, self._output_gradient, self._input)
        self._input_gradient = input_gradient or Tensor(HIDDEN_GRADIENT, 0)
        self._input.name = self._output.name = HIDDEN
        self._input_gradient.name = self._output_gradient.name = HIDDEN_GRADIENT

        before = {self._input, *(tensor for op in self._forward for tensor in op.makes)}
        self._saved = before & {tensor for op in self._backward for tensor in op.reads}
        self.parameters = tuple(tape.parameters.values())
        self.gather_buffer, self.multiply_adds, self.costs = (
            tape.gather_buffer,
            tape.multiply_adds,
            tape.costs,
        )
        self.in_scores = tape.in_scores
        self.input_bytes, self.output_bytes = input_bytes, self._output.bytes
        self.recomputes = any(getattr(op.step, "recomputed", False) for op in self._backward)
        steps = (op.step for op in (*self._forward, *self._backward))
        self.rooflines = [step for step in steps if isinstance(step, Roofline) and not step.recomputed]
        self.saved_bytes = sum(tensor.bytes for tensor in self._saved)
        leaving = self._saved - tape.kept_on_gpu if tape.workload.offload.modules else ()
        self.offloaded_bytes = sum(
            each.bytes for each in leaving if each.bytes >= _LEAST_OFFLOADED * tape.width
        )
        self.parts = tape.parts
        self._blocks: dict[Phase, Block] = {}

    def steps(self, phase: Phase) -> Steps:
        if phase not in self._blocks:
            self._blocks[phase] = Block(f"{self.name} {phase}", self._build(phase))
        return (self._blocks[phase],)

    def _build(self, phase: Phase) -> tuple[Step, ...]:
        forward, backward = self._forward, self._backward
        for_weights = [op for op in backward if op.for_weights]
        leaving = {self._input_gradient}
        match phase:
            case "forward":
                return self._place(forward, {self._output, *self._saved}, self._saved)
            case "recompute" | "needed recompute":
                end = len(forward) if phase == "recompute" else count_needed(forward, self._saved)
                repeated = [op._replace(step=rerun(op.step)) for op in forward[:end]]
                repeated += [op._replace(step=None) for op in forward[end:]]
                return self._place(repeated, {self._output, *self._saved}, self._saved)
            case "checkpoint":
                return self._place(forward, {self._output, self._input}, set())
            case "no grad":
                return self._place(forward, {self._output}, set())
            case "backward":
                return self._place(backward, leaving, self._saved)
            case "delayed backward":
                return self._place(_delay_weight_gradients(backward), leaving, self._saved)
            case "input gradient":
                leaving.update(tensor for op in for_weights for tensor in op.reads)
                return self._place([op for op in backward if not op.for_weights], leaving, self._saved)
            case "weight gradient":
                return self._place(for_weights, leaving, self._saved)

    def _place(self, ops: list[Op], surviving: set[Tensor], saved: set[Tensor]) -> tuple[Step, ...]:
        def change(tensor: Tensor, sign: int) -> Allocate:
            lasting = tensor in saved or tensor is self._input or tensor is self._output
            kind: MemoryKind = "activations" if lasting else "transients"
            return Allocate(tensor.name, kind, sign * tensor.bytes)

        last_use = {tensor: index for index, op in enumerate(ops) for tensor in op.reads + op.makes}
        steps: list[Step] = []
        for index, op in enumerate(ops):
            steps += [change(tensor, +1) for tensor in op.makes if not tensor.lent]
            if op.step is not None:
                steps.append(op.step)
            for tensor in dict.fromkeys(op.reads + op.makes):
                if last_use[tensor] == index and not tensor.lent and tensor not in surviving:
                    steps.append(change(tensor, -1))
        return tuple(steps)


def count_needed(ops: list[Op], wanted: set[Tensor]) -> int:
    """How many of the first operations it takes to make what is wanted, and leave no transfer in flight."""
    needed = in_flight = 0
    is_making = False
    for number, op in enumerate(ops, 1):
        in_flight += -len(op.step.collectives) if isinstance(op.step, Wait) else isinstance(op.step, Start)
        if is_making or wanted.intersection(op.makes):
            needed, is_making = number, in_flight > 0
    return needed


def _delay_weight_gradients(ops: list[Op]) -> list[Op]:
    """Move each weight gradient to just after the start of the next token exchange, or else to the end."""
    ordered: list[Op] = []
    waiting: list[Op] = []
    for op in ops:
        (waiting if op.for_weights else ordered).append(op)
        if isinstance(op.step, Start) and op.step.collective.exchanges_tokens:
            ordered += waiting
            waiting = []
    return ordered + waiting
