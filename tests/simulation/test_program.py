"""Programs of the user's, against hand calculations."""

import json
import math

import numpy as np
import pytest
from pytest import approx

import clustersim
from clustersim import Faults, InputError, Program, load_topology, run_program

GB = 1e9
# 100 GB/s within a node and 10 GB/s between, with no latency, and memory too fast to matter.
IDEAL = {
    "device.memory_bandwidth": "1000 TB/s",
    "node.scale_up": {"bandwidth": "100 GB/s", "latency": 0, "efficiency": 1},
    "node.nic": {"bandwidth": "10 GB/s", "latency": 0, "efficiency": 1},
    "collectives": {
        "latency": 0,
        "local_step": 0,
        "pipeline_fill": 0,
        "send_efficiency": 1,
        "in_switch_efficiency": None,
        "sms": 20,
    },
}
RING_S = 2 * 7 / 8 * GB / (100 * GB)  # an all-reduce of 1 GB on 8 ranks


@pytest.fixture(params=["simpy", "compiled"])
def run(request):
    def run(program, faults=None, settings=None, **options):
        topology = load_topology("dgx-h100", IDEAL | (settings or {}))
        return run_program(program, topology, faults, engine=request.param, **options)

    return run


def reducing(seconds=0.010):
    program = Program(8)
    program.compute(range(8), seconds)
    return program


def test_a_late_rank_delays_all_and_is_named(run):
    program = reducing()
    program.compute(5, 0.005)
    program.wait(program.collective("all_reduce", range(8), GB))
    timeline = run(program)
    assert [timeline.rank(rank).end_s for rank in range(8)] == approx([0.015 + RING_S] * 8)
    assert [(each.rank, each.waited_for_s) for each in timeline.stragglers] == [(5, approx(0.005))]
    assert timeline.simulated_ranks == 2


def test_a_slow_gpu_costs_its_lost_time_and_leads_the_critical_path(run):
    program = reducing(0.040)
    program.wait(program.collective("all_reduce", range(8), GB))
    timeline = run(program, Faults(slow_gpus={3: 0.8}))
    assert (timeline.end_s, timeline.healthy_end_s) == approx((0.050 + RING_S, 0.040 + RING_S))
    longest = timeline.critical_path[0]
    assert (longest.rank, longest.activity, longest.time_s) == (3, "compute", approx(0.050))


@pytest.mark.parametrize(
    ("seconds", "sms", "expected"),
    [(0.004, 1, RING_S), (0.030, 1, 0.030 + RING_S * 20 / 132), (0.030, 0.5, 0.030)],
)
def test_a_kernel_beside_a_collective_loses_the_sms_that_it_holds(run, seconds, sms, expected):
    program = Program(8)
    handle = program.collective("all_reduce", range(8), GB)
    program.compute(range(8), seconds, sms=sms)
    program.wait(handle)
    assert run(program).end_s == approx(expected)


def test_a_memory_bound_kernel_and_a_send_share_memory_bandwidth(run):
    program = Program(2)
    program.send(0, 1, GB)  # 10 ms, at a quarter of the memory's bandwidth
    program.compute(range(2), 0.010, sms=0.5, memory=1)
    memory = {"device.memory_bandwidth": "400 GB/s", "device.kernels.memory_efficiency": 1}
    assert run(program, settings=memory).end_s == approx(0.0125)


@pytest.mark.parametrize(("senders", "expected"), [(1, 0.1), (2, 0.1), (4, 0.2), (8, 0.4)])
def test_sends_share_an_uplink_as_wide_as_two_nics(run, senders, expected):
    program = Program(16)
    for rank in range(senders):
        program.send(rank, 8 + rank, GB)
    fabric = {"fabric": {"wiring": "top_of_rack", "nodes_per_leaf": 1, "leaf_oversubscription": 4}}
    timeline = run(program, settings=fabric)
    assert timeline.end_s == approx(expected)
    spine = next(tier for tier in timeline.tiers if tier.tier == "spine")
    assert (spine.bytes, spine.peak_use) == approx((2 * senders * GB, min(1, senders / 2)))


def test_only_the_ranks_that_wait_are_held_up(run):
    program = Program(8)
    program.wait(program.collective("all_reduce", range(8), GB), ranks=[0])
    program.compute(range(8), 0.001, sms=0.1)
    first_kernels = [
        next(i for i in run(program).rank(rank).intervals() if i.state == "compute") for rank in (0, 1)
    ]
    assert [each.start_s for each in first_kernels] == approx([RING_S, 0])


@pytest.mark.parametrize(("awaited", "start_s"), [([0], 0.01), ([1], 0.02), ([1, 0], 0.02), ([2, 1], 0.03)])
def test_equal_transfers_can_be_waited_for_in_any_order(run, awaited, start_s):
    program = Program(2)
    handles = [program.send(0, 1, GB) for _ in range(3)]
    for number in awaited:
        program.wait(handles[number])
    program.compute(1, 0.0)
    timeline = run(program)
    assert next(i.start_s for i in timeline.rank(1).intervals() if i.state == "compute") == approx(start_s)
    assert timeline.end_s == approx(0.03)


@pytest.mark.parametrize(("stream", "small_ends_s"), [("", 1.1 * RING_S), ("other", 0.2 * RING_S)])
def test_collectives_queue_on_one_stream_and_share_links_across_two(run, stream, small_ends_s):
    program = Program(8)
    program.collective("all_reduce", range(8), GB)
    program.collective("all_reduce", range(8), GB / 10, "small", stream=stream)
    transfers = [each for each in run(program).rank(0).intervals() if each.state == "transfer"]
    assert next(each.end_s for each in transfers if each.op.name == "small") == approx(small_ends_s)


