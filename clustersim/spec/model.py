"""The model's architecture: what is computed, whatever the layout."""

from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from clustersim.spec import limits
from clustersim.spec.fields import AnyCase, Count, Number, Spec, Whole
from clustersim.spec.patterns import expand_layer_pattern

Width = Annotated[Count, Field(le=limits.WIDTH)]
Probability = Annotated[Number, Field(ge=0, lt=1)]
LayerPattern = Annotated[str, BeforeValidator(str)]


class LatentAttention(Spec):
    q_rank: Width | None = Field(None, description="Rank of the query latent. Unset: no query latent")
    kv_rank: Width = Field(512, description="Rank of the key and value latent")
    qk_dim: Width = Field(128, description="Query and key size per head, without the rotary part")
    rope_dim: Width = Field(64, description="Rotary size per head")
    v_dim: Width = Field(128, description="Value size per head")


class SparseAttention(Spec):
    heads: Width = Field(64, description="Heads of the indexer, which picks each query's keys for MLA")
    head_dim: Width = Field(128, description="Size of an indexer head")
    top_k: Count = Field(2048, description="Keys chosen per query")
    loss: Annotated[Literal["none", "dense", "sparse"], AnyCase] = Field(
        "none", description="The indexer is frozen, or learns from all pairs or from the chosen ones"
    )
    every: Count = Field(1, description="Layers 0, n, 2n... have an indexer; the others reuse its choice")


class Mamba(Spec):
    heads: Width | None = Field(None, description="Mamba-2 heads. Unset: 2 x hidden / head_dim")
    head_dim: Width = Field(64, description="Size of a head")
    groups: Width = Field(8, description="Groups of heads that share B and C")
    state_dim: Width = Field(128, description="Size of the state, for each channel")
    chunk: Width = Field(128, description="Tokens per chunk of the scan")
    conv_kernel: Width = Field(4, description="Width of the causal convolution")


class GatedDeltaNet(Spec):
    layers: LayerPattern = Field(
        "4", description="Where it replaces attention: n for all but every nth layer, or flags like [1,0]*12"
    )
    key_heads: Width = Field(16, description="Query and key heads")
    value_heads: Width = Field(32, description="Value heads")
    key_dim: Width = Field(128, description="Query and key size per head")
    value_dim: Width = Field(128, description="Value size per head")
    conv_kernel: Width = Field(4, description="Width of the causal convolution")


class MixtureOfExperts(Spec):
    experts: Count = Field(le=limits.EXPERTS, description="Routed experts per layer")
    top_k: Count = Field(2, description="Experts chosen per token")
    ffn_hidden: Width | None = Field(None, description="Width of an expert. Unset: model.ffn_hidden")
    shared_ffn_hidden: Width | None = Field(None, description="Total width of the shared experts")
    shared_gate: bool = Field(False, description="A sigmoid gate on the shared experts' output")
    latent: Width | None = Field(None, description="Size of a token in the routed experts. Unset: hidden")
    layers: LayerPattern = Field(
        "1", description="Which layers are MoE: n for layers 0, n, 2n..., or flags like [0]*3+[1]*58"
    )
    groups: Count = Field(1, description="Groups of consecutive experts, for node-limited routing")
    group_top_k: Count | None = Field(None, description="Most groups that one token reaches. Unset: all")
    aux_loss: bool = Field(False, description="A load-balancing loss")
    expert_bias: bool = Field(False, description="Balancing by a bias per expert, updated each step")


