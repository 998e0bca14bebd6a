import math

import pytest
from pytest import approx

from clustersim.studies.campaign.estimates import combined_range, estimate
from tests.studies.campaign.campaigns import DAY, GPUS, HOUR, campaign, healthy, replay

FREE = {"checkpoint__every": 60, "checkpoint__stall": 0, "restart__total": 0}


@pytest.mark.parametrize("kind", ["host", "rack"])
def test_the_margin_allows_for_a_costly_failure_that_no_run_met(kind):
    """One run in 100 waits a week, or what is left of 30 days: the variance of a compound Poisson process."""
    host = {"components": [{"name": "GPU", "gpu_mtbf": 3000 * DAY * GPUS}]}
    failures = host if kind == "host" else {"components": [], "racks": {"mtbf": 3000 * DAY}}
    result = campaign(
        days=30, runs=10, failures=failures, recovery={"policy": "wait", "repair": "7d"}, **FREE
    )
    share = 7 / 30
    deviation = math.sqrt(0.01 * share**2 * (1 - 2 * share / 3))
    assert result.failures == 0
    assert result.goodput_standard_deviation == approx(deviation, rel=0.4)
    assert result.goodput_margin == approx(2.262 * deviation / math.sqrt(10), rel=0.4)
    assert "10 runs are too few" in result.warnings[0]


def test_runs_that_are_enough_keep_their_own_margin():
    result = campaign(days=10, runs=100, failures__gpu_mtbf=f"{GPUS} d")
    assert result.warnings == ()
    low, high = result.goodput_range
    assert high - low == approx(2 * 1.28 * math.sqrt(100) * result.goodput_standard_error, rel=0.2)


def test_the_range_leaves_out_a_tenth_of_the_runs_at_each_end():
    assert estimate(list(range(101))).range == approx((10, 90))


def test_independent_ranges_add_as_the_squares_of_their_logarithms():
    first, second = ((math.exp(-width), math.exp(2 * width)) for width in (0.03, 0.04))
    assert combined_range(1, first, second) == approx((math.exp(-0.05), math.exp(0.1)))


def test_the_time_to_tokens_carries_the_steps_range():
    """Ten hours of steps take longer or shorter. The 40 minutes that the failure costs do not."""
    result = replay(2.5 * HOUR, tokens=10 * HOUR * healthy().tokens_per_s)
    ends = [10 * HOUR * step / healthy().step_time_s + 2400 for step in healthy().step_time_range_s]
    assert ends[0] < result.time_to_tokens_s < ends[1]
    assert result.to_dict()["time_to_tokens_range_s"] == approx(ends)
