"""A Hugging Face config.json as a model. What we do not model is refused, since it changes the network."""

import re

from clustersim.formats.foreign import USUAL_SEQUENCE, Keys, as_workload
from clustersim.formats.foreign.families import ALIASES, FAMILIES
from clustersim.formats.settings import Pending, Settings, fallback, keeping_warnings, value_at
from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

# These change values, the stored checkpoint or generation, and none of a training step's shapes.
_HARMLESS = """
    _* *_version *_token_id *_token_ids auto_map tokenizer_class dtype torch_dtype initializer_range
    rope_theta rope_scaling rope_parameters *rope_interleave pretraining_tp ep_size base_model_*
    norm_topk_prob routed_scaling_factor scoring_func seq_aux attn_implementation use_cache output_* return_*
    id2label label2id problem_type finetuning_task task_specific_params prefix torchscript use_bfloat16
    tf_legacy_loss do_sample temperature top_k top_p typical_p num_beam* num_return_sequences max_length
    min_length max_sequence_length *_penalty *_ngram_size early_stopping bad_words_ids *suppress_tokens
    remove_invalid_values is_llama_config unsloth_* *flash_attn* *flash_attention* *_batch_size *_name *_path
    *_token *_token_index *_eps *_epsilon version name device *max_position_embeddings rope_type
    *_loss_coef *_template local_rank wandb_* group_by_* partial_rotary_factor cache_implementation
    model_type architectures quantization_config gradient_checkpointing
""".split()  # noqa: SIM905 (a list would take fifty lines)
_HARMLESS_WHEN_OFF = """
    add_cross_attention chunk_size_feed_forward is_decoder is_encoder_decoder rope_interleaved use_mrope
    router_jitter_noise tie_encoder_decoder use_bidirectional_attention for_llm_compressor residual_in_fp32
    mtp_use_dedicated_embeddings shared_intermediate_size shared_expert_intermediate_size qkv_bias mlp_bias
    lm_head_bias use_sliding_window mlp_only_layers
""".split()  # noqa: SIM905
# Tools leave keys of their own in a config.json. One with any of these words may change the network.
_OF_A_NETWORK = re.compile(
    "expert|moe|rout|head|layer|dim|rank|width|hidden|intermediate|ffn|mlp|attn|attention|window|kv|qk|rope|"
    "rotary|alibi|embed|vocab|norm|bias|gat(e|ing)|act(_|$)|activation|dropout|pdrop|softcap|residual|shared|"
    "sparse|topk|index|chunk|group|mamba|ssm|conv(_|1d)|hybrid|mtp|predict|vision|audio|encoder|decoder|lora|adapter"
)
# Defaults that describe one size of a family, not all of them.
_OF_A_SIZE = re.compile("size|heads|layers|experts|dim|rank|index_|dense|window$")
_MTP_COUNTS = ("num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers", "num_mtp_modules")
_LANGUAGE_HEADS = ("forcausallm", "forconditionalgeneration")
_SHARED_WITH_TEXT = ("model_type", "tie_word_embeddings", "quantization_config")
_REMEDY = f"the causal language models of {', '.join(FAMILIES)} are. Describe another in a workload YAML"


def read_config(file: Keys) -> Settings:
    config, warnings = _text_model(file)
    name = str(config.get("model_type", "")).strip().lower()
    by_class = _family_of_class(config)
    family = ALIASES.get(name, name) or by_class
    if is_guess := family not in FAMILIES:
        family = _nearest(config, name, by_class)
        warnings.append(
            f"model_type {name[:60]!r} is not known; it is read as {family}, which has the same keys. "
            "What differs only in the model's code is missed"
        )
    model, config, missing = _read_as(family, config, is_guess)
    if missing:
        warnings.append(f"keys that the config leaves out have transformers' defaults: {', '.join(missing)}")
    unknown = [key for key in config.unread() if _OF_A_NETWORK.search(key.lower()) and config.values[key]]
    require(
        not unknown,
        ", ".join(config.prefix + key for key in unknown),
        f"is not modelled in {family}; remove it if it does not change the network",
    )
    warnings += [*model.pop("warnings"), *config.warnings("the config")]
    longest = config.count("max_position_embeddings", USUAL_SEQUENCE, most=limits.SEQUENCE)
    left_out = _left_out(config, model.pop("mtp_pattern", None))
    return as_workload(model, min(USUAL_SEQUENCE, longest)) | left_out | {"warnings": warnings}


