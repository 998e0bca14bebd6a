import pytest

from clustersim import InputError, load_workload, simulate
from clustersim.formats import workload_from_args, workload_to_args
from clustersim.formats.loading import overridden_workload
from clustersim.formats.megatron import check_megatron_runs
from clustersim.formats.settings import value_at
from clustersim.spec.stages import split_layers

BASE = (
    "--num-layers 4 --hidden-size 512 --num-attention-heads 8 --seq-length 256 --micro-batch-size 1 --bf16 "
    "--vocab-size 1024 --position-embedding-type rope --disable-bias-linear --max-position-embeddings 256"
)
DSA = (
    "--multi-latent-attention --experimental-attention-variant dsa --dsa-indexer-n-heads 4 --no-rope-fusion "
    "--dsa-indexer-head-dim 64 --dsa-indexer-topk 32"
)
MAMBA_SPEC = "--spec megatron.core.models.mamba.mamba_layer_specs mamba_stack_spec"
SHARED = "--num-experts 4 --moe-shared-expert-intermediate-size 64"


def read(flags):
    return workload_from_args(f"{BASE} {flags}")


@pytest.mark.parametrize(
    ("flags", "key", "value", "minor"),
    [
        (f"{MAMBA_SPEC} --hybrid-override-pattern M-M* --mamba-state-dim 64", "mamba.state_dim", 64, 14),
        (MAMBA_SPEC, "pattern", "MMMM", 14),
        ("--hybrid-layer-pattern=-M-M", "pattern", "-M-M", 14),
        ("--hybrid-layer-pattern MEM* --num-experts 4", "pattern", "MEM*", 16),
        ("--hybrid-layer-pattern G-*-", "delta_net.layers", "[1]*1+[0]*3", 17),
        ("--hybrid-layer-pattern M-M-/G-", "delta_net.layers", "[0]*3+[1]*1", 17),
        ("--hybrid-layer-pattern M-M-/*-/*- --mtp-use-repeated-layer", "mtp_layers", 2, 17),
        ("--hybrid-layer-pattern M-+-", "mla.kv_rank", 32, 19),
        ("--linear-attention-type gated_delta_net --linear-attention-freq 2", "delta_net.layers", "2", 16),
        (
            f"{DSA} --dsa-indexer-loss-coeff 0.1 --dsa-indexer-use-sparse-loss",
            "sparse_attention.loss",
            "sparse",
            16,
        ),
        (f"{DSA} --dsa-kernel-backend tilelang --dsa-indexer-topk-freq 2", "sparse_attention.every", 2, 19),
        ("--attention-output-gate", "attention_gate", True, 16),
        ("--softmax-type learnable", "attention_sinks", True, 16),
        ("--attn-logit-softcapping 30", "attention_softcap", True, 20),
        ("--qk-l2-norm", "qk_norm_kind", "l2", 14),
        ("--no-rope-freq [0,0,0,1]", "rope_layers", "[1]*3+[0]*1", 14),
        ("--quick-geglu --no-bias-gelu-fusion", "activation", "geglu", 16),
        (f"{SHARED} --moe-shared-expert-gate", "moe.shared_gate", True, 16),
        (f"{SHARED} --moe-latent-size 128", "moe.latent", 128, 16),
    ],
)
def test_a_flag_is_read_and_written_for_the_first_release_that_has_it(flags, key, value, minor):
    job = read(flags)
    assert (value_at(job.model.model_dump(), key), job.warnings) == (value, ())
    assert check_megatron_runs(job) == (0, minor)
    assert workload_from_args(workload_to_args(job)).model == job.model


def test_bars_cut_a_pattern_into_stages_and_chunks():
    job = read("--hybrid-layer-pattern M|-M*|-|M-/*- --num-layers 7 --pipeline-model-parallel-size 2")
    assert [len(stage.layers) for stage in split_layers(job)] == [1, 3, 1, 2]
    text = workload_to_args(job)
    assert "--hybrid-layer-pattern 'M|-M*|-|M-/*-'" in text
    assert "--pipeline-model-parallel-layout" not in text


def test_ratios_spread_attention_and_mlps_among_mamba_layers():
    """The expected letters are those of `_allocate_auto` in Megatron Core 0.16."""
    job = read(f"{MAMBA_SPEC} --num-layers 56 --hybrid-attention-ratio 0.08 --hybrid-mlp-ratio 0.5")
    assert job.model.pattern == "M-M-M--M-M*-M-M-M-M--M*-M-M-M-M-M*--M-M-M-M-M*-M--M-M-M-"


@pytest.mark.parametrize(
    "setting",
    [
        {"model.norm_position": "sandwich"},
        {"model.logit_softcap": True},
        {"model.attention_chunk": 64},
        {"model.qk_norm_kind": "across_heads", "model.qk_norm": True},
        {"model.mamba.chunk": 256, "model.pattern": "M-M*"},
        {"model.attention_gate": True, "framework.version": "0.14"},
    ],
    ids=str,
)
def test_what_megatron_has_no_flag_for_is_refused_by_name(setting):
    with pytest.raises(InputError) as refusal:
        workload_to_args(overridden_workload(read(""), setting))
    assert refusal.value.key == next(iter(setting))


@pytest.mark.parametrize("pattern", ["M-M-/*-/M-", "*-+-", "M-M*/G-", "''"])
def test_a_pattern_that_is_not_modelled_is_refused(pattern):
    with pytest.raises(InputError, match="--hybrid-layer-pattern"):
        read(f"--hybrid-layer-pattern {pattern}")


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("gpt-oss-120b", 116829156672), ("qwen3-next-80b", 79674391296), ("nemotron-h-56b", 56324350464)],
)
def test_a_preset_fits_and_is_the_model_that_transformers_builds(name, parameters):
    assert simulate(load_workload(name)).fits
    assert simulate(load_workload(name, {"model.mtp_layers": 0})).parameters == parameters


FSDP = "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads_params --use-distributed-optimizer"
FLEX = "--num-experts 4 --expert-model-parallel-size 2 --moe-token-dispatcher-type flex"
GRAPHS = "--cuda-graph-impl transformer_engine"


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--enable-cuda-graph", "framework.cuda_graphs", ("full",)),
        (f"{GRAPHS} --cuda-graph-scope attn mlp", "framework.cuda_graphs", ("attn", "mlp")),
        (f"{GRAPHS} --cuda-graph-modules attn", "framework.cuda_graphs", ("attn",)),
        ("--cuda-graph-scope attn", "framework.cuda_graphs", ()),
        ("--fp4-format e2m1 --fp4-recipe nvfp4", "precision.fp4", "nvfp4"),
        (f"{FLEX} --moe-flex-dispatcher-backend hybridep", "experts.dispatcher", "hybridep"),
        (
            f"{FLEX} --moe-flex-dispatcher-backend hybridep --moe-flex-dispatcher-num-sms 32",
            "experts.hybridep_sms",
            32,
        ),
        (
            "--fine-grained-activation-offloading --offload-modules core_attn",
            "offload.modules",
            ("core_attn",),
        ),
        ("--offload-modules core_attn", "offload.modules", ()),
        (FSDP, "data_parallel.prefetch", 500_000_000),
        (f"{FSDP} --suggested-communication-unit-size 2000", "data_parallel.prefetch", 1000),
        (f"{FSDP} --fsdp-double-buffer", "data_parallel.prefetch", None),
    ],
)
def test_graphs_formats_dispatchers_and_offload_are_read_and_written_back(flags, key, value):
    job = read(flags)
    for each in (job, workload_from_args(workload_to_args(job))):
        assert value_at(each.model_dump(), key) == value
