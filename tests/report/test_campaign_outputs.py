import json
from collections import Counter
from itertools import pairwise

import pytest
from pytest import approx

import clustersim
from tests.studies.campaign.campaigns import DAY, HOUR, campaign, lost, replay


@pytest.fixture
def trace(tmp_path):
    def trace(result):
        clustersim.write_trace(result, tmp_path / "run.json")
        return json.loads((tmp_path / "run.json").read_text())["traceEvents"]

    return trace


def slices(events, process=0):
    return [each for each in events if each["ph"] == "X" and each["pid"] == process]


def test_a_failure_is_traced_at_its_true_times(trace):
    result = replay(100 * 60, days=0.25, checkpoint__stall=600, recovery={"policy": "wait", "repair": HOUR})
    events = trace(result)
    minutes = [(each["name"], each["ts"] / 60e6, each["dur"] / 60e6) for each in slices(events)]
    assert minutes[:6] == [
        ("training", 0, 60),
        ("checkpoint", 60, 10),
        ("training, lost", 70, 30),
        ("waiting for repair", 100, 60),
        ("restart", 160, 10),
        ("training", 170, 60),
    ]
    assert [each["ts"] for each in events if each["ph"] == "i"] == [100 * 60e6]
    assert [(each["ts"], each["dur"]) for each in slices(events, 1)] == [(100 * 60e6, 60 * 60e6)]
    counts = [
        (each["name"], each["ts"] / 60e6, each["args"]["count"]) for each in events if each["ph"] == "C"
    ]
    assert counts == [
        *[("GPUs", 0, 32), ("GPUs", 100, 0), ("GPUs", 160, 32)],
        *[("hosts", 0, 0), ("hosts", 100, 1), ("hosts", 160, 0)],
    ]


def test_the_trace_has_no_gap_and_adds_up_to_the_runs_losses(trace):
    result = campaign(
        days=10,
        failures={"gpu_mtbf": "200h", "racks": {"mtbf": "9d", "nodes": 2}},
        slow_nodes__gpu_mtbf="1000h",
        checkpoint={"mode": "memory", "every": "10min"},
        recovery={"policy": "elastic", "repair": "8h", "repair_median": "3h"},
    )
    events = trace(result)
    assert all(a["ts"] + a["dur"] == b["ts"] for a, b in pairwise(slices(events)))
    seconds = Counter()
    for each in slices(events):
        seconds[each["cat"]] += each["dur"] / 1e6
    losses = lost(result)
    kept = result.goodput * 10 * DAY + losses.pop("slow_nodes") + losses.pop("fewer_replicas")
    assert seconds == approx(losses | {"kept": kept}, abs=0.01)
    repairs = sorted((each["tid"], each["ts"], each["dur"]) for each in slices(events, 1))
    assert all(a[0] < b[0] or a[1] + a[2] <= b[1] for a, b in pairwise(repairs))


def test_checkpoints_too_many_to_view_stay_inside_the_training(trace):
    events = trace(replay(days=10, checkpoint__every=1, checkpoint__stall=1))
    assert [each["name"] for each in slices(events)] == ["training, and its checkpoints"]


@pytest.mark.parametrize(("stall_minutes", "tone"), [(1, "good"), (10, "plain"), (20, "bad")])
def test_the_banner_follows_the_goodput(stall_minutes, tone, tmp_path):
    """Hourly stalls leave 98%, 86% and 75%."""
    clustersim.write_report(replay(checkpoint__stall=60 * stall_minutes), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert f'class="verdict {tone}"' in page
    assert ("largest loss is checkpoint stalls" in page) == (tone != "good")
