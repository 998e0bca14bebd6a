import pytest
from pytest import approx

from clustersim.engine.inputs import Transfer
from clustersim.engine.record import DeadlockError
from clustersim.ops.steps import Start, Sync, Wait, blocking
from tests.engine.builders import collective, compute, ends, seconds_in, send, simulate

REDUCE, GATHER = collective("reduce", "tp"), collective("gather", "dp_cp")


def test_collectives_of_overlapping_groups_take_the_sum_of_both():
    programs = [blocking(GATHER)] * 4 + [(*blocking(REDUCE), *blocking(GATHER))] * 4
    transfers = {REDUCE: Transfer((4, 5, 6, 7), 2), GATHER: Transfer(tuple(range(8)), 3)}
    assert ends(simulate(programs, transfers)) == approx([5] * 8)


def test_one_late_rank_delays_all_and_is_named():
    programs = [[compute(0.005 if rank == 3 else 0), *blocking(REDUCE)] for rank in range(8)]
    timelines = simulate(programs, {REDUCE: Transfer(tuple(range(8)), 0.001)})
    assert ends(timelines) == approx([0.006] * 8)
    assert [span.late for each in timelines for span in each.spans() if span.state == "meeting"] == [3] * 7


def test_a_stream_runs_its_collectives_in_order_and_streams_run_at_once():
    second = collective("second", "tp")
    transfers = {each: Transfer((0,), 1) for each in (REDUCE, second, GATHER)}
    assert ends(simulate([[Start(REDUCE), Start(second), Wait((REDUCE, second))]], transfers)) == approx([2])
    assert ends(simulate([[Start(REDUCE), Start(GATHER), Wait((REDUCE, GATHER))]], transfers)) == approx([1])


@pytest.mark.parametrize("awaited", [True, False])
def test_a_send_without_a_receive_says_who_waits_for_what(awaited):
    activation = send("activation", 0, 1)
    sender = blocking(activation) if awaited else [Start(activation)]
    with pytest.raises(DeadlockError, match="rank 0 waits for rank 1 to join send_recv 'activation'"):
        simulate([sender, [compute(1)]], {activation: Transfer((0, 1), 1)})


def test_waiting_for_another_stage_is_idle_and_its_transfer_is_exposed():
    activation = send("activation", 0, 1)
    timelines = simulate(
        [[compute(3), *blocking(activation)], blocking(activation)], {activation: Transfer((0, 1), 1)}
    )
    assert (seconds_in(timelines[1], "stage"), seconds_in(timelines[1], "exposed")) == approx((3, 1))


def test_small_kernels_are_launch_bound():
    assert ends(simulate([[compute(0.1)] * 10], issue=1)) == approx([10.1])


def test_the_host_runs_ahead_until_it_synchronises():
    assert ends(simulate([[compute(20), *[compute(0.1)] * 10]], issue=1)) == approx([22])
    assert ends(simulate([[compute(20), Sync(), *[compute(0.1)] * 10]], issue=1)) == approx([31.1])


def test_a_device_synchronise_waits_for_every_stream():
    program = [Start(GATHER), Sync(device=True), compute(1), Wait((GATHER,))]
    assert ends(simulate([program], {GATHER: Transfer((0,), 5)})) == approx([6])
