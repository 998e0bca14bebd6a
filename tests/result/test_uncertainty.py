import math

import pytest
from pytest import approx

from clustersim import load_topology, simulate
from clustersim.result.uncertainty import resolution
from tests.jobs import run, workload

FREE_HOST = {"node.host.launch": 0, "node.host.library_call": 0}


def width(result):
    return result.step_time_s / result.step_time_range_s[0] - 1


def on(topology, settings=None, **changes):
    return simulate(workload(**changes), load_topology(topology, FREE_HOST | (settings or {})), gpus=1)


def test_a_job_like_measured_ones_has_their_spread_either_way():
    result = on("dgx-h100")
    assert result.step_time_range_s == approx((result.step_time_s / 1.1, result.step_time_s * 1.1))
    assert result.uncovered == ()


def test_what_no_run_had_is_named_and_widens_the_range():
    result = on("dgx-h100", optimizer__kind="muon")
    assert result.uncovered == ("Muon",) and width(result) == approx(math.hypot(0.10, 0.04))
    assert any("4% for Muon" in each for each in result.assumptions)


def test_the_range_widens_with_the_distance_from_measured_hardware():
    changed, unmeasured = on("dgx-h100", {"device.bf16": "1500 TFLOP/s"}), on("tpu-v5p")
    assert changed.uncovered == unmeasured.uncovered == ("this device",)
    assert (width(changed), width(unmeasured)) == approx((0.20, 0.30))
    assert on("dgx-h100", {"node.nic.bandwidth": "100 Gb/s"}).uncovered == ("these links",)


def test_a_real_router_stretches_the_range_to_a_typical_imbalance():
    def job(**changes):
        return run("mixtral-8x7b", gpus=8, parallel__expert=8, **changes)

    def stretch(result):
        low, high = result.step_time_range_s
        return high * low / result.step_time_s**2

    real, uneven = job(), job(routing__imbalance=1.5)
    assert stretch(job(experts__force_balance=True)) == approx(1) == stretch(uneven)
    assert stretch(real) == approx(uneven.step_time_s / real.step_time_s, rel=0.05)
    assert stretch(real) > 1.1


@pytest.mark.parametrize(
    ("spare", "fits", "tight"), [(-0.01, False, False), (0.07, True, True), (0.09, True, False)]
)
def test_a_job_is_tight_with_less_than_our_error_to_spare(spare, fits, tight):
    roomy = on("dgx-h100")
    capacity = roomy.required_gib + spare * roomy.peak_allocated_gib
    result = on("dgx-h100", {"device.memory": f"{capacity:.4f} GiB"})
    assert (result.fits, result.tight) == (fits, tight)


def test_one_device_resolves_a_smaller_gap_than_two():
    steps = (1.03, 1.0), (2.08, 2.0)
    assert resolution(*steps, same_device=False) == approx(0.05)
    assert resolution(*steps, same_device=True) == approx(0.035)


@pytest.mark.parametrize("topology", ["h100-oversubscribed", "h100-dragonfly", "h100-rail-only"])
def test_a_fabric_that_no_run_had_is_named_by_jobs_that_use_it(topology):
    assert run(gpus=16, topology=topology).uncovered == ("this kind of fabric",)
    assert run(gpus=8, topology=topology).uncovered == run(gpus=16).uncovered == ()
