"""Linear layers, with the collectives of tensor and sequence parallelism around their GEMMs."""

from collections.abc import Callable

from clustersim.model.product import Product
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.collectives import Collective, Kind
from clustersim.ops.kernels import Gemm

# Transformer Engine's overlapped transport: SMs held, and the slices that a scatter is pipelined in.
_RING_SMS = 1
_BULK_SMS = 16
_SCATTER_SLICES = 4


def local_linear(
    tape: Tape, name: str, x: Tensor, weight: Parameter, rows: int, has_bias: bool = False
) -> Tensor:
    """A product that needs no other GPU."""
    product = Product(tape, name, weight, rows, has_bias)
    operand, saved = product.cast_input(x)
    tape.run(product.forward(), [operand], y := tape.tensor(f"{name} output", rows * weight.shape[0]))

    def backward(gradient: Tensor) -> None:
        gradient = product.cast(gradient)
        tape.run(product.input_gradient(), [gradient], dx := x.gradient())
        product.run_weight_gradient(gradient, saved())
        tape.give(x, dx)

    return tape.on_backward(y, backward)


def replicated_linear(tape: Tape, name: str, x: Tensor, inputs: int, outputs: int, fp8: bool) -> Tensor:
    """Every tensor-parallel rank holds the whole weight, and applies it to its own tokens."""
    tape.parameter(weight := Parameter(name, (outputs, inputs), "none", is_gemm_weight=True, fp8=fp8))
    return local_linear(tape, name, x, weight, tape.workload.local_tokens)


