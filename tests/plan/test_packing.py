"""Packed sequences, against sums of squares worked by hand."""

import numpy as np
import pytest

from clustersim import InputError, Workload, load_workload, simulate, write_report
from clustersim.formats import workload_from_args, workload_to_args
from clustersim.formats.settings import with_keys
from clustersim.formats.tables import parse_lengths
from clustersim.ops.kernels import Attention, Roofline
from clustersim.ops.steps import flatten
from clustersim.plan import packing
from clustersim.plan.plan import make_plan
from clustersim.report.summary import print_summary
from clustersim.spec.actions import Overlapped
from clustersim.spec.job import Job

S, HIDDEN, LAYERS = 16384, 1024, 2
SMALL = {
    "model": {"layers": LAYERS, "hidden": HIDDEN, "heads": 8, "vocab": 1000},
    "batch": {"sequence": S, "total": 16, "lengths": [500] * 20 + [3000] * 4 + [30000]},
}
MOE = {"model.moe": {"experts": 4, "ffn_hidden": 256}, "parallel.expert": 2}


def job(changes=None):
    return Workload.from_dict(with_keys(SMALL, changes or {}))


def attention(tasks):
    return [step for task in tasks for step in flatten(task.steps) if isinstance(step, Attention)]


def scores(changes, gpus=1):
    """Of one head in one layer's forward passes, on all GPUs."""
    programs = make_plan(Job(job(changes), gpus)).programs
    kernels = [each for rank in range(gpus) for each in attention(programs.at(rank).tasks)]
    forward = sum(each.flops for each in kernels if not each.backward)
    return forward / (2 * 2 * HIDDEN * LAYERS)


