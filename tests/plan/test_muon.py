"""Muon on one layer of width H, whose matrices are QKV (3 H x H), a projection (H x H) and two of 4 H x H."""

import pytest

from clustersim import InputError, Workload, load_topology, simulate
from clustersim.formats import workload_from_args, workload_to_args
from clustersim.formats.settings import with_keys
from clustersim.hardware.kernels import issue_seconds
from clustersim.ops.kernels import Gemm
from clustersim.ops.steps import flatten
from clustersim.plan.plan import make_plan
from clustersim.spec.campaign import Checkpoint
from clustersim.spec.job import Job
from clustersim.studies.campaign.checkpoints import size_checkpoints

H = 512
MATRICES, OTHERS = 12 * H * H, 2 * 256 * H + 3 * H  # the embedding, the head and three norms
SMALL = {
    "model": {"layers": 1, "hidden": H, "heads": 4, "vocab": 256, "activation": "gelu", "ffn_hidden": 4 * H},
    "batch": {"sequence": 256},
    "optimizer": {"kind": "muon"},
}
PADDED = {"data_parallel.zero": 1}
COMPACT = PADDED | {"optimizer.muon_layout": "compact"}
MOE = {"model.moe": {"experts": 4, "ffn_hidden": 2 * H}, "parallel.expert": 2}


def job(changes=None):
    return Workload.from_dict(with_keys(SMALL, changes or {}))


def program(changes=None, gpus=1):
    return make_plan(Job(job(changes), gpus)).programs.at(0)


def flops(ran):
    return sum(step.flops for step in flatten(ran.tasks[-1].steps) if isinstance(step, Gemm))


def iterated(*shapes, steps=5):
    return steps * sum(4 * x * x * y + 2 * x**3 for x, y in shapes)


def held(ran, kind):
    return sum(each.bytes for each in ran.resident if each.kind == kind)


def sent(ran, name, kind):
    return sum(c.bytes * count for c, count in ran.collectives.items() if (c.name, c.kind) == (name, kind))


def test_matrices_keep_8_bytes_and_the_rest_12_on_the_gpu_and_in_a_checkpoint():
    assert held(program(gpus=2), "optimizer") == 8 * MATRICES + 12 * OTHERS
    saved = size_checkpoints(
        Job(job(PADDED | {"parallel.tensor": 2}), 4), load_topology("dgx-h100"), 1, Checkpoint()
    )
    assert saved.size == 10 * MATRICES + 14 * OTHERS


