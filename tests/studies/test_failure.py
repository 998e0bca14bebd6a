import json
import random

import pytest

import clustersim
from clustersim import Faults, InputError, simulate_failure
from clustersim.simulation.cluster import Halt
from clustersim.simulation.run import Options, run_once
from tests.random_jobs import random_case
from tests.report.jobs import simulate_pipeline, simulate_small

WAITS = {"restart": {"detection": 10, "diagnosis": 20, "reschedule": 30, "setup": 5}}


@pytest.fixture(scope="module")
def small():
    return simulate_small()


def lengths(failure):
    return {each.name: each.end_s - each.start_s for each in failure.phases}


def test_a_death_costs_what_a_hand_calculation_gives():
    """One GPU has no peers, so all of the load is one copy from its host at 50 GB/s."""
    result = simulate_pipeline(1, 2)
    step, size = result.step_time_s, 14 * result.parameters  # bf16 weights, fp32 masters and two moments
    settings = WAITS | {"checkpoint": {"every": 101 * step, "node_bandwidth": "2 GB/s"}}
    failure = simulate_failure(result, rank=0, at=step / 4, settings=settings)

    resumed = 10 + 20 + 30 + 5 + size / 2e9 + size / 50e9
    assert failure.detected_s == 10
    assert failure.resumed_s == pytest.approx(resumed, abs=1e-5)  # a copy's latency
    assert failure.lost_steps == 50
    assert failure.caught_up_s - failure.resumed_s == pytest.approx(50.25 * step)


def test_the_restart_costs_what_one_failure_costs_a_campaign(small):
    settings = {"checkpoint.every": "1 h", "restart.reload": "7 s"}
    replayed = {"days": 1, "runs": 1, "failures.replay": [{"at": "2 h"}]}
    lost = clustersim.campaign(small, settings=settings | replayed, jobs=1).lost_s
    waits = sum(lost[cause] for cause in ("detection", "diagnosis", "reschedule", "setup", "reload"))
    assert simulate_failure(small, rank=1, at=0, settings=settings).resumed_s == pytest.approx(waits) == 427


def test_the_default_interval_is_youngs(small):
    failure = simulate_failure(
        small, rank=1, at=0, settings={"failures.gpu_mtbf": "8000 h", "checkpoint.stall": 2}
    )
    assert failure.checkpoint_every_s == pytest.approx((2 * 1000 * 3600 * 2) ** 0.5, rel=1e-3)


def test_a_checkpoint_that_is_still_being_written_does_not_count(small):
    step, size = small.step_time_s, 14 * small.parameters
    checkpoint = {"mode": "async", "every": 100 * step, "stall": 3, "node_bandwidth": size / (80.5 * step)}
    failure = simulate_failure(small, rank=1, at=0, settings={"checkpoint": checkpoint})
    assert failure.lost_steps == 50 + 80
    assert lengths(failure)["redo"] == pytest.approx(130 * step + 3)  # one checkpoint falls due on the way


def test_replicas_gather_their_weights_over_the_fabric():
    """Two replicas of one GPU, on two nodes: each sends the other half of the weights."""
    topology = clustersim.load_topology("dgx-h100", {"placement.gpus_per_node": 1, "node.nic.efficiency": 1})
    workload = simulate_pipeline(1, 2, data_parallel={"zero": 1}).workload
    loads = []
    for speed in (0.1, 0.01):
        result = clustersim.simulate(workload, topology, gpus=2, faults=Faults(slow_nics={0: speed}))
        loads.append(lengths(simulate_failure(result, rank=0, at=0))["load"])
    half = 2 * result.parameters / 2
    assert loads[1] - loads[0] == pytest.approx(half / 0.5e9 - half / 5e9, rel=0.05)


def test_an_in_memory_checkpoint_comes_from_a_peer_if_there_is_one(small):
    workload, settings = small.workload, {"checkpoint.mode": "memory"}
    two_nodes = simulate_failure(workload, gpus=16, rank=0, at=0, settings=settings)
    assert lengths(two_nodes)["read"] == pytest.approx(14 * small.parameters / (2 * 200e9))  # hosts' memory
    one_node = simulate_failure(small, rank=0, at=0, settings=settings)
    assert lengths(one_node)["read"] == pytest.approx(14 * small.parameters / 1.2e9)


@pytest.mark.parametrize("engine", ["simpy", "compiled"])
def test_ranks_run_on_until_they_need_the_halted_one(engine):
    """Rank 0 halts 1.5 s in. Rank 1 needs it at 2 s, rank 2 needs rank 1 at 5 s, and rank 3 needs nobody."""
    program = clustersim.Program(4)
    for rank, seconds in enumerate((2, 2, 5, 7)):
        program.compute(rank, seconds)
    program.wait(program.send(0, 1, 8))
    program.wait(program.send(1, 2, 8))
    ran = clustersim.run_program(program)
    halted = run_once(
        ran.internals.programs,
        ran.topology,
        ran.internals.gpu_of_rank,
        Faults(),
        Options(host=False, engine=engine),
        Halt(0, 1.5, 100),
    )
    ends = [[each.end_s for each in halted.rank(n).intervals() if each.state == "compute"] for n in range(4)]
    assert ends == [[pytest.approx(100.5)], [2], [5], [7]]
    assert [halted.rank(n).end_s for n in range(4)] == pytest.approx([100.5, 100.5, 100.5, 7], abs=1e-3)


