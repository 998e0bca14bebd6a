import json

import pytest


def test_a_runs_slow_gpu_is_found_from_its_folder(cli):
    cli("run small.yaml --slow-gpu 5=0.8 --trace traces/")
    answer = json.loads(cli("diagnose traces --json").stdout)
    (suspect,) = answer["suspects"]
    assert (suspect["kind"], suspect["ranks"], suspect["speed"]) == ("gpu", [5], pytest.approx(0.8, abs=0.01))
    assert answer["warnings"] == []
    assert cli("diagnose traces").stdout.startswith("A slow GPU: rank 5, at 0.80")

    healthy = json.loads(cli("run small.yaml --against traces --report run.html --json").stdout)
    healed = json.loads(cli("replay traces --heal --plot a.png --trace a.json --report a.html --json").stdout)
    assert healed["step_time_s"] == pytest.approx(healthy["step_time_s"], rel=0.03)
    assert healed["measured_step_time_s"] == healthy["against"]["measured_step_time_s"]
    assert "is also an input" in cli("replay traces --trace traces/").stderr
    assert "add --topology" in cli("replay traces --set topology.node.nics=4").stderr


def test_a_missing_folder_is_bad_input(cli):
    outcome = cli("diagnose nowhere")
    assert outcome.exit_code == 2
    assert "nowhere" in outcome.stderr
