import json
from pathlib import Path

import pytest

from clustersim.formats import load_workload, workload_from_args
from clustersim.formats.settings import value_at
from clustersim.spec.errors import InputError
from clustersim.spec.job import Job

DATA = Path(__file__).parents[3] / "benchmarks/data"
SHAPE = "--num-layers 16 --hidden-size 1024 --num-attention-heads 8 --seq-length 2048 --micro-batch-size 1"
MINIMAL = f"{SHAPE} --vocab-size 32000"
MOE = "--bf16 --num-experts 8 --disable-bias-linear --expert-model-parallel-size 2"
TP2 = "--tensor-model-parallel-size 2 --sequence-parallel"
PP4 = "--pipeline-model-parallel-size 4"
FSDP = "--use-megatron-fsdp --data-parallel-sharding-strategy"


def read(flags, overrides=None):
    return workload_from_args(f"{MINIMAL} {flags}", overrides)


def test_every_measured_run_is_wholly_modelled():
    for line in (DATA / "runs.jsonl").read_text().splitlines():
        run = json.loads(line)
        workload = workload_from_args(run["args"])
        assert "not modelled" not in " ".join(workload.warnings), run["id"]
        Job(workload, run["gpus"])


@pytest.mark.parametrize(
    ("name", "gpus"), [("70b", 1024), ("405b", 16384), ("405b-131k", 131072), ("deepseek-v3", 2048)]
)
def test_every_speed_case_is_wholly_modelled(name, gpus):
    workload = load_workload(DATA / f"{name}.args")
    assert "not modelled" not in " ".join(workload.warnings)
    Job(workload, gpus)


def test_with_no_other_flags_the_job_is_gpt_in_fp32():
    workload = read("")
    model = workload.model
    assert (model.activation, model.norm, model.positions) == ("gelu", "layernorm", "learned")
    assert (model.bias, model.tied_embeddings, model.ffn_size, model.kv_head_count) == (True, True, 4096, 8)
    assert (workload.precision.dtype, workload.framework.attention_mask, workload.warnings) == (
        "fp32",
        True,
        (),
    )


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--tokenizer-type NullTokenizer", "model.vocab", 32001),
        ("--group-query-attention", "model.kv_heads", 1),
        ("--group-query-attention --num-query-groups 2", "model.kv_heads", 2),
        ("--window-size 127,0", "model.sliding_window", 128),
        ("--window-size '(-1, 0)'", "model.sliding_window", None),
        ("--window-size 127,0 --window-attn-skip-freq 2", "model.window_layers", "2"),
        ("--num-experts 0", "model.moe", None),
        (MOE, "experts.dispatcher", "allgather"),
        (MOE, "experts.grouped_gemm", False),
        (f"{MOE} --moe-token-dispatcher-type flex --moe-enable-deepep", "experts.dispatcher", "deepep"),
        (f"{MOE} --moe-aux-loss-coeff 1e-2", "model.moe.aux_loss", True),
        (
            f"{MOE} --moe-aux-loss-coeff 1e-2 --moe-router-load-balancing-type none",
            "model.moe.aux_loss",
            False,
        ),
        (f"{MOE} --moe-expert-capacity-factor -1", "experts.capacity_factor", None),
        (f"{PP4} --num-layers-per-virtual-pipeline-stage 1", "pipeline.chunks", 4),
        (f"{PP4} --num-layers-per-virtual-pipeline-stage 4", "pipeline.chunks", None),
        (f"{PP4} --num-virtual-stages-per-pipeline-rank 1", "pipeline.chunks", None),
        (f"{PP4} --no-overlap-p2p-communication", "pipeline.overlap", None),
        (
            f"{PP4} --num-virtual-stages-per-pipeline-rank 2 --no-overlap-p2p-communication",
            "pipeline.overlap",
            False,
        ),
        (f"{PP4} --defer-embedding-wgrad-compute --wgrad-deferral-limit 0", "overlap.deferral_limit", None),
        (
            "--bf16 --context-parallel-size 2 --cp-comm-type a2a a2a",
            "parallel.context_exchange",
            "all_to_all",
        ),
        ("--use-distributed-optimizer", "data_parallel.zero", 1),
        (f"{FSDP} optim", "data_parallel.zero", 1),
        (f"{FSDP} optim_grads --use-distributed-optimizer", "data_parallel.zero", 2),
        (f"{FSDP} optim_grads_params", "data_parallel.zero", 3),
        ("--use-torch-fsdp2", "data_parallel.zero", 3),
        ("--bf16 --grad-reduce-in-bf16", "precision.gradients", "bf16"),
        ("--bf16 --main-grads-dtype bf16", "precision.gradients", "bf16"),
        ("--fp16 --accumulate-allreduce-grads-in-fp32", "precision.gradients", "fp32"),
        ("--bf16 --fp8-format hybrid", "precision.fp8", "delayed"),
        ("--bf16 --fp8-format e4m3 --fp8-recipe blockwise", "precision.fp8", "blockwise"),
        ("--bf16 --fp8-format e4m3 --first-last-layers-bf16", "precision.last_layers_bf16", 1),
        ("--clip-grad 0.0", "optimizer.clip", False),
        ("--optimizer-cpu-offload", "offload.optimizer", 1.0),
        ("--optimizer-cpu-offload --optimizer-offload-fraction 0.5", "offload.optimizer", 0.5),
        ("--cpu-offloading-num-layers 3", "offload.activation_layers", 3),
        ("--recompute-granularity selective --recompute-modules", "recompute.mode", "none"),
        ("--swiglu --no-bias-swiglu-fusion", "fusion.activation", False),
        ("--cross-entropy-loss-fusion", "fusion.cross_entropy", "native"),
        ("--bf16 --attention-backend fused", "fusion.attention", "cudnn"),
        ("--bf16 --use-flash-attn", "fusion.attention", "auto"),
        ("--bf16 --transformer-impl local", "fusion.attention", "unfused"),
    ],
)
def test_flags_set_their_key(flags, key, value):
    workload = read(flags)
    assert value_at(workload.model_dump(), key) == value
    assert workload.warnings == ()


