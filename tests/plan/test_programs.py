"""Whole programs on an engine with chosen pass times and free links, against closed forms."""

from collections import Counter

import pytest
from pytest import approx

from clustersim.engine.inputs import Processor, Rank, Transfer
from clustersim.engine.simpy_loop import run as run_engine
from clustersim.ops.kernels import Opaque
from clustersim.plan.plan import make_plan
from clustersim.spec.job import Job
from tests.jobs import operations, run, workload

LAYER = 218_112_000
OVERLAPPED = {"data_parallel__zero": 1, "data_parallel__overlap_grad_reduce": True}


def ideal(ranks, microbatches, layers_per_rank=1, times=(1, 1, 1), **pipeline):
    """The timelines when a rank's forward, input-gradient and weight-gradient passes take `times`."""
    built = workload(
        model__layers=ranks * layers_per_rank,
        parallel__pipeline=ranks,
        batch__total=microbatches,
        pipeline=pipeline,
    )
    seconds = dict(zip(("fc1", "fc1 dgrad", "fc1 wgrad"), times, strict=True))
    processor = Processor(lambda kernel: Opaque("", seconds.get(kernel.name, 0) / layers_per_rank, 1, 0))
    programs = make_plan(Job(built, ranks)).programs.distinct
    used = {each for program in programs for each in program.collectives}
    transfers = {each: Transfer(each.peers or tuple(range(ranks)), 0) for each in used}
    return run_engine(
        [Rank(number, program, processor, transfers) for number, program in enumerate(programs)]
    ).records


def step(timelines):
    return max(timeline.task_ends[-1] for timeline in timelines) / 1e15


def test_1f1b_on_four_stages_takes_33_and_24_transfers_each_way():
    timelines = ideal(4, 8)
    ends = Counter(
        s.op.name for t in timelines for s in t.spans() if s.state == "transfer" and s.op.kind == "send_recv"
    )
    assert step(timelines) == approx(33)
    assert ends == {"activation": 2 * 24, "gradient": 2 * 24}


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize(("ranks", "chunks", "microbatches"), [(4, 1, 8), (4, 2, 8), (3, 4, 6), (8, 3, 16)])
def test_idle_time_is_ranks_less_one_over_chunks_times_microbatches(ranks, chunks, microbatches, overlap):
    busy = 3 * microbatches
    idle = step(ideal(ranks, microbatches, chunks, chunks=chunks, overlap=overlap)) - busy
    assert idle / busy == approx((ranks - 1) / (chunks * microbatches))


def test_zb_h1_has_its_published_bubble():
    forward, backward, weight = 3, 6, 2
    idle = step(ideal(4, 12, times=(forward, backward - weight, weight), schedule="zb_h1")) - 12 * (
        forward + backward
    )
    assert idle == approx((4 - 1) * (forward + backward - 2 * weight))


@pytest.mark.parametrize(("schedule", "ranks", "layers"), [("dualpipe", 8, 1), ("dualpipev", 4, 2)])
def test_dualpipe_has_its_published_bubble(schedule, ranks, layers):
    forward, backward, weight = 3, 5, 2
    times = [layers * each for each in (forward, backward - weight, weight)]
    idle = step(ideal(ranks, 24, layers, times, schedule=schedule)) - 24 * layers * (forward + backward)
    assert idle == approx((8 / 2 - 1) * ((forward + backward) + backward - 3 * weight))


def test_gradients_are_all_reduced_in_fp32_or_scattered_and_weights_gathered():
    def moved(zero):
        transfers = operations(run(gpus=8, data_parallel__zero=zero), "transfer")
        return {
            each.kind: each.bytes / (2 * LAYER + 2 * 128256 * 4096 + 4096)
            for each in transfers
            if each.bytes > 4
        }

    assert moved(0) == {"all_reduce": 4}
    assert moved(1) == {"reduce_scatter": 4, "all_gather": 2}


def test_only_the_first_stage_is_cut_into_buckets():
    result = run(gpus=4, model__layers=4, parallel__pipeline=2, **OVERLAPPED)
    sizes = [
        [each.bytes / 4 for each in operations(result, "transfer", r) if each.kind == "reduce_scatter"]
        for r in (0, 2)
    ]
    assert len(sizes[0]) > 4 and min(sizes[0]) >= 40e6
    assert len(sizes[1]) == 1


def test_overlap_hides_the_reduction_behind_the_backward_pass():
    job = {"gpus": 16, "model__layers": 16, "data_parallel__zero": 1}
    plain, hidden = run(**job), run(**job | OVERLAPPED, data_parallel__overlap_param_gather=True)
    assert hidden.stages[0].exposed_comm_s < plain.stages[0].exposed_comm_s / 2  # the embedding comes last
    assert hidden.stages[0].compute_s > plain.stages[0].compute_s


def test_tied_embeddings_are_all_reduced_between_the_first_and_last_stage():
    result = run(gpus=3, model__layers=3, parallel__pipeline=3, model__tied_embeddings=True)
    shared = [
        [each.bytes for each in operations(result, "transfer", r) if each.name == "embedding gradients"]
        for r in range(3)
    ]
    assert shared == [[4 * 128256 * 4096], [], [4 * 128256 * 4096]]


def test_a_hand_over_is_divided_by_tensor_ranks_only_with_sequence_parallelism():
    def payloads(sequence):
        result = run(parallel={"tensor": 4, "pipeline": 2, "context": 2, "sequence": sequence})
        return {each.bytes for each in operations(result, "transfer") if each.kind == "send_recv"}

    assert payloads(False) == {2 * 2048 * 4096}
    assert payloads(True) == {2 * 512 * 4096}


def test_deferred_head_gradients_run_after_the_drain():
    result = run(
        parallel__pipeline=2, batch__total=4, overlap={"defer_embedding_wgrad": True, "deferral_limit": 3}
    )
    names = [kernel.name for kernel in operations(result, "compute", 1) if kernel.name.startswith("head ")]
    assert names == ["head dgrad"] * 4 + ["head wgrad"] * 4


def test_recompute_can_be_limited_to_ranks_and_layers():
    recompute = {"mode": "selective", "modules": ["mlp"], "only_layers": [1, 2], "only_ranks": [0]}
    result = run(model__layers=4, parallel__pipeline=2, recompute=recompute)
    assert [[k.name for k in operations(result, "compute", r)].count("fc1 (recompute)") for r in (0, 1)] == [
        1,
        0,
    ]


def test_only_a_rank_above_the_token_threshold_recomputes():
    recompute = {"mode": "selective", "modules": ["experts"], "token_threshold": 9000}
    result = run(
        "mixtral-8x7b", model__layers=1, parallel__expert=8, routing__imbalance=1.5, recompute=recompute
    )
    assert sum("recompute" in result.rank(rank).compute_by_kind_s for rank in range(8)) == 1
