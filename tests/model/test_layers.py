"""Saved bytes and collectives of a layer, against sums over the tensors that Megatron's source saves."""

from collections import Counter

import pytest

from clustersim import InputError
from clustersim.model.transformer import Transformer
from clustersim.ops.steps import Allocate, Start, Wait, flatten
from tests.jobs import layer, workload

T = 4096  # tokens
TP = {"parallel__tensor": 4, "parallel__sequence": True}
GPT = {"batch__sequence": 2048, "parallel__tensor": 8}
MLA = {"preset": "deepseek-v2", "recompute": {}, "model__moe__layers": "1"}


def started(unit, *phases):
    return [
        step.collective for phase in phases for step in flatten(unit.steps(phase)) if isinstance(step, Start)
    ]


def selective(*modules):
    return {"recompute": {"mode": "selective", "modules": modules}}


def test_a_llama_layer_saves_34_bytes_per_token_and_hidden_unit():
    statistics = 8 * T // 4 + 4 * T * 32 // 4
    assert layer(**TP).saved_bytes == 34 * T * 4096 // 4 + statistics


@pytest.mark.parametrize(("sequence_parallel", "per_element"), [(False, 10 + 24 / 8), (True, 34 / 8)])
def test_a_gpt_layer_saves_what_korthikanti_et_al_derive(sequence_parallel, per_element):
    unit = layer("gpt3-175b", **GPT, parallel__sequence=sequence_parallel, fusion__attention="unfused")
    assert unit.saved_bytes == pytest.approx(per_element * 2048 * 12288 + 5 * 96 * 2048**2 / 8, rel=1e-3)


def test_selective_recompute_frees_the_scores():
    unit = layer("gpt3-175b", **GPT, fusion__attention="unfused", **selective("core_attn"))
    assert unit.saved_bytes == pytest.approx((10 + 24 / 8) * 2048 * 12288, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "extra_elements"),
    [
        ({"model__qk_norm": True}, T * (32 + 8) * 128),
        ({"fusion__activation": False}, T * 14336),
        ({"model__hidden_dropout": 0.1}, T * 4096),  # two masks of a byte each
        ({"precision__fp8": "blockwise"}, -T * (4096 + 14336 / 2) * (1 - 4 / 128)),  # a scale for each 128
        ({"precision__fp8": "mxfp8"}, -T * (4096 + 14336 / 2) * (1 - 1 / 32)),
        ({"precision__fp4": "nvfp4"}, -T * (4096 + 14336 / 2) * (2 - 0.5 - 1 / 16)),
        (
            {"precision__fp8": "delayed"},
            -T * (4096 + 14336 / 2) + T * 4096 / 2,
        ),  # a copy of attention's output
        ({"precision": {"fp8": "tensorwise", "fp8_activation_input": True}}, -T * (4096 + 14336 / 2 + 14336)),
        (selective("mlp"), -T * (4096 + 3 * 14336)),
        (selective("layernorm"), 0),
    ],
)
def test_each_option_saves_its_own_tensors(change, extra_elements):
    assert layer(**change).saved_bytes - layer().saved_bytes == pytest.approx(2 * extra_elements, rel=0.02)


@pytest.mark.parametrize(
    ("module", "freed_elements"),
    [
        ("mla_up_proj", T * (128 * (2 * 192 + 128) + 1536 + 512)),
        ("moe_act", 6 * T * 1536),
        ("experts", 3 * 6 * T * 1536),
        ("shared_experts", 3 * T * 3072),
        ("layernorm", 2 * T * 5120),
        ("moe", 6 * T * (5120 + 3 * 1536) + 3 * T * 3072),
    ],
)
def test_each_recompute_module_frees_its_tensors(module, freed_elements):
    freed = layer(**MLA).saved_bytes - layer(**MLA | selective(module)).saved_bytes
    assert freed == pytest.approx(2 * freed_elements, rel=0.01)


def test_tensor_parallelism_takes_four_all_reduces_or_six_gathers_and_four_scatters():
    plain, sequence = (
        started(layer(**each), "forward", "backward") for each in ({"parallel__tensor": 4}, TP)
    )
    assert Counter(each.kind for each in plain) == {"all_reduce": 4}
    assert Counter(each.kind for each in sequence) == {"all_gather": 6, "reduce_scatter": 4}
    assert {each.bytes for each in plain + sequence} == {2 * T * 4096}


