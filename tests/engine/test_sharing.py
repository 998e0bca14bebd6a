import random

import pytest
from pytest import approx

from clustersim.engine.inputs import Transfer
from clustersim.ops.steps import Start, Wait, blocking
from tests.engine.builders import collective, compute, ends, simulate, stream_through_memory

COPY = collective("copy")


def flows(*transfers):
    programs = [blocking(COPY) for _ in transfers]
    return ends(simulate(programs, {COPY: list(transfers)}))


def test_what_one_flow_cannot_use_goes_to_another():
    # Links of 10 and 4 GB/s: 16 GB on the first, 8 GB on the second, and 8 GB across both.
    first = Transfer((0,), 16 / 10, ((0, 1.0),))
    second = Transfer((1,), 8 / 4, ((1, 1.0),))
    both = Transfer((2,), 8 / 4, ((0, 4 / 10), (1, 1.0)))
    assert flows(first, second, both) == approx([2, 4, 4])


def test_a_long_transfer_does_not_starve_a_short_one():
    assert flows(Transfer((0,), 100, ((0, 1.0),)), Transfer((1,), 1, ((0, 1.0),))) == approx([101, 2])


def test_a_copy_engine_transfer_is_hidden_unless_compute_needs_it():
    transfers = {COPY: Transfer((0,), 0.006)}
    assert ends(simulate([[Start(COPY), compute(0.010), Wait((COPY,))]], transfers)) == approx([0.010])
    assert ends(simulate([[*blocking(COPY), compute(0.010)]], transfers)) == approx([0.016])


def test_a_kernel_gets_the_sms_that_a_collective_leaves():
    program = [Start(COPY), compute(1), Wait((COPY,))]
    timeline = simulate([program], {COPY: Transfer((0,), 5, sms=20 / 132)})[0]
    kernel = next(span for span in timeline.spans() if span.state == "compute")
    assert (kernel.end - kernel.start) / 1e15 == approx(132 / 112)


def test_a_kernel_speeds_up_when_the_collective_ends():
    program = [Start(COPY), compute(2), Wait((COPY,))]
    assert ends(simulate([program], {COPY: Transfer((0,), 1, sms=0.25)})) == approx([1 + (2 - 0.75)])


def test_a_collective_holds_its_sms_while_it_waits_for_a_late_peer():
    early = [Start(COPY), compute(1), Wait((COPY,))]
    timelines = simulate([early, [compute(10), *blocking(COPY)]], {COPY: Transfer((0, 1), 1, sms=0.2)})
    assert next(span.end for span in timelines[0].spans() if span.state == "compute") / 1e15 == approx(
        1 / 0.8
    )


def test_all_collectives_together_hold_no_more_than_the_cap():
    other = collective("other", "cp")
    program = [Start(COPY), Start(other), compute(1), Wait((COPY, other))]
    timeline = simulate([program], {each: Transfer((0,), 9, sms=0.4) for each in (COPY, other)})[0]
    assert next(span.end for span in timeline.spans() if span.state == "compute") / 1e15 == approx(1 / 0.5)


def test_a_memory_bound_kernel_and_a_transfer_slow_each_other():
    program = [Start(COPY), stream_through_memory(1), Wait((COPY,))]
    assert ends(simulate([program], {COPY: Transfer((0,), 1, memory=0.25)})) == approx([1.25])


def reference_ends(starts, transfers):
    """A plain fluid simulation that solves for every speed afresh at every event."""
    now, left, finished = 0.0, {flow: each.seconds for flow, each in enumerate(transfers)}, {}
    while left:
        speeds = {flow: 0.0 for flow in left if starts[flow] <= now}
        rising = set(speeds)
        while rising:
            steps = {(flow,): 1 - speeds[flow] for flow in rising}
            for link in range(4):
                shares = {flow: dict(transfers[flow].links).get(link, 0) for flow in speeds}
                if users := tuple(flow for flow in rising if shares[flow]):
                    room = 1 - sum(shares[flow] * speeds[flow] for flow in speeds)
                    steps[users] = min(steps.get(users, 1), room / sum(shares[flow] for flow in users))
            stopped = min(steps, key=steps.get)
            speeds |= {flow: speeds[flow] + steps[stopped] for flow in rising}
            rising -= set(stopped)
        later = min([now + left[f] / speeds[f] for f in speeds] + [start for start in starts if start > now])
        for flow, speed in speeds.items():
            left[flow] -= speed * (later - now)
            if left[flow] < 1e-12:
                finished[flow] = later
                del left[flow]
        now = later
    return [finished[flow] for flow in range(len(transfers))]


@pytest.mark.parametrize("seed", range(100))
def test_solving_only_for_what_changed_gives_the_max_min_speeds(seed):
    rng = random.Random(seed)
    starts = [rng.choice([0, 1, rng.uniform(0, 4)]) for _ in range(8)]
    links = [rng.sample(range(4), rng.randint(1, 3)) for _ in starts]
    transfers = [
        Transfer(
            (flow,), rng.uniform(0.2, 2), tuple((link, rng.choice([1, 0.5, rng.random()])) for link in used)
        )
        for flow, used in enumerate(links)
    ]
    programs = [[compute(start), *blocking(COPY)] for start in starts]
    assert ends(simulate(programs, {COPY: transfers})) == approx(reference_ends(starts, transfers), rel=1e-9)
