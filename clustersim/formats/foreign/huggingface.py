"""A Hugging Face config.json as a model. What we do not model is refused, since it changes the network.

Defaults are those of the transformers library.
"""

import re
from collections.abc import Callable

from clustersim.formats.foreign import USUAL_SEQUENCE, Keys, as_workload, layer_pattern
from clustersim.formats.settings import Settings, fallback
from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

# These change values, the stored checkpoint or generation, and none of a training step's shapes.
_HARMLESS = """
    _* *_version *_token_id *_token_ids auto_map tokenizer_class dtype torch_dtype initializer_range
     rope_theta rope_scaling rope_parameters rope_interleave pretraining_tp ep_size base_model_*
    norm_topk_prob routed_scaling_factor scoring_func seq_aux attn_implementation use_cache output_* return_*
    id2label label2id problem_type finetuning_task task_specific_params prefix torchscript use_bfloat16
    tf_legacy_loss do_sample temperature top_k top_p typical_p num_beam* num_return_sequences max_length
    min_length max_sequence_length *_penalty *_ngram_size early_stopping bad_words_ids *suppress_tokens
    remove_invalid_values is_llama_config unsloth_* *flash_attn* *flash_attention* *_batch_size *_name *_path
    *_token *_token_index *_eps *_epsilon version name device *max_position_embeddings rope_type
    *_loss_coef *_template local_rank wandb_* group_by_*
""".split()  # noqa: SIM905 (a list would take fifty lines)
_HARMLESS_WHEN_OFF = (
    "add_cross_attention",
    "chunk_size_feed_forward",
    "is_decoder",
    "is_encoder_decoder",
    "rope_interleaved",
    "router_jitter_noise",
    "tie_encoder_decoder",
    "use_mrope",
)
# Tools leave keys of their own in a config.json. One with any of these words may change the network.
_OF_A_NETWORK = re.compile(
    "expert|moe|rout|head|layer|dim|rank|width|hidden|intermediate|ffn|mlp|attn|attention|window|kv|qk|rope|"
    "rotary|alibi|embed|vocab|norm|bias|gat(e|ing)|act(_|$)|activation|dropout|pdrop|softcap|residual|shared|"
    "sparse|topk|index|chunk|group|mamba|ssm|conv(_|1d)|hybrid|mtp|predict|vision|audio|encoder|decoder|lora|adapter"
)


def read_config(config: Keys) -> Settings:
    family = _family(config)
    settings = as_workload(
        _decoder(config) | FAMILIES[family](config),
        min(USUAL_SEQUENCE, config.count("max_position_embeddings", USUAL_SEQUENCE, most=limits.SEQUENCE)),
    )
    if mtp := config.whole("num_nextn_predict_layers", 0):
        warning = f"multi-token prediction is left out; to train it too, set model.mtp_layers={mtp}"
        settings["no mtp"] = fallback("model.mtp_layers", 0, warning)
    if config.get("quantization_config"):
        warning = "quantization_config describes the stored weights; to train in FP8, set precision.fp8"
        settings["no fp8"] = fallback("precision.fp8", "none", warning)
    warnings = []
    if family == "qwen2_moe":
        warnings.append("the shared expert's gate, one row of weights in each layer, is left out")
    if config.get("gradient_checkpointing"):
        warning = "gradient_checkpointing is left out; to recompute too, set recompute.mode=full"
        settings["no recompute"] = fallback("recompute.mode", "none", warning)

    config.ignore(*_HARMLESS, *(key for key in _HARMLESS_WHEN_OFF if not config.values.get(key)))
    unknown = [key for key in config.unread() if _OF_A_NETWORK.search(key.lower()) and config.values[key]]
    require(
        not unknown,
        ", ".join(unknown),
        f"is not modelled in {family}; remove it if it does not change the network",
    )
    settings["warnings"] = warnings + config.warnings("the config")
    return settings


def _family(config: Keys) -> str:
    """Both `model_type` and the class must be ours: another head on a known body is another model."""
    classes = {f"{family.replace('_', '')}forcausallm": family for family in FAMILIES}
    names = [str(name) for name in config.items("architectures")]
    family = str(config.get("model_type", classes.get("".join(names).lower(), ""))).strip().lower()
    remedy = f"the causal language models of {', '.join(FAMILIES)} are. Describe another in a workload YAML"
    if family not in FAMILIES:
        raise InputError("model_type", f"{(family or ', '.join(names))[:60]!r} is not modelled; {remedy}")
    for name in names:
        require(name.lower() in classes, "architectures", f"{name[:60]!r} is not modelled; {remedy}")
    return family


def _decoder(config: Keys) -> Settings:
    config.word("hidden_act", ("silu", "swish"), "silu")
    return {
        "layers": config.count("num_hidden_layers", most=limits.LAYERS),
        "hidden": config.count("hidden_size"),
        "heads": config.count("num_attention_heads"),
        "ffn_hidden": config.count("intermediate_size"),
        "vocab": config.count("vocab_size"),
        "tied_embeddings": config.flag("tie_word_embeddings"),
        "attention_dropout": config.number("attention_dropout", 0),
    }


def _llama(config: Keys) -> Settings:
    bias = config.flag("attention_bias")
    require(
        bias == config.flag("mlp_bias"),
        "attention_bias, mlp_bias",
        "biases in only one of attention and the MLP are not modelled; make the two equal",
    )
    kv_heads = config.count("num_key_value_heads", config.count("num_attention_heads"))
    return {"kv_heads": kv_heads, "head_dim": config.whole("head_dim", 0) or None, "bias": bias}


