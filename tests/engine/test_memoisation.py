import random

import pytest
from pytest import approx

from clustersim.engine.inputs import Transfer
from clustersim.engine.simpy_loop.log import Memoised
from clustersim.ops.steps import Block, Start, Sync, Wait, blocking
from tests.engine.builders import collective, compute, ends, send, simulate, stream_through_memory

REDUCE, ACROSS, SEND = collective("reduce"), collective("across", "cp"), send("activation", 2, 0)
LAYER = Block(
    "layer", (compute(1), Start(REDUCE), stream_through_memory(0.5), Wait((REDUCE,)), compute(0.25))
)


def test_an_undisturbed_run_of_blocks_is_one_event():
    timelines = simulate([[LAYER] * 50] * 2, {REDUCE: Transfer((0, 1), 1)})
    assert ends(timelines) == approx([50 * 2.25] * 2)
    assert [type(entry) for entry in timelines[0].log] == [Memoised]


def test_an_intruder_costs_what_it_would_without_memoisation_which_then_resumes():
    member = [Start(SEND), *[LAYER] * 10, Wait((SEND,))]
    programs = [member, [LAYER] * 10, [compute(10), *blocking(SEND)]]
    # It shares the link with the fifth all-reduce, from 10 s to 12 s, so that one takes twice as long.
    transfers = {REDUCE: Transfer((0, 1), 1, ((0, 1.0),)), SEND: Transfer((0, 2), 1, ((0, 1.0),))}
    timelines = simulate(programs, transfers)
    assert ends(timelines) == approx([23.5, 23.5, 12])
    assert sum(isinstance(entry, Memoised) for entry in timelines[0].log) == 2


@pytest.mark.parametrize("seed", range(150))
def test_memoisation_never_changes_a_span(seed):
    """Two coupled groups, each two pairs joined crosswise, with slow members and intruders on their links."""
    rng = random.Random(seed)

    def transfer(*members):
        links = tuple(
            (link, rng.uniform(0.5, 1)) for link in (members[0], *rng.sample([20, 21], rng.random() < 0.1))
        )
        return Transfer(members, rng.uniform(0.1, 2), links, rng.choice([0, 0.2]), rng.choice([0, 0.3]))

    tail = rng.choice([(), (Sync(),), blocking(ACROSS), (*blocking(ACROSS), compute(3))])
    layer = Block("layer", LAYER.steps + tail)
    intruders = [send("activation", rank, rank + 4) for rank in range(4)]
    transfers = {each: transfer(*each.peers) for each in intruders}
    transfers[REDUCE] = [transfer(rank, rank + 1) for rank in (0, 2, 4, 6)]
    transfers[ACROSS] = [transfer(rank, rank + 2) for rank in (0, 1, 4, 5)]
    programs = []
    for rank in range(8):
        intruder = intruders[rank % 4]
        steps = [compute(rng.choice([0, rng.uniform(0, 30)])), *[layer] * (rank // 4 * 2), Start(intruder)]
        programs.append([*steps, *[layer] * 4, Wait((intruder,)), *blocking(intruder), *[layer] * 3])
    speeds = {rng.randrange(8): rng.uniform(0.3, 1) for _ in range(2)}
    issue = rng.choice([0, 0.2, 0.7])

    memoised, plain = (simulate(programs, transfers, speeds, issue, memoise) for memoise in (True, False))
    for ours, theirs in zip(memoised, plain, strict=True):
        for state in ("compute", "transfer"):
            times = [
                sorted(s.end / 1e15 for s in each.spans() if s.state == state) for each in (ours, theirs)
            ]
            assert times[0] == approx(times[1], abs=1e-9)
