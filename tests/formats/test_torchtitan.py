"""torchtitan's TOML and flags, read and written."""

import tomllib

import pytest

from clustersim import InputError, advise, convert, load_topology, load_workload, search, simulate
from clustersim.formats.loading import overridden_workload
from clustersim.formats.torchtitan.config import flavors
from clustersim.formats.torchtitan.writer import workload_to_toml
from clustersim.model.transformer import Transformer
from clustersim.spec.stages import split_layers

JOB = """
[model]
name = "llama3"
flavor = "8B"

[training]
local_batch_size = 4
seq_len = 8_192
steps = 10

[parallelism]
tensor_parallel_degree = 2
"""
FLOAT8 = "--compile.enable --model.converters quantize.linear.float8"
PIPELINE = "--parallelism.pipeline_parallel_degree 2"
MOE = "--model.name deepseek_v3 --model.flavor 16B --parallelism.expert_parallel_degree 4"


@pytest.fixture
def read(tmp_path):
    def read(flags="", gpus=16, **overrides):
        (tmp_path / "job.toml").write_text(JOB)
        (tmp_path / "run.sh").write_text(f"CONFIG_FILE=./job.toml ./run_train.sh \\\n  {flags}\n")
        changes = {key.replace("__", "."): value for key, value in overrides.items()}
        return overridden_workload(tmp_path / "run.sh", changes, gpus=gpus)

    return read


def test_what_a_file_leaves_out_is_torchtitans_default(read):
    job = read()
    assert (job.batch.micro, job.batch.sequence, job.batch.total) == (4, 8192, None)
    assert job.uses_fsdp2 and job.sequence_parallel and not job.is_compiled and job.warnings == ()
    assert (job.recompute.mode, job.recompute.method, job.recompute.layers) == ("full", "interval", 2)


@pytest.mark.parametrize(
    ("name", "size", "billions"),  # from the models' cards
    [
        ("llama3", "8B", 8.03),
        ("llama3", "70B", 70.6),
        ("llama3", "405B", 405.9),
        ("deepseek_v3", "16B", 15.7),
        ("deepseek_v3", "236B", 236),
        ("deepseek_v3", "671B", 671),
        ("qwen3", "0.6B", 0.596),
        ("qwen3", "32B", 32.8),
        ("qwen3", "235B-A22B", 235),
        ("llama4", "17bx128e", 400),
        ("gpt_oss", "120b", 116.8),
    ],
)
def test_a_flavor_has_its_published_size(read, name, size, billions):
    job = read(f"--model.name {name} --model.flavor {size} --parallelism.tensor_parallel_degree 1")
    assert Transformer(job).count_parameters()[0] / 1e9 == pytest.approx(billions, rel=0.003)


def test_every_flavor_is_written_as_one_that_reads_the_same(read, tmp_path):
    for name, sizes in flavors().items():
        for size in list(sizes)[::2]:
            job = read(f"--model.name={name} --model.flavor={size} --parallelism.tensor-parallel-degree=1")
            (tmp_path / "out.toml").write_text(convert(job, "torchtitan").text)
            assert load_workload(tmp_path / "out.toml").model == job.model


def test_flags_change_a_toml_in_any_of_their_spellings(read, tmp_path):
    expected = read("--compile.enable --training.seq_len 4096").model_dump(exclude={"name"})
    (tmp_path / "more.args").write_text("# faster\r\n--compile.enable\r\n--training.seq-len=4096\r\n")
    files = [tmp_path / "job.toml", tmp_path / "more.args"]
    assert overridden_workload(files, {}, gpus=16).model_dump(exclude={"name"}) == expected
    assert not read("--compile.enable --compile.no-enable").is_compiled


def test_a_pipeline_cuts_the_local_batch_and_gives_early_stages_the_spare_layers(read):
    job = read(f"{PIPELINE} --parallelism.pipeline_parallel_schedule interleaved1f1b")
    # 32 layers and two ends are 34 = 9 + 9 + 8 + 8. Four replicas take four sequences each.
    assert [len(stage.layers) for stage in split_layers(job)] == [8, 9, 8, 7]
    assert (job.batch.micro, job.batch.total) == (1, 16)
    assert read(parallel__pipeline=2).batch.total == 16


