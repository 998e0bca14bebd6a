import json

import pytest


def test_a_runs_slow_gpu_is_found_from_its_folder(cli):
    cli("run small.yaml --slow-gpu 5=0.8 --trace traces/")
    answer = json.loads(cli("diagnose traces --json").stdout)
    (suspect,) = answer["suspects"]
    assert (suspect["kind"], suspect["ranks"], suspect["speed"]) == ("gpu", [5], pytest.approx(0.8, abs=0.01))
    assert answer["warnings"] == []
    assert cli("diagnose traces").stdout.splitlines()[3].split()[:3] == ["GPU", "5", "0.80"]


def test_a_missing_folder_is_bad_input(cli):
    outcome = cli("diagnose nowhere")
    assert outcome.exit_code == 2
    assert "nowhere" in outcome.stderr
