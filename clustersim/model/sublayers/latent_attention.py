"""DeepSeek's multi-head latent attention (arXiv:2405.04434)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from clustersim.model.attention import ATTENTION_KEYS, UNFUSED_ROPE, attend
from clustersim.model.groups import on_group
from clustersim.model.linear import column_linear, replicated_linear
from clustersim.model.pointwise import Cost, join, norm, transform
from clustersim.model.sublayers import Site, Sublayer
from clustersim.model.tape import Tape, Tensor
from clustersim.spec.checks import only_with
from clustersim.spec.errors import require
from clustersim.spec.model import LatentAttention
from clustersim.spec.workload import Workload


@dataclass(frozen=True)
class MultiLatentAttention(Sublayer):
    letter, precedence, norm_name, folds_norm = "*", 1, "attention norm", False
    keys, norm_parts = ATTENTION_KEYS, ("attn_norm",)

    mla: LatentAttention
    window: int | None

    @classmethod
    def at(cls, site: Site) -> Self | None:
        model = site.workload.model
        return cls(model.mla, model.windows()[site.layer]) if model.mla else None

    @classmethod
    def check(cls, workload: Workload) -> None:
        mla = workload.model.mla
        keys = ("kv_heads", "qkv_bias", "attention_gate", "rope_layers", "qk_norm_kind")
        only_with(mla is None, "a model without MLA", workload, *(f"model.{key}" for key in keys))
        only_with(workload.model.has("*"), "* in model.pattern", workload, "model.mla")
        is_listed = "mla_up_proj" in workload.recompute.modules
        require(mla or not is_listed, "recompute.modules", "mla_up_proj needs MLA; remove it")

    @classmethod
    def warnings(cls, workload: Workload) -> Iterator[str]:
        model = workload.model
        if model.mla and model.head_dim:
            yield "model.head_dim has no effect: model.mla.qk_dim, rope_dim and v_dim size MLA's heads"
        if model.mla and model.positions == "none":
            yield "model.positions has no effect: MLA always rotates model.mla.rope_dim of each head"

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        mla = self.mla
        qkv = tape.part(lambda: _project(tape, x, mla), "qkv_linear")
        return attend(tape, qkv, mla.qk_dim + mla.rope_dim, mla.v_dim, self.window)


def project_down(tape: Tape, x: Tensor, mla: LatentAttention) -> tuple[Tensor, Tensor]:
    """What queries are made from, and the latent of keys and values."""
    workload, model = tape.workload, tape.workload.model
    tape.count((mla.q_rank or 0) + mla.kv_rank)  # Megatron counts the latents' norms
    query_source = x
    if mla.q_rank:
        query_source = replicated_linear(tape, "query down", x, model.hidden, mla.q_rank)
    down = replicated_linear(tape, "key and value down", x, model.hidden, mla.kv_rank + mla.rope_dim)
    latent = transform(tape, "latent split", down, workload.local_tokens * mla.kv_rank * tape.width)
    if workload.sequence_parallel:
        gather = on_group("rotary key", "all_gather", "tp", workload.tokens * mla.rope_dim * tape.width)

        def scatter(gradient: Tensor) -> None:
            tape.communicate(gather._replace(name="rotary key gradient", kind="reduce_scatter"), gradient)
            tape.give(latent, gradient)

        tape.communicate(gather, down)
        tape.on_backward(latent, scatter)
    return query_source, latent


def norm_latents(tape: Tape, query: Tensor, latent: Tensor, mla: LatentAttention) -> tuple[Tensor, Tensor]:
    if not tape.workload.model.qk_norm:
        return query, latent
    query = norm(tape, "query latent norm", query, mla.q_rank) if mla.q_rank else query
    return query, norm(tape, "key and value latent norm", latent, mla.kv_rank)


def _project(tape: Tape, x: Tensor, mla: LatentAttention) -> Tensor:
    """Down to the latents, and up to queries, keys and values."""
    workload, model = tape.workload, tape.workload.model
    latents = project_down(tape, x, mla)

    def up() -> Tensor:
        q_in, kv_in = norm_latents(tape, *latents, mla)
        qk_dim = mla.qk_dim + mla.rope_dim
        q = column_linear(tape, "query up", q_in, mla.q_rank or model.hidden, model.heads * qk_dim)
        kv = column_linear(
            tape, "key and value up", kv_in, mla.kv_rank, model.heads * (mla.qk_dim + mla.v_dim)
        )
        # The one rotary key is copied to every head.
        rows = workload.tokens * model.heads // workload.parallel.tensor
        size = tape.width * rows * (2 * qk_dim + mla.v_dim)
        cost = Cost(1, 2, wrapped=True) if workload.fusion.rope else UNFUSED_ROPE._replace(passes=2)
        q = transform(tape, "query RoPE", q, q.bytes, cost)
        kv = transform(tape, "key RoPE", kv, size - q.bytes, cost)
        return join(tape, "queries, keys and values", [q, kv], size)

    return tape.module("mla_up_proj", up, keep_output=False)
