"""The attention sublayer, after its norm: multi-head, grouped-query or latent."""

from clustersim.model.attention_core import attention_core
from clustersim.model.linear import column_linear, replicated_linear, row_linear
from clustersim.model.pointwise import norm, transform
from clustersim.model.tape import Tape, Tensor
from clustersim.ops.collectives import Collective
from clustersim.spec.model import LatentAttention

# Unfused RoPE splits, negates, concatenates, multiplies twice and adds, for queries and for keys.
_UNFUSED_ROPE = {"passes": 5, "calls": 14}


def attention(tape: Tape, x: Tensor, window: int | None, recomputed: frozenset[str]) -> Tensor:
    model = tape.workload.model
    if (mla := model.mla) is None:
        qkv, qk_dim, v_dim = _project(tape, x), model.head_size, model.head_size
    else:
        qkv = _project_through_latents(tape, x, mla, recompute="mla_up_proj" in recomputed)
        qk_dim, v_dim = mla.qk_dim + mla.rope_dim, mla.v_dim

    def core() -> Tensor:
        return attention_core(tape, qkv, qk_dim, v_dim, window)

    out = tape.recomputed(core) if "core_attn" in recomputed else core()
    if tape.workload.precision.fp8 != "delayed":  # which could not repeat a cast, as its scale moves on
        tape.kept_anyway.add(out)
    return row_linear(tape, "attention projection", out, model.heads * v_dim, model.hidden, model.bias)


def _project(tape: Tape, x: Tensor) -> Tensor:
    model = tape.workload.model
    heads = model.heads + 2 * model.kv_head_count
    qkv = column_linear(tape, "QKV", x, model.hidden, heads * model.head_size, model.bias or model.qkv_bias)
    if model.qk_norm:
        qkv = _norm_queries_and_keys(tape, qkv, qkv.bytes // heads * (model.heads + model.kv_head_count))
    if model.positions != "rope":
        return qkv
    # Queries are copied out of the packed output before they are rotated, and so are values.
    cost = {"passes": 2, "calls": 4} if tape.workload.fusion.rope else _UNFUSED_ROPE
    return transform(tape, "RoPE", qkv, qkv.bytes, **cost)


def _norm_queries_and_keys(tape: Tape, qkv: Tensor, normed_bytes: int) -> Tensor:
    part = transform(tape, "QK split", qkv, normed_bytes, calls=2)
    return _join(
        tape, "normed QKV", [norm(tape, "QK norm", part, tape.workload.model.head_size, gains=2)], qkv.bytes
    )


def _join(tape: Tape, name: str, parts: list[Tensor], size: int) -> Tensor:
    """Regard tensors as one, at no cost."""

    def backward(gradient: Tensor) -> None:
        for part in parts:
            tape.run(None, [gradient], share := part.gradient())
            tape.give(part, share)

    tape.run(None, parts, joined := Tensor(name, size))
    return tape.on_backward(joined, backward)


def _project_through_latents(tape: Tape, x: Tensor, mla: LatentAttention, recompute: bool) -> Tensor:
    workload, model = tape.workload, tape.workload.model
    query_source = x
    if mla.q_rank:
        query_source = replicated_linear(tape, "query down", x, model.hidden, mla.q_rank, tape.fp8)
    down = replicated_linear(
        tape, "key and value down", x, model.hidden, mla.kv_rank + mla.rope_dim, tape.fp8
    )
    latent = transform(tape, "latent split", down, workload.local_tokens * mla.kv_rank * tape.width)
    if workload.sequence_parallel:
        gather = Collective("rotary key", "all_gather", "tp", workload.tokens * mla.rope_dim * tape.width)

        def scatter(gradient: Tensor) -> None:
            tape.communicate(gather._replace(name="rotary key gradient", kind="reduce_scatter"), gradient)
            tape.give(latent, gradient)

        tape.communicate(gather, down)
        tape.on_backward(latent, scatter)

    def up() -> Tensor:
        q_in, kv_in = query_source, latent
        if model.qk_norm:
            q_in = norm(tape, "query latent norm", q_in, mla.q_rank) if mla.q_rank else q_in
            kv_in = norm(tape, "key and value latent norm", kv_in, mla.kv_rank)
        qk_dim = mla.qk_dim + mla.rope_dim
        q = column_linear(tape, "query up", q_in, mla.q_rank or model.hidden, model.heads * qk_dim)
        kv = column_linear(
            tape, "key and value up", kv_in, mla.kv_rank, model.heads * (mla.qk_dim + mla.v_dim)
        )
        # The one rotary key is copied to every head.
        size = (
            tape.width * workload.tokens * model.heads // workload.parallel.tensor * (2 * qk_dim + mla.v_dim)
        )
        cost = {"passes": 1, "calls": 2} if workload.fusion.rope else {**_UNFUSED_ROPE, "passes": 2}
        q = transform(tape, "query RoPE", q, q.bytes, **cost)
        kv = transform(tape, "key RoPE", kv, size - q.bytes, **cost)
        return _join(tape, "queries, keys and values", [q, kv], size)

    return tape.recomputed(up, keep_output=False) if recompute else up()