def test_a_padded_vocabulary_is_not_padded_again():
    assert read(f"{TP2} --tokenizer-type NullTokenizer --padded-vocab-size 32002").padded_vocab == 32002


def test_only_gpt2s_tokenizer_has_a_known_size():
    assert workload_from_args(f"{SHAPE} --tokenizer-type GPT2BPETokenizer").model.vocab == 50257
    with pytest.raises(InputError, match=r"HuggingFaceTokenizer .* --vocab-size"):
        workload_from_args(f"{SHAPE} --tokenizer-type HuggingFaceTokenizer")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("--recompute-activations", "--recompute-granularity selective"),
        (f"{MOE} --moe-layer-recompute", f"{MOE} --recompute-activations --recompute-modules core_attn moe"),
        ("--use-rotary-position-embeddings --no-position-embedding", "--position-embedding-type rope"),
        ("--encoder-num-layers 16 --encoder-seq-length 2048 --batch-size 1", ""),
        ("--model-parallel-size 2", "--tensor-model-parallel-size 2"),
        (
            "--checkpoint-num-layers 2 --checkpoint-activations",
            "--recompute-granularity full --recompute-method uniform --recompute-num-layers 2",
        ),
        ("--bf16 --fp8-hybrid", "--bf16 --fp8-format hybrid"),
        ("--use-custom-fsdp --data-parallel-sharding-strategy optim", f"{FSDP} optim"),
        ("--no-delay-grad-reduce --delay-param-gather", "--no-align-grad-reduce"),
        ("--use-mcore-models --DDP-impl local --data-impl mmap --layernorm-epsilon 1e-5", ""),
    ],
)
def test_old_spellings_work(old, new):
    assert read(old) == read(new)


