import pytest

from clustersim import simulate
from clustersim.plan.memory import Allocator
from clustersim.plan.plan import make_plan
from clustersim.spec.job import Job
from tests.random_jobs import random_case, seeds


@pytest.mark.parametrize("seed", seeds(0, 30))
def test_random_job_keeps_every_invariant(seed):
    case, folded = random_case(seed)
    reference = simulate(**case, fold=False)
    tolerance = 1e-9 * reference.step_time_s

    assert reference.simulated_ranks == case["gpus"]
    assert folded.step_time_s == pytest.approx(reference.step_time_s, rel=1e-9)
    for number in range(case["gpus"]):
        ours, theirs = folded.rank(number), reference.rank(number)
        times = (ours.compute_s, ours.exposed_comm_s, ours.idle_s)
        assert times == pytest.approx((theirs.compute_s, theirs.exposed_comm_s, theirs.idle_s), abs=tolerance)
        assert sum(times) == pytest.approx(folded.step_time_s, abs=tolerance)

    assert sum(share.time_s for share in folded.find_critical_path()) == pytest.approx(folded.step_time_s)

    shares = [folded.mfu, folded.dropped_token_fraction, *(tier.mean_use for tier in folded.tiers)]
    shares += [tier.peak_use for tier in folded.tiers] + [
        row.peak_fraction for row in folded.operators().kernels
    ]
    assert all(0 <= share <= 1 + 1e-9 for share in shares)

    # Memoised stretches expand to the very kernels that ran one by one.
    ours, theirs = (
        [i for i in each.rank(0).intervals() if i.state == "compute"] for each in (folded, reference)
    )
    assert [each.op for each in ours] == [each.op for each in theirs]
    assert max(abs(a.end_s - b.end_s) for a, b in zip(ours, theirs, strict=True)) <= tolerance

    for variant in make_plan(Job(case["workload"], case["gpus"]), seed=case["seed"]).programs.distinct:
        memory = Allocator().profile(variant)
        assert memory.end == memory.start < memory.peak
    for stage in folded.stages:
        assert min(stage.memory_gib.values()) >= 0
        assert sum(stage.memory_gib.values()) == pytest.approx(stage.peak_allocated_gib)