def test_qkv_is_cut_in_three_and_each_expert_counts_alone():
    assert flops(program()) == iterated(*[(H, H)] * 4, *[(H, 4 * H)] * 2)
    grouped = program(MOE | {"model.kv_heads": 1, "optimizer.muon_steps": 3}, 2)
    assert flops(grouped) == iterated(*[(H, H), (H // 4, H)] * 2, (4, H), *[(H, 2 * H)] * 4, steps=3)


@pytest.mark.parametrize(
    ("mode", "shapes", "gathered", "summed"),
    [
        ("blockwise", [(H // 2, H)] * 4 + [(H, 2 * H)] * 2, 0, 0),
        ("duplicated", [(H, H)] * 4 + [(H, 4 * H)] * 2, 4 * MATRICES, 0),
        ("distributed", [(H, H // 2)] * 4 + [(H, 2 * H)] * 2, 0, 6 * 5 * 2 * H * H),
    ],
)
def test_tensor_modes(mode, shapes, gathered, summed):
    ran = program({"parallel.tensor": 2, "optimizer.muon_tensor_mode": mode}, 2)
    assert flops(ran) == iterated(*shapes)
    assert (sent(ran, "momentum", "all_gather"), sent(ran, "Gram matrix", "all_reduce")) == (gathered, summed)


def test_its_gemms_cost_the_host_a_launch_and_no_library_call():
    host = load_topology("dgx-h100").node.host
    gemms = [step for step in flatten(program().tasks[-1].steps) if isinstance(step, Gemm)]
    assert sum(sum(issue_seconds(host, each)) for each in gemms) == pytest.approx(6 * 3 * 5 * host.launch)


def test_padded_shards_are_as_large_as_the_fullest():
    """Four owners get 4, 4, 3 and 1 H x H, which are padded to 16."""
    ran = program(PADDED, 4)
    assert flops(ran) == iterated((H, 4 * H))
    assert held(ran, "optimizer") == 8 * 4 * H * H + 12 * OTHERS // 4
    buffer = 16 * H * H + OTHERS
    assert held(ran, "gradients") == sent(ran, "gradients", "reduce_scatter") == 4 * buffer
    assert held(ran, "weights") == sent(ran, "weights", "all_gather") == 2 * buffer


def test_much_padding_is_named():
    assert [any("padding" in w for w in simulate(job(PADDED), gpus=n).warnings) for n in (4, 8)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(("gpus", "buckets"), [(2, 3), (16, 1)])
def test_a_bucket_grows_with_its_owners(gpus, buckets):
    """Two owners close a bucket at 1.8 times its largest matrix: 4 + 4, then 3 + 1 + 4, then 4 + 3 + 1."""
    overlapped = {"data_parallel.overlap_grad_reduce": True, "data_parallel.bucket_size": H * H}
    ran = program(PADDED | overlapped | {"model.layers": 2}, gpus)
    large = [
        n for each, n in ran.collectives.items() if each.kind == "reduce_scatter" and each.bytes > 16 * H * H
    ]
    assert sum(large) == buckets


def test_the_compact_layout_all_reduces_and_deals_back_and_forth():
    """By size: 3 norms, embedding, head, 1, 3, 4 and 4 H x H. Rank 0 of 2 gets places 0, 3, 4, 7 and 8."""
    ran = program(COMPACT, 2)
    assert flops(ran) == iterated(*[(H, 4 * H)] * 2)
    assert held(ran, "optimizer") == 8 * 8 * H * H + 12 * (H + 2 * 256 * H)
    assert sent(ran, "gradients", "all_reduce") == 4 * (MATRICES + OTHERS)
    assert sent(ran, "weights", "all_gather") == 2 * (MATRICES + OTHERS)
    assert sent(ran, "gradients", "reduce_scatter") == 0


@pytest.mark.parametrize("layout", [PADDED, COMPACT])
def test_folded_unfolded_and_compiled_runs_agree(layout):
    split = {"parallel.tensor": 2, "parallel.sequence": True, "optimizer.muon_tensor_mode": "distributed"}
    overlaps = {"data_parallel.overlap_grad_reduce": True, "data_parallel.overlap_param_gather": True}
    options = [{"engine": "simpy"}, {"engine": "simpy", "fold": False}, {"engine": "compiled"}]
    built = job(layout | MOE | split | overlaps)
    first, *others = (simulate(built, gpus=8, **each).step_time_s for each in options)
    assert others == pytest.approx([first] * 2, rel=1e-9)


@pytest.mark.parametrize(
    "changes",
    [
        {"data_parallel.zero": 3},
        {"precision.dtype": "fp16"},
        {"offload.optimizer": 1},
        {"optimizer.muon_layout": "compact"},
        {"optimizer.precision_aware": True} | PADDED,
        {"data_parallel.optimizer_instances": 2} | PADDED,
        {"optimizer.muon_steps": 3, "optimizer.kind": "adam"},
    ],
)
def test_what_muon_cannot_do_is_refused(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        job(changes)


@pytest.mark.parametrize(
    ("changes", "version", "flags"),
    [
        ({"optimizer.muon_steps": 6}, None, "--optimizer muon --muon-num-ns-steps 6"),
        (PADDED, None, "--use-distributed-optimizer"),
        (COMPACT, "0.17", "--optimizer dist_muon"),
        (COMPACT, "0.19", "--no-use-layer-wise-param-layout"),
        (COMPACT, "0.21", "--layer-wise-param-layout compact"),
        ({"parallel.tensor": 2}, "0.20", "--muon-tp-mode blockwise"),
    ],
)
def test_flags_are_written_for_the_release_and_read_back(changes, version, flags):
    built = job(changes | {"framework.version": version})
    text = workload_to_args(built)
    read = workload_from_args(text, {"framework.version": version})
    assert flags in text and (read.optimizer, read.data_parallel) == (built.optimizer, built.data_parallel)
    assert ("--use-distributed-optimizer" in text) == (built.data_parallel.zero and version != "0.17")


@pytest.mark.parametrize(("changes", "version"), [({}, "0.15"), (PADDED, "0.17")])
def test_a_release_without_the_feature_is_refused(changes, version):
    with pytest.raises(InputError, match="Muon"):
        workload_to_args(job(changes | {"framework.version": version}))


@pytest.mark.parametrize(
    ("version", "mode", "layout"),
    [("0.17", "blockwise", "compact"), ("0.19", "blockwise", "padded"), ("0.20", "duplicated", "padded")],
)
def test_defaults_follow_the_release(version, mode, layout):
    text = workload_to_args(job({"parallel.tensor": 2, "optimizer.kind": "adam"})) + " --optimizer dist_muon"
    read = workload_from_args(text, {"framework.version": version})
    assert (read.data_parallel.zero, read.optimizer.muon_tensor_mode) == (1, mode)
    assert read.optimizer.muon_layout == layout
