import json

import pytest

from clustersim import InputError, load_workload
from clustersim.formats.loading import overridden_workload

TOTAL, MICRO, STEPS = "train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"
AUTO = {TOTAL: "auto", MICRO: "auto", STEPS: "auto", "bf16": {"enabled": "auto"}, "fp16": {"enabled": "auto"}}
JOB = """
model: {layers: 2, hidden: 256, heads: 4, vocab: 1024}
batch: {sequence: 128, micro: 2, total: 64}
parallel: {tensor: 2}
data_parallel: {zero: 1, overlap_grad_reduce: true, overlap_param_gather: true, buckets: 4}
recompute: {mode: full}
"""


@pytest.fixture
def load(write):
    def load(config, overrides=None, gpus=None):
        files = [write("job.yaml", JOB), write("ds.json", json.dumps(config))]
        return overridden_workload(files, overrides or {}, gpus=gpus)

    return load


def test_auto_takes_the_workloads_value_and_set_comes_last(load):
    job = load(AUTO | {"zero_optimization": {"stage": 3}})
    assert (job.batch.micro, job.batch.total, job.recompute.mode) == (2, 64, "full")
    assert (job.precision.gradients, job.data_parallel.zero, job.data_parallel.buckets) == ("bf16", 3, None)
    job = load(AUTO, {"precision.dtype": "fp16", "data_parallel.zero": 2})
    assert (job.precision.gradients, job.data_parallel.zero) == ("fp16", 2)


@pytest.mark.parametrize(
    ("sizes", "micro", "total"),
    [
        ({MICRO: 4, STEPS: 3}, 4, 96),
        ({TOTAL: 96, STEPS: 3}, 4, 96),
        ({TOTAL: 96, MICRO: 3}, 3, 96),
        ({MICRO: 4}, 4, 32),
        ({TOTAL: 32}, 4, 32),
        ({TOTAL: "auto", MICRO: "auto", STEPS: 5}, 2, 80),
        ({TOTAL: "auto", MICRO: 1, STEPS: "auto"}, 1, 64),
    ],
)
def test_two_sizes_and_eight_replicas_give_the_third(sizes, micro, total, load):
    batch = load(sizes, gpus=16).batch
    assert (batch.micro, batch.total) == (micro, total)


def test_three_sizes_give_the_gpus(load):
    sizes = {TOTAL: 96, MICRO: 4, STEPS: 3}
    assert load(sizes).cluster.gpus == 16
    assert any("for 16 GPUs" in warning for warning in load(sizes, gpus=8).warnings)


@pytest.mark.parametrize(
    ("zero", "overlaps"),
    [
        ({"stage": 2}, (False, False)),
        ({"stage": 2, "overlap_comm": True}, (True, False)),
        ({"stage": 3}, (True, True)),
        ({"stage": 3, "overlap_comm": False}, (False, False)),
    ],
)
def test_only_stage_3_overlaps_by_default(zero, overlaps, load):
    data = load(AUTO | {"zero_optimization": zero}).data_parallel
    assert (data.overlap_grad_reduce, data.overlap_param_gather) == overlaps


def test_what_is_not_modelled_is_named(load):
    zero = {"stage": 3, "zero_hpz_partition_size": 8, "zero_quantized_weights": False}
    zero |= {"offload_param": {"device": "cpu"}, "offload_optimizer": {"device": "nvme", "ratio": 0.5}}
    job = load(AUTO | {"zero_optimization": zero, "optimizer": {"type": "Lamb"}, "steps_per_print": 5})
    said = " ".join(job.warnings)
    assert all(key in said for key in ("zero_hpz_partition_size", "offload_param", "nvme", "optimizer.type"))
    assert not any(key in said for key in ("quantized", "steps_per_print"))
    assert job.offload.optimizer == 0.5


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({MICRO: 4, STEPS: 3}, STEPS),
        ({TOTAL: 10, MICRO: 4, STEPS: 3}, TOTAL),
        (AUTO | {"zero_optimization": {"stage": 4}}, "zero_optimization.stage"),
        (AUTO | {"bf16": {"enabled": True}, "fp16": {"enabled": True}}, "bf16.enabled, fp16.enabled"),
    ],
)
def test_bad_input_names_its_key(config, key, load):
    with pytest.raises(InputError) as refusal:
        load(config)
    assert (refusal.value.key, refusal.value.source[-7:]) == (key, "ds.json")


def test_it_is_no_workload_by_itself(write):
    with pytest.raises(InputError, match="goes after a workload"):
        load_workload(write("ds.json", json.dumps(AUTO)))
