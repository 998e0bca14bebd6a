"""The quick part of benchmarks/accuracy.py, so that accuracy cannot slip unseen."""

import pytest

from benchmarks.accuracy import predict, read_runs, verdicts

QUICK = {
    "b200": lambda run: True,
    "selene": lambda run: run["gpus"] <= 64,
    "h100": lambda run: run["gpus"] == 128,
    "layouts": lambda run: run["gpus"] == 64 or "-pp4-" in run["id"],
}


@pytest.mark.parametrize("name", QUICK)
def test_measured_runs_are_predicted_within_their_targets(name):
    predictions = [predict(run) for run in read_runs() if run["set"] == name and QUICK[name](run)]
    assert len(predictions) >= 4
    assert [(what, figure) for what, figure, target in verdicts(name, predictions) if figure > target] == []
