"""SimuMax's model file as a model, and its strategy file as a layout."""

from functools import partial

from clustersim.formats.foreign import Keys, as_workload, layer_pattern
from clustersim.formats.settings import LAYOUT, Pending, Settings, merged, value_at, with_keys
from clustersim.spec import limits
from clustersim.spec.checks import require_multiple
from clustersim.spec.errors import blaming, require
from clustersim.spec.stages import split_layers
from clustersim.spec.workload import Workload

_DTYPES = ("bf16", "bfloat16", "fp16", "float16", "fp32", "float32")
_CONTEXT_EXCHANGES = {"a2a": "all_to_all", "all_gather": "all_gather", "p2p": "ring"}
_SELECTIVE = ("attn_recompute", "mla_rms_recompute", "mlp_recompute", "mlp_rms_recompute")
_SHAPE = ("model", "batch", "parallel", "pipeline")  # enough to split the layers into stages
_DROPOUT = 0.1  # Megatron's default; any rate above 0 costs the same


def read_model(file: Keys) -> Settings:
    layers, experts = file.count("layer_num", most=limits.LAYERS), file.whole("expert_num", 1)
    model: Settings = {
        "layers": layers,
        "hidden": file.count("hidden_size"),
        "heads": file.count("head_num"),
        "ffn_hidden": file.count("intermediate_size", file.values.get("moe_ffn_hidden_size")),
        "vocab": file.count("vocab_size"),
        "vocab_multiple": file.count("make_vocab_size_divisible_by", 128),
        "activation": "swiglu" if file.flag("use_swiglu") else "gelu",
    }
    model |= _attention(file)
    if file.word("model_type", ("dense", "moe"), "moe" if experts > 1 else "dense") == "moe":
        dense = file.whole("dense_layers", 0)
        model["moe"] = {
            "experts": file.count("expert_num"),
            "top_k": file.count("topk"),
            "ffn_hidden": file.whole("moe_ffn_hidden_size", 0) or None,
            "shared_ffn_hidden": file.whole("moe_shared_expert_intermediate_size", 0) or None,
            "layers": layer_pattern(layer >= dense for layer in range(layers)),
        }
    elif experts > 1:
        raise file.error("expert_num", "is above 1 in a dense model; set model_type to moe")
    named = {"name": name} if (name := str(file.get("model_name", "")).strip()) else {}
    return as_workload(model) | named | {"warnings": file.warnings("the SimuMax model")}


def _attention(file: Keys) -> Settings:
    if file.word("attention_type", ("mha", "gqa", "mla"), "gqa") != "mla":
        kv_heads = file.count("kv_head_num", file.count("head_num"))
        return {"kv_heads": kv_heads, "head_dim": file.whole("head_size", 0) or None}
    file.ignore("kv_head_num", "head_size")  # they follow from the latent's sizes
    mla = {
        "q_rank": file.whole("q_lora_rank", 0) or None,
        "kv_rank": file.count("kv_lora_rank"),
        "qk_dim": file.count("qk_head_dim"),
        "rope_dim": file.count("qk_pos_emb_head_dim"),
        "v_dim": file.count("v_head_dim"),
    }
    return {"mla": mla, "qk_norm": True}


def read_strategy(file: Keys) -> Settings:
    """One strategy serves any model, so it is read once the model is known."""
    return {LAYOUT: Pending(partial(_layout, file))}


def _layout(file: Keys, others: Settings) -> Settings:
    require("model" in others, "", "is a SimuMax strategy; it goes after a model, as in model.json --with it")
    warnings: list[str] = []
    with blaming(file.source):
        keys = _grid(file) | _pipeline(file) | _precision(file) | _kernels(file)
        keys |= _experts(file, bool(value_at(others, "model.moe")), warnings)
    layout = with_keys({}, keys)
    shape = {name: value for name, value in merged(layout, others).items() if name in _SHAPE}
    workload = Workload.from_dict(shape)
    with blaming(file.source):
        recompute = _recompute(file, workload, warnings)
    if value_at(others, "recompute.mode") is None:  # or its details would be left over in another mode
        layout["recompute"] = recompute
    # Ranks are placed on the topology, which decides the network that each group uses.
    file.ignore(*(key for key, value in file.values.items() if key.endswith("_net") and value == "auto"))
    return layout | {"warnings": warnings + file.warnings("the SimuMax strategy")}