def test_a_transfer_under_way_hangs():
    program = clustersim.Program(2)
    program.wait(program.send(0, 1, 2**36))
    ran = clustersim.run_program(program)
    halt = Halt(0, ran.end_s / 2, ran.end_s / 2 + 10)
    halted = run_once(
        ran.internals.programs, ran.topology, ran.internals.gpu_of_rank, Faults(), Options(host=False), halt
    )
    assert halted.rank(1).end_s == pytest.approx(ran.end_s + 10)


def test_a_stage_before_the_dead_one_blocks_when_it_first_sends():
    result = simulate_pipeline(4, 8)
    first_pass = next(each for each in result.rank(0).parts() if not isinstance(each.label, str))
    before, *after = simulate_failure(result, rank=1, at=0).peers
    assert before.blocked_s == pytest.approx(first_pass.end_s, abs=1e-3)
    assert before.waits_in == "pipeline send_recv (activation)"
    assert [each.blocked_s for each in after] == pytest.approx([0, 0], abs=1e-3)


def test_the_other_replica_runs_on_to_the_gradient_reduction(small):
    peers = {each.relation: each for each in simulate_failure(small, rank=0, at=0).peers}
    last_pass = [each for each in small.rank(2).parts() if not isinstance(each.label, str)][-1]
    assert last_pass.end_s * 0.99 < peers["data"].blocked_s < small.step_time_s
    assert "gradients" in peers["data"].waits_in
    assert peers["tensor"].blocked_s < last_pass.end_s / 10


def test_after_the_last_reduction_it_runs_on_into_the_next_step(small):
    failure = simulate_failure(small, rank=0, at=small.step_time_s * 0.9999)
    assert 0.7 * small.step_time_s < failure.survivor(2).blocked_s < small.step_time_s


def test_a_short_time_out_stops_ranks_that_still_run(small):
    failure = simulate_failure(small, rank=0, at=0, settings={"restart.detection": small.step_time_s / 3})
    assert failure.survivor(2).blocked_s is None
    assert failure.survivor(1).blocked_s is not None


@pytest.mark.parametrize("seed", range(12))
def test_folding_and_both_loops_agree_on_where_every_rank_blocks(seed):
    rng, (_, result) = random.Random(seed), random_case(seed)
    death = {"rank": rng.randrange(result.gpus), "at": rng.random() * result.step_time_s}
    failures = [
        simulate_failure(result, **death, settings={"checkpoint.every": "1 h"}, engine=engine, fold=fold)
        for engine, fold in (("simpy", False), ("simpy", True), ("compiled", True))
    ]
    plain, *others = ([each.survivor(n).blocked_s for n in range(result.gpus)] for each in failures)
    assert others == [pytest.approx(plain, abs=1e-9)] * 2

    def before_death(rank):
        return [each.end_s for each in rank.parts() if each.end_s < death["at"]]

    assert before_death(failures[0].internals.halted.rank(0)) == pytest.approx(before_death(result.rank(0)))


def test_the_trace_keeps_true_times_and_nothing_runs_in_the_waits(small, tmp_path):
    death = small.step_time_s / 3
    failure = simulate_failure(small, rank=0, at=death, settings=WAITS | {"checkpoint.every": "1 min"})
    clustersim.write_trace(failure, tmp_path / "trace.json", ranks=range(8))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    moments = {each["name"]: each["ts"] / 1e6 - death for each in events if each["ph"] == "i"}
    expected = {
        "rank 0 dies": 0,
        "detected": 10,
        "resumed": failure.resumed_s,
        "caught up": failure.caught_up_s,
    }
    assert moments == pytest.approx(expected, abs=1e-6)

    loading = failure.phases[-2].start_s
    for rank in range(8):
        kernels = [
            (each["ts"] / 1e6 - death, (each["ts"] + each["dur"]) / 1e6 - death, each["name"])
            for each in events
            if each.get("cat") == "kernel" and each["pid"] == rank
        ]
        end, name = max((end, name) for start, end, name in kernels if start < loading)
        assert end <= 1e-6 if rank == 0 else (end == pytest.approx(10) and name.startswith("nccl"))
        assert max(end for _, end, _ in kernels) > failure.caught_up_s


def test_the_picture_shortens_the_waits_and_not_the_steps(small):
    from matplotlib.figure import Figure

    axes = Figure().subplots()
    clustersim.draw_timeline(simulate_failure(small, rank=0, at=small.step_time_s / 2), axes)
    assert 2 * small.step_time_s < axes.get_xlim()[1] < 4 * small.step_time_s
    assert "diagnosis\n180 s" in [text.get_text() for text in axes.texts]


def test_a_setting_of_a_whole_campaign_is_warned_of(small):
    failure = simulate_failure(small, rank=0, at=0, settings={"recovery.policy": "wait", "days": 3})
    assert {warning.split()[0] for warning in failure.result.warnings} == {
        "campaign.days",
        "campaign.recovery.policy",
    }


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ({"rank": 8, "at": 0}, "no rank 8 among 8"),
        ({"rank": 0, "at": "1 h"}, "the step is over"),
        ({"rank": 0, "at": -1}, "-1"),
        ({"rank": 0, "at": "soon"}, "soon"),
        ({"rank": 0, "at": 0, "settings": {"restart.total": 60}}, "set its parts"),
    ],
)
def test_bad_input_is_refused(small, death, words):
    with pytest.raises(InputError, match=words):
        simulate_failure(small, **death)
