"""A SimuMax model file as a model."""

from clustersim.formats.foreign.keys import Keys
from clustersim.formats.foreign.models import as_workload, layer_pattern
from clustersim.formats.settings import Settings
from clustersim.spec import limits


def read(file: Keys) -> Settings:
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
    named = {"name": name} if (name := str(file.get("model_name", ""))) else {}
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
