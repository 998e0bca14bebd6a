import pytest

import clustersim
from tests.studies.campaign.campaigns import DAY, GPUS, HOUR, campaign, healthy, replay, simulate

EVERYTHING = {
    "days": 10,
    "runs": 6,
    "tokens": "100B",
    "failures.gpu_mtbf": "200h",
    "slow_nodes.gpu_mtbf": "1000h",
    "checkpoint.mode": "memory",
    "recovery": {"policy": "elastic", "spares": 1, "repair": "8h"},
}


def test_each_slow_node_costs_its_slowdown_until_it_is_evicted():
    slow = {"gpu_mtbf": 10 * DAY * GPUS, "speed": 0.05, "detection": HOUR}
    result = replay(days=300, runs=4, slow_nodes=slow)
    # The last stage computes most, and its first node has ranks 16 to 23.
    pace = healthy().step_time_s / simulate(slow=dict.fromkeys(range(16, 24), 0.05)).step_time_s
    assert pace < 0.9
    assert result.evictions == pytest.approx(30, abs=11)
    assert result.lost_s["slow_nodes"] == pytest.approx(result.evictions * HOUR * (1 - pace), rel=0.02)
    assert result.lost_s["restart"] == pytest.approx(result.evictions * 600, rel=0.02)
    assert result.lost_s["lost_work"] == 0


def test_each_degraded_state_is_simulated_once(monkeypatch):
    calls = []

    def counting(workload, topology, *, gpus, faults, seed):
        calls.append((gpus, bool(faults.slow_gpus)))
        return clustersim.simulate(workload, topology, gpus=gpus, faults=faults, seed=seed)

    monkeypatch.setattr("clustersim.studies.campaign.campaign.simulate", counting)
    campaign(**EVERYTHING)
    assert calls == [(32, True), (24, False), (24, True), (16, False), (16, True)]


def test_the_answer_depends_on_the_seed_and_not_on_the_workers():
    def answer(seed, jobs):
        return repr(clustersim.campaign(healthy(), settings=EVERYTHING, seed=seed, jobs=jobs).to_dict())

    assert answer(seed=1, jobs=1) == answer(seed=1, jobs=2) != answer(seed=2, jobs=1)


def test_a_job_that_fails_faster_than_it_restarts_says_so():
    result = campaign(days=365, runs=2, tokens="1T", failures__gpu_mtbf=10 * GPUS, restart__total="10min")
    assert (result.never_finishes, result.goodput, result.time_to_tokens_s) == (True, 0, None)
    assert result.failures == pytest.approx(365 * DAY / 10, rel=0.2)
    assert "can never finish" in result.warnings[0]
    assert "try a checkpoint" not in result.warnings[0]


def test_a_job_that_only_its_interval_dooms_is_told_a_better_one():
    """The best interval is near sqrt(2 x 50,000 x 1) - 2/3 seconds."""
    result = campaign(days=30, failures__gpu_mtbf=50_000 * GPUS, checkpoint={"every": "20d", "stall": 1})
    assert "fails every 50,000 s" in result.warnings[0]
    assert result.warnings[0].endswith("try a checkpoint every 316 s")


def test_a_write_that_outlasts_the_time_between_failures_is_shown_as_the_cause():
    size = campaign().checkpoint_bytes
    slow = {"mode": "async", "every": 50_000, "stall": 0, "storage_bandwidth": f"{size / 40_000} B/s"}
    result = campaign(failures__gpu_mtbf=HOUR * GPUS, checkpoint=slow, restart__total=60)
    assert "(90,000 s more)" in result.warnings[0]


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"days": 1e9}, "days"),
        ({"runs": 10**7}, "runs"),
        ({"days": 3000, "runs": 10_000, "failures__gpu_mtbf": "100h"}, "runs"),
        ({"slow_nodes__gpu_mtbf": "1ms"}, "days"),
        ({"checkpoint__every": 0}, "checkpoint.every"),
        ({"recovery__spares": 4}, "recovery.spares"),
        ({"recovery__policy": "spares"}, "recovery.spares"),
        ({"slow_nodes__speed": 0.5}, "slow_nodes.speed"),
        ({"checkpoint__persist_every": "1h"}, "checkpoint.persist_every"),
        ({"restart__total": 60, "restart__setup": 5}, "restart.setup"),
        (
            {"restart__total": 6, "checkpoint": {"stall": 1, "node_bandwidth": 1e9}},
            "checkpoint.node_bandwidth",
        ),
        ({"failures__gpu_mtbf": "1h", "failures__replay": []}, "failures.gpu_mtbf"),
        ({"failures__replay": [{"at": "1h"}, {"at": "noon"}]}, "failures.replay.1.at"),
        ({"failures__replay": "no-such-log.csv"}, "failures.replay"),
        (
            {"failures__replay": [{"at": "1h", "loses_node": False, "repair": "1h"}]},
            "failures.replay.0.repair",
        ),
        ({"failures__replay": [{"at": "2026-03-02", "nod": "a"}]}, "failures.replay.0.nod"),
        ({"failures__replay": [{"at": "1h"}], "start": "2026-03-02"}, "start"),
        ({"start": "2026-03-02"}, "start"),
        ({"failures__replay": [], "failures__racks__mtbf": "1d"}, "failures.racks.mtbf"),
        ({"failures__switches__repair": "1h"}, "failures.switches.repair"),
        ({"recovery__repair_median": "2d"}, "recovery.repair_median"),
        ({"failures__replay": [{"when": "1h"}]}, "failures.replay.0.when"),
    ],
)
def test_absurd_and_idle_settings_are_refused_by_name(settings, key):
    with pytest.raises(clustersim.InputError) as refusal:
        campaign(**settings)
    assert refusal.value.key == key
