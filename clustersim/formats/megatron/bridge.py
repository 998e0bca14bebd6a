"""A Megatron-Bridge run config as a workload.

Its fields are Megatron Core's, as most names in a log's dump of arguments are, so it is read as such a dump.
A `_target_` is only ever text.
"""

import re
import shlex
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from clustersim.formats.documents import parse_document
from clustersim.formats.foreign import Keys
from clustersim.formats.megatron.flags import MODELLED, RENAMED, other_flags
from clustersim.formats.megatron.log import flags_from_dump, name_in_dump
from clustersim.formats.megatron.reader import read_workload_overrides, workload_from_args
from clustersim.formats.settings import Settings
from clustersim.formats.text import read_text
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.workload import Workload

_SECTIONS = ("train", "optimizer", "dist", "ddp", "model")  # a later one's field wins
_NAMES = {
    "num_moe_experts": "num_experts",
    "num_layers_in_first_pipeline_stage": "decoder_first_pipeline_num_layers",
    "num_layers_in_last_pipeline_stage": "decoder_last_pipeline_num_layers",
    "bucket_size": "ddp_bucket_size",
    "average_in_collective": "ddp_average_in_collective",
    "check_for_nan_in_grad": "check_for_nan_in_loss_and_grad",
    "fp8_param": "fp8_param_gather",
    "fp4_param": "fp4_param_gather",
    "use_custom_fsdp": "use_megatron_fsdp",
}
_ON_IF_ANY = ("use_distributed_optimizer", "use_megatron_fsdp")
# Fields that no flag stands for, and that leave a steady step as it is simulated.
_HARMLESS = """
    _* *_func *init_method *_dtype timers generation_config hf_model_* *autocast* *_factor old_context_len
    barrier_with_L1_time batch_p2p_* deallocate_pipeline_outputs cpu_offloading_activations inference_*
    cuda_graph_* parallel_output *perform_initialization scatter_embedding_sequence_parallel softmax_scale
    layernorm_zero_centered_gamma *_seed use_te_rng_tracker use_gloo_process_groups lazy_init yarn_* beta_*
    preserve_fp32_weights decoupled_weight_decay store_param_remainders use_mamba_mem_eff_path mtp_enabled
    heter*_dist_checkpoint pad_buckets_* enable_megatron_core_experimental virtual_pipeline_*
    data_parallel_size async_tensor_model_parallel_allreduce *_alpha moe_token_dropping soap_* adaptive_muon_*
    fsdp_all_gather_in_start_param_sync *gtp_weight_remat_size
""".split()  # noqa: SIM905
_USUAL_SPEC = re.compile(r"(default|transformer_engine|gpt)_\w*spec|(mamba|hybrid)_stack_spec")
_BACKENDS = {"1": "flash", "2": "fused", "3": "unfused", "4": "local", "5": "auto"}
_ACTIVATIONS = {
    (True, "silu"): "swiglu",
    (True, "gelu"): "geglu",
    (True, "quick_gelu"): "quick_geglu",
    (False, "gelu"): "",
    (False, "squared_relu"): "squared_relu",
}
_LAYOUT_LETTERS = {"embedding": "E", "decoder": "t", "mtp": "m", "loss": "L"}
_GRAPH_PARTS = ("attn", "mlp", "moe", "moe_router", "moe_preprocess", "mamba")
_GRAPH_ENUMS = {  # their members, which are numbered from 1
    "CudaGraphModule": _GRAPH_PARTS,
    "CudaGraphScope": ("full_iteration", *_GRAPH_PARTS, "full_iteration_inference"),
}
# How many layers a family's own recipe keeps in bf16, at the start and at the end.
_ENDS_IN_BF16 = {
    "nemotron_h": (2, 2),
    "nanov2": (2, 2),
    "nemotron_3_super": (0, 14),
    "nemotron_3_ultra": (0, 16),
}
_PRECISION = re.compile(rf"(?:({'|'.join(_ENDS_IN_BF16)})_)?(bf16|fp16)(?:_with_(\w+))?_mixed")
_RECIPES = {
    "fp8_delayed_scaling": "delayed",
    "fp8_current_scaling": "tensorwise",
    "fp8_subchannel_scaling": "blockwise",
    "mxfp8": "mxfp8",
    "nvfp4": "nvfp4",
}
_OVERLAPPED_BUCKET = 128 * 2**20


