import json
from pathlib import Path

import pytest

from clustersim import InputError, load_workload, simulate

ORACLE = json.loads((Path(__file__).parents[2] / "oracles/params.json").read_text())["models"]
MODELS = {model["model"]: model for model in ORACLE if model["config_file"]}


@pytest.fixture
def load(write):
    def load(name, overrides=None, **changes):
        return load_workload(write("config.json", json.dumps(MODELS[name]["config"] | changes)), overrides)

    return load


@pytest.mark.parametrize("name", MODELS)
def test_parameters_are_those_that_transformers_builds(name, load):
    result = simulate(load(name))
    assert result.parameters == MODELS[name]["total"]
    assert result.active_parameters == MODELS[name]["active_per_token"]


def test_what_is_assumed_is_said_until_it_is_given(load):
    said = " ".join(load("DeepSeek-V3").warnings)
    assert all(part in said for part in ("mtp_layers=1", "batch.sequence is 4096", "no layout was given"))
    given = load("DeepSeek-V3", {"model.mtp_layers": 1, "batch.sequence": 8192, "parallel.tensor": 2})
    assert (given.warnings, given.model.mtp_layers, given.sequence_parallel) == ((), 1, True)


def test_a_config_is_a_base_like_any_other(sample, write):
    sample("config")
    workload = load_workload(write("job.yaml", "base: config.json\nparallel: {expert: 4}"))
    assert (workload.model.moe.layers, workload.parallel.expert) == ("[0]*1+[1]*3", 4)
    assert workload.warnings == ("no sequence length was given, so batch.sequence is 2048",)


def test_each_family_has_its_own_windows_and_biases(load):
    llama = {key: MODELS["Llama3-8B"]["config"][key] for key in ("attention_bias", "mlp_bias")}
    assert load("Llama3-8B", **dict.fromkeys(llama, True)).model.bias
    assert load("Llama3-8B", model_type="mistral").model.sliding_window == 4096
    assert load("Llama3-8B", model_type="mistral", sliding_window=None).model.sliding_window is None
    qwen = {"model_type": "qwen2", "sliding_window": 512, "max_window_layers": 30}
    assert load("Llama3-8B", **qwen).model.windows() == (None,) * 32
    sliding = load("Llama3-8B", **qwen, use_sliding_window=True).model
    assert (sliding.windows(), sliding.qkv_bias) == ((None,) * 30 + (512,) * 2, True)


def test_qwens_sparse_layers_count_from_one(load):
    assert load("Qwen3-235B-A22B", decoder_sparse_step=2).model.moe_layers() == (False, True) * 47


def test_qwen2s_shared_expert_has_a_gate(load):
    workload = load("Qwen3-235B-A22B", model_type="qwen2_moe", shared_expert_intermediate_size=6144)
    assert (workload.model.moe.shared_ffn_hidden, workload.model.moe.shared_gate) == (6144, True)


def test_deepseek_limits_groups_only_if_its_method_does(load):
    groups = {"n_group": 8, "topk_group": 4}
    assert load("DeepSeek-V3", **groups).model.moe.group_top_k == 4
    assert load("DeepSeek-V2-Lite", **groups).model.moe.group_top_k is None


@pytest.mark.parametrize(
    "change",
    [
        {"architectures": ["Qwen3MoeForSequenceClassification"]},
        {"hidden_act": "gelu"},
        {"attention_bias": True},
        {"num_memory_heads": 2},
        {"router_jitter_noise": 0.01},
        {"layer_types": ["linear_attention"] * 4},
        {"num_hidden_layers": 10**9},
        {"hidden_size": None},
        {"vocab_size": 1.5},
    ],
    ids=str,
)
def test_what_is_not_modelled_is_refused_by_name(change, sample):
    path = sample("config", **change)
    with pytest.raises(InputError) as refusal:
        load_workload(path)
    assert (refusal.value.source, refusal.value.key) == (str(path), *change)


def test_keys_that_tools_leave_change_nothing_and_unknown_ones_are_named(sample):
    plain = load_workload(sample("config"))
    extra = {"gradient_checkpointing": False, "unsloth_fixed": True, "version": "2.1", "device": "cuda"}
    tuned = load_workload(sample("config", **extra, seq_len=2048, trained_by="us"))
    assert tuned.model == plain.model
    assert set(tuned.warnings) - set(plain.warnings) == {
        "these keys of the config are not modelled: seq_len, trained_by"
    }
