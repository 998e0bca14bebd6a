"""torchtitan's behaviours, against counts made by hand from its source and PyTorch's."""

from collections import Counter

import pytest

from clustersim import Workload, load_topology, simulate
from clustersim.formats import workload_from_args, workload_to_args
from clustersim.formats.settings import with_keys
from clustersim.ops.kernels import Attention, Gemm
from clustersim.ops.steps import Start, flatten
from clustersim.plan.plan import make_plan
from clustersim.spec.job import Job

HIDDEN, FFN, VOCAB, TOKENS, KEYS = 256, 512, 1024, 128, 64
BLOCK = HIDDEN * (2 * HIDDEN + 2 * KEYS + 3 * FFN) + 2 * HIDDEN
EMBEDDING, HEAD = VOCAB * HIDDEN, VOCAB * HIDDEN + HIDDEN
WHOLE = EMBEDDING + 4 * BLOCK + HEAD
JOB = {
    "model": {"layers": 4, "hidden": HIDDEN, "heads": 8, "kv_heads": 2, "ffn_hidden": FFN, "vocab": VOCAB},
    "batch": {"sequence": TOKENS},
    "parallel": {"sequence": True},
    "data_parallel": {"zero": 3},
    "fusion": {"grad_accumulation": False, "activation": False},
    "framework": {"name": "torchtitan", "nan_check": False},
}
BY_OPERATION = {"recompute.mode": "selective", "recompute.modules": ["ops"]}
COMPILED = {"fusion.activation": True}
TP = {"parallel.tensor": 2}
MOE = {"model.moe": {"experts": 4, "ffn_hidden": 128, "shared_ffn_hidden": 128}, "parallel.expert": 2}


def job(changes):
    return Workload.from_dict(with_keys(JOB, changes))


def plan(changes, gpus=4):
    return make_plan(Job(job(changes), gpus))


def steps(changes, gpus=4):
    return [step for task in plan(changes, gpus).programs.at(0).tasks for step in flatten(task.steps)]


def moved(changes, axis="data"):
    sizes = Counter()
    for each in (step.collective for step in steps(changes) if isinstance(step, Start)):
        sizes[each.kind] += each.bytes * (each.axis == axis and each.bytes > 4)
    return +sizes


def repeated(changes):
    kernels = (step for step in steps(changes) if isinstance(step, Gemm | Attention) and step.recomputed)
    return Counter(step.name.removesuffix(" (recompute)") for step in kernels)


def test_a_parameter_takes_sixteen_bytes_over_the_shards():
    resident = Counter()
    for tensor in plan({}).programs.at(0).resident:
        resident[tensor.kind] += tensor.bytes
    assert [resident[kind] for kind in ("weights", "gradients", "optimizer")] == [WHOLE, WHOLE, 2 * WHOLE]


@pytest.mark.parametrize(("policy", "again"), [("default", WHOLE - HEAD), ("always", WHOLE), ("never", 0)])
def test_weights_are_gathered_in_bf16_and_gradients_scattered_in_fp32_in_every_accumulation_step(
    policy, again
):
    sizes = moved({"data_parallel.reshard_after_forward": policy, "batch.total": 12})
    assert sizes == {"all_gather": 3 * 2 * (WHOLE + again), "reduce_scatter": 3 * 4 * WHOLE}


def test_hsdp_all_reduces_each_shard():
    assert moved({"data_parallel.optimizer_instances": 2})["all_reduce"] == 4 * WHOLE / 2


def test_a_pipeline_gathers_and_reduces_once():
    first = EMBEDDING + 2 * BLOCK
    assert moved({"parallel.pipeline": 2, "batch.total": 8}) == {
        "all_gather": 2 * first,
        "reduce_scatter": 4 * first,
    }


def test_float8_gathers_a_byte_for_each_weight_of_a_linear_layer():
    changes = {"precision.fp8": "tensorwise", "precision.fp8_params": True}
    sizes = moved(changes | {"data_parallel.reshard_after_forward": "never"})
    assert sizes["all_gather"] == 2 * WHOLE - 4 * (BLOCK - 2 * HIDDEN)


def test_checkpointing_by_operation_repeats_every_second_product():
    assert repeated(BY_OPERATION) == {"K": 4, "attention projection": 4, "fc1 up": 4}
    assert repeated(BY_OPERATION | TP | COMPILED) == {"K": 4, "fc1 up": 4}


def test_it_saves_the_input_attention_and_the_other_products():
    def saved(changes):
        built = plan(BY_OPERATION | changes)
        return built.transformer.layers(built.job.stages[0])[0].saved_bytes

    # The input, Q, V, attention with its fp32 statistics, and the gate. Uncompiled, also the unread last one.
    kept = TOKENS * (2 * (HIDDEN + HIDDEN + KEYS + HIDDEN + FFN) + 4 * 8)
    assert (saved(COMPILED), saved({})) == (kept, kept + 2 * TOKENS * HIDDEN)


def test_every_nth_block_is_checkpointed_and_stopping_early_spares_its_last_product():
    third = {"recompute.mode": "full", "recompute.method": "interval", "recompute.layers": 3}
    names = ("Q", "K", "V", "attention", "attention projection", "fc1 gate", "fc1 up")
    assert repeated(third) == dict.fromkeys((*names, "fc2"), 1)
    assert (
        repeated(third | COMPILED)
        == repeated(third | {"recompute.early_stop": True})
        == dict.fromkeys(names, 1)
    )


def test_tensor_parallelism_gathers_no_input_again_and_gathers_logits_without_loss_parallel():
    # Each of eight sublayers gathers once forward and once backward; the head and the embedding once each.
    gathered = 18 * 2 * TOKENS * HIDDEN
    assert moved(TP, "tensor")["all_gather"] == gathered
    assert moved(TP | {"parallel.loss": False}, "tensor")["all_gather"] == gathered + 2 * TOKENS * VOCAB


def test_megatrons_flag_for_fsdp2_is_read_and_written():
    args = workload_to_args(job({"framework.name": "megatron", "data_parallel.fsdp2": True}))
    assert "--use-torch-fsdp2" in args and workload_from_args(args).uses_fsdp2


@pytest.mark.parametrize(
    "changes",
    [
        BY_OPERATION | TP | COMPILED | {"overlap.tensor": True, "precision.fp8": "rowwise", "batch.micro": 2},
        BY_OPERATION | MOE | {"data_parallel.optimizer_instances": 2, "batch.total": 16},
        TP | {"parallel.pipeline": 2, "pipeline.chunks": 2, "batch.total": 4, "recompute.mode": "full"},
    ],
)
def test_folded_unfolded_and_compiled_runs_agree(changes):
    def step_time(**options):
        return simulate(job(changes), load_topology("dgx-h100"), gpus=8, **options).step_time_s

    folded = pytest.approx(step_time(engine="simpy"), rel=1e-9)
    assert step_time(engine="simpy", fold=False) == folded and step_time(engine="compiled") == folded
