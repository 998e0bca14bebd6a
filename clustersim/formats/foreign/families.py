"""The parts that Hugging Face's families are made of. Each reads some of a config's keys into settings."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from clustersim.formats.documents import parse_yaml
from clustersim.formats.foreign import Keys, layer_flags, layer_pattern
from clustersim.formats.settings import Settings
from clustersim.formats.text import read_text
from clustersim.spec import limits
from clustersim.spec.errors import require

_SILU = dict.fromkeys(("silu", "swish"), "swiglu")
_GELU = dict.fromkeys(("gelu_pytorch_tanh", "gelu", "gelu_new"), "geglu")
_BLOCKS = {
    "mamba": "M",
    "linear_attention": "M",
    "attention": "*",
    "full_attention": "*",
    "mlp": "-",
    "moe": "E",
}


def _layers(config: Keys) -> range:
    return range(config.count("num_hidden_layers", most=limits.LAYERS))


def _all_but_every(config: Keys, nth: int) -> list[bool]:
    return [(layer + 1) % nth != 0 for layer in _layers(config)]


def _listed(config: Keys, key: str, on: object, off: object, otherwise: Iterable[bool]) -> list[bool]:
    """Which layers are of the type `on`, if the config lists their types."""
    if not (types := config.items(key)):
        return list(otherwise)
    if len(types) != len(_layers(config)) or any(each not in (on, off) for each in types):
        raise config.error(key, f"must list {off} or {on} for each layer; no other type is modelled")
    return [each == on for each in types]


def _spelling(config: Keys, *keys: str) -> str:
    """The first that the config has, or else the last. The others say the same."""
    config.ignore(*keys)
    return next((key for key in keys if config.values.get(key) is not None), keys[-1])


def _refuse(config: Keys, *switches: str) -> None:
    for key in switches:
        require(not config.flag(key), config.prefix + key, "is not modelled in this family; set it to false")


def _widths(config: Keys) -> Settings:
    return {
        "hidden": config.count("hidden_size"),
        "heads": config.count("num_attention_heads"),
        "vocab": config.count("vocab_size"),
        "tied_embeddings": config.flag("tie_word_embeddings"),
        "attention_dropout": config.number("attention_dropout", 0),
    }


def _decoder(config: Keys, key: str = "hidden_act", activations: Mapping[str, str] = _SILU) -> Settings:
    activation = activations[config.word(key, activations, next(iter(activations)))]
    return _widths(config) | {"layers": len(_layers(config)), "activation": activation}


def _gemma_decoder(config: Keys) -> Settings:
    return _decoder(config, _spelling(config, "hidden_activation", "hidden_act"), _GELU)


def _mlp(config: Keys) -> Settings:
    return {"ffn_hidden": config.count("intermediate_size")}


def _heads(config: Keys, optional: bool = False) -> Settings:
    kv_heads = config.count("num_key_value_heads", config.count("num_attention_heads") if optional else None)
    return {"kv_heads": kv_heads, "head_dim": config.whole("head_dim", 0) or None}


def _any_heads(config: Keys) -> Settings:
    return _heads(config, optional=True)


def _no_biases(config: Keys) -> Settings:
    _refuse(config, "attention_bias", "mlp_bias")
    return {}


def _llama_biases(config: Keys) -> Settings:
    bias = config.flag("attention_bias")
    require(
        bias == config.flag("mlp_bias"),
        "attention_bias, mlp_bias",
        "biases in only one of attention and the MLP are not modelled; make the two equal",
    )
    return {"bias": bias}


def _qkv_bias(config: Keys) -> Settings:
    return {"qkv_bias": config.flag("qkv_bias", True)}


def _all_biases(config: Keys) -> Settings:
    return {"bias": config.flag("attention_bias", True)}


def _glm_attention(config: Keys) -> Settings:
    return {"qkv_bias": config.flag("attention_bias"), "qk_norm": config.flag("use_qk_norm")}


def _local(key: str, size: int, flags: list[bool]) -> Settings:
    if not (size and any(flags)):
        return {}
    return {key: size, "window_layers": None if all(flags) else layer_pattern(flags)}


def _windows(config: Keys) -> Settings:
    sliding = _all_but_every(config, config.count("sliding_window_pattern", limits.LAYERS + 1))
    sliding = _listed(config, "layer_types", "sliding_attention", "full_attention", sliding)
    return _local("sliding_window", config.whole("sliding_window", 0), sliding)


def _qwen_windows(config: Keys) -> Settings:
    config.ignore("sliding_window")
    window = config.whole("sliding_window", 0) if config.flag("use_sliding_window") else 0
    first = config.whole("max_window_layers", 28)
    sliding = (layer >= first for layer in _layers(config))
    sliding_by_type = _listed(config, "layer_types", "sliding_attention", "full_attention", sliding)
    return _local("sliding_window", window, sliding_by_type)


def _qwen_moe_windows(config: Keys) -> Settings:
    require(
        not config.flag("use_sliding_window"),
        "use_sliding_window",
        "is not modelled in Qwen's MoE models; set it to false, and use model.sliding_window",
    )
    return _qwen_windows(config)


def _chunks(config: Keys) -> Settings:
    """In no_rope_layers, 1 marks a layer that does rotate."""
    rotates = _all_but_every(config, config.count("no_rope_layer_interval", 4))
    rotates = _listed(config, "no_rope_layers", 1, 0, rotates)
    chunked = _listed(config, "layer_types", "chunked_attention", "full_attention", rotates)
    model = _local("attention_chunk", config.whole("attention_chunk_size", 0), chunked)
    model |= {"qk_norm": True, "qk_norm_kind": "l2"} if config.flag("use_qk_norm") else {}
    return model | {"rope_layers": None if all(rotates) else layer_pattern(rotates)}


def _softcaps(config: Keys) -> Settings:
    return {
        "attention_softcap": config.number("attn_logit_softcapping", 0) > 0,
        "logit_softcap": config.number("final_logit_softcapping", 0) > 0,
    }


def _residual_dropout(config: Keys) -> Settings:
    return {"hidden_dropout": config.number("resid_pdrop", 0)}


def _latent_attention(config: Keys) -> Settings:
    config.ignore("head_dim", "qk_head_dim", "num_key_value_heads")  # they follow from the latent's sizes
    mla = {
        "q_rank": config.whole("q_lora_rank", 0 if "q_lora_rank" in config.values else 1536) or None,
        "kv_rank": config.count("kv_lora_rank"),
        "qk_dim": config.count("qk_nope_head_dim"),
        "rope_dim": config.count("qk_rope_head_dim"),
        "v_dim": config.count("v_head_dim"),
    }
    return {"mla": mla, "qk_norm": True}


def _indexer(config: Keys) -> Settings:
    step, offset = max(1, config.whole("index_topk_freq", 1)), config.whole("index_skip_topk_offset", 2)
    own = [max(layer - offset + 1, 0) % step == 0 for layer in _layers(config)]
    if pattern := config.get("index_topk_pattern"):
        own = [each in ("F", "full") for each in (pattern if isinstance(pattern, list) else str(pattern))]
    own = _listed(config, "indexer_types", "full", "shared", own)
    every = round(len(own) / max(1, sum(own)))
    indexer = {
        "heads": config.count("index_n_heads"),
        "head_dim": config.count("index_head_dim"),
        "top_k": config.count("index_topk"),
        "every": every,
    }
    warning = f"{sum(own)} layers have an indexer, unevenly spaced; one in every {every} is simulated"
    is_even = own == [layer % every == 0 for layer in _layers(config)]
    return {"sparse_attention": indexer, "warnings": [warning] * (not is_even)}


def _delta_net(config: Keys) -> Settings:
    linear = _all_but_every(config, config.count("full_attention_interval", 4))
    linear = _listed(config, "layer_types", "linear_attention", "full_attention", linear)
    delta_net = {
        "layers": layer_flags(linear),
        "key_heads": config.count("linear_num_key_heads"),
        "value_heads": config.count("linear_num_value_heads"),
        "key_dim": config.count("linear_key_head_dim"),
        "value_dim": config.count("linear_value_head_dim"),
        "conv_kernel": config.count("linear_conv_kernel_dim"),
    }
    gate = config.flag("attn_output_gate", True)
    return {"delta_net": delta_net if any(linear) else None, "attention_gate": gate, "qk_norm": True}


def _router(config: Keys, experts: str = "num_local_experts", loss: str = "router_aux_loss_coef") -> Settings:
    spellings = (key for key in ("num_local_experts", "num_experts") if key != experts)
    moe = {
        "experts": config.count(_spelling(config, *spellings, experts)),
        "top_k": config.count("num_experts_per_tok"),
        "aux_loss": config.number(loss, 0) > 0,
    }
    return {"moe": moe}


def _groups(config: Keys, is_limited: bool = True) -> Settings:
    groups, reached = config.count("n_group", 1), config.count("topk_group", 1)
    return {"groups": groups, "group_top_k": reached} if is_limited and reached < groups else {}


def _qwen_experts(config: Keys) -> Settings:
    step, dense = config.count("decoder_sparse_step", 1), config.wholes("mlp_only_layers")
    sparse = ((layer + 1) % step == 0 and layer not in dense for layer in _layers(config))
    moe = {"ffn_hidden": config.count("moe_intermediate_size"), "layers": layer_pattern(sparse)}
    return {"moe": _router(config, "num_experts")["moe"] | moe}


def _gated_shared_expert(config: Keys) -> Settings:
    width = config.whole("shared_expert_intermediate_size")
    return {"moe": {"shared_ffn_hidden": width or None, "shared_gate": width > 0}}


def _deepseek_experts(config: Keys) -> Settings:
    method = config.word("topk_method", ("greedy", "group_limited_greedy", "noaux_tc"), "noaux_tc")
    first, step = config.whole("first_k_dense_replace"), config.count("moe_layer_freq", 1)
    sparse = (layer >= first and layer % step == 0 for layer in _layers(config))
    width = config.count("moe_intermediate_size")
    moe = _router(config, "n_routed_experts", "aux_loss_alpha")["moe"] | {
        "ffn_hidden": width,
        "shared_ffn_hidden": config.whole("n_shared_experts", 0) * width or None,
        "layers": layer_pattern(_listed(config, "mlp_layer_types", "sparse", "dense", sparse)),
        "expert_bias": method == "noaux_tc",
    }
    return {"moe": moe | _groups(config, method != "greedy")}


def _llama4_experts(config: Keys) -> Settings:
    step, width = config.count("interleave_moe_layer_step", 1), config.count("intermediate_size")
    sparse = (
        _layers(config)[step - 1 :: step] if config.get("moe_layers") is None else config.wholes("moe_layers")
    )
    layers = layer_pattern(layer in sparse for layer in _layers(config))
    moe = {"ffn_hidden": width, "shared_ffn_hidden": width, "layers": layers}
    return {"ffn_hidden": config.count("intermediate_size_mlp"), "moe": moe}


def _minimax(config: Keys) -> Settings:
    if not all(_listed(config, "attn_type_list", 1, 0, ())):
        raise config.error("attn_type_list", "has lightning attention (0), which is not modelled")
    config.word("qk_norm_type", ("per_layer",), "per_layer")
    norms = {"qk_norm": True, "qk_norm_kind": "across_heads"} if config.flag("use_qk_norm", True) else {}
    return norms | {"moe": {"expert_bias": config.flag("use_routing_bias", True)}}


def _blocks(config: Keys, letters: str, names: str) -> str:
    """Older configs spell a hybrid's layers in letters, and newer ones list their names."""
    pattern = str(config.get(letters, ""))
    for name in (listed := list(map(str, config.items(names)))):
        require(name in _BLOCKS, config.prefix + names, f"{name[:60]!r} is not one of {', '.join(_BLOCKS)}")
    return "".join(map(_BLOCKS.__getitem__, listed)) or pattern


