"""The newer layers, against sums by hand: weights, Megatron's FLOPs, saved bytes, collectives and times."""

from collections import Counter

import pytest

from clustersim import InputError, Workload, load_topology, load_workload, search, simulate
from clustersim.formats.settings import with_keys
from clustersim.hardware.kernels import kernel_time
from clustersim.model.transformer import Transformer
from clustersim.ops.kernels import Attention, Roofline
from clustersim.ops.steps import Allocate, Start, flatten
from clustersim.report.summary import basis_lines
from clustersim.spec.stages import split_layers

T, H, HEADS, D, FFN, VOCAB = 1024, 512, 8, 64, 2048, 1024
H100 = load_topology("dgx-h100")
BASE = {
    "model": {"layers": 1, "hidden": H, "heads": HEADS, "vocab": VOCAB, "ffn_hidden": FFN},
    "batch": {"sequence": T},
}
TP = {"parallel.tensor": 2, "parallel.sequence": True}
MOE = {"model.moe": {"experts": 4, "ffn_hidden": 256, "shared_ffn_hidden": 384}}

INNER, STATE, GROUPS = 24 * 32, 16, 4
MAMBA = {"model.pattern": "M", "model.mamba": {"heads": 24, "head_dim": 32, "state_dim": 16, "groups": 4}}
MAMBA_IN = 2 * INNER + 2 * GROUPS * STATE + 24

K, U = 4 * 32, 8 * 48
NET = {"layers": "[1]", "key_heads": 4, "value_heads": 8, "key_dim": 32, "value_dim": 48}
DELTA, DELTA_IN = {"model.pattern": "*", "model.delta_net": NET}, 2 * (K + U + 8)

MLA = {
    "model.pattern": "*",
    "model.mla": {"q_rank": 96, "kv_rank": 128, "qk_dim": 32, "rope_dim": 16, "v_dim": 48},
}
SPARSE = MLA | {"model.sparse_attention": {"heads": 4, "head_dim": 32, "top_k": 256}}


def job(*changes):
    settings = BASE
    for change in changes:
        settings = with_keys(settings, change)
    return Workload.from_dict(settings)


def model(*changes):
    return Transformer(job(*changes))


def layers(*changes):
    built = model(*changes)
    return built.layers(split_layers(built.workload)[0])


def layer(*changes):
    return layers(*changes)[0]


def weights(*changes):
    """Without the embedding, the head and the final norm."""
    return model(*changes).count_parameters()[0] - 2 * VOCAB * H - H


def flops(*changes):
    """Forward, per token, without the head."""
    return model(*changes).flops_per_token() / 3 - 2 * H * VOCAB


def steps(unit, kind, phases=("forward", "backward")):
    return [step for phase in phases for step in flatten(unit.steps(phase)) if isinstance(step, kind)]


def transfers(unit, group, phases=("forward",)):
    started = (step.collective for step in steps(unit, Start, phases))
    return [(each.kind, each.bytes) for each in started if each.group == group]


def kernel(unit, name):
    return next(step for step in steps(unit, Roofline) if step.name == name)


def selective(*modules):
    return {"recompute": {"mode": "selective", "modules": modules}}


def test_mamba():
    convolution = 5 * (INNER + 2 * GROUPS * STATE)
    assert weights(MAMBA) == weights(MAMBA, TP) == H + H * MAMBA_IN + convolution + 3 * 24 + INNER + INNER * H
    # Megatron's log takes the inner size for 2h.
    assert flops(MAMBA) == 2 * H * (4 * H + 2 * GROUPS * STATE + 24) + 7 * 2 * H * STATE + 2 * 2 * H * H
    unit, statistics = layer(MAMBA, TP), 4 * T * (1 + GROUPS) // 2
    assert unit.saved_bytes == 2 * T * (2 * H + MAMBA_IN + 3 * INNER) // 2 + statistics
    assert (
        kernel(unit, "Mamba scan").flops == T * (2 * 128 * (GROUPS * STATE + INNER) + 4 * INNER * STATE) / 2
    )
    assert transfers(unit, "tp") == [("all_gather", 2 * T * H), ("reduce_scatter", 2 * T * H)]


