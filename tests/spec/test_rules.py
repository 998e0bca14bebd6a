import re

import pytest

from clustersim.spec.errors import InputError, UnusedSettingError
from clustersim.spec.job import Job, fewest_gpus

MOE = {"model.moe.experts": 8, "parallel.expert": 4}


@pytest.mark.parametrize(
    ("key", "value", "needs"),
    [
        ("model.window_layers", 2, {"model.sliding_window": 128}),
        ("parallel.expert", 2, {"model.moe.experts": 8}),
        ("pipeline.group_size", 4, {"parallel.pipeline": 2, "pipeline.chunks": 2}),
        ("data_parallel.bucket_size", 1000, {"data_parallel.overlap_grad_reduce": True}),
        ("precision.fp8_params", True, {"precision.fp8": "delayed", "data_parallel.zero": 1}),
        (
            "optimizer.first_moment_dtype",
            "bf16",
            {"optimizer.precision_aware": True, "data_parallel.zero": 1},
        ),
        ("recompute.layers", 2, {"recompute.mode": "full"}),
        ("recompute.modules", ["mlp"], {"recompute.mode": "selective"}),
        ("overlap.tensor", True, {"parallel.tensor": 2, "parallel.sequence": True}),
        ("overlap.experts", True, MOE),
        ("experts.pad_to_capacity", True, MOE | {"experts.capacity_factor": 1}),
        ("routing.imbalance", 1.5, MOE),
    ],
)
def test_a_setting_is_refused_until_it_would_do_something(key, value, needs, workload):
    with pytest.raises(UnusedSettingError) as refusal:
        workload({key: value})
    assert refusal.value.key == key
    workload(needs | {key: value})


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"model.max_positions": 2048}, "batch.sequence"),
        ({"parallel.context": 2, "fusion.attention": "unfused"}, "fusion.attention"),
        ({"parallel.context": 2, "model.sliding_window": 128}, "parallel.context_exchange"),
        ({"pipeline.chunks": 2}, "pipeline.chunks"),
        (
            {"parallel.pipeline": 2, "pipeline.schedule": "zb_h1", "pipeline.overlap": False},
            "pipeline.overlap",
        ),
        ({"precision.gradients": "fp16"}, "precision.gradients"),
        ({"recompute.mode": "selective", "recompute.modules": "mla_up_proj"}, "recompute.modules"),
        (MOE | {"parallel.tensor": 2}, "parallel.sequence"),
        (MOE | {"routing.imbalance": 5}, "routing.imbalance"),
        (MOE | {"routing.counts": [[1, 2]]}, "routing.counts"),
    ],
)
def test_an_illegal_combination_names_a_key_to_change(changes, key, workload):
    with pytest.raises(InputError) as refusal:
        workload(changes)
    assert refusal.value.key == key


def test_a_job_derives_its_sizes(workload):
    layout = {"tensor": 2, "sequence": True, "pipeline": 3, "expert": 8, "expert_tensor": 1}
    job = Job(workload({"model.moe.experts": 8, "parallel": layout, "batch": {"micro": 2, "total": 64}}), 48)
    assert (job.replicas, job.expert_replicas, job.microbatches) == (8, 2, 4)
    assert fewest_gpus(job.workload) == 24


TP4 = {"parallel.tensor": 4, "parallel.sequence": True}
PP4 = {"parallel.pipeline": 4}


@pytest.mark.parametrize(
    ("key", "others"),
    [
        ("model.heads", TP4 | {"model.kv_heads": 4}),
        ("model.kv_heads", TP4),
        ("parallel.tensor", {"model.ffn_hidden": 8192}),
        ("parallel.tensor", MOE | {"parallel.sequence": True, "model.moe.shared_ffn_hidden": 1024}),
        ("parallel.context", {"parallel.context_exchange": "all_to_all", "model.kv_heads": 4}),
        ("parallel.expert", {"model.moe.experts": 12}),
        ("parallel.expert_tensor", {"model.moe.experts": 12}),
        ("parallel.pipeline", {}),
        ("parallel.pipeline", {"pipeline.chunks": 2}),
        ("parallel.pipeline", {"pipeline.schedule": "zbv"}),
        ("parallel.pipeline", {"pipeline.schedule": "dualpipe"}),
        ("parallel.pipeline", {"pipeline.schedule": "dualpipe", "model.layers": 30}),
        ("pipeline.chunks", PP4),
        ("pipeline.chunks", PP4 | {"pipeline.schedule": "interleaved", "model.layers": 20}),
        ("pipeline.chunks", PP4 | {"pipeline.first_rank_layers": 4, "model.layers": 22}),
        ("pipeline.first_rank_layers", PP4),
        ("pipeline.last_rank_layers", PP4 | {"pipeline.first_rank_layers": 5}),
        ("batch.sequence", TP4 | {"parallel.context": 3}),
        ("batch.total", {"batch.micro": 2, "gpus": 3}),
        ("gpus", TP4 | {"batch.total": 8}),
        ("gpus", MOE | {"batch.total": 20}),
        ("data_parallel.optimizer_instances", {"data_parallel.zero": 1, "gpus": 12}),
    ],
)
def test_every_suggested_value_works(key, others, workload):
    def build(value):
        changes = others | {key: value}
        gpus = changes.pop("gpus", None)
        built = workload(changes)
        Job(built, gpus or fewest_gpus(built))

    suggestions = set()
    for value in range(1, 40):
        try:
            build(value)
        except InputError as error:
            if error.key == key and (found := re.search(r"try (\d+)(?: or (\d+))?", error.problem)):
                suggestions |= {int(number) for number in found.groups() if number}
    assert suggestions
    for value in suggestions:
        build(value)


@pytest.mark.parametrize("mtp_layers", [0, 1])
@pytest.mark.parametrize(("ranks", "chunks"), [(5, 1), (4, 4), (7, 2), (32, 1)])
def test_the_suggested_layout_works(ranks, chunks, mtp_layers, workload):
    changes = {"parallel.pipeline": ranks, "pipeline.chunks": chunks, "model.mtp_layers": mtp_layers}
    with pytest.raises(InputError) as refusal:
        workload(changes)
    workload(changes | {"pipeline.layout": refusal.value.problem.split("'")[1]})
