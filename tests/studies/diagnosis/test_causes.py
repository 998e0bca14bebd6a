import random
from itertools import product

import pytest
from pytest import approx

from clustersim import Faults, diagnose, load_topology, replay, simulate, write_report, write_trace
from tests.jobs import workload
from tests.studies.recording.traces import Trace, data_parallel, pipeline_table

SMALL = {"model__vocab": 1024, "batch__sequence": 16_384}


def test_a_late_host_costs_its_delay(tmp_path):
    found = diagnose(data_parallel(tmp_path, late=(0, 7000)))
    assert (found.cause, [(each.kind, each.ranks) for each in found.suspects]) == (
        "late-host",
        [("host", (1,))],
    )
    assert (found.measured_step_time_s, found.ideal_step_time_s, found.causes[0].gain_s) == approx(
        (0.020, 0.013, 0.007), abs=2e-5
    )
    assert found.slowdown == approx(20 / 13, rel=0.002)
    write_report(found, page := tmp_path / "page.html")
    assert '<img alt="Each rank' in page.read_text()


def lengths(step, replica, chunk, microbatch, is_backward):
    return (1 + is_backward) * random.Random(f"{step} {replica} {microbatch}").choice([1, 1, 3])


def pauses(step, replica, chunk, microbatch, is_backward):
    return 2 if is_backward else 1 + 3 * ((replica, chunk, microbatch) == (1, 0, step % 4))


def long_on_one_replica(step, replica, chunk, microbatch, is_backward):
    return (1 + is_backward) * (1 + 2 * (replica == 1 and microbatch == step % 4))


@pytest.mark.parametrize(
    ("cost", "cause", "ranks"),
    [
        (lambda *_: 1, None, None),
        (lambda step, replica, chunk, *_: 2 if (replica, chunk) == (1, 1) else 1, "slow-gpu", (3,)),
        (lambda step, replica, chunk, *_: 1 + chunk, "uneven-stages", (2, 3)),
        (lengths, "uneven-sequences", ()),
        (long_on_one_replica, "uneven-sequences", ()),
        (pauses, "late-host", (1,)),
    ],
)
def test_the_cause_in_a_table(tmp_path, cost, cause, ranks):
    found = diagnose(pipeline_table(tmp_path / "ops.csv", cost, steps=12, microbatches=4))
    assert (found.cause, next((each.ranks for each in found.causes), None)) == (cause, ranks)
    assert [each.ranks for each in found.suspects] == [ranks] * (cause in ("slow-gpu", "late-host"))


def test_healing_a_table_takes_its_pauses_out(tmp_path):
    found = replay(pipeline_table(tmp_path / "ops.csv", pauses, microbatches=4, send=0), heal=True)
    assert found.step_time_s == approx((4 + 1) * (1 + 2) + 0.5, rel=1e-4)


def with_rows(file, row):
    """`row(step, replica, stage)` gives an optype, a start and a duration."""
    with file.open("a") as table:
        for step, replica, stage in product(range(4), range(2), range(2)):
            optype, start, seconds = row(step, replica, stage)
            table.write(
                f"{replica},{stage},{2 * stage + replica},{step},{optype},{start},{seconds},0,-1,-1\n"
            )
    return file


def test_a_long_garbage_collection_is_a_late_host(tmp_path):
    file = pipeline_table(tmp_path / "ops.csv", lambda *_: 1, send=0)
    found = diagnose(with_rows(file, lambda *place: ("gc", 6, 4 * (place == (2, 1, 0)))))
    assert (found.cause, found.causes[0].ranks) == ("late-host", (1,))
    assert found.causes[0].gain_s == approx(4 / 4, rel=1e-3)


def test_a_slowdown_with_no_cause_is_not_passed_over(tmp_path):
    file = pipeline_table(tmp_path / "ops.csv", lambda *_: 1, send=0)
    found = diagnose(with_rows(file, lambda *place: ("load", 6, 4 * (place[1:] == (0, 0)))))
    assert found.cause is None and any("40% over the ideal; see load on stage 0" in w for w in found.warnings)


def test_a_tables_clocks_that_disagree_are_named(tmp_path):
    file = pipeline_table(tmp_path / "ops.csv", lambda *_: 1, send=0)
    found = diagnose(with_rows(file, lambda step, replica, stage: ("grads-reduce-scatter", 6 + replica, 0)))
    assert any("clocks disagree by up to 1 s: transfers of rank 0, 2 " in each for each in found.warnings)