@pytest.mark.parametrize(("ranks", "groups"), [(2, GROUPS), (8, 8)])
def test_mamba_trades_tokens_for_heads_and_copies_groups_to_ranks_without_one(ranks, groups):
    unit = layer(MAMBA, {"parallel.context": ranks})
    columns = [INNER, INNER, groups * STATE, groups * STATE, 24, INNER]
    expected = [("all_to_all", 2 * T // ranks * each) for each in columns]
    assert transfers(unit, "cp") == expected
    assert Counter(transfers(unit, "cp", ["backward"])) == Counter(expected)


def test_the_gated_delta_net():
    assert weights(DELTA) == weights(DELTA, TP) == H + H * DELTA_IN + 4 * (2 * K + U) + 2 * 8 + 48 + U * H
    assert flops(DELTA) == 2 * (H * DELTA_IN + 4 * (2 * K + U) + 4 * 8 * 48**2 + H * U)
    unit, statistics = layer(DELTA, TP), 4 * T * (1 + 2 * 4 + 8) // 2
    columns = 2 * H + DELTA_IN + 2 * K + 8 * (2 * 32 + 64 + 2) + 4 * U  # with a head's decay and step size
    assert unit.saved_bytes == 2 * T * columns // 2 + statistics
    assert (
        unit.saved_bytes - layer(DELTA, TP, selective("gdn_norm_out")).saved_bytes
        == T * (2 * 2 * U + 4 * 8) // 2
    )
    assert kernel(unit, "delta rule").flops == T * 4 * (6 * 32 * 48 + 128 * (3 * 32 + 2 * 48))
    traded = transfers(layer(DELTA, {"parallel.context": 2}), "cp")
    assert traded == [("all_to_all", T * DELTA_IN), ("all_to_all", T * U)]


def test_sparse_attention_adds_a_replicated_indexer_and_runs_on_the_chosen_latents():
    indexer = 96 * 4 * 32 + H * (32 + 4) + 2 * 32
    assert weights(SPARSE) == weights(SPARSE, TP) == weights(MLA) + indexer
    assert flops(SPARSE) == flops(MLA)
    unit = layer(SPARSE, TP)
    assert kernel(unit, "indexer scores").flops == 2 * 4 * 32 * T * T / 2
    assert kernel(unit, "sparse attention").flops == 2 * 4 * (2 * 128 + 16) * (T * 256 - 256**2 / 2)
    gathered = [size // (2 * T) for kind, size in transfers(unit, "tp") if kind == "all_gather"]
    assert gathered == [16, 96, 128, H, 96]  # the rotary key, the latents, and the indexer's inputs
    split = layer(SPARSE, {"parallel.context": 2, "parallel.context_exchange": "all_gather"})
    assert transfers(split, "cp") == [("all_gather", 2 * T * (128 + 16)), ("all_gather", 2 * T * 32)]

    # Queries before and after the key's projection, the latent, and the output before and after the value's.
    columns = 2 * H + 96 + HEADS * (48 + 144) + 144 + HEADS * (128 + 48)
    assert layer(SPARSE).saved_bytes == 2 * T * columns + 4 * T * (256 + HEADS + 1)


@pytest.mark.parametrize(
    ("loss", "pairs"), [("none", 0), ("dense", T * T / 2), ("sparse", T * 256 - 256**2 / 2)]
)
def test_the_indexer_has_a_backward_pass_only_with_a_loss(loss, pairs):
    backward = steps(layer(SPARSE, {"model.sparse_attention.loss": loss}), Roofline, ["backward"])
    assert sum(each.flops for each in backward if "indexer" in each.name) == 2 * 2 * 4 * 32 * pairs


def test_unfused_sparse_attention_builds_every_score_and_layers_may_share_an_indexer():
    sizes = {
        step.name: step.bytes for step in steps(layer(SPARSE, {"fusion.attention": "unfused"}), Allocate)
    }
    assert abs(sizes["index scores"]) == 4 * T * T * 4
    four = {"model.pattern": None, "model.layers": 4}
    shared = layers(SPARSE, four, {"model.sparse_attention.every": 2})
    assert [any("indexer" in each.name for each in unit.parameters) for unit in shared] == [True, False] * 2


@pytest.mark.parametrize(
    ("base", "change", "more_weights", "more_flops", "more_saved"),
    [
        ({}, {"model.attention_gate": True}, H * H, 2 * H * H, 2 * 2 * T * H),
        ({}, {"model.attention_sinks": True}, HEADS, 0, 0),
        ({}, {"model.attention_chunk": 256}, 0, 0, 0),
        ({}, {"model.activation": "geglu"}, 0, 0, 0),
        ({}, {"model.norm_position": "post"}, 0, 0, 0),
        ({}, {"model.norm_position": "sandwich"}, 2 * H, 0, 2 * (2 * T * H + 4 * T)),
        ({}, {"model.qk_norm": True, "model.qk_norm_kind": "l2"}, 0, 0, 2 * T * (2 * H + 4 * HEADS)),
        ({}, {"model.qk_norm": True, "model.qk_norm_kind": "across_heads"}, 2 * H, 0, 2 * T * (2 * H + 4)),
        ({"fusion.attention": "unfused"}, {"model.attention_softcap": True}, 0, 0, 2 * HEADS * T * T),
        (MOE, {"model.moe.shared_gate": True}, H, 0, 2 * T * (H + 1)),
        (
            MOE,
            {"model.moe.latent": 128},
            2 * H * 128 - 4 * 3 * 256 * (H - 128),
            2 * (2 * H * 128 - 2 * 3 * 256 * (H - 128)),
            2 * T * (128 - 2 * (H - 128)),
        ),
    ],
)
def test_what_each_variant_adds(base, change, more_weights, more_flops, more_saved):
    assert weights(base, change) - weights(base) == more_weights
    assert weights(base, change, TP) == weights(base, change)
    assert flops(base, change) - flops(base) == more_flops
    assert layer(base, change).saved_bytes - layer(base).saved_bytes == more_saved


def test_a_norm_across_heads_sums_over_tensor_ranks_in_both_passes():
    unit = layer(TP, {"model.qk_norm": True, "model.qk_norm_kind": "across_heads"})
    assert transfers(unit, "tp", ["forward", "backward"]).count(("all_reduce", 4 * T)) == 4


def test_latent_experts_are_sent_latents():
    unit = layer(MOE, {"model.moe.latent": 128, "parallel.expert": 2})
    assert transfers(unit, "ep") == [
        ("all_to_all", 2 * T * size) for size in (2 * 128, 4, 2 * 128)
    ]  # 4: a weight


def test_soft_caps():
    assert model({"model.logit_softcap": True}).head.saved_bytes - model().head.saved_bytes == 2 * T * VOCAB
    assert (
        kernel(layer({"model.attention_softcap": True}), "attention soft-cap").flops == 88 * HEADS * T * T / 2
    )


def test_chunked_layers_see_their_own_chunk_and_the_others_do_not_rotate():
    units = layers(
        {"model.layers": 2, "model.attention_chunk": 384, "model.window_layers": 2, "model.rope_layers": 2}
    )
    assert [steps(unit, Attention)[0].visible for unit in units] == [(2 * 384**2 + 256**2) / 2 / T**2, 0.5]
    assert ["RoPE" in unit.costs for unit in units] == [True, False]


@pytest.mark.parametrize("zero", [0, 3])
def test_a_repeated_mtp_layer_is_held_once_and_runs_each_time(zero):
    def run(depths, repeated):
        changes = {"model.mtp_layers": depths, "model.mtp_repeated": repeated, "data_parallel.zero": zero}
        return simulate(job(changes), H100, gpus=2)

    once, thrice, repeated = run(1, False), run(3, False), run(3, True)
    assert repeated.parameters == once.parameters < thrice.parameters
    assert repeated.stages[0].memory_gib["optimizer"] == once.stages[0].memory_gib["optimizer"]
    assert repeated.stages[0].compute_by_kind_s["gemm"] == pytest.approx(
        thrice.stages[0].compute_by_kind_s["gemm"]
    )


def test_a_pattern_is_the_sum_of_its_blocks_wherever_it_is_cut():
    hybrid = MAMBA | MOE | {"model.layers": 6, "model.pattern": "M-M*EM"}
    attention, mlp, experts = H + 4 * H * H, H + 3 * H * FFN, H + 4 * H + 3 * H * (4 * 256 + 384)
    assert weights(hybrid) == 3 * weights(MAMBA) + attention + mlp + experts
    mtp = weights(hybrid, {"model.mtp_layers": 1}) - weights(hybrid)
    assert mtp == attention + experts + 2 * H * H + 3 * H
    built = model(hybrid, {"parallel.pipeline": 2, "pipeline.layout": "Et|tt|tt|tL"})
    first_weights = [
        [unit.parameters[1].name for unit in built.layers(stage)] for stage in split_layers(built.workload)
    ]
    assert first_weights == [["Mamba in"], ["fc1", "Mamba in"], ["QKV", "shared fc1"], ["Mamba in"]]


@pytest.mark.parametrize(
    ("topology", "change", "name", "published_ms"),
    [
        *(
            ("dgx-b200", {"model.mamba": {"heads": n}}, "Mamba scan", ms)
            for n, ms in ((128, 0.72), (256, 1.42))
        ),
        *(
            ("dgx-h100", {"model.mamba": {"heads": n}}, "convolution", ms)
            for n, ms in ((64, 0.08), (256, 0.24))
        ),
        *(
            ("dgx-h200", {"model.delta_net": {"layers": "[1]", "key_heads": 8, "value_heads": n}}, name, ms)
            for n, both in ((8, (0.23, 0.72)), (16, (0.33, 0.96)), (32, (0.47, 1.44)))
            for name, ms in zip(("delta rule", "delta rule backward"), both, strict=True)
        ),
    ],
)
def test_kernels_take_their_published_times(topology, change, name, published_ms):
    unit = layer(change, {"model.pattern": "M" if "model.mamba" in change else "*", "batch.sequence": 8192})
    seconds = kernel_time(load_topology(topology).device, kernel(unit, name)).seconds
    assert 1000 * seconds == pytest.approx(published_ms, rel=0.05)


@pytest.mark.parametrize(("name", "tflops"), [("sparse attention", 640), ("sparse attention backward", 100)])
def test_sparse_attention_reaches_its_published_rates(name, tflops):
    found = kernel(
        layer({"model.heads": 128, "model.mla": {}, "model.sparse_attention": {}, "batch.sequence": 8192}),
        name,
    )
    seconds = kernel_time(H100.device, found).seconds
    assert found.flops / seconds / 1e12 == pytest.approx(tflops, rel=0.01)


def test_a_result_names_its_rooflines():
    result = simulate(job(MAMBA), H100, gpus=1)
    assert "no published timing for Mamba scan backward" in result.trust["rooflines"]
    assert f"rooflines: {result.trust['rooflines']}" in basis_lines(result, in_full=False)
    assert any("Mamba's scan reaches 47%" in line for line in result.assumptions)
    assert {row.kind for row in result.operators().kernels if "scan backward" in row.name} == {"roofline"}
    assert "rooflines" not in simulate(job(), H100, gpus=1).trust


FOUR = {"model.layers": 4, "model.pattern": None}
MODELS = {
    "hybrid": [
        MAMBA | MOE,
        {"model.layers": 4, "model.pattern": "ME*-", "model.moe.latent": 128, "parallel.expert": 2},
        {"model.mtp_layers": 2, "model.mtp_repeated": True, "recompute.mode": "full"},
    ],
    "delta net": [
        DELTA | MOE | FOUR | selective("gdn_norm_out"),
        {"model.delta_net.layers": 4, "model.attention_gate": True, "model.moe.shared_gate": True},
    ],
    "sparse": [
        SPARSE | FOUR | selective("core_attn", "mla_up_proj"),
        {"model.sparse_attention.loss": "sparse"},
    ],
    "variants": [
        FOUR
        | {"model.norm_position": "sandwich", "model.qk_norm": True, "model.qk_norm_kind": "across_heads"},
        {"model.attention_softcap": True, "model.logit_softcap": True, "model.attention_chunk": 256},
    ],
}


@pytest.mark.parametrize("name", MODELS)
def test_folded_unfolded_and_compiled_runs_agree(name):
    layout = {"pipeline": 2, "context": 2, "context_exchange": "all_gather"}
    layout = {f"parallel.{key}": value for key, value in layout.items()} | {
        "pipeline.chunks": 2,
        "batch.total": 2,
    }
    workload = job(*MODELS[name], TP, layout)
    folded, *others = (
        simulate(workload, H100, gpus=8, **options)
        for options in ({"engine": "simpy"}, {"engine": "simpy", "fold": False}, {"engine": "compiled"})
    )
    for other in others:
        assert other.step_time_s == pytest.approx(folded.step_time_s, rel=1e-9)
        assert other.peak_allocated_gib == folded.peak_allocated_gib


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.pattern": "MM"}, "has 2 letters, but model.layers is 1"),
        ({"model.pattern": "m"}, "cannot read 'm'"),
        ({"model.pattern": "M|M"}, "pipeline.layout cuts stages"),
        ({"model.pattern": "E"}, "E needs model.moe"),
        (MOE | {"model.pattern": "M"}, "needs E in model.pattern"),
        ({"model.mamba": {"heads": 8}}, "needs M in model.pattern"),
        (MAMBA | {"model.mtp_layers": 1, "model.mtp_pattern": "**"}, "may have one M"),
        (MAMBA | {"parallel.tensor": 8}, "must divide model.mamba.groups"),
        (MAMBA | {"parallel.context": 16}, "each GPU's Mamba heads"),
        (DELTA | TP | {"parallel.context": 4}, "delta-net key heads"),
        ({"model.delta_net": {"layers": 1}}, "names no layer"),
        (selective("gdn_norm_out"), "needs model.delta_net"),
        ({"model.sparse_attention": {"heads": 4}}, "needs model.mla"),
        (SPARSE | {"parallel.context": 2}, "try all_gather"),
        (SPARSE | FOUR | {"model.sparse_attention.every": 4, "parallel.pipeline": 2}, "begins at layer 2"),
        ({"model.attention_sinks": True, "fusion.attention": "flash"}, "no sinks"),
        ({"model.attention_sinks": True, "parallel.context": 2}, "try all_to_all"),
        ({"model.attention_chunk": 64, "parallel.context": 2}, "a ring cannot run chunks"),
        ({"model.attention_chunk": 64, "model.sliding_window": 64}, "needs no model.sliding_window"),
        (MOE | {"model.moe.latent": 64, "overlap.shared_experts": True}, "needs no model.moe.latent"),
    ],
)
def test_what_cannot_run_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        job(changes)


def test_search_keeps_to_the_sizes_that_mamba_allows():
    workload = job(MAMBA, {"model.layers": 2, "model.pattern": "M*", "batch.total": 8})
    only = {"batch.micro": 1, "recompute.mode": "none", "data_parallel.zero": 1, "parallel.pipeline": 1}
    found = search(workload, H100, gpus=8, only=only, top=9, jobs=1)
    assert {each.workload.parallel.tensor for each in found.layouts} == {1, 2, 4}


def test_sinks_in_packed_sequences_say_that_transformer_engine_has_no_such_kernel():
    job = load_workload("gpt-oss-120b", {"batch.lengths": [300, 3000], "batch.total": 16})
    assert "no kernel for batch.lengths" in " ".join(simulate(job).warnings)