def test_a_standalone_embedding_stage_has_no_layers():
    workload = read("--pipeline-model-parallel-size 3 --standalone-embedding-stage")
    assert [len(stage.layers) for stage in Job(workload, 3).stages] == [0, 8, 8]


@pytest.mark.parametrize(
    ("job", "idle"),
    [
        ("", "--num-query-groups 2"),
        ("", "--kv-lora-rank 512"),
        ("", "--window-attn-skip-freq 2"),
        ("", "--moe-grouped-gemm --moe-router-topk 8 --moe-token-dispatcher-type alltoall"),
        ("", "--expert-tensor-parallel-size 1"),
        ("", "--ddp-bucket-size 1000"),
        ("", "--num-distributed-optimizer-instances 2"),
        ("", "--data-parallel-sharding-strategy optim_grads_params"),
        ("", "--recompute-method block --recompute-num-layers 2 --recompute-modules mlp"),
        ("", "--cross-entropy-fusion-impl te"),
        ("", "--optimizer-offload-fraction 0.5"),
        ("", "--wgrad-deferral-limit 4"),
        ("--bf16", "--fp8-recipe blockwise --first-last-layers-bf16"),
        ("--fp16", "--grad-reduce-in-bf16"),
        ("--swiglu", "--no-bias-gelu-fusion"),
        ("--multi-latent-attention", "--add-qkv-bias"),
        (f"{TP2} --multi-latent-attention", "--tp-comm-overlap"),
        ("--recompute-activations", "--recompute-modules core_attn moe"),
        (PP4, "--microbatch-group-size-per-virtual-pipeline-stage 8"),
        (MOE, "--moe-deepep-num-sms 24 --moe-shared-expert-overlap --moe-router-num-groups 3"),
    ],
)
def test_a_flag_that_does_nothing_in_megatron_only_adds_a_warning(job, idle):
    workload = read(f"{job} {idle}")
    assert workload.model_copy(update={"warnings": ()}) == read(job)
    assert all("no effect" in warning for warning in workload.warnings)
    for flag in (word for word in idle.split() if word.startswith("--")):
        assert flag in " ".join(workload.warnings)


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer adaptive_muon",
        "--position-embedding-type mrope",
        "--optimizer ademamix",
        "--attention-backend aiter",
        "--cross-entropy-fusion-impl liger --cross-entropy-loss-fusion",
        f"--moe-token-dispatcher-type alltoall_seq {MOE}",
        f"--moe-router-load-balancing-type quantile_balancing {MOE}",
        f"--moe-flex-dispatcher-backend deepepv2 --moe-token-dispatcher-type flex {MOE}",
        "--window-size 64,64",
        "--cp-comm-type a2a+p2p --bf16 --context-parallel-size 2",
        "--cp-comm-type a2a p2p --bf16 --context-parallel-size 2",
        f"--moe-router-load-balancing-type sinkhorn {MOE}",
        f"--moe-flex-dispatcher-backend ncclep --moe-token-dispatcher-type flex {MOE}",
        f"--num-distributed-optimizer-instances 2 {FSDP} optim_grads_params",
    ],
)
def test_a_value_that_is_not_modelled_is_named(flags):
    (warning,) = read(flags).warnings
    assert warning.startswith(flags.split()[0])
    assert "not modelled" in warning


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--tensor-model-parallel-size 3", r"parallel.tensor: .* try 2 or 4 \(Megatron's --tensor-model"),
        ("--global-batch-size 1.5", "batch.total: must be a whole number.*--global-batch-size"),
        (
            "--num-experts 8 --tensor-model-parallel-size 2 --sequence-parallel",
            "model.bias: .*--disable-bias-linear",
        ),
        ("--expert-model-parallel-size 2", "parallel.expert: needs an MoE model"),
        ("--sequence-parallel --tp-comm-overlap", "overlap.tensor: needs .*--tp-comm-overlap"),
        ("--recompute-granularity full", "recompute.method: is required.*--recompute-method"),
        (f"{PP4} --num-layers-per-virtual-pipeline-stage 3", "pipeline-stage: 3 must divide .* try 2 or 4"),
        ("--normalization RMS", "--normalization: cannot be 'RMS'.*RMSNorm"),
        ("--optimizer adan2 --attention-backend flsh", "--attention-backend: cannot be 'flsh'.*flash"),
        ("--fp8-format hybrid", "--fp8-format: is modelled only with 16-bit weights"),
        ("--bf16 --fp8-format hybrid --fp8-recipe custom", "--fp8-recipe: cannot be 'custom'"),
        ("--bf16 --fp16", "--bf16: cannot be combined with --fp16"),
        (f"{MOE} --moe-enable-deepep", "needs --moe-token-dispatcher-type flex"),
    ],
)
def test_what_megatron_refuses_is_refused_by_flag(flags, problem):
    with pytest.raises(InputError, match=problem):
        read(flags)