def test_slow_sends_between_two_middle_stages_are_found(tmp_path):
    def send(replica, chunk, is_backward):
        return 1 if (replica, chunk, is_backward) == (1, 1, False) else 0.01

    found = diagnose(pipeline_table(tmp_path / "ops.csv", lambda *_: 1, stages=4, send=send))
    assert (found.cause, [each.ranks for each in found.suspects]) == ("slow-nic", [(3, 5)])


def test_unlike_chunks_of_a_stage_are_neither_pauses_nor_sequences(tmp_path):
    file = pipeline_table(
        tmp_path / "ops.csv", lambda step, replica, chunk, *_: 1 + 2 * (chunk == 3), chunks=2, microbatches=8
    )
    assert [(each.cause, each.stage) for each in diagnose(file).causes] == [("uneven-stages", 1)]


def test_waits_on_several_streams_count_once(tmp_path):
    for rank, begin in (0, 0), (1, 7000):
        trace = Trace(rank, 2)
        trace.kernel(begin, begin + 5, begin + 1000)
        for stream, name in (20, "ncclKernel_AllReduce"), (21, "ncclKernel_AllGather"):
            trace.kernel(begin + 10, begin + 1000, 9000, name, stream)
        trace.save(tmp_path)
    assert [each.waiting_s for each in diagnose(tmp_path).by_rank] == approx([0.007, 0], abs=1e-6)


def test_gpus_that_differ_a_little_are_not_uneven_routing(tmp_path):
    job = workload("mixtral-8x7b", **SMALL, parallel__expert=4)
    write_trace(simulate(job, gpus=4, faults=Faults(slow_gpus={1: 0.955, 2: 0.955})), tmp_path)
    assert diagnose(tmp_path).causes == ()


def test_a_tables_ideal_has_every_pass_at_the_mean(tmp_path):
    found = diagnose(pipeline_table(tmp_path / "ops.csv", lambda step, replica, chunk, *_: 1 + chunk, send=0))
    assert found.slowdown == approx((2 * (1 + 2 * 2) + 0.5) / (2 * 3 * 1.5 + 0.5), rel=1e-4)


@pytest.mark.parametrize(
    ("cause", "preset", "even", "uneven"),
    [
        ("uneven-routing", "mixtral-8x7b", {"parallel__expert": 4}, {"routing__imbalance": 2}),
        (
            "uneven-stages",
            "llama3-8b",
            {"model__layers": 4, "parallel__pipeline": 2, "batch__total": 16},
            {"pipeline__last_rank_layers": 3},
        ),
    ],
)
def test_uneven_work_in_profiles_costs_what_simulating_even_work_gains(tmp_path, cause, preset, even, uneven):
    def diagnosed(**changes):
        write_trace(result := simulate(workload(preset, **SMALL, **even, **changes), gpus=4), tmp_path)
        return result.step_time_s, diagnose(tmp_path)

    (healthy_s, healthy), (_, found) = diagnosed(), diagnosed(**uneven)
    assert (healthy.cause, found.cause, healthy.suspects + found.suspects) == (None, cause, ())
    assert found.ideal_step_time_s == approx(healthy_s, rel=0.05)


def test_uneven_sequences_in_profiles_cost_what_the_simulation_says(tmp_path):
    result = simulate(workload(**SMALL, batch__lengths=[300] * 40 + [16_000]), gpus=8)
    write_trace(result, tmp_path)
    found = diagnose(tmp_path)
    assert (found.cause, found.suspects) == ("uneven-sequences", ())
    assert found.causes[0].gain_s == approx(result.packing.lost_s, rel=0.1)


def test_a_paused_host_is_named(tmp_path):
    job, pause = workload(**SMALL), {"windows": [{"start": 0, "end": 0.1, "paused_hosts": [2]}]}
    write_trace(simulate(job, load_topology("dgx-h100"), gpus=4, faults=Faults.from_dict(pause)), tmp_path)
    found = diagnose(tmp_path)
    assert (found.cause, [each.ranks for each in found.suspects]) == ("late-host", [(2,)])
    assert found.causes[0].gain_s == approx(0.1, rel=0.03)
