"""Multi-head and grouped-query attention."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from clustersim.model.attention import UNFUSED_ROPE, attend
from clustersim.model.groups import on_group
from clustersim.model.linear import column_linear
from clustersim.model.pointwise import join, norm, transform
from clustersim.model.sublayers import Site, Sublayer
from clustersim.model.tape import Tape, Tensor
from clustersim.spec.checks import only_with, require_divides
from clustersim.spec.errors import require
from clustersim.spec.workload import Workload


@dataclass(frozen=True)
class SelfAttention(Sublayer):
    slot, is_default, norm_name = "mixer", True, "attention norm"

    window: int | None

    @classmethod
    def at(cls, site: Site) -> Self:
        return cls(site.workload.model.windows()[site.layer])

    @classmethod
    def tensor_splits(cls, workload: Workload) -> Mapping[str, int]:
        model = workload.model
        if model.mla or workload.parallel.tensor % model.kv_head_count:
            return {"the key and value heads": model.kv_head_count}
        width = (model.heads + 2 * model.kv_head_count) * model.head_size
        return {"model.heads": model.heads, "the width of queries, keys and values": width}

    @classmethod
    def check(cls, workload: Workload) -> None:
        model, parallel = workload.model, workload.parallel
        only_with(model.sliding_window, "model.sliding_window", workload, "model.window_layers")
        model.windows()
        if parallel.context == 1:
            return
        require(
            workload.fusion.attention != "unfused",
            "fusion.attention",
            "context parallelism needs a fused kernel; try auto",
        )
        if parallel.context_exchange == "all_to_all":
            local = max(1, model.kv_head_count // parallel.tensor)
            require_divides("parallel.context", parallel.context, "each GPU's key and value heads", local)
        require(
            not model.sliding_window or parallel.context_exchange != "ring",
            "parallel.context_exchange",
            "a ring cannot run sliding windows; try all_gather or all_to_all",
        )

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        workload, model, ways = tape.workload, tape.workload.model, tape.workload.parallel.tensor
        width = (model.heads + 2 * model.kv_head_count) * model.head_size
        qkv = column_linear(tape, "QKV", x, model.hidden, width, model.bias or model.qkv_bias)
        head_bytes = workload.tokens * model.head_size * tape.width
        queries, keys = head_bytes * model.heads // ways, head_bytes * max(1, model.kv_head_count // ways)
        if ways > model.kv_head_count:
            qkv = _share_key_value_heads(tape, qkv, queries + 2 * keys)
        if model.qk_norm:
            part = transform(tape, "QK split", qkv, queries + keys, calls=2)
            qkv = join(tape, "normed QKV", [norm(tape, "QK norm", part, model.head_size, gains=2)], qkv.bytes)
        if model.positions == "rope":
            # Queries are copied out of the packed output before they are rotated, and so are values.
            cost = {"passes": 2, "calls": 4} if workload.fusion.rope else UNFUSED_ROPE
            qkv = transform(tape, "RoPE", qkv, qkv.bytes, **cost)
        return attend(tape, qkv, model.head_size, model.head_size, self.window)


def _share_key_value_heads(tape: Tape, columns: Tensor, kept_bytes: int) -> Tensor:
    """With fewer key and value heads than ranks, each rank gathers all columns and keeps those it needs.

    This is `get_query_key_value_tensors` in Megatron-LM's transformer/attention.py, from 0.16.
    """
    whole = Tensor("gathered QKV", columns.bytes * tape.workload.parallel.tensor)
    gather = on_group("QKV columns", "all_gather", "tp", whole.bytes)

    def backward(gradient: Tensor) -> None:
        scatter = gather._replace(name="QKV columns gradient", kind="reduce_scatter")
        tape.communicate(scatter, gradient, dx := columns.gradient())
        tape.give(columns, dx)

    tape.communicate(gather, columns, whole)
    joined = transform(tape, "QKV concatenation", tape.on_backward(whole, backward), whole.bytes)
    return transform(tape, "QKV slice", joined, kept_bytes)
