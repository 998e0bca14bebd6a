"""Megatron's logs as workloads and as measurements."""

import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from clustersim.cli.app import build_app
from clustersim.formats import load_workload, workload_from_args
from clustersim.formats.megatron.flags import MODELLED, other_flags
from clustersim.formats.megatron.log import name_in_dump, read_log
from clustersim.formats.timings import read_timings
from clustersim.spec import limits
from clustersim.spec.errors import InputError

LOG = Path(__file__).with_name("samples") / "train.log"
TEXT = LOG.read_text()
ORACLE = json.loads((Path(__file__).parents[2] / "oracles/flags.json").read_text())
FLAGS = ORACLE["v0_14"] | ORACLE["added_at_head"]
SMALL = {
    "num_layers": 8,
    "hidden_size": 1024,
    "num_attention_heads": 8,
    "seq_length": 2048,
    "micro_batch_size": 1,
    "vocab_size": 32000,
}


def dump(**values):
    lines = (f"  {name} {'.' * (48 - len(name))} {value}" for name, value in sorted(values.items()))
    return "\n".join(["----- arguments -----", *lines, "----- end of arguments -----\n"])


def settings(workload):
    return workload.model_dump(exclude={"name", "cluster"})


def from_flags(flags):
    return workload_from_args(
        " ".join(f"--{k.replace('_', '-')} {v}" for k, v in SMALL.items()) + f" {flags}"
    )


def run(*arguments):
    return CliRunner().invoke(build_app(), ["run", *map(str, arguments)]).stdout


def test_names_in_the_dump_are_megatrons():
    flags = {*MODELLED, *(flag for flag, other in other_flags().items() if other.matters)} & FLAGS.keys()
    assert {flag: name_in_dump(flag) for flag in flags} == {flag: FLAGS[flag]["dest"] for flag in flags}


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({}, ""),
        (
            {"num_experts": 8, "moe_layer_freq": [0, 1] * 4, "add_bias_linear": False},
            "--num-experts 8 --disable-bias-linear --moe-layer-freq '[0, 1, 0, 1, 0, 1, 0, 1]'",
        ),
        ({"multi_latent_attention": True, "kv_channels": 128}, "--multi-latent-attention"),
        ({"bf16": True, "fp8": "hybrid", "window_size": (127, 0)}, "--bf16 --fp8-hybrid --window-size 127,0"),
        (
            {"pipeline_model_parallel_size": 2, "virtual_pipeline_model_parallel_size": 2},
            "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 2",
        ),
        ({"checkpoint_activations": True, "checkpoint_num_layers": 1}, "--checkpoint-activations"),
        ({"micro_batch_size": None, "batch_size": 4}, "--batch-size 4"),
        ({"num_experts": [1], "num_key_value_heads": 2}, "--group-query-attention --num-query-groups 2"),
        (
            {"attention_head_type": "multiquery", "glu_activation": "geglu"},
            "--group-query-attention --geglu",
        ),
        (
            {"hybrid_layer_pattern": "M-M*M-M-", "hybrid_override_pattern": "M-M*M-M-"},
            "--hybrid-layer-pattern M-M*M-M- --mamba-head-dim 64",
        ),
        ({"position_embedding_type": "PositionEmbeddingType.rotary"}, "--position-embedding-type rope"),
        ({"tokenizer_type": "NullTokenizer", "null_tokenizer_eod_id": None}, ""),
        ({"sliding_window_size": 128}, "--window-size 127,0"),
        ({"enable_cuda_graph": True}, "--enable-cuda-graph"),
        (
            {
                "cuda_graph_impl": "transformer_engine",
                "cuda_graph_scope": None,
                "cuda_graph_modules": "[<CudaGraphModule.attn: 1>, <CudaGraphModule.mlp: 2>]",
            },
            "--cuda-graph-impl transformer_engine --cuda-graph-modules attn mlp",
        ),
        (
            {"cuda_graph_impl": "local", "cuda_graph_scope": "[<CudaGraphScope.full_iteration: 1>]"},
            "--cuda-graph-impl local --cuda-graph-scope full_iteration",
        ),
        (
            {"bf16": True, "use_distributed_optimizer": True, "fp4": "e2m1", "fp4_param": True},
            "--bf16 --use-distributed-optimizer --fp4-format e2m1 --fp4-param-gather",
        ),
    ],
)
def test_a_dump_with_every_default_is_the_job_of_its_flags(write, values, flags):
    defaults = {flag["dest"]: flag.get("default") for flag in FLAGS.values()}
    logged = load_workload(write("job.log", dump(**defaults | SMALL | {"world_size": 8} | values)))
    expected = from_flags(flags)
    assert logged.warnings == tuple(each for each in expected.warnings if "repeated" not in each)
    assert settings(logged) | {"warnings": ()} == settings(expected) | {"warnings": ()}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"hybrid_override_pattern": "M-K*"}, "--hybrid-override-pattern"),
        ({"fp4": "e2m1"}, "--fp4-format"),
        ({"xielu": True}, "--xielu"),
        ({"normalization": "DyT"}, "--normalization"),
    ],
)
def test_the_log_of_another_model_is_refused_by_name(write, values, named):
    with pytest.raises(InputError, match=named):
        load_workload(write("job.log", dump(**SMALL | {"world_size": 8} | values)))