def _text_model(file: Keys) -> tuple[Keys, list[str]]:
    """Another head on a known body is another model, but a multimodal one holds a language model."""
    text = file.section("text_config")
    heads = _LANGUAGE_HEADS if text.values else _LANGUAGE_HEADS[:1]
    for name in map(str, file.items("architectures")):
        require(name.lower().endswith(heads), "architectures", f"{name[:60]!r} is not modelled; {_REMEDY}")
    if not text.values:
        return file, []
    outer = {key: file.values[key] for key in _SHARED_WITH_TEXT if key in file.values}
    note = "the config is multimodal; only its text model is simulated, without the encoders of other inputs"
    return Keys(outer | text.values, file.source, text.prefix), [note]


def _family_of_class(config: Keys) -> str:
    classes: dict[str, str] = {f"{family.replace('_', '')}forcausallm": family for family in FAMILIES}
    return classes.get("".join(map(str, config.items("architectures"))).lower().replace("_", ""), "")


def _read_as(name: str, given: Keys, is_guess: bool) -> tuple[Settings, Keys, list[str]]:
    """The model, the keys as it read them, and the sizes that it took from the family's defaults."""
    family = FAMILIES[name]
    config = Keys(given.values, given.source, given.prefix, family.defaults)
    model: Settings = {"warnings": []}
    for part in family.parts:
        model = keeping_warnings(model, part(config))
    missing = [f"{key}={value}" for key, value in config.defaulted.items() if _OF_A_SIZE.search(key)]
    require(not (is_guess and missing), ", ".join(missing), "is required")
    config.ignore(*_HARMLESS, *_MTP_COUNTS, *family.harmless)
    config.ignore(*(key for key in _HARMLESS_WHEN_OFF if not config.values.get(key)))
    return keeping_warnings(model, family.model), config, missing


def _nearest(config: Keys, name: str, by_class: str) -> str:
    """Of the families that understand every key: that of the class, or else the most alike in name."""
    unread = {}
    for family in FAMILIES:
        try:
            unread[family] = _read_as(family, config, is_guess=True)[1].unread()
        except InputError:
            continue

    def distance(family: str) -> tuple[int, bool, int]:
        shared = max(size for size in range(len(family) + 1) if name.startswith(family[:size]))
        return len(unread[family]), family != by_class, -shared * (shared > 2)

    nearest = min(unread, key=distance, default="")
    if nearest and not unread[nearest]:
        return nearest
    lacks = f", and the nearest family, {nearest}, has no {', '.join(unread[nearest])}" if nearest else ""
    shown = name or ", ".join(map(str, config.items("architectures")))
    raise InputError(f"{config.prefix}model_type", f"{shown[:60]!r} is not modelled{lacks}; {_REMEDY}")


def _left_out(config: Keys, mtp_pattern: str | None) -> Settings:
    """What a config tells of, but transformers does not train."""
    settings: Settings = {}
    if mtp := max(config.whole(key, 0) for key in _MTP_COUNTS):
        warning = f"multi-token prediction is left out; to train it too, set model.mtp_layers={mtp}"
        settings["no mtp"] = fallback("model.mtp_layers", 0, warning)
    if mtp_pattern:
        blocks = {"model": {"mtp_pattern": mtp_pattern}}
        settings["mtp blocks"] = Pending(lambda job: blocks if value_at(job, "model.mtp_layers") else {})
    if config.get("quantization_config"):
        warning = "quantization_config describes the stored weights; to train in FP8, set precision.fp8"
        settings["no fp8"] = fallback("precision.fp8", "none", warning)
    if config.get("gradient_checkpointing"):
        warning = "gradient_checkpointing is left out; to recompute too, set recompute.mode=full"
        settings["no recompute"] = fallback("recompute.mode", "none", warning)
    return settings
