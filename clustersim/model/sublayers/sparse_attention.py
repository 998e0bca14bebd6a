"""DeepSeek's sparse attention (arXiv:2512.02556): MLA on its latents, over the keys that an indexer picks.

It follows transformer/experimental_attention_variant/dsa.py in Megatron-LM 0.19, whose kernel backends none,
cudnn and tilelang are `fusion.attention` unfused, cudnn and the rest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from clustersim.model.attention import (
    ATTENTION_KEYS,
    UNFUSED_ROPE,
    count_scores,
    is_fused,
    unfused,
    visible_share,
)
from clustersim.model.groups import Group, on_group
from clustersim.model.linear import Product, accumulate, column_linear, row_linear
from clustersim.model.pointwise import Cost, join, transform
from clustersim.model.sublayers import Site, Sublayer
from clustersim.model.sublayers.latent_attention import norm_latents, project_down
from clustersim.model.tape import Parameter, Tape, Tensor
from clustersim.ops.kernels import Attention, Gemm, Roofline, Scores
from clustersim.spec.checks import idle_without, only_with
from clustersim.spec.constants import constant
from clustersim.spec.errors import require
from clustersim.spec.model import LatentAttention, SparseAttention
from clustersim.spec.stages import split_layers
from clustersim.spec.workload import Workload

_FORWARD_EFFICIENCY, _BACKWARD_EFFICIENCY = constant(
    "kernels",
    (0.79, 0.123),
    "sparse attention reaches {:.0%} of its roofline, and TileLang's backward {:.1%}",
    "640 and 100 TFLOP/s on H800, deepseek-ai/FlashMLA and tile-ai/tilelang",
    lambda w: w.model.sparse_attention,
)
_UNTIMED_EFFICIENCY, _TILE_HEADS, _TOP_K_PASSES = constant(
    "kernels",
    (0.5, 64, 2),
    "the indexer and cuDNN's sparse backward reach {:.0%} of their rooflines, sparse attention takes as long "
    "with fewer than {} heads as with that many, and top-k reads the scores {} times",
    when=lambda w: w.model.sparse_attention,
)


@dataclass(frozen=True)
class SparseLatentAttention(Sublayer):
    letter, precedence, norm_name, folds_norm = "*", 2, "attention norm", False
    norm_parts = ("attn_norm",)
    keys = ATTENTION_KEYS

    mla: LatentAttention
    sparse: SparseAttention
    has_indexer: bool

    @classmethod
    def at(cls, site: Site) -> Self | None:
        model = site.workload.model
        if not (model.mla and (sparse := model.sparse_attention)):
            return None
        return cls(model.mla, sparse, site.layer % sparse.every == 0 or site.layer >= model.layers)

    @classmethod
    def check(cls, workload: Workload) -> None:
        model, parallel = workload.model, workload.parallel
        if (sparse := model.sparse_attention) is None:
            return
        only_with(model.mla, "model.mla", workload, "model.sparse_attention")
        keys = ("sliding_window", "attention_chunk", "attention_sinks", "attention_softcap")
        only_with(False, "no model.sparse_attention", workload, *(f"model.{key}" for key in keys))
        require(
            parallel.context == 1 or parallel.context_exchange == "all_gather",
            "parallel.context_exchange",
            "sparse attention may pick any key; try all_gather",
        )
        if sparse.every > 1:
            key, needs = "model.sparse_attention.every", "attention in every layer"
            only_with(model.pattern is None and model.delta_net is None, needs, workload, key)
            starts = (stage.layers[0] for stage in split_layers(workload) if stage.layers)
            late = next((layer for layer in starts if layer % sparse.every), None)
            remedy = f"give each stage a multiple of {sparse.every} layers"
            require(late is None, key, f"a stage begins at layer {late}, which has no indexer; {remedy}")

    @classmethod
    def warnings(cls, workload: Workload) -> Iterator[str]:
        if workload.model.sparse_attention:
            key = "model.sparse_attention.every"
            yield from idle_without(workload.model.layers > 1, "several layers", workload, key)
            if workload.fusion.attention == "flash":
                yield "fusion.attention has no effect: flash and auto both run TileLang's sparse attention"

    def forward(self, tape: Tape, x: Tensor) -> Tensor:
        workload, model, mla = tape.workload, tape.workload.model, self.mla
        ways, width = workload.parallel.tensor, mla.kv_rank + mla.rope_dim
        query_source, latent = norm_latents(tape, *project_down(tape, x, mla), mla)
        count_scores(tape, mla.qk_dim + mla.rope_dim, mla.v_dim)  # Megatron counts it as dense MLA
        rope = Cost(1, 2, wrapped=True) if workload.fusion.rope else UNFUSED_ROPE._replace(passes=2)

        def up() -> Tensor:
            outputs = model.heads * (mla.qk_dim + mla.rope_dim)
            q = column_linear(tape, "query up", query_source, mla.q_rank or model.hidden, outputs)
            q = _per_head(tape, "key up", q, mla.qk_dim, mla.kv_rank)
            q = transform(tape, "query RoPE", q, q.bytes // mla.kv_rank * width, rope)
            kv = _gathered(tape, latent, "tp", ways) if workload.sequence_parallel else _shared(tape, latent)
            kv = transform(tape, "key RoPE", kv, workload.tokens * width * tape.width, rope)
            kv = _gathered(tape, kv, "cp", workload.parallel.context)
            return join(tape, "queries and latents", [q, kv], q.bytes + kv.bytes)

        def core() -> Tensor:
            chosen = [self._index(tape, x, query_source, qkv)] if self.has_indexer else []
            return self._attend(tape, qkv, chosen)

        qkv = tape.module("mla_up_proj", up, keep_output=False)
        out = _per_head(tape, "value up", tape.module("core_attn", core), mla.kv_rank, mla.v_dim)
        return row_linear(
            tape, "attention projection", out, model.heads * mla.v_dim, model.hidden, model.bias
        )

    def _pairs(self, workload: Workload, chosen: bool) -> float:
        """Of queries and keys, on one GPU. As many are chosen as a window of `top_k` would leave."""
        sequence = workload.batch.sequence
        return workload.tokens * sequence * visible_share(sequence, self.sparse.top_k if chosen else None)

    def _attend(self, tape: Tape, qkv: Tensor, chosen: list[Tensor]) -> Tensor:
        workload, mla, batch = tape.workload, self.mla, tape.workload.batch
        heads, width = workload.model.heads // workload.parallel.tensor, mla.kv_rank + mla.rope_dim
        out = tape.tensor("attention output", workload.tokens * heads * mla.kv_rank)
        if not is_fused(workload):  # all scores are made, and then masked
            sizes = batch.micro, batch.sequence, batch.sequence, heads, heads, width, mla.kv_rank
            tape.hold(*chosen)
            return unfused(tape, Attention("attention", *sizes, visible=1.0), qkv, out)
        flops = 2 * heads * (width + mla.kv_rank) * self._pairs(workload, chosen=True)
        filled, traffic = min(1, heads / _TILE_HEADS), qkv.bytes + out.bytes
        kernel = Roofline("sparse attention", flops, traffic, filled * _FORWARD_EFFICIENCY, published=True)
        kernel = kernel._replace(scores=Scores(self.sparse.top_k))
        statistics = Tensor("attention statistics", 4 * workload.tokens * heads)

        def backward(gradient: Tensor) -> None:
            if tilelang := workload.fusion.attention != "cudnn":
                tape.run(kernel._replace(backward=True), [qkv])
            efficiency = filled * (_BACKWARD_EFFICIENCY if tilelang else _UNTIMED_EFFICIENCY)
            step = Roofline("sparse attention backward", 2.5 * flops, 2 * traffic, efficiency, tilelang)
            step = step._replace(scores=kernel.scores, backward=True)
            tape.run(step, [gradient, qkv, out, statistics, *chosen], dqkv := qkv.gradient())
            tape.give(qkv, dqkv)

        tape.run(kernel, [qkv, *chosen], out, statistics)
        return tape.on_backward(out, backward)

    def _index(self, tape: Tape, x: Tensor, query_source: Tensor, qkv: Tensor) -> Tensor:
        """The chosen keys. Every tensor rank finds them all, and no gradient leaves the indexer."""
        workload, sparse, hidden = tape.workload, self.sparse, tape.workload.model.hidden
        tokens, sequence = workload.tokens, workload.batch.sequence
        ways = workload.parallel.tensor if workload.sequence_parallel else 1
        whole = {
            each: _gathered(tape, each, "tp", ways, detached=True)
            for each in dict.fromkeys((x, query_source))
        }
        tape.parameter(Parameter("indexer key norm", (2, sparse.head_dim), "none"))
        projections = []
        for name, source, shape in (
            ("indexer query", query_source, (sparse.heads * sparse.head_dim, self.mla.q_rank or hidden)),
            ("indexer key", x, (sparse.head_dim, hidden)),
            ("indexer head weights", x, (sparse.heads, hidden)),
        ):
            tape.parameter(weight := Parameter(name, shape, "none", is_gemm_weight=True))
            product, y = Product(tape, name, weight, tokens), tape.tensor(f"{name} output", tokens * shape[0])
            tape.run(product.forward(), [whole[source]], y)
            projections.append((product, whole[source], y))
        q, k, weights = (y for _, _, y in projections)
        tape.map("indexer norm and rotations", [q, k], passes=4, calls=5)
        operands = [q, _gathered(tape, k, "cp", workload.parallel.context, detached=True), weights]

        def score(name: str, pairs: float, window: int | None = None, products: int = 1) -> None:
            if is_fused(workload):
                flops = products * 2 * sparse.heads * sparse.head_dim * pairs
                traffic = 4 * pairs + products * sum(each.bytes for each in operands)
                kernel = Roofline(
                    name, flops, traffic, _UNTIMED_EFFICIENCY, calls=products, backward=products > 1
                )
                tape.run(kernel._replace(scores=Scores(window, bytes=4 * pairs)), operands)
                return
            rows, scores = (
                sequence * sparse.heads,
                Tensor("index scores", 4 * tokens * sequence * sparse.heads),
            )
            gemm = Gemm(name, rows, sequence, sparse.head_dim, "fp32", "fp32", batch=workload.batch.micro)
            tape.run(gemm._replace(calls=products), operands, scores)
            tape.map(f"{name} weighting", [scores], scores.like("weighted index scores"), passes=2.5, calls=3)

        score("indexer scores", scored := self._pairs(workload, chosen=False))
        chosen = Tensor("chosen keys", 4 * tokens * min(sparse.top_k, sequence))
        top_k = Roofline("indexer top-k", 0, _TOP_K_PASSES * 4 * scored + chosen.bytes, _UNTIMED_EFFICIENCY)
        tape.run(top_k._replace(scores=Scores(bytes=top_k.bytes - chosen.bytes)), [], chosen)
        if sparse.loss == "none":
            return chosen

        def backward(gradient: Tensor) -> None:
            score("indexer scores backward", taught, window, products=2)
            for product, source, y in projections:
                tape.run(None, [y], dy := y.gradient())
                product.run_weight_gradient(dy, source)
            tape.give(qkv, gradient)

        # The indexer learns to match attention's own scores, summed over the heads.
        window = sparse.top_k if sparse.loss == "sparse" else None
        taught = self._pairs(workload, chosen=bool(window))
        heads = workload.model.heads // workload.parallel.tensor
        flops = 2 * heads * (self.mla.kv_rank + self.mla.rope_dim) * taught
        loss = Roofline("indexer loss", flops, qkv.bytes + 4 * taught, _UNTIMED_EFFICIENCY)
        tape.run(loss._replace(scores=Scores(window, bytes=4 * taught)), [qkv])
        if workload.parallel.tensor > 1 and not is_fused(workload):
            tape.communicate(on_group("indexer target", "all_reduce", "tp", 4 * tokens * sequence), chosen)
        tape.on_backward(qkv, backward)
        return chosen


def _per_head(tape: Tape, name: str, x: Tensor, inputs: int, outputs: int) -> Tensor:
    """Half of MLA's up projection, applied head by head to queries or outputs rather than to the latent."""
    workload, dtype, tokens = tape.workload, tape.dtype, tape.workload.tokens
    heads = workload.model.heads // workload.parallel.tensor
    tape.parameter(Parameter(name, (heads * outputs, inputs), "tensor", is_gemm_weight=True))
    tape.count(workload.model.heads * inputs * outputs)

    def backward(gradient: Tensor) -> None:
        dgrad = Gemm(f"{name} dgrad", tokens, inputs, outputs, dtype, dtype, "NN", batch=heads)
        tape.run(dgrad, [gradient], dx := x.gradient())
        with tape.for_weights():
            tape.run(
                Gemm(f"{name} wgrad", outputs, inputs, tokens, dtype, dtype, "NT", batch=heads), [gradient, x]
            )
            tape.run(None, [], fresh := tape.tensor("weight gradient", heads * inputs * outputs))
            accumulate(tape, fresh)
        tape.give(x, dx)

    y = tape.tensor(f"{name} output", tokens * heads * outputs)
    tape.run(Gemm(name, tokens, outputs, inputs, dtype, dtype, batch=heads), [x], y)
    return tape.on_backward(y, backward)


def _shared(tape: Tape, x: Tensor) -> Tensor:
    """Every tensor rank has `x` and uses it for its own heads, so its gradients are summed."""

    def backward(gradient: Tensor) -> None:
        tape.communicate(on_group("latents gradient", "all_reduce", "tp", x.bytes), gradient)
        tape.give(x, gradient)

    return tape.on_backward(x, backward) if tape.workload.parallel.tensor > 1 else x


def _gathered(tape: Tape, x: Tensor, group: Group, ranks: int, detached: bool = False) -> Tensor:
    if ranks == 1:
        return x
    y = Tensor(f"gathered {x.name}", x.bytes * ranks)
    gather = on_group("indexer input" if detached else "latents", "all_gather", group, y.bytes)

    def backward(gradient: Tensor) -> None:
        scatter = gather._replace(name="latents gradient", kind="reduce_scatter")
        tape.communicate(scatter, gradient, dx := x.gradient())
        tape.give(x, dx)

    tape.communicate(gather, x, y)
    return y if detached else tape.on_backward(y, backward)
