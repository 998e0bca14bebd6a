"""Cases worked out by hand."""

import pytest
from pytest import approx

from tests.studies.campaign.campaigns import DAY, HOUR, MINUTE, campaign, healthy, lost, replay, simulate

PARTS = {"restart__total": None, "restart__detection": 100, "restart__diagnosis": 200}
PARTS |= {"restart__reschedule": 300, "restart__setup": 40, "restart__reload": 50}


def test_one_dead_node_adds_detection_restart_reload_and_the_work_since_the_checkpoint():
    budget = 10 * HOUR * healthy().tokens_per_s
    result = replay(2.5 * HOUR, tokens=budget, **PARTS)
    assert result.time_to_tokens_s == approx(10 * HOUR + 100 + (200 + 300 + 40) + 50 + 1800)
    assert lost(result) == approx(
        {"detection": 100, "diagnosis": 200, "reschedule": 300, "setup": 40, "reload": 50, "lost_work": 1800}
    )


def test_a_job_that_keeps_its_nodes_is_not_rescheduled():
    assert "reschedule" not in lost(replay(2.5 * HOUR, loses_node=False, **PARTS))


def test_a_failure_during_recovery_starts_it_over():
    assert lost(replay(90 * MINUTE, 94 * MINUTE)) == approx({"lost_work": 1800, "restart": 14 * MINUTE})


def test_a_failure_during_a_stall_loses_that_checkpoint():
    assert replay(65 * MINUTE, checkpoint__stall=10 * MINUTE).lost_s["lost_work"] == approx(HOUR)


def test_the_interval_counts_training_time_between_stalls():
    assert replay(checkpoint__stall=20 * MINUTE).goodput == approx(0.75)


def test_a_budget_beyond_the_campaign_is_extrapolated():
    result = replay(checkpoint__stall=20 * MINUTE, tokens=3 * DAY * healthy().tokens_per_s)
    assert result.time_to_tokens_s == approx(4 * DAY)
    assert "extrapolated" in result.warnings[0]


def writing_for(seconds):
    """A bf16 weight, its fp32 master and two fp32 moments are 14 bytes."""
    return {"checkpoint__storage_bandwidth": 14 * healthy().parameters / seconds}


def test_a_blocking_checkpoint_stalls_for_its_write_and_a_reload_takes_as_long():
    result = replay(90 * MINUTE, checkpoint__stall=None, restart__total=None, **writing_for(100))
    assert result.checkpoint_stall_s == approx(0.5 + 100, abs=0.01)
    assert result.lost_s["reload"] == approx(100, abs=0.01)


@pytest.mark.parametrize(("at", "minutes_lost"), [(124, 64), (126, 6)])
def test_an_asynchronous_checkpoint_counts_only_once_written(at, minutes_lost):
    result = replay(at * MINUTE, checkpoint__mode="async", **writing_for(5 * MINUTE))
    assert result.lost_s["lost_work"] == approx(minutes_lost * MINUTE)


def test_an_asynchronous_checkpoint_waits_for_the_write_before():
    assert replay(checkpoint__mode="async", checkpoint__every=60, **writing_for(240)).goodput == approx(0.25)


def test_storage_gets_the_first_checkpoint_after_its_period_and_none_before():
    """With one every 25 minutes, that is the third. Else such intervals would seem to beat the best."""
    memory = {"mode": "memory", "every": 25 * MINUTE, "stall": 0, "persist_every": HOUR, "peer_copy": False}
    settings = {f"checkpoint__{key}": value for key, value in memory.items()}
    assert replay(70 * MINUTE, **settings).lost_s["lost_work"] == approx(70 * MINUTE)
    assert replay(80 * MINUTE, **settings).lost_s["lost_work"] == approx(5 * MINUTE)


IN_MEMORY = {"checkpoint__mode": "memory", "checkpoint__every": 600, "checkpoint__persist_every": HOUR}


@pytest.mark.parametrize(
    ("loses_node", "peer_copy", "minutes_lost"), [(False, False, 5), (True, True, 5), (True, False, 45)]
)
def test_host_memory_survives_a_lost_node_only_with_a_peers_copy(loses_node, peer_copy, minutes_lost):
    result = replay(105 * MINUTE, loses_node=loses_node, checkpoint__peer_copy=peer_copy, **IN_MEMORY)
    assert result.lost_s["lost_work"] == approx(minutes_lost * MINUTE)


def test_falling_back_to_storage_loses_work_from_before_an_earlier_restart():
    """40 minutes survive the first failure in memory. With 15 more, the hourly write has not yet come."""
    failures = [{"at": 45 * MINUTE, "loses_node": False}, {"at": 70 * MINUTE}]
    result = campaign(
        failures__replay=failures,
        restart__total=600,
        checkpoint__stall=0,
        checkpoint__peer_copy=False,
        **IN_MEMORY,
    )
    assert result.lost_s["lost_work"] == approx((45 + 15) * MINUTE)


@pytest.mark.parametrize(("policy", "spares", "hours"), [("wait", 0, 6), ("spares", 1, 4), ("spares", 2, 0)])
def test_a_job_waits_for_repairs_when_its_spares_run_out(policy, spares, hours):
    """Nodes are away from hour 2 to 7, and from 3 to 8."""
    result = replay(2 * HOUR, 3 * HOUR, recovery={"policy": policy, "spares": spares, "repair": 5 * HOUR})
    assert result.lost_s["waiting_for_repair"] == approx(hours * HOUR)
    assert result.spares_needed == 2


def test_an_elastic_job_rounds_its_microbatches_up_and_grows_back():
    """Three replicas share 16 sequences as 6 each, from the restart until the repair."""
    result = replay(2 * HOUR, recovery={"policy": "elastic", "repair": 5 * HOUR})
    assert [(state.gpus, state.microbatches) for state in result.states] == [(32, 4), (24, 6)]
    pace = healthy().step_time_s / simulate(gpus=24, batch=18).step_time_s
    assert lost(result) == approx({"restart": 2 * 600, "fewer_replicas": (5 * HOUR - 600) * (1 - pace)})


def test_an_elastic_job_waits_below_half_its_size():
    result = replay(*[2 * HOUR] * 3, recovery={"policy": "elastic", "repair": 5 * HOUR})
    assert result.lost_s["waiting_for_repair"] == approx(5 * HOUR)