class Model(Spec):
    layers: Count = Field(le=limits.LAYERS, description="Decoder layers")
    hidden: Width = Field(description="Hidden size")
    heads: Width = Field(description="Attention heads")
    vocab: Width = Field(description="Tokenizer size, before padding")
    pattern: str | None = Field(
        None,
        description="A hybrid's layers, each one norm and one block: M Mamba-2, * attention, - MLP, E MoE. "
        "Unset: each layer is attention and then an MLP or MoE",
    )
    kv_heads: Width | None = Field(None, description="Key and value heads (GQA). Unset: as many as heads")
    head_dim: Width | None = Field(None, description="Size of a head. Unset: hidden / heads")
    ffn_hidden: Width | None = Field(
        None, description="MLP width. Unset: 4 x hidden, or about 8/3 x hidden with SwiGLU or GeGLU"
    )
    vocab_multiple: Width = Field(
        128, description="The vocabulary is padded to a multiple of this times parallel.tensor"
    )
    activation: Annotated[Literal["swiglu", "geglu", "gelu", "squared_relu"], AnyCase] = Field(
        "swiglu", description="The MLP's activation"
    )
    norm: Annotated[Literal["rmsnorm", "layernorm"], AnyCase] = Field("rmsnorm", description="Kind of norm")
    norm_position: Annotated[Literal["pre", "post", "sandwich"], AnyCase] = Field(
        "pre", description="A norm before each sublayer, on its output, or both"
    )
    positions: Annotated[Literal["rope", "learned", "none"], AnyCase] = Field(
        "rope", description="Kind of position embedding"
    )
    rope_layers: LayerPattern | None = Field(
        None, description="Which layers rotate: n for all but every nth, or flags like [1,0]*12. Unset: all"
    )
    max_positions: Count | None = Field(
        None, le=limits.SEQUENCE, description="Longest sequence, and rows of learned positions"
    )
    bias: bool = Field(False, description="Biases on all linear layers")
    qkv_bias: bool = Field(False, description="A bias on the QKV projection, even if the others have none")
    tied_embeddings: bool = Field(False, description="The output head shares the embedding's weight")
    qk_norm: bool = Field(False, description="Norms on queries and keys; with MLA, on the latents")
    qk_norm_kind: Annotated[Literal["per_head", "across_heads", "l2"], AnyCase] = Field(
        "per_head", description="qk_norm covers each head, all heads together, or each head without weights"
    )
    attention_gate: bool = Field(False, description="A sigmoid gate on attention's output")
    attention_sinks: bool = Field(False, description="A learned logit per head in the softmax")
    attention_softcap: bool = Field(False, description="Attention scores are capped by a tanh")
    activation_clamp: bool = Field(
        False, description="A gated activation's inputs are clamped, as in gpt-oss"
    )
    logit_softcap: bool = Field(False, description="The output head's logits are capped by a tanh")
    attention_dropout: Probability = Field(0.0, description="Dropout on attention scores")
    hidden_dropout: Probability = Field(0.0, description="Dropout after the embedding and each sublayer")
    sliding_window: Count | None = Field(None, description="Tokens that a query sees. Unset: all before it")
    attention_chunk: Count | None = Field(None, description="A query sees only its chunk of so many tokens")
    window_layers: LayerPattern | None = Field(
        None,
        description="Which layers slide or are chunked: n for all but every nth, or flags like [1,0]*12. "
        "Unset: all",
    )
    mtp_layers: Whole = Field(0, le=16, description="Multi-token prediction layers")
    mtp_repeated: bool = Field(False, description="The MTP layers are one layer, run mtp_layers times")
    mtp_pattern: str | None = Field(
        None, description="The blocks of a hybrid's MTP layer. Unset: *E if it has experts, or else *-"
    )
    mla: LatentAttention | None = None
    sparse_attention: SparseAttention | None = None
    mamba: Mamba | None = None
    delta_net: GatedDeltaNet | None = None
    moe: MixtureOfExperts | None = None

    @property
    def kv_head_count(self) -> int:
        return self.kv_heads or self.heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden // self.heads

    @property
    def gated(self) -> bool:
        return self.activation in ("swiglu", "geglu")

    @property
    def ffn_size(self) -> int:
        """Megatron's default keeps a gated MLP's parameters near those of a plain one."""
        return self.ffn_hidden or (64 * max(1, 8 * self.hidden // 3 // 64) if self.gated else 4 * self.hidden)

    @property
    def expert_ffn_size(self) -> int:
        return (self.moe and self.moe.ffn_hidden) or self.ffn_size

    @lru_cache(8)  # noqa: B019 (every layer asks, and a model is small)
    def blocks(self) -> tuple[str, ...]:
        """Each layer's sublayers, in the letters of `pattern`. MTP layers follow the decoder's."""
        if self.pattern is not None:
            mtp = self.mtp_pattern or ("*E" if self.moe else "*-")
            return (*self.pattern, *[mtp] * self.mtp_layers)
        if self.moe is None:
            return ("*-",) * (self.layers + self.mtp_layers)
        flags = expand_layer_pattern(self.moe.layers, self.layers, "model.moe.layers")
        if isinstance(flags, int):
            flags = tuple(layer % flags == 0 for layer in range(self.layers))
        return tuple("*E" if flag else "*-" for flag in flags + flags[-1:] * self.mtp_layers)

    @lru_cache(32)  # noqa: B019
    def has(self, letter: str) -> bool:
        return any(letter in letters for letters in self.blocks())

    @lru_cache(8)  # noqa: B019
    def moe_layers(self) -> tuple[bool, ...]:
        """Whether each layer has experts."""
        return tuple("E" in letters for letters in self.blocks())

    @lru_cache(8)  # noqa: B019
    def windows(self) -> tuple[int | None, ...]:
        """Each layer's sliding window or attention chunk, if it has one."""
        flags = self.chosen(self.window_layers, "model.window_layers")
        return tuple((self.sliding_window or self.attention_chunk) if flag else None for flag in flags)

    @lru_cache(32)  # noqa: B019
    def chosen(self, pattern: str | None, key: str) -> tuple[bool, ...]:
        """Flags, or all but every nth layer, or all. MTP layers are like the decoder's last."""
        flags = (True,) * self.layers if pattern is None else expand_layer_pattern(pattern, self.layers, key)
        if isinstance(flags, int):
            flags = tuple((layer + 1) % flags != 0 for layer in range(self.layers))
        return flags + flags[-1:] * self.mtp_layers
