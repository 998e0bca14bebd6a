"""What is written for each release of Megatron-LM. The expectations come from that release's source."""

import pytest

from clustersim import InputError, Workload, load_workload
from clustersim.formats import workload_from_args, workload_to_args
from clustersim.formats.conversion import convert
from clustersim.formats.settings import with_keys
from clustersim.spec.training import MEGATRON_RELEASES

DENSE = {"model": {"layers": 8, "hidden": 2048, "heads": 16, "vocab": 32000}, "batch": {"sequence": 4096}}
MOE = {"model.moe": {"experts": 8, "top_k": 2}, "parallel.expert": 8}
FSDP = {
    "data_parallel.zero": 3,
    "data_parallel.overlap_grad_reduce": True,
    "data_parallel.overlap_param_gather": True,
}
DEEPEP = MOE | {"experts.dispatcher": "deepep"}


def job(settings, version=None):
    return Workload.from_dict(with_keys(DENSE, settings | {"framework.version": version}))


def releases_that_run(settings):
    runs = []
    for version in MEGATRON_RELEASES:
        try:
            workload_to_args(job(settings, version))
            runs.append(int(version[2:]))
        except InputError as error:
            assert f"Megatron-LM {version} " in error.problem
    return runs


@pytest.mark.parametrize(
    ("settings", "minors"),
    [
        (MOE | FSDP, range(16, 22)),
        ({"model.kv_heads": 4, "parallel.tensor": 8}, range(16, 22)),
        (MOE | {"model.bias": True}, range(15, 22)),
        (MOE | {"model.bias": True, "model.moe.shared_ffn_hidden": 512}, []),
        ({"fusion.cross_entropy": "te"}, [14, 15, 16, 17, 20, 21]),
        ({"model.sliding_window": 128}, range(16, 22)),
        ({"offload.activation_layers": 2}, range(16, 22)),
        ({"offload.activation_layers": 2, "parallel.pipeline": 2}, []),
        ({"precision.fp8": "delayed", "precision.first_layers_bf16": 1}, []),
        ({"parallel.pipeline": 2, "pipeline.first_rank_layers": 0}, []),
        (MOE | {"precision.dtype": "fp16"}, range(17, 22)),
        (MOE | {"overlap.experts": True, "model.mtp_layers": 1}, [14, 15, 18, 19, 20, 21]),
        (MOE | {"overlap.experts": True, "model.mtp_layers": 2}, [21]),
        (
            MOE | {"overlap.experts": True, "recompute.mode": "selective", "recompute.modules": "moe"},
            [14, 15, 16],
        ),
        (DEEPEP | {"model.moe.shared_ffn_hidden": 512, "overlap.shared_experts": True}, range(18, 22)),
        ({"parallel.pipeline": 3, "model.mtp_layers": 1, "pipeline.layout": "Et*4|t*4m|L"}, range(16, 22)),
    ],
)
def test_each_release_refuses_what_it_would_not_start(settings, minors):
    assert releases_that_run(settings) == list(minors)


def test_a_patch_release_has_rules_of_its_own():
    settings = {"fusion.cross_entropy": "te"}
    assert "--cross-entropy-fusion-impl te" in workload_to_args(job(settings, "0.18.1"))
    with pytest.raises(InputError, match=r"0\.18\.2 refuses .* set framework.version to 0\.14"):
        workload_to_args(job(settings, "0.18.2"))


@pytest.mark.parametrize(
    ("settings", "flags", "minors"),
    [
        ({"model.mla.kv_rank": 512}, "--enable-experimental", [14, 15]),
        (DEEPEP | {"fusion.permute": True}, "--enable-experimental", [14, 15]),
        ({}, "--vocab-size 31999", range(14, 18)),
        ({}, "--vocab-size 32000", range(18, 22)),
        (MOE | {"experts.grouped_gemm": False}, "--no-moe-grouped-gemm", [21]),
        (MOE | {"experts.dispatcher": "allgather"}, "--moe-token-dispatcher-type allgather", range(14, 22)),
        ({"model.activation": "squared_relu", "model.bias": True}, "--no-bias-gelu-fusion", range(14, 22)),
    ],
)
def test_flags_are_written_for_the_releases_that_need_them(settings, flags, minors):
    for version in MEGATRON_RELEASES:
        text = workload_to_args(job(settings, version))
        assert (flags in text) == (int(version[2:]) in minors)
        assert workload_to_args(workload_from_args(text)) == workload_to_args(job(settings))


def test_without_a_version_the_oldest_that_runs_the_job_is_used_and_named():
    assert convert(job({}), "megatron").warnings == ()
    (note,) = convert(job(MOE | FSDP), "megatron").warnings
    assert "this data_parallel.zero are written for Megatron-LM 0.16, the oldest" in note


def test_grouped_experts_with_biases_are_written_without_the_fusion_that_they_refuse():
    text, (release, fusion) = convert(job(MOE | {"model.bias": True}), "megatron")
    assert "--no-bias-dropout-fusion" in text and "--disable-bias-linear" not in text
    assert "0.15" in release and "fusion.bias_dropout" in fusion


def test_sharded_gradients_are_written_with_the_overlap_that_they_need():
    text, (note,) = convert(job({"data_parallel.zero": 2}), "megatron")
    assert "--overlap-grad-reduce" in text and "data_parallel.overlap_grad_reduce=true" in note


def test_a_workload_file_says_how_its_base_is_read(write):
    write("job.args", f"{workload_to_args(job({}))} --use-megatron-fsdp --use-mamba-tools")
    derived = write("job.yaml", "base: job.args\nframework: {version: 0.20}")
    workload = load_workload(derived, {"framework.ignore_unknown": True})
    assert (workload.framework.version, workload.data_parallel.zero) == ("0.20", 3)
