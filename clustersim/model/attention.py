"""Attention itself, from packed queries, keys and values to its output.

It is fused or unfused, and context parallelism splits it by a ring, all-to-alls or an all-gather.
"""

from clustersim.model.groups import on_group
from clustersim.model.linear import row_linear
from clustersim.model.pointwise import Cost, dropout, gated, soft_cap, transform
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Layout, Roofline, Scores
from clustersim.spec.constants import constant
from clustersim.spec.workload import Workload

# The settings that every kind of attention reads, and no other layer.
ATTENTION_KEYS = (
    *("model.heads", "model.qk_norm", "model.sliding_window", "model.attention_chunk", "model.window_layers"),
    *("model.attention_dropout", "model.attention_sinks", "model.attention_softcap"),
    *("fusion.attention", "fusion.softmax", "fusion.rope", "parallel.context_exchange"),
)
# Unfused RoPE splits, negates, concatenates, multiplies twice and adds, for queries and for keys.
UNFUSED_ROPE = Cost(passes=5, calls=14, strided=True)  # listed by Tape.map
_SOFTMAX_PASSES, _SOFTMAX_CALLS = constant(
    "layers",
    (4, 3),
    "an unfused softmax takes {} more passes, in {} kernels",
    when=lambda w: not w.fusion.softmax,
)
_RING_BUFFERS = constant(
    "memory",
    4,
    "a context ring's backward holds {} blocks",
    "Transformer Engine 2.7",
    lambda w: w.parallel.context > 1,
)
_SOFT_CAP_FLOPS = constant(
    "layers",
    88,
    "a soft cap costs fused attention {} FLOPs a score in each pass, which is what its softmax costs",
    when=lambda w: w.model.attention_softcap,
)


def is_fused(workload: Workload) -> bool:
    return workload.fusion.attention != "unfused" and workload.precision.dtype != "fp32"