def test_without_shards_it_is_ddp_or_fp32(read):
    ddp = read("--parallelism.tensor_parallel_degree 1 --parallelism.data_parallel_replicate_degree 16")
    assert (ddp.data_parallel.zero, ddp.precision.dtype) == (0, "bf16")
    alone = read(gpus=2)
    assert alone.precision.dtype == "fp32" and "in fp32" in alone.warnings[0]


def test_a_float8_table_acts_only_through_a_converter(read):
    assert read("--quantize.linear.float8.enable_fsdp_float8_all_gather").precision.fp8 == "none"
    assert read(FLOAT8).precision.fp8_head
    assert not read(f"{FLOAT8} --quantize.linear.float8.filter_fqns output").precision.fp8_head


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--training.dtype bfloat16", "training.dtype"),
        ("--optimizer.implementation foreach", "optimizer.implementation"),
        ("--activation_checkpoint.mode memory_budget", "memory_budget"),
        ("--training.enable_cpu_offload", "enable_cpu_offload"),
        (f"{FLOAT8} --quantize.linear.float8.filter_fqns attention.wk,output", "attention.wk"),
        (f"{PIPELINE} --training.global_batch_size 32", "2 accumulation steps"),
        ("--parallelism.data_parallel_shard_degree 4", "does not make 16 GPUs"),
        ("--optimizer.novel 1", "optimizer.novel"),
    ],
)
def test_a_key_that_is_not_modelled_is_named(read, flags, named):
    assert named in " ".join(read(flags).warnings)


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        ("--model.flavor 9B", "model.flavor"),
        ("--training.batch_size 2", "training.batch_size"),
        ("--training.seq_len $LENGTH", "training.seq_len"),
        ("--parallelism.enable_async_tensor_parallel", "parallelism.enable_async_tensor_parallel"),
        ("--activation_checkpoint.selective_ac_option ops", "activation_checkpoint.selective_ac_option"),
        ("--job.config_file absent.toml", "job.config_file"),
        (f"{PIPELINE} --parallelism.pipeline_parallel_schedule LoopedBFS", "schedule"),
        (f"{PIPELINE} --parallelism.pipeline_parallel_layers_per_stage 4", "layers_per_stage"),
    ],
)
def test_bad_input_is_refused_by_its_key(read, flags, key):
    with pytest.raises(InputError) as refusal:
        read(flags)
    assert refusal.value.key.endswith(key)


@pytest.mark.parametrize(
    "flags",
    [
        "--job.description '\"quoted\" \\ é' --training.global_batch_size 64",
        "--parallelism.data_parallel_replicate_degree 2 --parallelism.fsdp_reshard_after_forward never",
        "--parallelism.tensor_parallel_degree 1 --parallelism.data_parallel_replicate_degree 16",
        "--parallelism.context_parallel_degree 2 --parallelism.context_parallel_rotate_method alltoall",
        "--parallelism.disable_loss_parallel --activation_checkpoint.early_stop",
        "--compile.enable --parallelism.enable_async_tensor_parallel --activation_checkpoint.mode full",
        f"{FLOAT8} --quantize.linear.float8.recipe_name rowwise --activation_checkpoint.mode none",
        f"{PIPELINE} --parallelism.pipeline_parallel_schedule Interleaved1F1B "
        "--parallelism.pipeline_parallel_layers_per_stage 6 --training.local_batch_size 8",
        f"{MOE} --activation_checkpoint.selective_ac_option op",
        f"{MOE} --parallelism.expert_parallel_comm_backend deepep",
    ],
)
def test_what_is_written_reads_back_the_same(read, tmp_path, flags):
    job = read(flags)
    (tmp_path / "run.toml").write_text(convert(job, "torchtitan").text, encoding="utf-8")
    assert load_workload(tmp_path / "run.toml") == job


def test_any_split_is_written_as_lists_of_modules(read):
    written = tomllib.loads(convert(read(PIPELINE, pipeline__layout="Et*3|t*29L"), "torchtitan").text)
    parts = written["parallelism"]["module_fqns_per_model_part"]
    assert parts[0] == ["tok_embeddings", "layers.0", "layers.1", "layers.2"] and len(parts[1]) == 31