def workload_from_bridge(path: Path, overrides: Mapping[str, object] | None) -> Workload:
    file = Keys(parse_document(read_text(path), "the sections model: and train:"))
    require(
        not file.get("peft"), "peft", "is not modelled, and an answer without it would be for another job"
    )
    fields, origins = _fields(file)
    settings: Settings = {}
    if fields.pop("activation_func_fp8_input_store", False) is True and fields.get("fp8"):
        settings["precision.fp8_activation_input"] = True
    settings |= _gemma(fields, file)
    _model(fields, file)
    _training(fields, file)

    known = {name_in_dump(flag) for flag in (*MODELLED, *RENAMED, *other_flags())}
    unread = [
        origins[name]
        for name, value in fields.items()
        if value and name not in known and not any(fnmatchcase(name, each) for each in _HARMLESS)
    ]
    unread += ["dataset.packed_sequence_specs"] * bool(file.section("dataset").get("packed_sequence_specs"))
    dump = {name: str(value) for name, value in fields.items() if name in known or name.startswith("virtual")}
    arguments = shlex.join(flags_from_dump(dump))
    workload = workload_from_args(arguments, settings | read_workload_overrides(overrides), path.stem)
    # Every field is listed, used or not, so "no effect" warnings would be noise.
    warnings = [warning for warning in workload.warnings if " no effect" not in warning]
    warnings += [f"these keys of the run config are not modelled: {', '.join(unread)}"] * bool(unread)
    return workload.model_copy(update={"warnings": tuple(warnings)})


def _fields(file: Keys) -> tuple[Settings, dict[str, str]]:
    """Each field's value, and its dotted key in the file."""
    sections = {name: file.section(name).values for name in _SECTIONS}
    # Newer model configs keep Megatron Core's fields one level down.
    sections["model.transformer"] = file.section("model").section("transformer").values
    precision = file.get("mixed_precision")
    is_named = isinstance(precision, str)
    sections["mixed_precision"] = (
        _precision(precision) if is_named else file.section("mixed_precision").values
    )
    overlap = file.section("comm_overlap").values
    sections["comm_overlap"] = overlap.get("user_comm_overlap_cfg") or overlap
    require(isinstance(sections["comm_overlap"], dict), "comm_overlap", "must be a section")
    fields: Settings = {}
    origins = {}
    for section, values in sections.items():
        if section == "comm_overlap" and values:
            fields |= _overlap_defaults(fields)
        for written, value in values.items():
            name = _NAMES.get(written, written)
            if value is not None and name != "transformer" and not (name in _ON_IF_ANY and fields.get(name)):
                read = _graph_scopes if name in ("cuda_graph_scope", "cuda_graph_modules") else _plain
                fields[name], origins[name] = read(value), f"{section}.{written}"
    return fields, origins


def _plain(value: Any) -> Any:
    """An enum's value, or the name of a dtype or a function."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if not (isinstance(value, dict) and "_target_" in value):
        return value
    arguments = value.get("_args_")
    return arguments[0] if isinstance(arguments, list) and arguments else str(value["_target_"])


def _graph_scopes(value: Any) -> list[str]:
    """Their names. An enum's member is written as its class and its number."""

    def name(scope: Any) -> str:
        enum = str(scope.get("_target_")).rpartition(".")[2] if isinstance(scope, dict) else ""
        names = {str(number): each for number, each in enumerate(_GRAPH_ENUMS.get(enum, ()), 1)}
        return names.get(written := str(_plain(scope)), written)

    return [name(each) for each in (value if isinstance(value, list) else [value]) if each]


def _precision(name: str) -> Settings:
    """One of the recipes of Bridge's training/mixed_precision.py."""
    parts = _PRECISION.fullmatch(name.replace("-", "_"))
    if not parts or parts[3] not in (None, *_RECIPES):
        known = ["bf16_mixed", "fp16_mixed", *(f"bf16_with_{each}_mixed" for each in _RECIPES)]
        raise InputError("mixed_precision", f"{name[:60]!r} is not modelled; {did_you_mean(name, known)}")
    family, dtype, scaling = parts.groups()
    is_bf16, recipe = dtype == "bf16", _RECIPES.get(scaling)
    fields: Settings = {"bf16": is_bf16, "fp16": not is_bf16, "grad_reduce_in_fp32": is_bf16}
    if recipe == "nvfp4":
        fields |= {"fp4": "e2m1", "fp4_recipe": recipe, "fp4_param_gather": True}
    elif recipe:
        fields |= {
            "fp8": "hybrid",
            "fp8_recipe": "blockwise" if family == "nanov2" else recipe,
            "fp8_param_gather": recipe != "blockwise",
            "reuse_grad_buf_for_mxfp8_param_ag": recipe == "mxfp8",
        }
    if recipe:
        first, last = _ENDS_IN_BF16.get(family, (1, 1) if recipe == "tensorwise" else (0, 0))
        fields |= {
            "first_last_layers_bf16": last > 0,
            "num_layers_at_start_in_bf16": first,
            "num_layers_at_end_in_bf16": last,
        }
    return fields