def _hybrid(config: Keys) -> Settings:
    _refuse(config, "use_bias", "mamba_proj_bias")
    config.word("mlp_hidden_act", ("relu2",), "relu2")
    pattern = _blocks(
        config, "hybrid_override_pattern", _spelling(config, "layer_types", "layers_block_type")
    )
    require(pattern, config.prefix + "hybrid_override_pattern", "is required; add it")
    model = {
        "layers": len(pattern),
        "pattern": pattern,
        "mtp_pattern": _blocks(config, "mtp_hybrid_override_pattern", "mtp_layers_block_type"),
        "head_dim": config.count(_spelling(config, "attention_head_dim", "head_dim"), 128),
        "hidden_dropout": config.number("hidden_dropout", 0),
    }
    if "M" in pattern:
        model["mamba"] = {
            "heads": config.count("mamba_num_heads"),
            "head_dim": config.count("mamba_head_dim"),
            "groups": config.count(_spelling(config, "mamba_n_groups", "n_groups")),
            "state_dim": config.count("ssm_state_size"),
            "chunk": config.count(_spelling(config, "mamba_chunk_size", "chunk_size"), 128),
            "conv_kernel": config.count(_spelling(config, "mamba_d_conv", "conv_kernel")),
        }
    if "E" not in pattern:
        config.ignore("moe_*", "*_experts*", "n_group", "topk_group")
        return model | _mlp(config)
    moe = _router(config, "n_routed_experts")["moe"] | {
        "ffn_hidden": config.count("moe_intermediate_size"),
        "shared_ffn_hidden": config.whole("moe_shared_expert_intermediate_size") or None,
        "latent": config.whole("moe_latent_size", 0) or None,
        "expert_bias": True,
    }
    return model | {"moe": moe | _groups(config)} | (_mlp(config) if "-" in pattern else {})


class Family(NamedTuple):
    """An entry of families.yaml."""

    parts: list[Callable[[Keys], Settings]]
    model: Settings
    defaults: Settings
    harmless: list[str]


FAMILIES = {
    name: Family(
        [globals()[f"_{part}"] for part in entry["parts"].split()],
        entry.get("model", {}),
        entry.get("defaults", {}),
        entry.get("harmless", "").split(),
    )
    for name, entry in parse_yaml(read_text(Path(__file__).with_name("families.yaml"))).items()
}
ALIASES = {"kimi_k2": "deepseek_v3"} | {f"{name}_text": name for name in FAMILIES}