@pytest.mark.parametrize(
    ("changes", "gpus", "expected"),
    [
        ({"batch.lengths": [4096]}, 1, 12 * 4096**2 / 2),
        # The second and third documents are each cut by the end of a sequence.
        ({"batch.lengths": [12288]}, 1, (2 * 12288**2 + 2 * 4096**2 + 2 * 8192**2) / 2),
        ({"batch.lengths": [4096], "model.sliding_window": 1024}, 1, 12 * (1024 * 4096 - 1024**2 / 2)),
        ({"batch.lengths": [512], "model.sliding_window": 1024}, 1, 96 * 512**2 / 2),
        ({"batch.lengths": [4096], "model.attention_chunk": 3000}, 1, 12 * (3000**2 + 1096**2) / 2),
        ({"batch.lengths": [4096], "batch.micro": 3}, 1, 12 * 4096**2 / 2),
        *(
            ({"batch.lengths": [4096], "parallel": {"context": 2, "context_exchange": kind}}, 2, 6 * 4096**2)
            for kind in ("ring", "all_to_all", "all_gather")
        ),
    ],
)
def test_attention_costs_the_sum_of_the_documents_squares(changes, gpus, expected):
    assert scores({"batch.total": 3} | changes, gpus) == pytest.approx(expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"model.attention_softcap": True},
        {
            "model.mla": {"kv_rank": 64},
            "model.sparse_attention": {"heads": 4, "top_k": 256, "loss": "sparse"},
        },
    ],
)
def test_other_kernels_of_scores_cost_what_the_documents_would_as_sequences(changes):
    def rooflines(batch):
        tasks = make_plan(Job(job(changes | {"batch": batch}), 1)).programs.at(0).tasks
        steps = [step for task in tasks for step in flatten(task.steps) if isinstance(step, Roofline)]
        return [figure for step in steps for figure in (step.flops, step.bytes)]

    packed = rooflines({"total": 1, "lengths": [S // 4]})
    assert packed and packed == pytest.approx(
        rooflines({"total": 4, "micro": 4, "sequence": S // 4, "lengths": None})
    )


def test_model_flops_count_the_squares():
    def flops(lengths):
        result = simulate(job({"batch.lengths": lengths, "batch.total": 1}))
        return result.tflops_per_gpu * 1e12 * result.step_time_s

    assert flops(None) - flops([S // 4]) == pytest.approx(6 * LAYERS * HIDDEN * (S**2 - 4 * (S // 4) ** 2))


def test_documents_that_fill_their_sequences_change_nothing_and_say_so():
    whole, plain = (simulate(job({"batch.lengths": each})) for each in ([2 * S], None))
    assert (whole.step_time_s, whole.packing.lost_s, plain.packing) == (plain.step_time_s, 0, None)
    assert any("batch.lengths has no effect" in each for each in whole.warnings)


def test_rounding_and_balancing_keep_the_total():
    share = packing.Packing(Job(job({"batch.total": 256}), 4), 0).attention_share
    for balance in (False, True):
        assert scores({"batch.total": 256, "batch.balance": balance}, 4) == pytest.approx(share * 128 * S**2)


def test_a_step_waits_for_the_heaviest_replica():
    """With documents of 3/4, two sequences hold 10/16 of a square and one 8/16. The mean is 7/12."""
    result = simulate(job({"batch.lengths": [3 * S // 4], "batch.total": 3}), gpus=3)
    heavy, light, other = (result.rank(rank).compute_by_kind_s["attention"] for rank in range(3))
    assert heavy == other and result.packing.attention_share == pytest.approx(7 / 12)
    assert result.packing.lost_s == pytest.approx((heavy - light) / 3, rel=0.01)


def test_balancing_gains_what_the_result_says(tmp_path, capsys):
    drawn, balanced = (simulate(job({"batch.balance": each}), gpus=4) for each in (False, True))
    assert drawn.packing.balancing_gain_s is None
    assert balanced.packing.balancing_gain_s == pytest.approx(drawn.step_time_s - balanced.step_time_s)
    assert 0 < balanced.packing.lost_s < drawn.packing.lost_s
    assert balanced.to_dict()["packing"]["lost_s"] == balanced.packing.lost_s
    print_summary(balanced)
    write_report(balanced, tmp_path / "page.html")
    for text in (capsys.readouterr().out, (tmp_path / "page.html").read_text(encoding="utf-8")):
        assert "uneven documents cost" in text and "balancing saves" in text


def test_the_table_of_operators_has_one_row_for_all_microbatches():
    result = simulate(job({"batch.lengths": [500, 9000]}))
    (row,) = [each for each in result.operators().kernels if each.name == "attention"]
    flops = result.packing.attention_share * 16 * LAYERS * 2 * HIDDEN * S**2
    assert (row.calls, row.tflops * 1e12 * row.time_s) == (16 * LAYERS, pytest.approx(flops))


def test_draws_follow_the_seed_and_not_the_layout():
    def share(gpus, seed):
        return packing.Packing(Job(job(), gpus), seed).attention_share

    assert share(1, 3) == share(4, 3) != share(4, 4)


def test_each_half_of_a_merged_pass_has_its_own_microbatch():
    changes = {"parallel.pipeline": 2, "pipeline.schedule": "dualpipe", "recompute.mode": "selective"}
    tasks = make_plan(Job(job(changes), 2)).programs.at(0).tasks
    seen = {}
    for task in tasks:
        for kernel in attention([task]):
            action = task.label
            if isinstance(action, Overlapped):
                action = action.backward if kernel.backward or kernel.recomputed else action.forward
            seen.setdefault(action.microbatch, set()).add(kernel.visible)
    assert any(isinstance(task.label, Overlapped) for task in tasks)
    assert {len(each) for each in seen.values()} == {1} and len(set().union(*seen.values())) > 4


@pytest.mark.parametrize("changes", [{}, MOE | {"parallel.expert": 4}, {"data_parallel.zero": 3}])
def test_a_few_replicas_stand_for_many(changes, monkeypatch):
    built = job(changes | {"batch.total": 64})
    exact = simulate(built, gpus=16, engine="compiled").packing
    monkeypatch.setattr(packing, "_LAYER_PASSES", 1)
    few = simulate(built, gpus=16, engine="compiled").packing
    assert few.simulated_replicas <= 4 < exact.simulated_replicas
    assert few.lost_s == pytest.approx(exact.lost_s, rel=0.1)


def test_stand_ins_keep_each_turns_heaviest_microbatch():
    levels = np.random.default_rng(0).integers(32, size=(12, 5))
    kept = packing._stand_ins(levels, levels.astype(float), 12, 4)
    assert len(np.unique(kept, axis=0)) == 2 and (kept.max(axis=0) == levels.max(axis=0)).all()


@pytest.mark.parametrize(
    "changes",
    [
        {"parallel": {"pipeline": 2, "context": 2}, "batch.balance": True},
        MOE | {"parallel.pipeline": 2, "pipeline.schedule": "dualpipe", "routing.skew": 1},
    ],
)
def test_folded_unfolded_and_compiled_runs_agree(changes):
    built = job(changes | {"batch.total": 8 if "batch.balance" in changes else 16})
    options = [{"engine": "simpy"}, {"engine": "simpy", "fold": False}, {"engine": "compiled"}]
    first, *others = (simulate(built, gpus=8, **each) for each in options)
    for other in others:
        assert other.step_time_s == pytest.approx(first.step_time_s, rel=1e-9)
        assert other.packing.even_step_time_s == pytest.approx(first.packing.even_step_time_s, rel=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "512\n1000\n70000\n",
        "Length\r\n512\r\n\r\n1,000\r\n70,000\r\nTotal,71512\r\n",
        '# tokens\n512.0\n"1,000"\n7e4',
        "512\n1.000\n70 000",
        ",doc,num_tokens\n0,a,512\n1,b,1000\n2,c,70000\n",
        "id;length\n7;512\n8;1000\n9;0\n10;70000\n",
    ],
)
def test_lengths_are_read_as_people_save_them(text):
    assert parse_lengths(text) == [512, 1000, 70000]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "no lengths"),
        ("length\n0\n", "no lengths"),
        ("512\n-3\n", "line 2"),
        ("512\n1.5\n", "line 2"),
        ("512\nmany\n", "line 2"),
        ("0,512\n1,1000\n", "line 1"),
        ("1,512\n2,700\n3,90\n", "line 3"),
        ("a,b\n1,2\n", "several columns"),
    ],
)
def test_a_file_that_is_not_lengths_is_refused(text, problem):
    with pytest.raises(InputError, match=problem):
        parse_lengths(text)


def test_a_workload_names_its_file_or_lists_the_lengths(tmp_path):
    (tmp_path / "lengths.csv").write_text("length\n100\n200\n", encoding="utf-8-sig")
    for given in (str(tmp_path / "lengths.csv"), "[100, 2e2]"):
        assert load_workload("llama3-8b", {"batch.lengths": given}).batch.lengths == (100, 200)


@pytest.mark.parametrize(
    "changes",
    [
        {"batch.lengths": []},
        {"batch.lengths": [0]},
        {"batch.lengths": [True]},
        {"batch.lengths": None, "batch.balance": True},
        {"fusion.attention": "unfused"},
    ],
)
def test_settings_that_cannot_be_are_refused(changes):
    with pytest.raises(InputError, match=r"batch\.lengths"):
        job(changes)


def test_megatron_masks_between_documents_from_0_19():
    flags = workload_to_args(job())
    assert "--dataloader-inter-document-masking" in flags
    assert "batch.lengths" in " ".join(workload_from_args(flags).warnings)
    assert workload_from_args(flags, {"batch.lengths": [7]}).warnings == ()
    for changes, key in (({"framework.version": "0.18"}, "lengths"), ({"batch.balance": True}, "balance")):
        with pytest.raises(InputError, match=f"batch.{key}"):
            workload_to_args(job(changes))