def test_the_host_costs_nothing_unless_asked(run):
    program = Program(1)
    for _ in range(10):
        program.compute(0, 0.001)
    slow_host = {"node.host.launch": "5 ms"}
    assert [run(program, settings=slow_host, host=host).end_s for host in (False, True)] == approx(
        [0.010, 0.051]
    )


def test_ranks_that_do_the_same_in_their_own_groups_fold():
    program = Program(1024)
    program.compute(np.arange(1024), 0.001)
    for first in range(0, 1024, 8):
        program.wait(program.collective("all_gather", range(first, first + 8), GB))
    for slot in range(8):
        program.wait(program.collective("all_reduce", range(slot, 1024, 8), GB))
    assert run_program(program).simulated_ranks == 1


@pytest.mark.parametrize("name", ["first", "compute", "data", "idle", "dispatch (recompute)"])
def test_a_name_decides_nothing(run, name):
    def figures(name):
        program = reducing()
        program.send(0, 1, GB, "first")
        program.wait(program.send(0, 1, GB, name))
        program.compute(range(8), 0.02, name)
        program.wait(program.collective("all_reduce", range(8), GB, name))
        timeline = run(program)
        return timeline.to_dict(), timeline.find_critical_path(), timeline.rank(1).exposed_by_axis_s

    assert figures(name) == figures("x")


@pytest.mark.parametrize("sends", [True, False])
def test_a_rank_that_is_late_with_no_more_to_do_is_still_named(run, sends):
    program = Program(2)
    program.compute(0, 1)
    program.wait(program.send(0, 1, 8) if sends else program.collective("all_reduce", [0, 1], 8))
    program.compute(1, 1)
    assert [(each.rank, each.waited_for_s) for each in run(program).stragglers] == [(0, approx(1))]


def test_a_collective_of_one_rank_takes_no_time(run):
    program = reducing()
    program.wait(program.collective("all_reduce", [3], GB))
    assert run(program).end_s == approx(0.010)


def test_a_pause_that_the_launch_queue_outlasts_is_warned_of(run):
    faults = Faults.from_dict({"windows": [{"start": 0.001, "end": 5, "paused_hosts": [0]}]})
    assert "the pause at 0.001 s has no effect" in run(reducing(), faults).warnings[0]


def twice(program):
    program.wait(handle := program.send(0, 1, 1), ranks=1)
    program.wait(handle)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.compute(8, 1), "compute: there is no rank 8; use 0 to 7"),
        (lambda p: p.compute([-1, 2], 1), "compute: there is no rank -1"),
        (lambda p: p.compute(range(10**12), 1), "compute: .* more than the program's 8 ranks"),
        (lambda p: p.compute([], 1), "compute: names no rank"),
        (lambda p: p.compute([1, 1], 1), "compute: names a rank twice"),
        (lambda p: p.compute(1.5, 1), "compute: ranks are whole numbers"),
        (lambda p: p.compute("0", 1), "compute: ranks are whole numbers"),
        (lambda p: p.compute(True, 1), "compute: ranks are whole numbers"),
        (lambda p: p.compute(0, -1), "compute: seconds must be a number from 0"),
        (lambda p: p.compute(0, math.nan), "compute: seconds must be"),
        (lambda p: p.compute(0, "1 ms"), "compute: seconds must be"),
        (lambda p: p.compute(0, 1, sms=132), "compute: sms must be a number from 0 to 1"),
        (lambda p: p.collective("allreduce", range(8), 1), "collective: .* did you mean all_reduce"),
        (lambda p: p.collective("all_reduce", range(8), -1), "collective: bytes must be"),
        (lambda p: p.send(0, 0, 1), "send: names a rank twice"),
        (lambda p: p.send(0, 9, 1), "send: there is no rank 9"),
        (lambda p: p.send(0, 1, math.inf), "send: bytes must be"),
        (twice, "wait: rank 1 has already waited for 'send'"),
        (lambda p: p.wait(p.send(0, 1, 1), ranks=[2]), "wait: rank 2 takes no part in 'send'"),
        (lambda p: p.wait(Program(8).send(0, 1, 1)), "wait: 'send' was started by another program"),
        (lambda p: p.wait(p.compute(0, 1)), "wait: takes what collective or send returned, not None"),
        (run_program, "run_program: the program is empty"),
        (lambda p: run_program(p, "dgx-h100"), "run_program: takes a Topology"),
        (lambda p: Program(0), "Program: ranks must be from 1"),
    ],
)
def test_a_bad_call_is_refused_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call(Program(8))


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_it_is_traced_drawn_and_put_on_a_page(run, tmp_path, seconds):
    program = Program(3, "<b>$mine$")
    program.compute(0, seconds, "$\\x$</script>")
    if seconds:
        program.wait(program.send(0, 1, GB))
    timeline = run(program)
    clustersim.write_trace(timeline, tmp_path / "t.json")
    clustersim.write_trace(timeline, tmp_path / "ranks")
    clustersim.plot_result(timeline, tmp_path / "t.svg")
    clustersim.write_report(timeline, tmp_path / "t.html")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [e["dur"] for e in events if e.get("cat") == "kernel"] == approx(
        [1e4, 1e4, 2e4] if seconds else [0]
    )
    assert [e["pid"] for e in events if e["ph"] in "sf"] == [0, 1] * bool(seconds)
    assert len(list((tmp_path / "ranks").iterdir())) == 3
    assert "&lt;b&gt;$mine$ on 3 x" in (tmp_path / "t.html").read_text()
    assert json.loads(json.dumps(timeline.to_dict()))["end_s"] == approx(2 * seconds)