def test_a_context_ring_moves_keys_and_values_once_forward_and_twice_backward():
    unit, block = layer(parallel__context=4), 2 * (2 * T // 4 * 8 * 128)
    assert sum(each.bytes for each in started(unit, "forward")) == 3 * block
    assert sum(each.bytes for each in started(unit, "backward")) == 2 * 3 * block


@pytest.mark.parametrize("exchange", ["ring", "all_to_all", "all_gather"])
def test_context_parallelism_divides_attention_evenly(exchange):
    def flops(unit):
        return sum(
            step.flops for step in flatten(unit.steps("forward")) if getattr(step, "name", "") == "attention"
        )

    assert flops(layer(parallel__context=4, parallel__context_exchange=exchange)) == flops(layer()) / 4


def test_a_sliding_window_sees_a_band_of_the_scores():
    (kernel,) = [
        s for s in flatten(layer(model__sliding_window=512).steps("forward")) if hasattr(s, "visible")
    ]
    assert kernel.visible * T * T == pytest.approx(
        sum(min(token, 512) for token in range(1, T + 1)), rel=1e-3
    )


def test_an_moe_layer_has_four_large_all_to_alls():
    exchanges = list(started(layer("mixtral-8x7b", parallel__expert=8), "forward", "backward"))
    assert [each.bytes for each in exchanges if each.exchanges_tokens] == pytest.approx(
        [2 * T * 2 * 4096] * 4, rel=1e-3
    )


def test_fp8_dispatch_halves_the_way_out_but_not_the_way_home():
    unit = layer("mixtral-8x7b", parallel__expert=8, precision__fp8="blockwise", precision__fp8_dispatch=True)
    sizes = [
        each.bytes / (2 * T * 2 * 4096)
        for each in started(unit, "forward", "backward")
        if each.exchanges_tokens
    ]
    assert sizes == pytest.approx([0.516, 1, 0.516, 1], rel=0.01)


def test_the_allgather_dispatchers_volume_does_not_depend_on_top_k():
    def volume(top_k):
        unit = layer(
            "mixtral-8x7b", parallel__expert=8, experts__dispatcher="allgather", model__moe__top_k=top_k
        )
        return max(each.bytes for each in started(unit, "forward"))

    assert volume(1) == volume(4) == 2 * T * 8 * 4096


def test_delayed_weight_gradients_run_beside_the_dispatch_gradient():
    steps = list(flatten(layer("mixtral-8x7b", parallel__expert=8).steps("delayed backward")))
    timed = [step for step in steps if not isinstance(step, Allocate)]
    start = next(
        i for i, s in enumerate(timed) if isinstance(s, Start) and s.collective.name == "dispatch gradient"
    )
    assert [step.name for step in timed[start + 1 : start + 3]] == ["expert fc2 wgrad", "expert fc1 wgrad"]
    assert isinstance(timed[start + 3], Wait)


def test_the_two_halves_of_a_backward_pass_do_the_work_of_the_whole():
    def kernels(*phases):
        return Counter(
            step for phase in phases for step in flatten(unit.steps(phase)) if isinstance(step, tuple)
        )

    unit = layer(**TP)
    assert kernels("input gradient", "weight gradient") == kernels("backward")
    assert {kernel.layout for kernel in kernels("weight gradient")} == {"NT"}


def kernels(unit, phase):
    return {step.name: step for step in flatten(unit.steps(phase)) if hasattr(step, "calls")}


def test_with_more_ranks_than_key_value_heads_all_columns_are_gathered_and_one_head_kept():
    unit = layer(parallel__tensor=16, parallel__sequence=True)  # 32 heads of 128, in 8 groups
    size = 2 * T * (32 + 2 * 8) * 128
    exchanges = [
        (each.kind, each.bytes) for each in started(unit, "forward", "backward") if "QKV col" in each.name
    ]
    assert exchanges == [("all_gather", size), ("reduce_scatter", size)]
    forward = kernels(unit, "forward")
    assert (forward["QKV"].n, forward["attention"].heads, forward["attention"].kv_heads) == (384, 2, 1)
    assert forward["QKV concatenation"].bytes == 2 * size and "QKV slice" not in forward
    # Norms' inputs and outputs; two query heads, a key, a value and two outputs; the MLP; statistics.
    elements = 4 * T * 4096 // 16 + T * 128 * (2 + 1 + 1 + 2) + 3 * T * 14336 // 16
    assert unit.saved_bytes == 2 * elements + 8 * T // 16 + 4 * T * 2


def test_sharing_key_value_heads_changes_neither_parameters_nor_flops():
    whole, shared = (Transformer(workload(parallel__tensor=ways, model__vocab=2**17)) for ways in (1, 16))
    assert shared.count_parameters() == whole.count_parameters()
    assert shared.flops_per_token() == whole.flops_per_token()


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"parallel__tensor": 12}, "key and value heads"),  # neither a divisor nor a multiple of 8
        ({"parallel__tensor": 64}, "model.heads"),
        ({"preset": "mixtral-8x7b", "model__bias": True, **TP}, "experts that are split"),
    ],
)
def test_what_no_megatron_release_builds_is_refused(changes, problem):
    with pytest.raises(InputError, match=problem):
        workload(**changes)


def test_experts_and_their_router_have_biases():
    plain, biased = (
        Transformer(workload("mixtral-8x7b", model__bias=bias, parallel__expert=4)) for bias in (False, True)
    )
    attention, router, expert = 6144 + 4096, 8, 2 * 14336 + 4096
    added = [
        ours - theirs
        for ours, theirs in zip(biased.count_parameters(), plain.count_parameters(), strict=True)
    ]
    assert added == [2 * (attention + router + experts * expert) for experts in (8, 2)]  # of two layers


@pytest.mark.parametrize("grouped", [True, False])
def test_an_experts_last_bias_is_added_row_by_row_and_not_with_the_residual(grouped):
    unfused = {"fusion": {"activation": False, "bias_dropout": False}, "experts__grouped_gemm": grouped}
    unit = layer("mixtral-8x7b", model__bias=True, parallel__expert=2, **unfused)
    forward, rows = kernels(unit, "forward"), 2 * (2 * T) * 4096
    # The product is written; the sum reads two and writes one; the concatenation reads one and writes one.
    assert (forward["expert bias"].bytes, forward["expert bias"].calls) == (6 * rows, 2 * 4 + 1)
    assert ("expert activation bias" in forward) != grouped
    assert sum(getattr(step, "name", "") == "bias add" for step in flatten(unit.steps("forward"))) == 1
