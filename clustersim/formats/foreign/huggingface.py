"""A Hugging Face config.json as a model. What we do not model is refused, since it changes the network."""

from clustersim.formats.foreign.huggingface_families import FAMILIES
from clustersim.formats.foreign.keys import Keys
from clustersim.formats.foreign.models import USUAL_SEQUENCE, as_workload
from clustersim.formats.pending import fallback
from clustersim.formats.settings import Settings
from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

# These change values, the stored checkpoint or generation, and none of a training step's shapes.
_HARMLESS = """
    _* *_version *_token_id *_token_ids auto_map tokenizer_class dtype torch_dtype initializer_range
    rms_norm_eps rope_theta rope_scaling rope_parameters rope_interleave pretraining_tp ep_size base_model_*
    norm_topk_prob routed_scaling_factor scoring_func seq_aux attn_implementation use_cache output_* return_*
    id2label label2id problem_type finetuning_task task_specific_params prefix torchscript use_bfloat16
    tf_legacy_loss do_sample temperature top_k top_p typical_p num_beam* num_return_sequences max_length
    min_length max_sequence_length *_penalty *_ngram_size early_stopping bad_words_ids *suppress_tokens
    remove_invalid_values is_llama_config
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


def read(config: Keys) -> Settings:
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
    if family == "qwen2_moe":
        settings["warnings"] = ["the shared expert's gate, one row of weights in each layer, is left out"]

    config.ignore(*_HARMLESS, *(key for key in _HARMLESS_WHEN_OFF if not config.values.get(key)))
    require(
        not (unread := config.unread()),
        ", ".join(unread),
        f"is not modelled in {family}; remove it if it does not change the network",
    )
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
