import pytest
from pytest import approx

from tests.jobs import layer, operations, run

GIB = 2**30
LAYER = 218_112_000  # parameters of a Llama 3 8B layer
ENDS = 2 * 128256 * 4096 + 4096


def memory(result, stage=0):
    return {kind: gib * GIB for kind, gib in result.stages[stage].memory_gib.items()}


@pytest.mark.parametrize(
    ("changes", "weights", "gradients", "optimizer"),
    [
        ({}, 2, 4, 12),
        ({"data_parallel__zero": 1}, 2, 4, 12 / 8),
        ({"data_parallel__zero": 1, "data_parallel__optimizer_instances": 2}, 2, 4, 12 / 4),
        ({"precision__dtype": "fp32"}, 4, 4, 8),
        ({"optimizer__kind": "sgd"}, 2, 4, 8),
        ({"offload__optimizer": 0.75}, 2, 4, 3),
        (
            {
                "data_parallel__zero": 1,
                "optimizer__precision_aware": True,
                "optimizer__first_moment_dtype": "bf16",
            },
            2,
            4,
            (2 + 2 + 4) / 8,
        ),
    ],
)
def test_bytes_per_parameter(changes, weights, gradients, optimizer):
    held, parameters = memory(run(gpus=8, **changes)), 2 * LAYER + ENDS
    assert [held[kind] / parameters for kind in ("weights", "gradients", "optimizer")] == approx(
        [weights, gradients, optimizer]
    )


def test_zero_2_shards_gradients_and_zero_3_weights_too():
    parameters = 32 * LAYER + ENDS
    second, third = (
        run(gpus=8, model__layers=32, data_parallel__zero=zero).stages[0].tensors_gib for zero in (2, 3)
    )
    assert (second["weights"], second["gradients"]) == approx(
        (2 * parameters / GIB, 4 * parameters / 8 / GIB)
    )
    assert third["weights"] == approx(2 * parameters / 8 / GIB)


def test_a_1f1b_rank_holds_a_microbatch_for_each_stage_from_it_to_the_end():
    result = run(gpus=4, model__layers=8, parallel__pipeline=4, batch__total=8)
    assert [memory(result, stage)["activations"] / layer().saved_bytes for stage in (1, 2)] == approx(
        [6, 4], abs=0.3
    )


@pytest.mark.parametrize(
    ("recompute", "inputs", "whole_layers"),
    [
        ({"method": "uniform", "layers": 1}, 8, 0),
        ({"layers": 3}, 3, 0),
        ({"method": "block", "layers": 5}, 5, 3),
    ],
)
def test_full_recompute_keeps_only_inputs(recompute, inputs, whole_layers):
    # A large vocabulary puts the peak in the loss, where nothing is being recomputed.
    def activations(**changes):
        return memory(run(model__layers=8, model__vocab=512_000, **changes))["activations"]

    kept = activations(recompute={"mode": "full", **recompute}) - activations() + 8 * layer().saved_bytes
    assert kept == approx(inputs * 2 * 4096 * 4096 + whole_layers * layer().saved_bytes)


def test_offload_frees_what_it_sends_to_the_host():
    plain = memory(run(model__layers=8))
    assert plain["activations"] - memory(run(model__layers=8, offload__activation_layers=3))[
        "activations"
    ] == approx(3 * layer().saved_bytes)
    assert plain["weights"] - memory(run(model__layers=8, offload__weight_layers=3))["weights"] == approx(
        3 * 2 * LAYER
    )


@pytest.mark.parametrize(("fusion", "bytes_per_logit"), [("none", 6), ("te", 2)])
def test_the_loss_peaks_at_its_bytes_per_logit(fusion, bytes_per_logit):
    tensors = (
        run(fusion__cross_entropy=fusion, batch__sequence=32768, model__hidden=256).stages[0].tensors_gib
    )
    logits = sum(size for name, size in tensors.items() if name.startswith(("head output", "softmax")))
    assert logits * GIB == bytes_per_logit * 32768 * 128256


def test_expert_weights_divide_by_expert_and_expert_tensor_parallelism():
    def expert_weights(**changes):
        dense = 2 * (2 * 41_984_000 + 2 * 32000 * 4096 + 4096)
        return memory(run("mixtral-8x7b", gpus=8, **changes))["weights"] - dense

    whole = 2 * 2 * 8 * 3 * 4096 * 14336
    assert expert_weights() == whole
    assert expert_weights(parallel__expert=4, parallel__expert_tensor=2) == whole / 8


