"""Megatron-Bridge's run configs, and MODEL_ARGS."""

import sys
from pathlib import Path

import pytest

from clustersim import InputError, load_workload

SAMPLES = Path(__file__).with_name("yaml_jobs")
MODEL_ARGS, RUN_CONFIG = SAMPLES / "model_args.yaml", SAMPLES / "run_config.yaml"


@pytest.fixture
def bridge(write):
    return lambda old, new: load_workload(write("run.yaml", RUN_CONFIG.read_text().replace(old, new)))


def test_model_args_are_flags_with_variables():
    job = load_workload(MODEL_ARGS, variables={"TP": 2, "SP": "true"})
    assert (job.sequence_parallel, job.batch.sequence, job.model.activation) == (True, 128, "gelu")
    assert job.recompute.modules == ("core_attn", "mlp")
    assert job.warnings == ("these ENV_VARS are not modelled: NCCL_NVLS_ENABLE",)
    job = load_workload(MODEL_ARGS, {"parallel.tensor": 4}, variables={"SP": "false", "SEQ": 256})
    assert (job.parallel.tensor, job.sequence_parallel, job.batch.sequence) == (4, False, 256)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, r"--var TP=VALUE\n.*--var SP=VALUE$"),
        ({"TP": 2, "SP": "yes"}, "--sequence-parallel: is a switch"),
        ({"TP": 2, "SP": "true", "PP": 2}, "--var PP: changes nothing"),
    ],
)
def test_variables_that_are_missing_or_wrong_are_named(variables, message):
    with pytest.raises(InputError, match=message):
        load_workload(MODEL_ARGS, variables=variables)


def test_a_run_config_is_read_by_its_field_names():
    job = load_workload(RUN_CONFIG)
    model = job.model
    assert (model.activation, model.kv_heads, model.moe.experts) == ("swiglu", 2, 8)
    assert (model.tied_embeddings, job.batch.sequence, job.batch.total) == (False, 128, 16)
    assert (job.pipeline.layout, job.fusion.attention, job.data_parallel.zero) == ("Et|tttL", "flash", 1)
    assert (job.precision.dtype, job.precision.gradient_dtype, job.warnings) == ("bf16", "fp32", ())


def test_precision_and_overlap_overwrite_the_other_sections(bridge):
    precision = bridge("bf16_mixed", "bf16_with_fp8_current_scaling_mixed").precision
    assert (precision.fp8, precision.fp8_params, precision.last_layers_bf16) == ("tensorwise", True, 1)
    data = bridge("comm_overlap: null", "comm_overlap: {tp_comm_overlap: true}").data_parallel
    assert (data.overlap_param_gather, data.bucket_size) == (True, 2**27)


def test_named_precisions_are_bridges_own(bridge):
    assert bridge("bf16_mixed", "bf16_with_mxfp8_mixed").data_parallel.reuse_grad_buffer
    assert bridge("bf16_mixed", "fp16_mixed").precision.gradient_dtype == "fp16"
    for family, last in (("", 0), ("nemotron_3_super_", 14), ("nemotron_3_ultra_", 16)):
        found = bridge("bf16_mixed", f"{family}bf16_with_nvfp4_mixed").precision
        assert (found.recipe, found.fp4_params) == ("nvfp4", True)
        assert (found.first_layers_bf16, found.last_layers_bf16) == (0, last)


@pytest.mark.parametrize(
    ("field", "enum", "numbers", "scopes"),
    [
        ("scope", "CudaGraphScope", [2, 5], ("attn", "moe_router")),
        ("scope", "CudaGraphScope", [1], ("full_iteration",)),
        ("modules", "CudaGraphModule", [1, 4, 5], ("attn", "moe_router", "moe_preprocess")),
        ("modules", "CudaGraphModule", [], ("full",)),
    ],
)
def test_graph_scopes_are_read_from_their_enums(bridge, field, enum, numbers, scopes):
    members = [{"_target_": f"megatron.core.transformer.enums.{enum}", "_args_": [each]} for each in numbers]
    lines = f"\nmodel:\n  cuda_graph_impl: transformer_engine\n  cuda_graph_{field}: {members}\n"
    assert bridge("\nmodel:\n", lines).framework.cuda_graphs == scopes


def test_fields_that_are_not_modelled_are_named(bridge):
    extra = "  tp_comm_atomic_ag: true\n  tp_comm_atomic_rs: false\n  deterministic_mode: true\n  hidden_size"
    kernels, atomic = bridge("  hidden_size", extra).warnings
    assert kernels.startswith("--deterministic-mode is not modelled")
    assert atomic.endswith("not modelled: model.tp_comm_atomic_ag")
    with pytest.raises(InputError, match="peft"):
        bridge("comm_overlap: null", "peft: {dim: 32}")


def test_no_target_or_tag_is_imported(bridge):
    with pytest.raises(InputError, match="activation_func"):
        bridge("torch.nn.functional.silu", "this.s")
    with pytest.raises(InputError, match="has a YAML tag"):
        bridge("bf16_mixed", "!!python/module:this")
    assert "this" not in sys.modules


def test_gemmas_provider_gives_its_norms_and_sliding_layers(bridge):
    gemma = "  _target_: a.Gemma3ModelProvider\n  window_size: 64\n  interleaved_attn_pattern: [3, 1]\n"
    model = bridge("\nmodel:\n", f"\nmodel:\n{gemma}").model
    assert (model.norm_position, model.windows()) == ("sandwich", (64, 64, 64, None))