def _grid(file: Keys) -> Settings:
    """SimuMax counts microbatches for each replica, and we count sequences for all."""
    tensor, context, pipeline = (file.count(f"{axis}_size", 1) for axis in ("tp", "cp", "pp"))
    gpus, micro = file.count("world_size", most=limits.GPUS), file.count("micro_batch_size")
    require_multiple("world_size", gpus, "tp_size x cp_size x pp_size", tensor * context * pipeline)
    exchange = _CONTEXT_EXCHANGES[file.word("cp_comm_type", _CONTEXT_EXCHANGES, "a2a")]
    return {
        "cluster.gpus": gpus,
        "batch.sequence": file.count("seq_len", most=limits.SEQUENCE),
        "batch.micro": micro,
        "batch.total": micro * file.count("micro_batch_num") * gpus // (tensor * context * pipeline),
        "parallel.tensor": tensor,
        "parallel.context": context,
        "parallel.pipeline": pipeline,
        "parallel.sequence": file.flag("enable_sequence_parallel", True),
        "parallel.context_exchange": exchange if context > 1 else "ring",
        "data_parallel.zero": file.whole("zero_state", 1, most=3),
        "data_parallel.overlap_grad_reduce": file.flag("overlap_grad_reduce"),
    }


def _pipeline(file: Keys) -> Settings:
    keys: Settings = {
        f"pipeline.{end}_as_layer": file.flag(f"account_for_{end}_in_pipeline_split")
        for end in ("embedding", "loss")
    }
    for end in ("first", "last"):
        if file.get(key := f"num_layers_in_{end}_pipeline_stage") is not None:
            keys[f"pipeline.{end}_rank_layers"] = file.whole(key)
    # As in Megatron, which SimuMax imitates, sends block anyway without interleaving.
    overlap = file.flag("pp_comm_async", True)
    if (chunks := file.count("interleaving_size", 1)) > 1:
        keys["pipeline.chunks"] = chunks
        keys["pipeline.overlap"] = None if overlap else False
        keys["pipeline.group_size"] = file.whole("microbatch_group_size_per_vp_stage", 0) or None
    return keys


def _precision(file: Keys) -> Settings:
    dtype = file.word("dtype", _DTYPES, "bf16")
    is_wide = file.flag("use_fp32_accum_grad", True) & (not file.flag("grad_reduce_in_bf16"))
    return {
        "precision.dtype": dtype,
        "precision.gradients": "fp32" if is_wide else dtype,
        "precision.fp8": "delayed" if file.flag("fp8") else "none",
    }


def _kernels(file: Keys) -> Settings:
    is_fused = file.flag("use_flash_sdp", True) & (not file.flag("use_math_sdp"))
    dropouts = ("model.attention_dropout", "model.hidden_dropout") if file.flag("enable_dropout") else ()
    return dict.fromkeys(dropouts, _DROPOUT) | {
        "fusion.attention": "auto" if is_fused else "unfused",
        "fusion.norm": file.flag("use_fused_norm", True),
        "fusion.activation": file.flag("use_fused_swiglu", True),
        "fusion.grad_accumulation": file.flag("use_fused_grad_accumulation", True),
        "fusion.cross_entropy": "te" if file.flag("cross_entropy_loss_fusion") else "none",
    }


def _experts(file: Keys, is_moe: bool, warnings: list[str]) -> Settings:
    file.word("moe_dispatcher_policy", ("all2all", "all2all-seq"), "all2all")
    expert, expert_tensor = file.count("ep_size", 1), file.count("etp_size", 1)
    if is_moe:
        return {"parallel.expert": expert, "parallel.expert_tensor": expert_tensor}
    if expert * expert_tensor > 1:
        warnings.append("ep_size and etp_size have no effect: the model has no experts")
    return {}


def _recompute(file: Keys, workload: Workload, warnings: list[str]) -> Settings:
    """Either kind covers the first `recompute_layer_num` layers of each stage."""
    kind = file.word("recompute_granularity", ("none", "full_block", "selective_recompute"), "none")
    layers, chosen = file.whole("recompute_layer_num", 0), [key for key in _SELECTIVE if file.flag(key)]
    if not (file.flag("enable_recompute", True) and layers and kind != "none"):
        return {}
    if kind == "full_block":
        return {"mode": "full", "method": "block", "layers": layers}

    model = workload.model
    modules = {
        "core_attn": "attn_recompute" in chosen,
        "mla_up_proj": "attn_recompute" in chosen and model.mla,
        "mlp": "mlp_recompute" in chosen and not all(model.moe_layers()),
        "moe": "mlp_recompute" in chosen and model.moe,
        "layernorm": {"mla_rms_recompute", "mlp_rms_recompute"} & set(chosen),
    }
    if not (kept := [module for module, is_kept in modules.items() if is_kept]):
        return {}
    warnings.append(f"{', '.join(chosen)}: simulated as the nearest of Megatron's modules, {', '.join(kept)}")
    covered = [layer for stage in split_layers(workload) for layer in stage.layers[:layers]]
    only_layers = covered if len(covered) < model.layers else None
    return {"mode": "selective", "modules": kept, "only_layers": only_layers}
