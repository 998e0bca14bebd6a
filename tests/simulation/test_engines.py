"""The two loops are equal on random jobs and programs, with every feature and fault."""

import random
from dataclasses import asdict
from operator import attrgetter

import pytest
from pytest import approx

from clustersim import Faults, InputError, Program, run_program, simulate
from clustersim.engine.compiled_loop import lowering
from tests.random_jobs import random_case, random_faults, random_topology, seeds


@pytest.fixture(autouse=True)
def islands_in_small_jobs(monkeypatch):
    monkeypatch.setattr(lowering, "_ISLANDS_FROM", 2)
    monkeypatch.setattr(lowering, "_RARE", 0.3)


def assert_same(ours, theirs):
    tolerance = 1e-9 * theirs.end_s
    assert (ours.end_s, ours.healthy_end_s) == approx((theirs.end_s, theirs.healthy_end_s), rel=1e-9)
    for number in range(theirs.ranks):
        one, other = ours.rank(number), theirs.rank(number)
        for split in ("compute_by_kind_s", "exposed_by_axis_s", "idle_by_cause_s"):
            a, b = getattr(one, split), getattr(other, split)
            assert {key: a.get(key, 0) for key in a | b} == approx(
                {key: b.get(key, 0) for key in a | b}, abs=tolerance
            )
    for one, other in zip(ours.tiers + ours.busiest_links, theirs.tiers + theirs.busiest_links, strict=True):
        assert (one.tier, getattr(one, "link", "")) == (other.tier, getattr(other, "link", ""))
        figures = attrgetter("bytes", "mean_use", "peak_use")
        assert figures(one) == approx(figures(other), rel=1e-9)
    assert sum(share.time_s for share in ours.find_critical_path()) == approx(ours.end_s)

    last = theirs.ranks - 1
    assert [part.end_s for part in ours.rank(last).parts()] == approx(
        [part.end_s for part in theirs.rank(last).parts()], abs=tolerance
    )
    kernels = [[each for each in t.rank(last).intervals() if each.state == "compute"] for t in (ours, theirs)]
    assert [each.op for each in kernels[0]] == [each.op for each in kernels[1]]
    assert all(abs(a.end_s - b.end_s) <= tolerance for a, b in zip(*kernels, strict=True))


def by_activity(timeline):
    """Ranks that arrive together may share the blame either way."""
    spent = {}
    for share in timeline.find_critical_path():
        spent[share.activity] = spent.get(share.activity, 0) + share.time_s
    return {activity: seconds for activity, seconds in spent.items() if seconds > 1e-9 * timeline.end_s}


@pytest.mark.parametrize("seed", seeds(200, 20))
def test_random_job(seed):
    case, reference = random_case(seed, engine="simpy")
    compiled = simulate(**case, engine="compiled", fold=seed % 2 == 0)
    assert (reference.engine, compiled.engine) == ("simpy", "compiled")
    assert_same(compiled.internals.timeline, reference.internals.timeline)
    if seed % 2 == 0:
        assert by_activity(compiled.internals.timeline) == approx(by_activity(reference.internals.timeline))
        assert [asdict(each) for each in compiled.stragglers] == [
            approx(asdict(each)) for each in reference.stragglers
        ]


def random_program(rng, ranks):
    program, pending = Program(ranks), []
    size = rng.choice([2, 3, 4])
    teams = [range(first, first + size) for first in range(0, ranks - size + 1, size)]
    for _ in range(rng.randint(5, 40)):
        kind = rng.choice(["all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"])
        payload, stream = rng.choice([0, 2**12, 2**22, rng.uniform(0, 2**27)]), rng.choice(["", "other"])
        match rng.randrange(6):
            case 0 | 1:
                who = rng.choice([range(ranks), rng.randrange(ranks), rng.choice(teams)])
                shares = {"sms": rng.choice([1, rng.random()]), "memory": rng.choice([0, 1, rng.random()])}
                program.compute(who, rng.choice([0, 1e-3, rng.uniform(0, 3e-3)]), **shares)
            case 2:
                pending += [(program.collective(kind, team, payload, stream=stream), team) for team in teams]
            case 3:
                who = rng.sample(range(ranks), rng.choice([2, 2, ranks]))
                handle = (
                    program.send(*who, payload) if len(who) == 2 else program.collective(kind, who, payload)
                )
                pending.append((handle, who))
            case _:
                rng.shuffle(pending)
                while pending and rng.random() < 0.8:
                    handle, who = pending.pop()
                    program.wait(handle, rng.choice([None, None, who[0]]))
    program.compute(0, 1e-4)
    return program


@pytest.mark.parametrize("seed", range(120))
def test_random_program_folded_unfolded_and_compiled(seed):
    rng = random.Random(seed)
    while True:
        ranks = rng.choice([4, 8, 12, 16])
        faults = Faults(
            slow_gpus={rng.randrange(ranks): 0.6} if seed % 2 else {}, **random_faults(rng, ranks)
        )
        try:
            case = random_program(rng, ranks), random_topology(rng, ranks), faults
            reference = run_program(*case, host=seed % 3 == 0, engine="simpy", fold=False)
            break
        except InputError:
            continue
    for engine, fold in (("simpy", True), ("compiled", True), ("compiled", False)):
        assert_same(run_program(*case, host=seed % 3 == 0, engine=engine, fold=fold), reference)
