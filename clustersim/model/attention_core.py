"""Attention itself, from packed queries, keys and values to its output: fused, or score by score."""

from clustersim.model.context import attend_across_context
from clustersim.model.pointwise import dropout, transform
from clustersim.model.tape import Tape, Tensor
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Layout


def attention_core(tape: Tape, qkv: Tensor, qk_dim: int, v_dim: int, window: int | None) -> Tensor:
    workload = tape.workload
    model, ways, sequence = workload.model, workload.parallel.tensor, workload.batch.sequence
    library = workload.fusion.attention
    seen = min(window or sequence, sequence) / sequence
    kernel = Attention(
        "attention",
        batch=workload.batch.micro,
        queries=sequence,
        keys=sequence,
        heads=model.heads // ways,
        kv_heads=model.kv_head_count // ways,
        qk_dim=qk_dim,
        v_dim=v_dim,
        visible=seen - seen**2 / 2,
    )
    out = tape.tensor("attention output", workload.tokens * kernel.heads * v_dim)
    if library == "unfused" or tape.dtype == "fp32":
        return _unfused(tape, kernel, qkv, out)
    attend_across_context(tape, kernel._replace(library=library), qkv, out)
    if library == "flash" and kernel.batch > 1:
        return transform(tape, "attention transpose", out, out.bytes)  # FlashAttention is batch-first
    return out


def _unfused(tape: Tape, shape: Attention, qkv: Tensor, out: Tensor) -> Tensor:
    workload, length, heads = tape.workload, shape.queries, shape.batch * shape.heads
    if shape.kv_heads < shape.heads:
        expanded = tape.width * heads * length * (2 * shape.qk_dim + shape.v_dim)
        qkv = transform(tape, "key and value expansion", qkv, expanded, calls=2)

    def product(name: str, m: int, n: int, k: int, layout: Layout) -> Gemm:
        return Gemm(name, m, n, k, tape.dtype, tape.dtype, layout, batch=heads)

    def softmax(name: str, tensors: float) -> Elementwise:
        # The fused causal kernel reads only the lower triangle; otherwise scale and mask are passes too.
        if workload.fusion.softmax:
            return Elementwise(name, scores.bytes * (1 + (tensors - 1) / 2))
        return Elementwise(name, scores.bytes * (tensors + 4), calls=3)

    def scores_backward(gradient: Tensor) -> None:
        tape.run(softmax("softmax backward", 3), [gradient, weights], raw := scores.gradient())
        tape.run(
            product("query gradient", length, shape.qk_dim, length, "NN"), [raw, qkv], dqkv := qkv.gradient()
        )
        tape.run(product("key gradient", length, shape.qk_dim, length, "NT"), [raw, qkv, dqkv])
        tape.map("QKV gradient packing", [dqkv], passes=2)
        tape.give(qkv, dqkv)

    def output_backward(gradient: Tensor) -> None:
        tape.run(
            product("score gradient", length, length, shape.v_dim, "TN"),
            [gradient, qkv],
            dw := used.gradient(),
        )
        tape.run(product("value gradient", length, shape.v_dim, length, "NT"), [gradient, used])
        tape.give(used, dw)

    scores = tape.tensor("attention scores", heads * length * length)
    tape.run(product("scores", length, length, shape.qk_dim, "TN"), [qkv], scores)
    tape.run(softmax("softmax", 2), [scores], weights := scores.like("softmax output"))
    tape.on_backward(weights, scores_backward)
    used = dropout(tape, "attention dropout", weights) if workload.model.attention_dropout else weights
    tape.run(product("weighted values", length, shape.v_dim, length, "NN"), [used, qkv], out)
    return transform(tape, "attention transpose", tape.on_backward(out, output_backward), out.bytes)
