"""Each family from a config that says only how it differs from the family's defaults."""

import json
from pathlib import Path

import pytest

from clustersim import InputError, load_workload, simulate

ORACLE = json.loads((Path(__file__).parents[2] / "oracles/params-2026.json").read_text())["models"]
LLAMA = {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 512}
LLAMA |= {"vocab_size": 1024, "num_key_value_heads": 2}


def sizes(layers, hidden, heads, kv_heads, ffn):
    keys = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
    return dict(zip((*keys, "intermediate_size"), (layers, hidden, heads, kv_heads, ffn), strict=True))


SUPER = {"hybrid_override_pattern": "ME" * 40 + "*" * 8, "num_key_value_heads": 2, "n_routed_experts": 512}
SUPER |= {"moe_intermediate_size": 2688, "moe_shared_expert_intermediate_size": 5376, "moe_latent_size": 1024}
HYBRID = {"layers_block_type": ["mamba", "mlp"] * 54 + ["attention"] * 10, "mamba_num_heads": 256}
CONFIGS = {
    "DeepSeek-V3.2": ("deepseek_v32", {}),
    "GLM-4.5-Air": ("glm4_moe", {"attention_bias": True, "head_dim": 128}),
    "GLM-5": ("glm_moe_dsa", {}),
    "gemma-2-2b": ("gemma2", {}),
    "gemma-3-27b": ("gemma3", {"text_config": sizes(62, 5376, 32, 16, 21504) | {"head_dim": 128}}),
    "gpt-oss-120b": ("gpt_oss", {}),
    "Llama-4-Scout-17B-16E": ("llama4", {"text_config": {"model_type": "llama4_text"}}),
    "MiniMax-M2.7": ("minimax_m2", {}),
    "Nemotron-H-56B-Base-8K": (
        "nemotron_h",
        HYBRID | sizes(118, 8192, 64, 8, 32768) | {"ssm_state_size": 256},
    ),
    "NVIDIA-Nemotron-3-Super-120B-A12B-BF16": ("nemotron_h", SUPER),
    "OLMo-2-1124-7B-Instruct": ("olmo2", {"vocab_size": 100352}),
    "Olmo-3-1025-7B": ("olmo3", {"vocab_size": 100278}),
    "phi-4": ("phi3", sizes(40, 5120, 40, 10, 17920) | {"vocab_size": 100352}),
    "Qwen3-Next-80B-A3B": ("qwen3_next", {}),
    "Qwen3.5-27B": ("qwen3_5_text", sizes(64, 5120, 24, 4, 17408) | {"linear_num_value_heads": 48}),
    "Qwen3.5-35B-A3B": ("qwen3_5_moe_text", {}),
}


@pytest.fixture
def load(write):
    def load(family, overrides=None, **keys):
        return load_workload(write("config.json", json.dumps({"model_type": family} | keys)), overrides)

    return load


@pytest.mark.parametrize("name", CONFIGS)
def test_parameters_are_those_that_transformers_builds(name, load):
    family, keys = CONFIGS[name]
    assert simulate(load(family, **keys)).parameters == ORACLE[f"{name}.json"]["total"]


@pytest.mark.parametrize(
    ("family", "keys", "windows"),
    [
        ("gemma2", {}, (4096, None) * 3),
        ("gemma2", {"sliding_window": None}, (None,) * 6),
        ("gemma3_text", {"sliding_window": 512}, (512,) * 5 + (None,)),
        ("gemma3_text", {"sliding_window_pattern": 3}, (4096, 4096, None) * 2),
        ("olmo3", {}, (4096, 4096, 4096, None, 4096, 4096)),
        ("gpt_oss", {"layer_types": ["full_attention", "sliding_attention"] * 3}, (None, 128) * 3),
    ],
)
def test_each_family_has_its_own_local_layers(family, keys, windows, load):
    assert load(family, num_hidden_layers=6, **keys).model.windows() == windows


def test_llama_4_chunks_the_layers_that_rotate_and_may_alternate_its_experts(load):
    model = load("llama4_text", num_hidden_layers=4, interleave_moe_layer_step=2, no_rope_layers=[]).model
    assert (model.attention_chunk, model.window_layers, model.rope_layers) == (8192, *["[1]*3+[0]*1"] * 2)
    assert model.moe_layers() == (False, True) * 2


def test_a_multimodal_config_gives_its_text_model_and_says_what_it_assumed(load):
    job = load("qwen3_5", text_config=LLAMA, vision_config={"depth": 2}, tie_word_embeddings=True)
    assert (job.model.hidden, job.model.tied_embeddings) == (256, True)
    assert "only its text model" in job.warnings[-2]
    assert "head_dim=256" in job.warnings[-1]
    with pytest.raises(InputError, match=r"text_config\.num_memory_heads"):
        load("qwen3_5", text_config=LLAMA | {"num_memory_heads": 2})


def test_a_hybrids_mtp_blocks_wait_until_mtp_is_asked_for(load):
    keys = {"hybrid_override_pattern": "M-*-", "mtp_hybrid_override_pattern": "M-"}
    assert load("nemotron_h", **keys).model.blocks() == (*"M-*-",)
    assert load("nemotron_h", {"model.mtp_layers": 1}, **keys).model.blocks() == (*"M-*-", "M-")


@pytest.mark.parametrize(
    ("name", "keys", "nearest"),
    [
        ("ours", {}, "llama"),
        ("olmo9", {}, "olmo2"),
        ("ours", {"architectures": ["Qwen3ForCausalLM"], "head_dim": 64}, "qwen3"),
        ("ours", {"num_local_experts": 4, "num_experts_per_tok": 2}, "mixtral"),
        ("ours", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}, "qwen3_moe"),
    ],
)
def test_an_unknown_type_is_read_as_its_nearest_family(name, keys, nearest, load):
    job = load(name, **LLAMA, **keys)
    assert job.model == load(nearest, **LLAMA, **keys).model
    assert any(f"read as {nearest}," in warning for warning in job.warnings)


@pytest.mark.parametrize(
    "keys", [{"logit_scale": 0.5}, {"hidden_act": "xielu"}, {"hidden_size": None}], ids=str
)
def test_an_unknown_type_with_a_key_that_no_family_understands_is_refused(keys, load):
    with pytest.raises(InputError, match="model_type: 'ours' is not modelled"):
        load("ours", **LLAMA | keys)