def test_a_lost_setting_is_refused_in_its_own_job_and_named_in_anothers(read):
    with pytest.raises(InputError, match=r"offload\.activation_layers"):
        convert(read(offload__activation_layers=1), "torchtitan")
    with pytest.raises(InputError, match=r"model\.layers"):
        convert("llama3-8b", "torchtitan", {"model.layers": 4})
    with pytest.raises(InputError, match=r"framework\.name"):
        convert(read(), "megatron")
    assert "data_parallel.zero=3" in " ".join(convert("llama3-8b", "torchtitan").warnings)


def test_a_search_tries_only_what_torchtitan_runs(read):
    job = read("--model.flavor debugmodel --training.seq_len 512", gpus=4)
    only = {"batch.micro": 2, "parallel.pipeline": [1, 2], "pipeline.chunks": 1}
    found = search(job, load_topology("dgx-h100"), only=only, top=8, jobs=1)
    assert len(found.layouts) == 8 and len({each.workload.recompute for each in found.layouts}) > 1
    for each in found.layouts:
        assert each.workload.uses_fsdp2 and each.to_paste[0] == "torchtitan's TOML"


def test_advice_stays_within_torchtitan(read):
    job = read("--model.flavor debugmodel --training.seq_len 512", gpus=4)
    suggestions = advise(simulate(job, load_topology("dgx-h100")), jobs=1).suggestions
    assert suggestions and not any(
        "zero" in each.set_args or "fusion" in each.set_args for each in suggestions
    )


OSS = "--model.name gpt_oss --model.flavor debugmodel"


@pytest.mark.parametrize(
    ("flags", "changes", "cause"),
    [
        (f"--model.name qwen3 --model.flavor 0.6B {PIPELINE}", {}, "qwen3 0.6B has no pipeline parallelism"),
        (f"{OSS} --parallelism.context_parallel_degree 2", {}, "debugmodel has no context parallelism"),
        (f"{MOE} --parallelism.context_parallel_degree 2", {}, "16B has no context parallelism"),
        ("", {"data_parallel__zero": 2}, "torchtitan has FSDP2"),
        ("", {"parallel__context": 2, "parallel__context_exchange": "all_to_all"}, "has no all_to_all"),
    ],
)
def test_what_torchtitan_would_not_start_runs_with_a_warning_and_is_never_written(
    read, flags, changes, cause
):
    job = read(flags, **changes)
    assert cause in " ".join(simulate(job, load_topology("dgx-h100")).warnings)
    with pytest.raises(InputError, match=cause):
        workload_to_toml(job)


def test_biased_experts_are_split_and_the_model_stays_the_same(read):
    whole, split = read(f"{OSS} --parallelism.tensor_parallel_degree 1"), read(OSS)
    assert split.expert_tensor == 2
    assert Transformer(split).count_parameters() == Transformer(whole).count_parameters()


def test_blocks_that_torchtitan_never_compiles_gain_nothing(read):
    job = read(f"{OSS} --compile.enable --parallelism.enable_async_tensor_parallel")
    assert not job.is_compiled and not job.overlap.tensor and job.fusion.cross_entropy == "native"
    assert "never compiles" in " ".join(job.warnings)


def test_masks_and_lengths_each_ask_for_the_other(read):
    assert "give batch.lengths" in " ".join(read("--model.flavor 8B_varlen").warnings)
    assert "has no masks" in " ".join(read(batch__lengths=[300, 3000]).warnings)
    assert read("--model.flavor 8B_varlen", batch__lengths=[300, 3000]).warnings == ()


def test_a_flavor_is_found_however_its_layers_are_spelt(read):
    job = read("--model.name llama4 --model.flavor 17bx16e_irope", model__rope_layers="[1,1,1,0]*12")
    assert "17bx16e_irope" in workload_to_toml(job).text


@pytest.mark.parametrize("flags", ["", "--compile.enable"])
def test_a_model_without_rotations_is_not_warned_of_their_fusion(read, flags):
    assert simulate(read(flags, model__positions="none"), load_topology("dgx-h100")).warnings == ()
