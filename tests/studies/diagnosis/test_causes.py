import random

import pytest
from pytest import approx

from clustersim import Faults, diagnose, load_topology, simulate, write_report, write_trace
from tests.jobs import workload
from tests.studies.recording.traces import data_parallel, pipeline_table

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
    return 2 if is_backward else random.Random(f"{step} {replica} {chunk} {microbatch}").choice([1, 1, 1, 4])


@pytest.mark.parametrize(
    ("cost", "cause", "ranks"),
    [
        (lambda *_: 1, None, None),
        (lambda step, replica, chunk, *_: 2 if (replica, chunk) == (1, 1) else 1, "slow-gpu", (3,)),
        (lambda step, replica, chunk, *_: 1 + chunk, "uneven-stages", (2, 3)),
        (lengths, "uneven-sequences", ()),
        (pauses, "late-host", ()),
    ],
)
def test_the_cause_in_a_table(tmp_path, cost, cause, ranks):
    found = diagnose(pipeline_table(tmp_path / "ops.csv", cost, steps=12, microbatches=4))
    assert (found.cause, next((each.ranks for each in found.causes), None)) == (cause, ranks)
    assert [each.ranks for each in found.suspects] == [ranks] * (cause == "slow-gpu")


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