def test_models_from_before_megatron_core_use_flash_attention_with_their_own_layers(write):
    old = SMALL | {"world_size": 8, "bf16": True, "transformer_impl": "local", "use_flash_attn_v2": True}
    assert load_workload(write("old.log", dump(**old))).fusion.attention == "flash"
    assert (
        load_workload(write("core.log", dump(**old, use_legacy_models=False))).fusion.attention == "unfused"
    )


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        (" iteration {}/ 9 | elapsed time per iteration (ms): 502.0/583.0 | lm loss: 9 |", 0.502),
        (" iteration {}/ 9 | elapsed time per iteration (s): 104.5 | lm loss: 9 |", 104.5),
        (" iteration= {}/ 9 | elapsed_time_per_iteration_ms=502.0 | lm_loss=9 |", 0.502),
        (" iteration {}/ 9 | elapsed time per iteration (ms): 1,502.0 | lm loss: 9 |", 1.502),
        (" iteration {}/ 9 | elapsed time per iteration (ms): 5.02E+02 | lm loss: 9 |", 0.502),
        (" iteration {}/ 9 | elapsed time per iteration (ms): 1.502,5 | lm loss: 9 |", None),
        (" iteration {}/ 9 | step time: 0.5 | lm loss: 9 |", None),
    ],
)
def test_a_forks_step_time_is_read_or_its_line_is_named(write, line, seconds):
    log = read_log(write("job.log", dump(**SMALL, world_size=8) + "\n".join(map(line.format, range(1, 9)))))
    assert log.step_time_s == pytest.approx(seconds)
    assert any("line 10 gives the step time" in warning for warning in log.warnings) == (seconds is None)


def test_the_job_and_its_measurements_are_shown_together():
    job = load_workload(LOG)
    assert (job.cluster.gpus, job.model.vocab, job.model.bias, job.warnings) == (8, 32000, False, ())
    measured = json.loads(run(LOG, "--json", "--gpus", 8))["measured"]
    assert measured["step_time_s"] == pytest.approx(0.205)
    assert [stage["peak_allocated_gib"] for stage in measured["stages"]] == [5, 4]
    assert re.search(r"stage 1 peak +4.0 GiB", run(LOG))


@pytest.mark.parametrize("change", [("--gpus", 16), ("--set", "parallel.tensor=1")])
def test_a_changed_job_is_not_compared(change):
    result = json.loads(run(LOG, "--json", *change))
    assert "measured" not in result
    assert any("changed the job" in warning for warning in result["warnings"])


def test_memory_after_one_iteration_is_only_a_lower_bound(write):
    assert "at least 5.0 GiB" in run(write("a.out", TEXT.replace("after 10", "after 1")))


def test_each_restart_has_its_own_warm_up(write):
    assert read_log(write("a.log", TEXT * 2)).step_times_s == (0.21, 0.2, 0.45, 0.19) * 2


def test_of_different_jobs_the_last_that_trained_is_used(write):
    other = TEXT.replace(". RMSNorm", ". LayerNorm")
    job = load_workload(write("job.o123", TEXT + other + TEXT.partition("7:")[0]))
    assert job.model.norm == "layernorm" and "different jobs" in job.warnings[0]


def test_steps_of_a_batch_that_is_ramping_up_are_left_out(write):
    assert read_log(write("a.log", TEXT.replace("size:    32", "size:    16", 3))).step_times_s == (
        0.45,
        0.19,
    )


def test_a_log_is_a_measured_step():
    (step,) = read_timings([LOG]).steps
    assert (step.gpus, step.seconds) == (8, pytest.approx(0.205))


def test_logs_have_a_limit_of_their_own(write, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    assert read_timings([write("long.log", TEXT)]).steps
    monkeypatch.setattr(limits, "LOG_BYTES", 10)
    with pytest.raises(InputError, match="larger than the limit"):
        load_workload(write("longer.log", TEXT))


def test_one_unreadable_time_among_readable_ones_is_warned_of(tmp_path):
    (path := tmp_path / "train.log").write_text(TEXT.replace("(ms): 210.0", "(ms): 1.210,0"))
    (warning,) = set(read_log(path).warnings) - set(read_log(LOG).warnings)
    assert warning == "line 55 gives the step time in an unknown form, so such lines are left out"
