import math

import numpy as np
import pytest

from tests.studies.campaign.campaigns import DAY, GPUS, HOUR, MINUTE, campaign


def closed_form(mtbf, every, stall, restart):
    return every / (mtbf * math.exp(restart / mtbf) * math.expm1((every + stall) / mtbf))


def plain(mtbf, every, stall, restart, failures, runs):
    return campaign(
        days=failures * mtbf / DAY,
        runs=runs,
        failures__gpu_mtbf=mtbf * GPUS,
        checkpoint__every=every,
        checkpoint__stall=stall,
        restart__total=restart,
    )


@pytest.fixture
def no_sweep(monkeypatch):
    monkeypatch.setattr("clustersim.studies.campaign.campaign.SWEEP", ())


@pytest.mark.parametrize(("mtbf", "failures"), [(HOUR, 800), (3 * HOUR, 400), (DAY, 60)])
@pytest.mark.parametrize(("every", "stall"), [(10 * MINUTE, 10), (HOUR, 5 * MINUTE)])
@pytest.mark.parametrize("restart", [0, 30 * MINUTE])
def test_goodput_is_the_closed_forms(no_sweep, mtbf, failures, every, stall, restart):
    result = plain(mtbf, every, stall, restart, failures, runs=60)
    assert result.goodput_standard_error <= 0.002
    assert abs(result.goodput - closed_form(mtbf, every, stall, restart)) <= 4 * result.goodput_standard_error


@pytest.mark.parametrize("mtbf", [20 * MINUTE, 3 * HOUR, 30 * DAY])
@pytest.mark.parametrize("stall", [0, 1, MINUTE, 30 * MINUTE])
def test_the_best_interval_is_at_the_closed_forms_peak(no_sweep, mtbf, stall):
    best = plain(mtbf, MINUTE, stall, 5 * MINUTE, failures=1, runs=1).best_checkpoint_every_s
    peak = max(closed_form(mtbf, every, stall, 5 * MINUTE) for every in np.geomspace(0.01, mtbf, 2000))
    assert closed_form(mtbf, best, stall, 5 * MINUTE) > peak - 0.003


@pytest.mark.parametrize(
    "settings",
    [
        {"checkpoint__mode": "async", "checkpoint__storage_bandwidth": "20 MB/s"},
        {"checkpoint__mode": "memory"},
        {"checkpoint__mode": "memory", "checkpoint__peer_copy": False},
        {"recovery__policy": "wait", "recovery__repair": "1h"},
    ],
)
def test_no_simulated_interval_beats_the_best_outside_the_closed_form_either(settings):
    result = campaign(days=20, runs=24, failures__gpu_mtbf=3 * HOUR * GPUS, checkpoint__stall=20, **settings)
    goodput = {each.checkpoint_every_s: each.goodput for each in result.intervals}
    assert max(goodput.values()) < goodput[result.best_checkpoint_every_s] + 0.003


def test_the_default_rates_are_llama_3s_scaled_by_gpu(no_sweep):
    """419 stops in 54 days on 16,384 GPUs, 148 of them from faulty GPUs (arXiv:2407.21783, table 5)."""
    result = campaign(days=54 * 16_384 / GPUS, runs=25)
    assert result.failures == pytest.approx(419, abs=4 * math.sqrt(419 / 25))
    assert result.failures_by_component["faulty GPU"] == pytest.approx(148, abs=4 * math.sqrt(148 / 25))


def test_the_margin_is_students():
    result = campaign(days=5, runs=5, failures__gpu_mtbf="100h")
    assert result.goodput_margin == pytest.approx(2.776 * result.goodput_standard_error, rel=1e-3)


def test_spares_needed_follow_the_poisson_count_of_nodes_in_repair(no_sweep):
    """With 4 away on average, 97.9% of losses find 8 or fewer away before them, and 99.2% find 9 or fewer."""
    part = {"name": "GPU", "gpu_mtbf": 6 * HOUR * GPUS}
    assert campaign(days=400, runs=30, failures__components=[part]).spares_needed == 10
