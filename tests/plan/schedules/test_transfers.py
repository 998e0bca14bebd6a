"""Transfers pair up and never deadlock, which the interpreter checks, and sit where they should."""

import random

import pytest

from clustersim.plan.schedules.entries import Await, Post, Schedule
from clustersim.spec.actions import parts
from tests.plan.schedules.interpreter import Run, Times
from tests.plan.schedules.jobs import passes_of, schedule_of

GENERIC = ["zb_h1", "zb_interleaved", "zbv", "dualpipe", "dualpipev", "custom"]


def random_rows(rng, ranks, microbatches):
    """Stages placed anyhow, and microbatches that overtake one another, in an order that can run."""
    homes = [*range(ranks), *rng.choices(range(ranks), k=rng.randint(0, ranks))]
    rng.shuffle(homes)
    to_do = []
    for microbatch in range(microbatches):
        forwards = [(stage, "F") for stage in range(len(homes))]
        backwards = [(stage, kind) for stage, _ in reversed(forwards) for kind in rng.choice(["B", "IW"])]
        to_do.append([(stage, kind, microbatch) for stage, kind in forwards + backwards])
    rows = [[] for _ in range(ranks)]
    while to_do := [passes for passes in to_do if passes]:
        stage, kind, microbatch = rng.choice(to_do).pop(0)
        rows[homes[stage]].append(f"{stage}{kind}{microbatch}")
    return rows


def random_schedule(name, rng):
    """A schedule of a legal size, and its number of microbatches."""
    ranks, microbatches, options = rng.randint(2, 7), rng.randint(1, 16), {}
    match name:
        case "1f1b" | "gpipe":
            ranks = rng.randint(1, 7)
            options = {"overlap": rng.random() < 0.5, "combined": name == "1f1b" and ranks == 1}
        case "interleaved":
            group = rng.randint(ranks, 2 * ranks)
            microbatches = group * rng.randint(1, 3) + rng.choice([0, *range(ranks, group)])
            overlap = ranks == 2 or rng.random() < 0.7
            options = {
                "chunks": rng.randint(2, 4),
                "group_size": group,
                "overlap": overlap,
                "overlap_warmup": overlap and rng.random() < 0.5,
                "combined": rng.random() < 0.5,
            }
        case "zb_interleaved":
            microbatches = rng.choice([rng.randint(1, 2 * ranks - 1), ranks * rng.randint(2, 3)])
            options = {"chunks": rng.randint(2, 4)}
        case "dualpipe":
            ranks += ranks % 2
            microbatches = 2 * (ranks + rng.randint(0, 5))
        case "dualpipev":
            microbatches = 2 * ranks + rng.randint(0, 9)
        case "custom":
            options = {"actions": random_rows(rng, ranks, microbatches)}
    return schedule_of(name, ranks, microbatches, **options), microbatches


def spell(entries):
    def word(entry):
        match entry:
            case Post(transfers, _):
                return " ".join(f"{transfer.end}:{transfer.producer}" for transfer in transfers)
            case Await(transfer):
                return f"wait:{transfer.producer}"
        return str(entry)

    return " ".join(map(word, entries))


@pytest.mark.parametrize("name", ["1f1b", "gpipe", "interleaved", *GENERIC])
def test_every_schedule_takes_every_microbatch_to_the_end(name):
    rng = random.Random(name)
    for _ in range(100 if name == "interleaved" else 25):
        schedule, microbatches = random_schedule(name, rng)
        Run(schedule)
        actions = [action for order in passes_of(schedule) for entry in order for action in parts(entry)]
        entered = [action.microbatch for action in actions if action.stage == 0 and action.kind == "F"]
        assert sorted(entered) == list(range(microbatches))


@pytest.mark.parametrize("name", GENERIC)
def test_waiting_for_sends_delays_nothing(name):
    def awaits_a_send(entry):
        return isinstance(entry, Await) and entry.transfer.end == "send"

    rng = random.Random(name)
    for _ in range(10):
        schedule, _ = random_schedule(name, rng)
        times = Times(F=rng.randint(1, 9), B=10, W=rng.randint(1, 9), FB=rng.randint(10, 19))
        postponed = Schedule(tuple(tuple(sorted(rank, key=awaits_a_send)) for rank in schedule.ranks), False)
        assert Run(schedule, times).clocks == Run(postponed, times).clocks


def test_a_receive_is_posted_a_pass_ahead_and_a_send_awaited_once_answered():
    first, last = schedule_of("1f1b", 2, 2, overlap=True).ranks
    assert spell(first) == (
        "0F0 send:0F0 recv:1B0 0F1 send:0F1 recv:1B1 wait:1B0 wait:0F0 0B0 wait:1B1 wait:0F1 0B1"
    )
    assert spell(last) == (
        "recv:0F0 wait:0F0 1F0 recv:0F1 1B0 send:1B0 wait:0F1 1F1 1B1 send:1B1 wait:1B0 wait:1B1"
    )


def test_a_microbatch_that_comes_round_the_ring_proves_that_its_send_arrived():
    assert "wait:3F0 wait:0F0 4F0" in spell(schedule_of("zb_interleaved", 4, 8, chunks=2).ranks[0])


def test_an_overtaken_receive_is_still_posted_first():
    rows = [["0F0", "0F1", "0B1", "0B0"], ["1F1", "1B1", "1F0", "1B0"]]
    last = schedule_of("custom", 2, 2, actions=rows).ranks[1]
    assert spell(last).startswith("recv:0F0 recv:0F1 wait:0F1 1F1")


def test_the_foot_of_a_v_sends_nothing_to_itself():
    run = Run(schedule_of("zbv", 4, 8))
    assert run.transfers == {"F": 6 * 8, "I": 6 * 8}