def attend(
    tape: Tape, qkv: Tensor, qk_dim: int, v_dim: int, window: int | None, gate: Tensor | None = None
) -> Tensor:
    """Attention, and the projection of its output back to hidden states."""
    model = tape.workload.model
    count_scores(tape, qk_dim, v_dim)
    if model.attention_sinks:
        tape.parameter(Parameter("sinks", (1, model.heads // tape.workload.parallel.tensor), "tensor"))

    def core() -> Tensor:
        return tape.part(lambda: _core(tape, qkv, qk_dim, v_dim, window), "core_attn")

    out = tape.module("core_attn", core)
    if not (tape.quantised and tape.quantised.stale_scale):
        tape.kept_anyway.add(out)
    if gate:
        out = gated(tape, "attention gate", out, gate)
    sizes = model.heads * v_dim, model.hidden
    return tape.part(lambda: row_linear(tape, "attention projection", out, *sizes, model.bias), "attn_proj")


def count_scores(tape: Tape, qk_dim: int, v_dim: int) -> None:
    """Megatron counts half of the scores, whatever the mask."""
    tape.count_scores(tape.workload.batch.sequence * tape.workload.model.heads * (qk_dim + v_dim) / 2)


def visible_share(sequence: int, window: int | None, chunked: bool = False) -> float:
    """Of a sequence's scores, those that a causal mask leaves, within a sliding window or within chunks."""
    if window and chunked:
        chunks, rest = divmod(sequence, window)
        return (chunks * window**2 + rest**2) / (2 * sequence**2)
    seen = min(window or sequence, sequence) / sequence
    return seen - seen**2 / 2


def _core(tape: Tape, qkv: Tensor, qk_dim: int, v_dim: int, window: int | None) -> Tensor:
    workload = tape.workload
    model, ways, sequence = workload.model, workload.parallel.tensor, workload.batch.sequence
    library = workload.fusion.attention
    kernel = Attention(
        "attention",
        batch=workload.batch.micro,
        queries=sequence,
        keys=sequence,
        heads=model.heads // ways,
        kv_heads=max(1, model.kv_head_count // ways),
        qk_dim=qk_dim,
        v_dim=v_dim,
        visible=visible_share(sequence, window, bool(model.attention_chunk)),
        scores=Scores(window, bool(model.attention_chunk)) if window and window < sequence else Scores(),
    )
    out = tape.tensor("attention output", workload.tokens * kernel.heads * v_dim)
    if library == "unfused" or not is_fused(workload):
        return unfused(tape, kernel, qkv, out)
    _across_context(tape, kernel._replace(library=library), qkv, out)
    if model.attention_softcap:
        _cap_fused_scores(tape, kernel, out)
    if library == "flash" and kernel.batch > 1:
        return transform(tape, "attention transpose", out, out.bytes)  # FlashAttention is batch-first
    return out


def _cap_fused_scores(tape: Tape, kernel: Attention, out: Tensor) -> None:
    """The tanh runs inside the fused kernel. Its time is shown apart, as no timing of attention has it."""
    scores = kernel.flops / (2 * (kernel.qk_dim + kernel.v_dim) * tape.workload.parallel.context)
    cap = Roofline("attention soft-cap", _SOFT_CAP_FLOPS * scores, 0, 1.0, scores=kernel.scores)

    def backward(gradient: Tensor) -> None:
        tape.run(cap._replace(name="attention soft-cap backward", backward=True))
        tape.give(out, gradient)

    tape.run(cap)
    tape.on_backward(out, backward)


def unfused(tape: Tape, shape: Attention, qkv: Tensor, out: Tensor) -> Tensor:
    workload, length, heads = tape.workload, shape.queries, shape.batch * shape.heads
    if shape.kv_heads < shape.heads:
        expanded = tape.width * heads * length * (2 * shape.qk_dim + shape.v_dim)
        qkv = transform(tape, "key and value expansion", qkv, expanded, Cost(calls=2))

    def product(name: str, m: int, n: int, k: int, layout: Layout) -> Gemm:
        return Gemm(name, m, n, k, tape.dtype, tape.dtype, layout, batch=heads)

    def softmax(name: str, tensors: float) -> Elementwise:
        # The fused causal kernel reads only the lower triangle; otherwise scale and mask are passes too.
        if workload.fusion.softmax:
            return Elementwise(name, scores.bytes * (1 + (tensors - 1) / 2))
        return Elementwise(name, scores.bytes * (tensors + _SOFTMAX_PASSES), _SOFTMAX_CALLS)

    def softmax_backward(gradient: Tensor) -> None:
        tape.run(softmax("softmax backward", 3), [gradient, weights], raw := scores.gradient())
        tape.give(capped, raw)

    def scores_backward(raw: Tensor) -> None:
        dqkv = qkv.gradient()
        tape.run(product("query gradient", length, shape.qk_dim, length, "NN"), [raw, qkv], dqkv)
        tape.run(product("key gradient", length, shape.qk_dim, length, "NT"), [raw, qkv, dqkv])
        tape.map("QKV gradient packing", [dqkv], passes=2)
        tape.give(qkv, dqkv)

    def output_backward(gradient: Tensor) -> None:
        dw = used.gradient()
        tape.run(product("score gradient", length, length, shape.v_dim, "TN"), [gradient, qkv], dw)
        tape.run(product("value gradient", length, shape.v_dim, length, "NT"), [gradient, used])
        tape.give(used, dw)

    scores = tape.tensor("attention scores", heads * length * length)
    tape.run(product("scores", length, length, shape.qk_dim, "TN"), [qkv], scores)
    tape.on_backward(scores, scores_backward)
    capped = soft_cap(tape, "attention", scores) if workload.model.attention_softcap else scores
    tape.run(softmax("softmax", 2), [capped], weights := scores.like("softmax output"))
    tape.on_backward(weights, softmax_backward)
    used = dropout(tape, "attention dropout", weights) if workload.model.attention_dropout else weights
    tape.run(product("weighted values", length, shape.v_dim, length, "NN"), [used, qkv], out)
    return transform(tape, "attention transpose", tape.on_backward(out, output_backward), out.bytes)


def _across_context(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor) -> None:
    """Make `out`. `kernel` is attention over the whole sequence."""
    parallel = tape.workload.parallel
    exchanges = {"ring": _ring, "all_to_all": _all_to_all, "all_gather": _all_gather}
    statistics = Tensor("attention statistics", 4 * tape.workload.tokens * kernel.heads)
    exchange = exchanges[parallel.context_exchange] if parallel.context > 1 else _alone
    exchange(tape, kernel, qkv, out, statistics)


def _backward(kernel: Attention) -> Attention:
    return kernel._replace(name="attention backward", backward=True)


def _key_value_bytes(tape: Tape, kernel: Attention) -> int:
    return tape.width * tape.workload.tokens * kernel.kv_heads * (kernel.qk_dim + kernel.v_dim)


def _alone(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor, statistics: Tensor) -> None:
    def backward(gradient: Tensor) -> None:
        tape.run(_backward(kernel), [gradient, qkv, out, statistics], dqkv := qkv.gradient())
        tape.give(qkv, dqkv)

    tape.run(kernel, [qkv], out, statistics)
    tape.on_backward(out, backward)


def _ring(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor, statistics: Tensor) -> None:
    """Keys and values go round the ring, each hop beside the attention over the block before it."""
    ranks, block = tape.workload.parallel.context, _key_value_bytes(tape, kernel)
    length = kernel.queries // ranks
    # A rank holds an early and a late piece of the sequence, so every other rank's block is half visible.
    steps = [kernel._replace(queries=length, keys=length)]
    steps += [kernel._replace(queries=length, keys=length // 2, visible=1.0)] * (ranks - 1)

    hop = on_group("keys and values", "shift", "cp", block)
    arrived = Tensor("keys and values of the ring", block * ranks)
    partials = Tensor("partial attention outputs", out.bytes * ranks)
    tape.run(None, [], arrived, partials)
    for step in steps[:-1]:
        tape.start(hop, qkv)
        tape.run(step, [qkv])
        tape.wait(hop)
    tape.run(steps[-1], [qkv, arrived])
    tape.map("attention merge", [partials], out, statistics, passes=2, calls=2 * ranks)

    def backward(gradient: Tensor) -> None:
        dqkv, buffers = qkv.gradient(), Tensor("ring buffers", _RING_BUFFERS * block)
        tape.run(None, [], dqkv, buffers)
        for number, step in enumerate(steps):
            # The first hop carries keys and values, the last their gradients, and the others both.
            carried = 2 * block if 0 < number < ranks - 1 else block
            hop = on_group("key and value gradients", "shift", "cp", carried)
            tape.start(hop, buffers)
            tape.run(_backward(step), [gradient, qkv, out, statistics])
            tape.wait(hop, buffers)
            tape.map("attention gradient add", [dqkv], passes=3, calls=2)
        tape.give(qkv, dqkv)

    tape.on_backward(out, backward)


def _all_to_all(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor, statistics: Tensor) -> None:
    """Ranks trade their share of the sequence for a share of the heads, and back."""
    ranks = tape.workload.parallel.context
    kernel = kernel._replace(heads=kernel.heads // ranks, kv_heads=kernel.kv_heads // ranks)
    per_head = tape.width * tape.workload.tokens * ranks
    parts = {
        "queries": per_head * kernel.heads * kernel.qk_dim,
        "keys": per_head * kernel.kv_heads * kernel.qk_dim,
        "values": per_head * kernel.kv_heads * kernel.v_dim,
    }

    def trade(source: Tensor, result: Tensor, sizes: dict[str, int], suffix: str = "") -> Tensor:
        tape.map("context reorder", [source], staged := source.like("exchange buffer"), calls=len(sizes))
        for name, size in sizes.items():
            tape.communicate(on_group(name + suffix, "all_to_all", "cp", size), staged)
        tape.map("context reorder", [staged], result, passes=2, calls=2 * len(sizes))
        return result

    by_head = trade(qkv, qkv.like("queries, keys and values by head"), parts)
    tape.run(kernel, [by_head], out_by_head := out.like("attention output by head"), statistics)
    trade(out_by_head, out, {"attention output": out.bytes})

    def backward(gradient: Tensor) -> None:
        arrived = trade(gradient, out.gradient(), {"attention output": out.bytes}, " gradient")
        tape.run(_backward(kernel), [arrived, by_head, out_by_head, statistics], local := qkv.gradient())
        tape.give(qkv, trade(local, qkv.gradient(), parts, " gradient"))

    tape.on_backward(out, backward)


def _all_gather(tape: Tape, kernel: Attention, qkv: Tensor, out: Tensor, statistics: Tensor) -> None:
    """Every rank gathers all keys and values, and gathers them again rather than save them."""
    ranks = tape.workload.parallel.context
    kernel = kernel._replace(queries=kernel.queries // ranks)
    gather = on_group("keys and values", "all_gather", "cp", _key_value_bytes(tape, kernel) * ranks)

    def gathered() -> Tensor:
        tape.communicate(gather, qkv, whole := Tensor("gathered keys and values", int(gather.bytes)))
        tape.map("context reorder", [whole], passes=2, calls=2)
        return whole

    def backward(gradient: Tensor) -> None:
        whole, dqkv = gathered(), qkv.gradient()
        partial = whole.gradient()
        tape.run(_backward(kernel), [gradient, qkv, whole, out, statistics], dqkv, partial)
        tape.communicate(gather._replace(name="key and value gradients", kind="reduce_scatter"), partial)
        tape.give(qkv, dqkv)

    tape.run(kernel, [qkv, gathered()], out, statistics)
    tape.on_backward(out, backward)
