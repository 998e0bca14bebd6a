"""A layer, an embedding or a head as blocks of steps, with each tensor freed after its last reader."""

from collections.abc import Callable
from typing import Literal

from clustersim.model.tape import Op, Tape, Tensor, rerun
from clustersim.ops.steps import Allocate, Block, MemoryKind, Start, Step, Steps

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
]


class Unit:
    """A unit allocates its output and its input's gradient, and frees its input and its output's gradient."""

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
        self.gather_buffer = tape.gather_buffer
        self.input_bytes, self.output_bytes = input_bytes, self._output.bytes
        self.saved_bytes = sum(tensor.bytes for tensor in self._saved)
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
            case "recompute":
                repeated = [op._replace(step=rerun(op.step)) for op in forward]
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

    def _place(self, ops: list[Op], outliving: set[Tensor], saved: set[Tensor]) -> tuple[Step, ...]:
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
                if last_use[tensor] == index and not tensor.lent and tensor not in outliving:
                    steps.append(change(tensor, -1))
        return tuple(steps)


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