def test_activations_grow_with_top_k():
    one, two, four = (
        layer("mixtral-8x7b", parallel__expert=8, model__moe__top_k=k).saved_bytes for k in (1, 2, 4)
    )
    assert (two - one, four - two) == (2 * 4096 * (4096 + 3 * 14336), 2 * (two - one))


def test_a_hot_expert_can_run_one_gpu_out_of_memory():
    job = {
        "gpus": 8,
        "model__layers": 1,
        "parallel__expert": 8,
        "batch__micro": 32,
        "fusion__cross_entropy": "te",
    }
    assert run("mixtral-8x7b", **job).fits
    assert not run("mixtral-8x7b", **job, routing__imbalance=3).fits


def test_the_verdict_allows_for_what_the_allocator_does_not_count():
    stage = run(gpus=8, parallel__tensor=2).stages[0]
    assert stage.overhead_gib["allocator_slack"] == approx(0.01 * stage.peak_allocated_gib)
    assert stage.required_gib == approx(1.01 * stage.peak_allocated_gib + 1 + 3 * 400 / 1024)


def test_under_zero_3_a_tied_head_needs_its_whole_weight_and_gradient_like_any_other():
    tied, untied = (
        run(gpus=8, data_parallel__zero=3, model__tied_embeddings=each).peak_allocated_gib
        for each in (True, False)
    )
    assert (untied - tied) * GIB == approx(18 * 128256 * 4096 / 8)


def test_under_zero_3_fp8_weights_are_cast_after_every_gather():
    result = run(gpus=8, data_parallel__zero=3, precision__fp8="delayed", batch__total=24)
    casts = [kernel for kernel in operations(result, "compute") if kernel.name == "FP8 weight cast"]
    assert [kernel.bytes for kernel in casts] == [4 * (LAYER - 2 * 4096)] * (2 * 2 * 3)


MATRICES = LAYER - 2 * 4096  # of a layer: what is quantised
MX, FP4 = 1 + 1 / 32, 1 / 2 + 1 / 16  # bytes of a value with its share of a scale
MXFP8_PARAMS = {"precision__fp8": "mxfp8", "precision__fp8_params": True}


@pytest.mark.parametrize(
    ("changes", "held", "gathered"),
    [
        ({"precision__fp8": "tensorwise"}, 2 + 1, 2),  # Blackwell needs no transpose
        ({"precision__fp8": "tensorwise", "precision__fp8_params": True}, 1, 1),
        ({"precision__fp8": "mxfp8"}, 2 + 2 * MX, 2),
        (MXFP8_PARAMS, 2 + 2 * MX, 2),
        (MXFP8_PARAMS | {"data_parallel__reuse_grad_buffer": True}, 2 * MX, 2),
        ({"precision__fp4": "nvfp4"}, 2 + 2 * FP4, 2),
        ({"precision__fp4": "nvfp4", "precision__fp4_params": True}, 2 * FP4, FP4),
    ],
)
def test_bytes_of_a_quantised_weight_as_held_and_as_gathered(changes, held, gathered):
    result = run(gpus=8, topology="dgx-b200", data_parallel__zero=1, **changes)
    others = 2 * (ENDS + 4 * 4096)
    assert memory(result)["weights"] == approx(others + 2 * MATRICES * held)
    gathers = [each.bytes for each in result.rank(0).transfer_counts if each.kind == "all_gather"]
    assert sum(gathers) == approx(others + 2 * MATRICES * gathered)


def test_offloaded_modules_send_what_only_they_saved_of_all_layers_but_the_last():
    plain, offloaded = (
        run("mixtral-8x7b", 1, model__layers=8, offload__modules=own) for own in ([], ["mlp_norm"])
    )
    hidden_states = 2 * 4096 * 4096  # the norm's input
    sent = {each.kind: each.bytes * n for each, n in offloaded.rank(0).transfer_counts.items()}
    assert sent["to_host"] == sent["from_host"] == 7 * hidden_states
    assert (plain.peak_allocated_gib - offloaded.peak_allocated_gib) * GIB == approx(7 * hidden_states)


def test_zero_3_holds_as_many_layers_ahead_as_it_prefetches():
    def fetched(**changes):
        zero = {"data_parallel": {"zero": 3, "overlap_param_gather": True, "overlap_grad_reduce": True}}
        result = run(gpus=8, model__layers=8, model__vocab=1024, **zero, **changes)
        return result.stages[0].tensors_gib["fetched weights"] * GIB / (2 * LAYER)

    assert fetched() == approx(2)
    assert fetched(data_parallel__prefetch=3 * LAYER) == approx(4 + 1024 * 4096 / LAYER)  # and the embedding