def _overlap_defaults(fields: Settings) -> Settings:
    """What any comm_overlap section turns on, unless it says otherwise."""
    is_interleaved = str(fields.get("virtual_pipeline_model_parallel_size", 1)) != "1"
    defaults: Settings = {"overlap_p2p_comm": is_interleaved}
    if fields.get("use_distributed_optimizer"):
        defaults |= {"overlap_grad_reduce": True, "overlap_param_gather": True}
        defaults |= {"align_param_gather": is_interleaved, "ddp_bucket_size": _OVERLAPPED_BUCKET}
    return defaults


def _gemma(fields: Settings, file: Keys) -> Settings:
    """Its providers fix in code what no field says."""
    if not re.search("Gemma[23]Model", str(file.section("model").get("_target_"))):
        return {}
    fields.pop("transformer_layer_spec", None)
    match fields.pop("interleaved_attn_pattern", [1, 1]):
        case [int(local), 1]:
            fields["window_attn_skip_freq"] = local + 1
        case _:
            raise InputError("model.interleaved_attn_pattern", "must have one global layer, as in [5, 1]")
    return {
        "model.norm_position": "sandwich",
        "model.logit_softcap": bool(fields.pop("final_logit_softcapping", 0)),
    }


def _model(fields: Settings, file: Keys) -> None:
    function = str(fields.get("activation_func", "gelu")).rpartition(".")[2].replace("fast_", "")
    is_gated = fields.pop("gated_linear_unit", False) is True
    if (activation := _ACTIVATIONS.get((is_gated, function))) is None:
        raise InputError("model.activation_func", f"{'gated ' * is_gated}{function[:60]} is not modelled")
    fields |= {activation: True} if activation else {}
    fields["bias_swiglu_fusion"] = fields["bias_gelu_fusion"] = fields.pop("bias_activation_fusion", True)
    fields["untie_embeddings_and_output_weights"] = not fields.pop(
        "share_embeddings_and_output_weights", True
    )
    fields["group_query_attention"] = "num_query_groups" in fields and not fields.get(
        "multi_latent_attention"
    )
    if fields.pop("should_pad_vocab", "vocab_size" not in fields) is False:
        fields["make_vocab_size_divisible_by"] = 1
    fields.setdefault("vocab_size", file.section("tokenizer").get("vocab_size"))
    if fields.get("position_embedding_type", "learned_absolute") == "learned_absolute":
        fields["max_position_embeddings"] = fields.get("seq_length")
    if isinstance(window := fields.get("window_size"), int):
        fields["window_size"] = f"{window - 1},0"
    for name in [name for name in fields if name.endswith("_spec") and _USUAL_SPEC.search(str(fields[name]))]:
        del fields[name]


def _training(fields: Settings, file: Keys) -> None:
    data = file.section("dataset")  # whose length, not the model's, is that of the batches
    fields["seq_length"] = data.get("seq_length", data.get("sequence_length", fields.get("seq_length")))
    is_skipped = data.flag("skip_getting_attention_mask_from_dataset", True)
    fields["create_attention_mask_in_dataloader"] = (
        data.flag("create_attention_mask", True) and not is_skipped
    )
    is_wide = fields.pop("grad_reduce_in_fp32", True)
    fields |= {"accumulate_allreduce_grads_in_fp32": is_wide, "grad_reduce_in_bf16": not is_wide}
    if backend := _BACKENDS.get(str(fields.get("attention_backend"))):
        fields["attention_backend"] = backend
    if fields.get("cuda_graph_impl") == "none":
        fields.pop("cuda_graph_modules", None)
    if not fields.pop("cpu_offloading", False):
        fields.pop("cpu_offloading_num_layers", None)
    if str(fields.get("tensor_model_parallel_size", 1)) == "1" or not fields.get("sequence_parallel"):
        fields.pop("tp_comm_overlap", None)  # as Bridge turns it off
    if str(fields.get("wgrad_deferral_limit")) == "-1":
        del fields["wgrad_deferral_limit"]
    if isinstance(layout := fields.get("pipeline_model_parallel_layout"), list):
        stages = (re.findall(r"\w+", str(stage)) for stage in layout)
        letters = ("".join(_LAYOUT_LETTERS.get(word, "?") for word in stage) for stage in stages)
        fields["pipeline_model_parallel_layout"] = "|".join(letters)
