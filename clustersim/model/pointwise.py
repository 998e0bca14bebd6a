"""Norms, activations and residual connections: the memory-bound parts of a layer, fused and unfused."""

from typing import NamedTuple

from clustersim.model.tape import Parameter, Tape, Tensor


class Cost(NamedTuple):
    """Of a rearrangement, in each direction. The fields are those of `Tape.map`."""

    passes: float = 1
    calls: int = 1
    strided: bool = False
    wrapped: bool = False


_COPY = Cost()


def transform(tape: Tape, name: str, x: Tensor, out_bytes: int, cost: Cost = _COPY) -> Tensor:
    """A rearrangement, such as a copy or a rotation, whose backward pass needs nothing saved."""

    def run(name: str, source: Tensor, result: Tensor) -> Tensor:
        passes, calls, strided, wrapped = cost
        tape.map(name, [source], result, passes=passes, calls=calls, strided=strided, wrapped=wrapped)
        return result

    def backward(gradient: Tensor) -> None:
        tape.give(x, run(f"{name} backward", gradient, x.gradient()))

    return tape.on_backward(run(name, x, Tensor(f"{name} output", out_bytes)), backward)


def norm(tape: Tape, name: str, x: Tensor, size: int, gains: int = 1, folded: bool = False) -> Tensor:
    """Normalise each `size` elements of `x`, with `gains` distinct weight vectors, which every rank holds.

    If `folded`, the linear layer after it launches it.
    """
    # LayerNorm has a bias with each gain, and saves a mean with each scale.
    vectors = 2 if tape.workload.model.norm == "layernorm" else 1
    if gains:
        tape.parameter(Parameter(name, (vectors * gains, size), "none"))
    elements = x.bytes // tape.width
    y = x.like(f"{name} output")
    saved = [Tensor(f"{name} statistics", 4 * vectors * elements // size)]
    fused = tape.workload.fusion.norm
    if not fused:
        saved += [Tensor(f"{name} input in fp32", 4 * elements), x.like(f"{name} output before its gain")]
    passes, calls = (1, 1) if fused else (3.5, 7)
    tape.map(name, [x], y, *saved, passes=passes, calls=calls, wrapped=not folded)

    def backward(gradient: Tensor) -> None:
        reads, dx = [gradient, x, *saved], x.gradient()
        tape.map(f"{name} backward", reads, dx, passes=passes, calls=2 * calls, wrapped=not folded)
        tape.give(x, dx)

    return tape.on_backward(y, backward)


def activation(tape: Tape, name: str, x: Tensor, bias: bool, recompute: bool = False) -> Tensor:
    """With `bias`, it first adds the one that the linear layer before it left out."""
    workload, model = tape.workload, tape.workload.model
    kept = x
    if (narrow := tape.quantised) and workload.precision.fp8_activation_input:
        kept = Tensor(f"{x.name} in {narrow.label}", narrow.bytes(x.bytes // tape.width))
        tape.map(f"{narrow.label} cast", [x], kept)
    if bias and not workload.fusion.activation:
        tape.map(f"{name} bias", [x], passes=2)
    # Unfused SwiGLU keeps the gate after SiLU, and squared ReLU the value before squaring.
    in_two_steps = not workload.fusion.activation and model.activation != "gelu"

    def activate() -> Tensor:
        source = _clamped(tape, name, x) if model.activation_clamp else x
        needed = source if kept is x else kept
        y = Tensor(f"{name} output", x.bytes // 2 if model.gated else x.bytes)
        saved = [y.like(f"{name} intermediate")] if in_two_steps else []
        passes, calls = (1.5, 2) if in_two_steps else (1, 1)
        reads, wrapped = [needed if tape.in_backward else source], not in_two_steps
        tape.map(name, reads, y, *saved, passes=passes, calls=calls, wrapped=wrapped)

        def backward(gradient: Tensor) -> None:
            reads, dx = [gradient, needed, *saved], x.gradient()
            tape.map(f"{name} backward", reads, dx, passes=passes, calls=calls**2, wrapped=wrapped)
            tape.give(source, dx)

        return tape.on_backward(y, backward)

    return tape.recomputed(activate, keep_output=False) if recompute else activate()


def _clamped(tape: Tape, name: str, x: Tensor) -> Tensor:
    """Megatron clamps each half of `x` outside its fused activation, and concatenates them.

    Backward, each bound is a comparison, each half a selection, and the two halves are concatenated.
    """

    def backward(gradient: Tensor) -> None:
        dx = x.gradient()
        tape.map(f"{name} clamp backward", [gradient, x], dx, passes=2.5, calls=7, strided=True)
        tape.give(x, dx)

    tape.map(f"{name} clamp", [x], y := x.like(f"{name} clamped input"), passes=2, calls=3, strided=True)
    return tape.on_backward(y, backward)


def soft_cap(tape: Tape, what: str, x: Tensor) -> Tensor:
    """cap * tanh(x / cap) in three kernels, of which the tanh saves its output."""
    name, tanh = f"{what} soft-cap", x.like(f"{what} tanh")

    def backward(gradient: Tensor) -> None:
        tape.map(f"{name} backward", [gradient, tanh], dx := x.gradient(), passes=7 / 3, calls=3)
        tape.give(x, dx)

    tape.map(name, [x], y := x.like(f"{name} output"), tanh, passes=2, calls=3)
    return tape.on_backward(y, backward)


def gated(tape: Tape, name: str, x: Tensor, gate: Tensor) -> Tensor:
    """`x` times a sigmoid or SiLU of `gate`, in one kernel that saves both."""

    def backward(gradient: Tensor) -> None:
        tape.map(f"{name} backward", [gradient, x, gate], dx := x.gradient(), dgate := gate.gradient())
        tape.give(x, dx)
        tape.give(gate, dgate)

    tape.map(name, [x, gate], y := x.like(f"{name} output"))
    return tape.on_backward(y, backward)


def dropout(tape: Tape, name: str, x: Tensor) -> Tensor:
    mask = Tensor(f"{name} mask", x.bytes // tape.width)
    tape.map(name, [x], y := x.like(f"{name} output"), mask)

    def backward(gradient: Tensor) -> None:
        tape.map(f"{name} backward", [gradient, mask], dx := x.gradient())
        tape.give(x, dx)

    return tape.on_backward(y, backward)


def add(tape: Tape, name: str, x: Tensor, other: Tensor) -> Tensor:
    def backward(gradient: Tensor) -> None:
        tape.give(x, gradient)
        tape.give(other, gradient)

    tape.map(name, [x, other], y := x.like(f"{name} output"))
    return tape.on_backward(y, backward)


def residual(tape: Tape, branch: Tensor, stream: Tensor, bias: bool) -> Tensor:
    """Bias, dropout and the add that rejoins the residual stream."""
    model = tape.workload.model
    if not tape.workload.fusion.bias_dropout:
        if bias:
            tape.map("bias add", [branch], passes=2, strided=True)
        branch = dropout(tape, "dropout", branch) if model.hidden_dropout else branch
    if not (model.hidden_dropout and tape.workload.fusion.bias_dropout):
        return add(tape, "residual", branch, stream)

    mask = Tensor("dropout mask", branch.bytes // tape.width)
    tape.map("dropout and residual", [branch, stream], y := stream.like("residual output"), mask)

    def backward(gradient: Tensor) -> None:
        tape.map("dropout backward", [gradient, mask], dx := branch.gradient())
        tape.give(branch, dx)
        tape.give(stream, gradient)

    return tape.on_backward(y, backward)


def split(tape: Tape, name: str, x: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Views of `size` bytes of `x` and of the rest. The backward pass concatenates their gradients."""
    part, rest, later = Tensor(name, size), Tensor(x.name, x.bytes - size), list[Tensor]()

    def backward(gradient: Tensor) -> None:
        tape.map(f"{name} split backward", [gradient, later.pop()], dx := x.gradient())
        tape.give(x, dx)

    tape.run(None, [x], part, rest)
    return tape.on_backward(part, backward), tape.on_backward(rest, later.append)


def join(tape: Tape, name: str, parts: list[Tensor], size: int) -> Tensor:
    """Regard tensors as one, at no cost."""

    def backward(gradient: Tensor) -> None:
        for part in parts:
            tape.run(None, [gradient], share := part.gradient())
            tape.give(part, share)

    tape.run(None, parts, joined := Tensor(name, size))
    return tape.on_backward(joined, backward)