@pytest.mark.parametrize("option", ["--no-fp8-wgrad", "--fp8-output-proj", "--fp8-recipe custom"])
def test_an_option_of_fp8_that_is_not_modelled_is_refused_only_with_fp8(option):
    flag = option.split()[0]
    assert f"{flag} has no effect without --fp8-format" in read(f"--bf16 {option}").warnings
    for flags, overrides in (("--fp8-format hybrid", None), ("", {"precision.fp8": "delayed"})):
        with pytest.raises(InputError, match=flag):
            read(f"--bf16 {option} {flags}", overrides)


def test_every_missing_flag_is_named_with_the_file(write):
    with pytest.raises(InputError, match=r"(?s)job.txt: .*--hidden-size.*--seq-length.*--vocab-size"):
        load_workload(write("job.txt", "--num-layers 4"))


@pytest.mark.parametrize(
    ("flags", "version", "key", "value"),
    [
        ("--use-megatron-fsdp", "0.17", "data_parallel.zero", 0),
        ("--use-megatron-fsdp", "0.18", "data_parallel.zero", 3),
        (f"{FSDP} optim", "0.18", "data_parallel.zero", 1),
        ("--use-megatron-fsdp --no-pad-vocab-size", None, "data_parallel.zero", 3),
        ("--tokenizer-type NullTokenizer", "0.17.1", "model.vocab", 32001),
        ("--tokenizer-type NullTokenizer", 0.18, "model.vocab", 32000),
        ("--position-embedding-type rope --max-position-embeddings 8", "0.21", "batch.sequence", 2048),
        (MOE, 0.20, "experts.dispatcher", "allgather"),
        (MOE, "0.21", "experts.dispatcher", "alltoall"),
        (MOE, "0.21", "experts.grouped_gemm", True),
        (f"{MOE} --mtp-loss-early-backward", None, "experts.grouped_gemm", True),
        (f"{MOE} --disable-moe-grouped-gemm", None, "experts.grouped_gemm", False),
    ],
)
def test_defaults_are_those_of_the_release_that_is_named_or_that_the_flags_need(flags, version, key, value):
    assert value_at(read(flags, {"framework.version": version}).model_dump(), key) == value


@pytest.mark.parametrize("version", ["0.13", "0.22", "latest", 19, True, "0.19.x"])
def test_a_release_that_is_not_known_is_refused(version):
    with pytest.raises(InputError, match=r"framework.version: must be a release .* 0.14 to 0.21"):
        read("", {"framework.version": version})


def test_derived_settings_follow_overrides():
    flags = f"{PP4} --num-layers-per-virtual-pipeline-stage 2"
    assert read(flags, {"parallel.pipeline": "2"}).pipeline.chunks == 4


def test_an_override_that_would_do_nothing_is_refused():
    with pytest.raises(InputError, match=r"data_parallel.bucket_size: needs .*\(overridden\)"):
        read("", {"data_parallel.bucket_size": 1000})
