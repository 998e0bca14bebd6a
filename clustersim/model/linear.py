"""Linear layers: their three GEMMs, their casts, and the collectives of tensor and sequence parallelism."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from clustersim.model.groups import on_group
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.collectives import Collective, Kind
from clustersim.ops.kernels import Elementwise, Gemm, Layout
from clustersim.spec.constants import constant
from clustersim.spec.number_formats import DTYPE_BYTES, Dtype, NumberFormat

_RING_SMS, _BULK_SMS, _SCATTER_SLICES = constant(
    "layers",
    (1, 16, 4),
    "overlapped tensor parallelism holds {} SM in a ring and {} otherwise, and scatters in {} slices",
    "Transformer Engine 2.7",
    lambda w: w.overlap.tensor,
)


@dataclass(frozen=True)
class Product:
    """`rows` x `weight.shape[1]` inputs, shared evenly among the weight's copies, times the weight."""

    tape: Tape
    name: str
    weight: Parameter
    rows: int
    has_bias: bool = False

    @property
    def ragged(self) -> bool:
        """Even when routing is even, each expert's rows vary by about their square root."""
        return self.weight.split == "expert" and not self.tape.workload.experts.pad_to_capacity

    def forward(self, slices: int = 1) -> Gemm:
        outputs, inputs = self.weight.shape
        gemm = self._gemm(self.name, self._rows_each(slices), outputs, inputs, "TN", self.tape.dtype)
        return gemm._replace(sliced=True) if slices > 1 else gemm

    def input_gradient(self, slices: int = 1) -> Gemm:
        outputs, inputs = self.weight.shape
        gemm = self._gemm(
            f"{self.name} dgrad", self._rows_each(slices), inputs, outputs, "NN", self.tape.dtype
        )
        return gemm._replace(sliced=True) if slices > 1 else gemm

    def run_weight_gradient(self, gradient: Tensor, x: Tensor) -> None:
        tape, workload = self.tape, self.tape.workload
        fused, kept_as = workload.fusion.grad_accumulation, workload.precision.gradient_dtype
        outputs, inputs = self.weight.shape
        gemm = self._gemm(f"{self.name} wgrad", outputs, inputs, self._rows_each(1), "NT", tape.dtype)
        with tape.for_weights():
            if fused:
                tape.run(gemm._replace(out_dtype=kept_as, accumulate=True), [gradient, x])
            else:
                tape.run(gemm, [gradient, x], fresh := tape.tensor("weight gradient", self.weight.elements))
                accumulate(tape, fresh)
            if self.has_bias:
                tape.map(f"{self.name} bias gradient", [gradient])

    @property
    def format(self) -> NumberFormat | None:
        return self.tape.quantised if self.weight.quantised else None

    def cast(self, x: Tensor, fused_with_producer: bool = False) -> Tensor:
        """`x` as the GEMMs take it."""
        if (narrow := self.format) is None:
            return x
        cast = Tensor(f"{x.name} in {narrow.label}", narrow.bytes(x.bytes // self.tape.width))
        # A norm can cast with a stale scale, and else find the largest value for a scale per tensor.
        absorbed = fused_with_producer and narrow.transposable
        traffic = (narrow.reads - absorbed) * x.bytes + narrow.copies * cast.bytes
        calls = (narrow.kernels - absorbed) * (1 if narrow.stale_scale else self.weight.copies)
        calls += narrow.swizzles
        self.tape.run(Elementwise(f"{narrow.label} cast", traffic, calls) if calls else None, [x], cast)
        return cast

    def agree_on_scale(self, shard: Tensor) -> None:
        """Shards that are gathered in a format with one fresh scale share their largest value first."""
        if self.format and self.format.reads > 1 and self.tape.workload.sequence_parallel:
            self.tape.communicate(on_group("largest value", "all_reduce", "tp", 4, issued_by="kernel"), shard)

    def transpose(self, whole: Tensor) -> None:
        """Only one copy of a tensor is gathered, so the weight gradient's is made from it."""
        if (narrow := self.format) and narrow.transposable and narrow.copies > 1:
            with self.tape.for_weights():
                self.tape.run(Elementwise(f"{narrow.label} transpose", 2 * whole.bytes), [whole])

    def cast_input(self, x: Tensor, fused_with_producer: bool = False) -> tuple[Tensor, Callable[[], Tensor]]:
        """`x` for the forward GEMM, and a way to get it for the weight gradient.

        The quantised copy is saved, unless `x` is kept or recomputed anyway: then it is cast again.
        """
        cast = self.cast(x, fused_with_producer)
        if not self.tape.is_kept_anyway(x):
            return cast, lambda: cast

        def cast_again() -> Tensor:
            with self.tape.for_weights():
                return self.cast(x)

        return cast, cast_again

    def _rows_each(self, slices: int) -> int:
        return max(1, -(-self.rows // (slices * self.weight.copies)))

    def _gemm(self, name: str, m: int, n: int, k: int, layout: Layout, out_dtype: Dtype) -> Gemm:
        gemm = Gemm(name, m, n, k, self.tape.dtype, out_dtype, layout)
        if narrow := self.format:
            gemm = gemm._replace(dtype=narrow.dtype, block_scaled=narrow.block > 0)
        if self.ragged:
            gemm = gemm._replace(ragged=True)
        if self.weight.copies > 1 and self.tape.workload.experts.grouped_gemm:
            return gemm._replace(batch=self.weight.copies, grouped=True)
        return gemm._replace(calls=self.weight.copies)


def accumulate(tape: Tape, fresh: Tensor) -> None:
    """Add a weight's fresh gradient into the gradient buffer."""
    if tape.workload.uses_fsdp2 and tape.workload.parallel.pipeline == 1:
        return  # it is reduced as it is
    kept = fresh.bytes // tape.width * DTYPE_BYTES[tape.workload.precision.gradient_dtype]
    tape.run(Elementwise("gradient accumulation", fresh.bytes + 2 * kept), [fresh])


def local_linear(
    tape: Tape,
    name: str,
    x: Tensor,
    weight: Parameter,
    rows: int,
    has_bias: bool = False,
    follows_norm: bool = False,
) -> Tensor:
    """A product that needs no other GPU."""
    product = Product(tape, name, weight, rows, has_bias)
    operand, saved = product.cast_input(x, follows_norm)
    tape.run(product.forward(), [operand], y := tape.tensor(f"{name} output", rows * weight.shape[0]))

    def backward(gradient: Tensor) -> None:
        gradient = product.cast(gradient)
        tape.run(product.input_gradient(), [gradient], dx := x.gradient())
        product.run_weight_gradient(gradient, saved())
        tape.give(x, dx)

    return tape.on_backward(y, backward)


def replicated_linear(
    tape: Tape, name: str, x: Tensor, inputs: int, outputs: int, bias: bool = False
) -> Tensor:
    """Every tensor-parallel rank holds the whole weight, and applies it to its own tokens."""
    weight = Parameter(name, (outputs, inputs), "none", is_gemm_weight=True, quantised=bool(tape.quantised))
    tape.parameter(weight)
    tape.count(inputs * outputs)
    if bias:
        tape.parameter(Parameter(f"{name} bias", (1, outputs), "none"))
    return local_linear(tape, name, x, weight, tape.workload.local_tokens, bias)


def column_linear(
    tape: Tape,
    name: str,
    x: Tensor,
    inputs: int,
    outputs: int,
    bias: bool = False,
    is_head: bool = False,
    parts: Mapping[str, int] | None = None,
) -> Tensor:
    """Each rank computes its share of the `outputs` columns, for all of the group's tokens.

    `parts` are the names and outputs of the layers that it is in plain PyTorch, if several.
    """
    workload, ways = tape.workload, tape.workload.parallel.tensor
    shape = (outputs // ways, inputs)
    weight = Parameter(name, shape, "tensor", is_gemm_weight=True, quantised=bool(tape.quantised))
    if is_head:
        weight = weight._replace(role="embedding" if workload.model.tied_embeddings else "head")
    tape.parameter(weight)
    tape.count(inputs * outputs)
    if bias:
        tape.parameter(Parameter(f"{name} bias", (1, shape[0]), "tensor"))
    label = "head" if is_head else name
    if workload.behaviours.dtensor:
        weights = {label: weight}
        if parts and not any(width % ways for width in parts.values()):
            del tape.parameters[name]
            weights = {key: weight._replace(name=key, shape=(n // ways, inputs)) for key, n in parts.items()}
            tape.parameters |= weights
        products = [Product(tape, key, each, workload.tokens, bias) for key, each in weights.items()]
        return _dtensor_columns(tape, label, x, products, workload.overlap.tensor and not is_head)
    if ways == 1:
        return local_linear(tape, label, x, weight, workload.tokens, bias, follows_norm=True)

    product = Product(tape, label, weight, workload.tokens, bias)
    overlapped = workload.overlap.tensor and not is_head
    bulk_sms = _BULK_SMS if overlapped else None
    operand, saved = product.cast_input(x, fused_with_producer=True)
    product.agree_on_scale(operand)
    y = tape.tensor(f"{label} output", workload.tokens * shape[0])
    # Megatron's own layers gather into one persistent buffer; Transformer Engine's allocate each time.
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
            product.transpose(whole)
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
    shape = (outputs, inputs // ways)
    weight = Parameter(name, shape, "tensor", is_gemm_weight=True, quantised=bool(tape.quantised))
    tape.parameter(weight._replace(split_axis=1))
    tape.count(inputs * outputs)
    if bias:
        tape.parameter(Parameter(f"{name} bias", (1, outputs), "none"))
    if ways == 1:
        return local_linear(tape, name, x, weight, workload.tokens, bias)

    product = Product(tape, name, weight, workload.tokens, bias)
    if workload.behaviours.dtensor and workload.sequence_parallel:
        return _dtensor_rows(tape, x, product)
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
            product.agree_on_scale(gradient)
            whole = Tensor("gathered gradient", gradient.bytes * ways)
            # Blocks of columns have scales of their own, so that copy is gathered too.
            copies = narrow.copies if (narrow := product.format) and not narrow.transposable else 1
            overlapped, gemm = workload.overlap.tensor, product.input_gradient
            _gather_then(tape, f"{name} gradient", gemm, gradient, whole, dx, overlapped, copies)
            product.transpose(whole)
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
    """With `sms` it is overlapped with a GEMM, whose call launches it."""
    return on_group(name, kind, "tp", size, sms=sms, issued_by="library" if sms is None else "kernel")


def _dtensor_columns(tape: Tape, name: str, x: Tensor, products: list[Product], overlapped: bool) -> Tensor:
    """The gathered input is saved. Its gradients are summed, and scattered once every product is done."""
    workload = tape.workload
    y = tape.tensor(f"{name} output", workload.tokens * sum(each.weight.shape[0] for each in products))
    whole = _dtensor_gather(tape, name, x, products, [each.forward for each in products], y, overlapped)

    def backward(gradient: Tensor) -> None:
        gradient, partials = products[0].cast(gradient), []
        for product in reversed(products):
            partials.append(tape.tensor("unreduced gradient", workload.tokens * product.weight.shape[1]))
            tape.run(product.input_gradient(), [gradient], partials[-1])
            product.run_weight_gradient(gradient, whole)
            if len(partials) > 1 and (product is products[0] or not workload.is_compiled):
                tape.map("gradient add", partials, total := partials[0].like("unreduced gradient"))
                partials = [total]
        (dx,) = partials
        if workload.sequence_parallel:
            _dtensor_scatter(tape, f"{name} dgrad", dx, dx := x.gradient())
        elif workload.parallel.tensor > 1:
            tape.communicate(_over_tp(f"{name} dgrad", "all_reduce", dx.bytes), dx)
        tape.give(x, dx)

    return tape.on_backward(y, backward)


def _dtensor_rows(tape: Tape, x: Tensor, product: Product) -> Tensor:
    workload, outputs = tape.workload, product.weight.shape[0]
    operand, saved = product.cast_input(x)
    y = tape.tensor(f"{product.name} output", workload.local_tokens * outputs)
    partial = tape.tensor("unreduced output", workload.tokens * outputs)
    if workload.overlap.tensor:  # every rank's slice is copied here, and they are summed at the end
        _scatter_beside(tape, product, operand, y)
        tape.run(Elementwise("sum of slices", partial.bytes + y.bytes), [y])
    else:
        tape.run(product.forward(), [operand], partial)
        _dtensor_scatter(tape, product.name, partial, y)

    def backward(gradient: Tensor) -> None:
        name, dx, overlapped = f"{product.name} gradient", x.gradient(), workload.overlap.tensor
        whole = _dtensor_gather(tape, name, gradient, [product], [product.input_gradient], dx, overlapped)
        product.run_weight_gradient(whole, saved())
        tape.give(x, dx)

    return tape.on_backward(y, backward)


def _dtensor_gather(
    tape: Tape,
    name: str,
    x: Tensor,
    products: list[Product],
    gemms: list[Callable[[int], Gemm]],
    out: Tensor,
    overlapped: bool,
) -> Tensor:
    """Makes `out` from all of the group's tokens, and returns those as the GEMMs took them."""
    workload, ways, first = tape.workload, tape.workload.parallel.tensor, products[0]
    # Only a format with one scale for the whole tensor can be cast in shards.
    casts_first = not (first.format and not first.format.holds_weights and workload.sequence_parallel)
    whole = shard = first.cast(x) if casts_first else x
    gather = _over_tp(name, "all_gather", shard.bytes * ways, _RING_SMS if overlapped else None)
    if workload.sequence_parallel:
        whole = Tensor("gathered input", shard.bytes * ways)
    if overlapped:
        tape.start(gather, shard, whole, out)
        whole = whole if casts_first else first.cast(whole)
        for gemm in gemms:
            tape.run(_several(gemm(ways), ways - 1), [whole, out])
        tape.wait(gather, shard)
    else:
        if workload.sequence_parallel:
            tape.communicate(gather, shard, whole)
            whole = _reordered(tape, whole)
        whole = whole if casts_first else first.cast(whole)
        tape.run(None, [], out)
    for gemm in gemms:
        tape.run(gemm(ways if overlapped else 1), [whole, out])
    return whole


def _dtensor_scatter(tape: Tape, name: str, partial: Tensor, out: Tensor) -> None:
    tape.communicate(_over_tp(name, "reduce_scatter", partial.bytes), _reordered(tape, partial), out)


def _reordered(tape: Tape, x: Tensor) -> Tensor:
    """NCCL cuts a tensor along its first dimension, which here is the batch, so a sequence is cut by a copy.

    This is `all_gather_tensor` and `reduce_scatter_tensor` in torch/distributed/_functional_collectives.py.
    """
    if tape.workload.batch.micro == 1:
        return x
    tape.map("sequence reorder", [x], y := x.like(x.name))
    return y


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
    copies: int = 1,
) -> None:
    ways = tape.workload.parallel.tensor
    gather = _over_tp(name, "all_gather", copies * shard.bytes * ways, _RING_SMS if overlapped else None)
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
