"""Multi-head and grouped-query attention."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from clustersim.model.attention import UNFUSED_ROPE, attend, is_fused
from clustersim.model.groups import on_group
from clustersim.model.linear import column_linear
from clustersim.model.pointwise import join, norm, transform
from clustersim.model.sublayers import Site, Sublayer
from clustersim.model.tape import Tape, Tensor
from clustersim.spec.checks import idle_without, only_with, require_divides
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

    @classmethod
    def warnings(cls, workload: Workload) -> Iterator[str]:
        """Those of attention itself hold for every kind that calls `attend`."""
        model, sequence, fused = workload.model, workload.batch.sequence, is_fused(workload)
        yield from idle_without(
            model.positions == "rope" or model.mla, "rotary positions", workload, "fusion.rope"
        )
        yield from idle_without(not fused, "unfused attention", workload, "fusion.softmax")
        if model.bias and model.qkv_bias:
            yield "model.qkv_bias has no effect: model.bias already gives that bias"
        if fused and model.attention_dropout:
            yield (
                "model.attention_dropout has no effect: fused attention stores no mask, and the time that it "
                "takes to draw one is not modelled"
            )
        if window := model.sliding_window:
            keys = ("model.sliding_window", "model.window_layers")
            needs = f"fused attention, and a window shorter than the sequence of {sequence}"
            yield from idle_without(fused and window < sequence, needs, workload, *keys)
            yield from idle_without(any(model.windows()), "a layer in model.window_layers", workload, keys[0])

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        workload, model, ways = tape.workload, tape.workload.model, tape.workload.parallel.tensor
        width = (model.heads + 2 * model.kv_head_count) * model.head_size
        narrow = model.kv_head_count * model.head_size
        parts = {"Q": width - 2 * narrow, "K": narrow, "V": narrow}
        qkv = column_linear(tape, "QKV", x, model.hidden, width, model.bias or model.qkv_bias, parts=parts)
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
    if tape.workload.model.positions != "rope":
        return transform(tape, "QKV slice", joined, kept_bytes)

    def slice_backward(gradient: Tensor) -> None:
        tape.map("QKV slice backward", [gradient], dx := joined.gradient())
        tape.give(joined, dx)

    tape.run(None, [joined], kept := Tensor("QKV slice", kept_bytes))  # a view, which RoPE copies out
    return tape.on_backward(kept, slice_backward)
