"""Step times and live microbatches against hand calculations and published formulas."""

from itertools import accumulate

import pytest

from clustersim.spec.actions import parts
from tests.plan.schedules.interpreter import Run, Times
from tests.plan.schedules.jobs import passes_of, schedule_of

# DualPipe's formula is exact when a forward takes as long as an input gradient.
BALANCED_TIMES = [Times(F=1, B=2, W=1, FB=3), Times(F=3, B=5, W=2, FB=7), Times(F=2, B=4, W=2, FB=4)]


def peak_live(order):
    """A microbatch holds memory from its forward until its weight gradient is done."""
    change = {"F": 1, "I": 0, "W": -1, "B": -1}
    return max(accumulate(change[action.kind] for entry in order for action in parts(entry)))


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("name", ["1f1b", "gpipe"])
def test_four_ranks_take_eleven_slots_for_eight_microbatches(name, overlap):
    run = Run(schedule_of(name, 4, 8, overlap=overlap), Times(F=1, B=2))
    assert run.step == 33
    assert run.transfers == {"F": 24, "B": 24}


def test_one_rank_runs_each_microbatch_in_turn_and_sends_nothing():
    (entries,) = schedule_of("1f1b", 1, 2).ranks
    assert " ".join(map(str, entries)) == "0F0 0B0 0F1 0B1"


@pytest.mark.parametrize("options", [{"overlap": False}, {}, {"overlap_warmup": True}], ids=str)
@pytest.mark.parametrize(("ranks", "chunks", "microbatches"), [(4, 2, 8), (4, 3, 12), (8, 4, 32)])
def test_interleaving_divides_the_bubble_by_the_chunks(ranks, chunks, microbatches, options):
    run = Run(schedule_of("interleaved", ranks, microbatches, chunks=chunks, **options))
    assert run.bubble / run.busy[0] == pytest.approx((ranks - 1) / (chunks * microbatches))


@pytest.mark.parametrize("times", [*BALANCED_TIMES, Times(F=2, B=5, W=2), Times(F=10, B=20, W=7)], ids=str)
@pytest.mark.parametrize("ranks", [2, 4, 7])
def test_zb_h1_has_its_published_bubble(ranks, times):
    run = Run(schedule_of("zb_h1", ranks, 3 * ranks), times)
    assert run.bubble == (ranks - 1) * (times.F + times.B - 2 * times.W)


def test_zb_h1_holds_on_every_rank_what_1f1b_holds_on_the_first():
    assert [peak_live(order) for order in passes_of(schedule_of("1f1b", 4, 12))] == [4, 3, 2, 1]
    assert [peak_live(order) for order in passes_of(schedule_of("zb_h1", 4, 12))] == [4, 4, 4, 4]


def test_zbv_idles_only_until_the_first_microbatch_arrives():
    assert Run(schedule_of("zbv", 4, 12)).bubble == 3


@pytest.mark.parametrize("times", BALANCED_TIMES, ids=str)
@pytest.mark.parametrize("stages", [2, 4, 8, 16])
def test_dualpipe_has_its_published_bubble(stages, times):
    run = Run(schedule_of("dualpipe", stages, 3 * stages), times)
    assert run.bubble == (stages / 2 - 1) * (times.FB + times.B - 3 * times.W)


@pytest.mark.parametrize("times", BALANCED_TIMES, ids=str)
@pytest.mark.parametrize("stages", [4, 6, 16])
def test_dualpipev_has_the_same_bubble_on_half_the_ranks(stages, times):
    run = Run(schedule_of("dualpipev", stages // 2, 3 * stages), times)
    assert run.bubble == (stages / 2 - 1) * (times.FB + times.B - 3 * times.W)


@pytest.mark.parametrize(("name", "ranks"), [("dualpipe", 8), ("dualpipev", 4)])
def test_dualpipe_holds_one_more_microbatch_than_it_has_stages(name, ranks):
    assert {peak_live(order) for order in passes_of(schedule_of(name, ranks, 20))} == {9}


def test_dualpipe_feeds_half_of_the_microbatches_from_each_end():
    for rank, order in enumerate(passes_of(schedule_of("dualpipe", 4, 10))):
        held = {(action.stage, action.microbatch) for entry in order for action in parts(entry)}
        assert held == {(rank if microbatch < 5 else 3 - rank, microbatch) for microbatch in range(10)}
