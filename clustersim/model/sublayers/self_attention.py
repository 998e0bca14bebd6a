"""Multi-head and grouped-query attention."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from clustersim.model.attention import ATTENTION_KEYS, UNFUSED_ROPE, attend, is_fused
from clustersim.model.groups import on_group
from clustersim.model.linear import column_linear
from clustersim.model.pointwise import Cost, join, norm, split, transform
from clustersim.model.sublayers import Site, Sublayer, dense_sublayers
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.spec.checks import idle_without, only_with, require_divides
from clustersim.spec.errors import require
from clustersim.spec.model import Model
from clustersim.spec.workload import Workload


@dataclass(frozen=True)
class SelfAttention(Sublayer):
    letter, precedence, norm_name = "*", 0, "attention norm"
    norm_parts = ("qkv_linear",)
    keys = (
        *ATTENTION_KEYS,
        "model.kv_heads",
        "model.head_dim",
        "model.qkv_bias",
        "model.attention_gate",
        "model.rope_layers",
        "model.qk_norm_kind",
    )

    window: int | None
    rotates: bool

    @classmethod
    def at(cls, site: Site) -> Self:
        model = site.workload.model
        return cls(model.windows()[site.layer], _rotating(model)[site.layer])

    @classmethod
    def tensor_splits(cls, workload: Workload) -> Mapping[str, int]:
        model = workload.model
        if not model.has("*"):
            return {}
        if model.mla or workload.parallel.tensor % model.kv_head_count:
            return {"the key and value heads": model.kv_head_count}
        return {"model.heads": model.heads, "the width of queries, keys and values": _width(model)}

    @classmethod
    def check(cls, workload: Workload) -> None:
        model, parallel = workload.model, workload.parallel
        window = model.sliding_window or model.attention_chunk
        only_with(window, "model.sliding_window or model.attention_chunk", workload, "model.window_layers")
        only_with(not model.sliding_window, "no model.sliding_window", workload, "model.attention_chunk")
        only_with(model.positions == "rope", "model.positions rope", workload, "model.rope_layers")
        only_with(model.qk_norm, "model.qk_norm", workload, "model.qk_norm_kind")
        model.windows()
        _rotating(model)
        has_library_sinks = model.attention_sinks and workload.behaviours.transformer_engine
        require(
            not has_library_sinks or workload.fusion.attention != "flash",
            "fusion.attention",
            "FlashAttention has no sinks; try cudnn",
        )
        if parallel.context == 1 or not model.has("*"):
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
            not has_library_sinks or parallel.context_exchange == "all_to_all",
            "parallel.context_exchange",
            "attention sinks need whole sequences; try all_to_all",
        )
        mask = "sliding windows" if model.sliding_window else "chunks"
        require(
            not window or parallel.context_exchange != "ring",
            "parallel.context_exchange",
            f"a ring cannot run {mask}; try all_gather or all_to_all",
        )

    @classmethod
    def warnings(cls, workload: Workload) -> Iterator[str]:
        """Those of attention itself hold for every kind that calls `attend`."""
        model, sequence, fused = workload.model, workload.batch.sequence, is_fused(workload)
        attending = [each for each in dense_sublayers(model) if "fusion.attention" in each.keys]
        rotates = any(each.rotates for each in attending if isinstance(each, cls))
        yield from idle_without(rotates or model.mla, "rotary positions", workload, "fusion.rope")
        yield from idle_without(
            attending or model.positions == "learned", "attention", workload, "model.positions"
        )
        yield from idle_without(not fused, "unfused attention", workload, "fusion.softmax")
        if model.bias and model.qkv_bias:
            yield "model.qkv_bias has no effect: model.bias already gives that bias"
        if model.attention_sinks and workload.batch.lengths and workload.behaviours.transformer_engine:
            yield (
                "Transformer Engine 2.11 has no kernel for batch.lengths with model.attention_sinks, so "
                "these times are of a release that had one"
            )
        if fused and model.attention_dropout:
            yield (
                "model.attention_dropout has no effect: fused attention stores no mask, and the time that it "
                "takes to draw one is not modelled"
            )
        recompute = workload.recompute
        if recompute.mode == "selective" and "core_attn" in recompute.modules and not attending:
            yield "core_attn in recompute.modules has no effect: recompute.mode selective finds no attention"
        if window := model.sliding_window or model.attention_chunk:
            keys = (
                "model.sliding_window" if model.sliding_window else "model.attention_chunk",
                "model.window_layers",
            )
            needs = f"fused attention, and a window shorter than the sequence of {sequence}"
            yield from idle_without(fused and window < sequence, needs, workload, *keys)
            is_used = any(getattr(each, "window", None) for each in attending)
            yield from idle_without(is_used, "a layer in model.window_layers", workload, keys[0])

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        workload, model, ways = tape.workload, tape.workload.model, tape.workload.parallel.tensor
        bias = model.bias or model.qkv_bias
        width, narrow = _width(model), model.kv_head_count * model.head_size
        parts = {"Q": width - 2 * narrow, "K": narrow, "V": narrow}
        qkv = tape.part(
            lambda: column_linear(tape, "QKV", x, model.hidden, width, bias, parts=parts), "qkv_linear"
        )
        head_bytes = workload.tokens * model.head_size * tape.width
        queries, keys = head_bytes * model.heads // ways, head_bytes * max(1, model.kv_head_count // ways)
        if ways > model.kv_head_count:
            qkv = _share_key_value_heads(
                tape, qkv, queries * (1 + model.attention_gate) + 2 * keys, self.rotates
            )
        gate, qkv = split(tape, "gate", qkv, queries) if model.attention_gate else (None, qkv)
        if model.qk_norm:
            part = transform(tape, "QK split", qkv, queries + keys, Cost(calls=2, strided=True))
            qkv = join(tape, "normed QKV", [_norm_queries_and_keys(tape, part)], qkv.bytes)
        if self.rotates:
            # Queries are copied out of the packed output before they are rotated, and so are values.
            cost = Cost(2, 4, wrapped=True) if workload.fusion.rope else UNFUSED_ROPE
            qkv = transform(tape, "RoPE", qkv, qkv.bytes, cost)
        return attend(tape, qkv, model.head_size, model.head_size, self.window, gate)


def _width(model: Model) -> int:
    return (model.heads * (1 + model.attention_gate) + 2 * model.kv_head_count) * model.head_size


def _rotating(model: Model) -> tuple[bool, ...]:
    flags = model.chosen(model.rope_layers, "model.rope_layers")
    return flags if model.positions == "rope" else (False,) * len(flags)


def _norm_queries_and_keys(tape: Tape, x: Tensor) -> Tensor:
    workload, model, ways = tape.workload, tape.workload.model, tape.workload.parallel.tensor
    if model.qk_norm_kind != "across_heads":
        return norm(tape, "QK norm", x, model.head_size, gains=2 * (model.qk_norm_kind == "per_head"))

    def sum_over_ranks(name: str, tensor: Tensor) -> None:
        for part in ("query", "key") * (ways > 1):  # one fp32 value for each token
            tape.communicate(on_group(f"{part} {name}", "all_reduce", "tp", 4 * workload.tokens), tensor)

    def backward(gradient: Tensor) -> None:
        sum_over_ranks("norm gradient", gradient)
        tape.give(y, gradient)

    gains = (model.heads + model.kv_head_count) * model.head_size // ways
    tape.parameter(Parameter("QK norm", (2 if model.norm == "layernorm" else 1, gains), "tensor"))
    sum_over_ranks("norm", x)
    y = norm(tape, "QK norm", x, x.bytes // (2 * tape.width * workload.tokens) or 1, gains=0)
    return tape.on_backward(y, backward)


def _share_key_value_heads(tape: Tape, columns: Tensor, kept_bytes: int, rotates: bool) -> Tensor:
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
    if not rotates:
        return transform(tape, "QKV slice", joined, kept_bytes)

    def slice_backward(gradient: Tensor) -> None:
        tape.map("QKV slice backward", [gradient], dx := joined.gradient())
        tape.give(joined, dx)

    tape.run(None, [joined], kept := Tensor("QKV slice", kept_bytes))  # a view, which RoPE copies out
    return tape.on_backward(kept, slice_backward)
