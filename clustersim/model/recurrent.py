"""What Mamba and the delta net share: a short convolution, and whole sequences under context parallelism."""

from collections.abc import Mapping

from clustersim.model.groups import on_group
from clustersim.model.tape import Tape, Tensor
from clustersim.ops.kernels import Roofline
from clustersim.spec.constants import constant

# The timings are 0.08, 0.13 and 0.24 ms, for 64, 128 and 256 Mamba heads. Backward is assumed alike.
_CONVOLUTION_EFFICIENCY = constant(
    "kernels",
    0.85,
    "a causal convolution reaches {:.0%} of its roofline",
    "forward timings on H100, ai-dynamo/aiconfigurator",
    lambda w: w.model.has("M") or w.model.delta_net,
)


def convolution(tape: Tape, size: int, taps: int, backward: bool = False) -> Roofline:
    """Over `size` bytes. Backward it reads the input and a gradient, and finds two gradients."""
    flops = 2 * taps * size / tape.width
    if backward:
        return Roofline("convolution backward", 2 * flops, 3 * size, _CONVOLUTION_EFFICIENCY)
    return Roofline("convolution", flops, 2 * size, _CONVOLUTION_EFFICIENCY, published=True)


def trade(tape: Tape, x: Tensor, parts: Mapping[str, int]) -> Tensor:
    """Context ranks trade their share of the sequence for a share of the heads, or back.

    Each part has an all-to-all of so many bytes, and the result is put in the order of the sequence.
    """
    if tape.workload.parallel.context == 1:
        return x

    def exchange(source: Tensor, result: Tensor, suffix: str) -> Tensor:
        staged = Tensor("exchange buffer", sum(parts.values()))
        tape.map("context reorder", [source], staged, calls=len(parts))
        for name, size in parts.items():
            tape.communicate(on_group(name + suffix, "all_to_all", "cp", size), staged)
        tape.map("context reorder", [staged], result, passes=2, calls=2 * len(parts))
        return result

    y = exchange(x, Tensor(f"traded {x.name}", sum(parts.values())), "")
    return tape.on_backward(y, lambda gradient: tape.give(x, exchange(gradient, x.gradient(), " gradient")))