def column_linear(
    tape: Tape, name: str, x: Tensor, inputs: int, outputs: int, bias: bool = False, is_head: bool = False
) -> Tensor:
    """Each rank computes its share of the `outputs` columns, for all of the group's tokens."""
    workload, ways = tape.workload, tape.workload.parallel.tensor
    shape = (outputs // ways, inputs)
    tape.parameter(
        weight := Parameter(name, shape, "tensor", is_gemm_weight=True, fp8=tape.fp8 and not is_head)
    )
    if bias:
        tape.parameter(Parameter(f"{name} bias", (1, shape[0]), "tensor"))
    label = "head" if is_head else name
    if ways == 1:
        return local_linear(tape, label, x, weight, workload.tokens, bias)

    product = Product(tape, label, weight, workload.tokens, bias)
    overlapped = workload.overlap.tensor and not is_head
    bulk_sms = _BULK_SMS if overlapped else None
    operand, saved = product.cast_input(x, fused_with_producer=True)
    y = tape.tensor(f"{label} output", workload.tokens * shape[0])
    # Megatron's own layers gather into one buffer that lasts; Transformer Engine's allocate each time.
    into_buffer = workload.sequence_parallel and (is_head or workload.framework.layers == "local")
    if into_buffer:
        tape.gather_buffer = max(tape.gather_buffer, operand.bytes * ways)

    def gathered() -> Tensor:
        return Tensor("gathered input", operand.bytes * ways, lent=into_buffer or overlapped)

    if workload.sequence_parallel:
        _gather_then(tape, label, product.forward, operand, gathered(), y, overlapped)
    else:
        tape.run(product.forward(), [operand], y)

    def backward(gradient: Tensor) -> None:
        gradient = product.cast(gradient)
        partial = tape.tensor("unreduced gradient", workload.tokens * inputs)
        if workload.sequence_parallel:
            shard, whole, dx = saved(), gathered(), [x.gradient()]
            gather = _over_tp(f"{label} input regather", "all_gather", operand.bytes * ways, bulk_sms)
            with tape.for_weights():
                tape.start(gather, shard, whole)
            tape.run(product.input_gradient(), [gradient], partial)
            with tape.for_weights():
                tape.wait(gather, shard, whole)
        else:
            whole, dx = saved(), []
            tape.run(product.input_gradient(), [gradient], partial)
        reduce = _over_tp(f"{label} dgrad", "reduce_scatter" if dx else "all_reduce", partial.bytes, bulk_sms)
        tape.start(reduce, partial, *dx)
        product.run_weight_gradient(gradient, whole)
        tape.wait(reduce, partial)
        tape.give(x, dx[0] if dx else partial)

    return tape.on_backward(y, backward)


def row_linear(tape: Tape, name: str, x: Tensor, inputs: int, outputs: int, bias: bool = False) -> Tensor:
    """Each rank multiplies its share of the `inputs` columns, and the group sums the results."""
    workload, ways = tape.workload, tape.workload.parallel.tensor
    tape.parameter(
        weight := Parameter(name, (outputs, inputs // ways), "tensor", is_gemm_weight=True, fp8=tape.fp8)
    )
    if bias:
        tape.parameter(Parameter(f"{name} bias", (1, outputs), "none"))
    if ways == 1:
        return local_linear(tape, name, x, weight, workload.tokens, bias)

    product = Product(tape, name, weight, workload.tokens, bias)
    operand, saved = product.cast_input(x)
    y = tape.tensor(f"{name} output", workload.local_tokens * outputs)
    partial = tape.tensor("unreduced output", workload.tokens * outputs)
    if workload.overlap.tensor:
        _scatter_beside(tape, product, operand, y)
    elif workload.sequence_parallel:
        tape.run(product.forward(), [operand], partial)
        tape.communicate(_over_tp(name, "reduce_scatter", partial.bytes), partial, y)
    else:
        tape.run(product.forward(), [operand], y)
        tape.communicate(_over_tp(name, "all_reduce", y.bytes), y)

    def backward(gradient: Tensor) -> None:
        whole = gradient = product.cast(gradient)
        dx = x.gradient()
        if workload.sequence_parallel:
            whole = Tensor("gathered gradient", gradient.bytes * ways)
            _gather_then(
                tape, f"{name} gradient", product.input_gradient, gradient, whole, dx, workload.overlap.tensor
            )
        else:
            tape.run(product.input_gradient(), [gradient], dx)
        product.run_weight_gradient(whole, saved())
        tape.give(x, dx)

    return tape.on_backward(y, backward)


def join_columns(tape: Tape, name: str, x: Tensor) -> Tensor:
    """Turn a column-split output back into hidden states."""
    workload = tape.workload
    gather = _over_tp(f"{name} columns", "all_gather", x.bytes * workload.parallel.tensor)

    def backward(gradient: Tensor) -> None:
        if workload.sequence_parallel:
            tape.communicate(gather._replace(name=f"{name} gradient"), gradient)
        tape.map(f"{name} split", [gradient], dx := x.gradient())
        tape.give(x, dx)

    tape.communicate(
        gather, x, y := tape.tensor(f"{name} joined", workload.local_tokens * workload.model.hidden)
    )
    return tape.on_backward(y, backward)


def _over_tp(name: str, kind: Kind, size: float, sms: int | None = None) -> Collective:
    return Collective(name, kind, "tp", size, sms=sms)


def _several(one_slice: Gemm, count: int) -> Gemm:
    """Slices are launched from one call onto several streams, as a grouped GEMM's products are."""
    return one_slice._replace(batch=count, grouped=count > 1)


def _gather_then(
    tape: Tape,
    name: str,
    gemm: Callable[[int], Gemm],
    shard: Tensor,
    whole: Tensor,
    out: Tensor,
    overlapped: bool,
) -> None:
    ways = tape.workload.parallel.tensor
    gather = _over_tp(name, "all_gather", shard.bytes * ways, _RING_SMS if overlapped else None)
    if not overlapped:
        tape.communicate(gather, shard, whole)
        tape.run(gemm(1), [whole], out)
        return
    # A ring: each slice is multiplied while the next arrives, so only the last waits for the whole gather.
    tape.start(gather, shard, whole, out)
    tape.run(_several(gemm(ways), ways - 1), [whole, out])
    tape.wait(gather, shard)
    tape.run(gemm(ways), [whole, out])


def _scatter_beside(tape: Tape, product: Product, x: Tensor, y: Tensor) -> None:
    """Each slice is scattered while the next is multiplied, which leaves the last one exposed."""
    each = y.bytes * tape.workload.parallel.tensor / _SCATTER_SLICES
    hidden = _over_tp(product.name, "reduce_scatter", each * (_SCATTER_SLICES - 1), _BULK_SMS)
    tape.run(product.forward(_SCATTER_SLICES), [x], y)
    tape.start(hidden, y)
    tape.run(_several(product.forward(_SCATTER_SLICES), _SCATTER_SLICES - 1), [x])
    tape.wait(hidden)
    tape.communicate(_over_tp(f"{product.name} last slice", "reduce_scatter", each, _BULK_SMS), y)