def _mistral(config: Keys, window: int = 4096) -> Settings:
    """A null window means none, but a missing one means the family's default."""
    window = config.whole("sliding_window", 0 if "sliding_window" in config.values else window)
    return _grouped_attention(config) | _windows(config, window, first=0)


def _mixtral(config: Keys) -> Settings:
    return _mistral(config, window=0) | {"moe": _router(config, "num_local_experts")}


def _qwen(config: Keys, head_dim: int = 0) -> Settings:
    config.ignore("sliding_window")
    window = config.whole("sliding_window", 0) if config.flag("use_sliding_window") else 0
    return _grouped_attention(config, head_dim) | _windows(
        config, window, config.whole("max_window_layers", 28)
    )


def _qwen2(config: Keys) -> Settings:
    return _qwen(config) | {"qkv_bias": True}


def _qwen3(config: Keys, head_dim: int = 128) -> Settings:
    config.ignore("use_qk_norm")  # Qwen3-Coder's files have it, but the family always has these norms
    return _qwen(config, head_dim) | {"qk_norm": True}


def _qwen2_moe(config: Keys) -> Settings:
    shared = {"shared_ffn_hidden": config.whole("shared_expert_intermediate_size") or None}
    return _qwen(config) | {"qkv_bias": config.flag("qkv_bias", True), "moe": _qwen_experts(config) | shared}


def _qwen3_moe(config: Keys) -> Settings:
    return _qwen3(config, head_dim=0) | {"moe": _qwen_experts(config)}


def _qwen_experts(config: Keys) -> Settings:
    require(
        not config.flag("use_sliding_window"),
        "use_sliding_window",
        "is not modelled in Qwen's MoE models; set it to false, and use model.sliding_window",
    )
    step, dense = config.count("decoder_sparse_step", 1), config.wholes("mlp_only_layers")
    sparse = ((layer + 1) % step == 0 and layer not in dense for layer in _layers(config))
    experts = "num_local_experts" if "num_local_experts" in config.values else "num_experts"
    width = config.count("moe_intermediate_size")
    return _router(config, experts) | {"ffn_hidden": width, "layers": layer_pattern(sparse)}


def _deepseek_v2(config: Keys, method: str = "greedy") -> Settings:
    _refuse_biases(config)
    config.ignore("head_dim", "qk_head_dim", "num_key_value_heads")  # they follow from the latent's sizes
    mla = {
        "q_rank": config.whole("q_lora_rank", 0 if "q_lora_rank" in config.values else 1536) or None,
        "kv_rank": config.count("kv_lora_rank"),
        "qk_dim": config.count("qk_nope_head_dim"),
        "rope_dim": config.count("qk_rope_head_dim"),
        "v_dim": config.count("v_head_dim"),
    }
    method = config.word("topk_method", ("greedy", "group_limited_greedy", "noaux_tc"), method)
    first, step = config.whole("first_k_dense_replace"), config.count("moe_layer_freq", 1)
    width = config.count("moe_intermediate_size")
    moe = _router(config, "n_routed_experts", "aux_loss_alpha") | {
        "ffn_hidden": width,
        "shared_ffn_hidden": config.whole("n_shared_experts", 0) * width or None,
        "layers": layer_pattern(layer >= first and layer % step == 0 for layer in _layers(config)),
        "expert_bias": method == "noaux_tc",
    }
    groups, reached = config.count("n_group", 1), config.count("topk_group", 1)
    if method != "greedy" and reached < groups:
        moe |= {"groups": groups, "group_top_k": reached}
    return {"mla": mla, "qk_norm": True, "moe": moe}


def _deepseek_v3(config: Keys) -> Settings:
    return _deepseek_v2(config, method="noaux_tc")


def _grouped_attention(config: Keys, head_dim: int = 0) -> Settings:
    _refuse_biases(config)
    kv_heads = config.count("num_key_value_heads")
    return {"kv_heads": kv_heads, "head_dim": config.whole("head_dim", head_dim) or None}


def _refuse_biases(config: Keys) -> None:
    for key in ("attention_bias", "mlp_bias"):
        require(not config.flag(key), key, "is not modelled in this family; set it to false")


def _windows(config: Keys, window: int, first: int) -> Settings:
    """Layers from `first` on slide, unless each layer's type is listed."""
    sliding = [layer >= first for layer in _layers(config)]
    if types := config.items("layer_types"):
        require(
            len(types) == len(sliding) and all(t in ("full_attention", "sliding_attention") for t in types),
            "layer_types",
            "must list full_attention or sliding_attention for each layer; no other type is modelled",
        )
        sliding = [each == "sliding_attention" for each in types]
    if not (window and any(sliding)):
        return {}
    return {"sliding_window": window, "window_layers": None if all(sliding) else layer_pattern(sliding)}


def _router(config: Keys, experts: str, loss: str = "router_aux_loss_coef") -> Settings:
    return {
        "experts": config.count(experts),
        "top_k": config.count("num_experts_per_tok"),
        "aux_loss": config.number(loss, 0) > 0,
    }


def _layers(config: Keys) -> range:
    return range(config.count("num_hidden_layers"))


FAMILIES: dict[str, Callable[[Keys], Settings]] = {
    "llama": _llama,
    "mistral": _mistral,
    "mixtral": _mixtral,
    "qwen2": _qwen2,
    "qwen2_moe": _qwen2_moe,
    "qwen3": _qwen3,
    "qwen3_moe": _qwen3_moe,
    "deepseek_v2": _deepseek_v2,
    "deepseek_v3": _deepseek_v3,
}
