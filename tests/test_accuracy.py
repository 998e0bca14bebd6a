"""The quick part of benchmarks/accuracy.py, so that accuracy cannot slip unseen."""

import pytest

from benchmarks import recent_runs
from benchmarks.accuracy import left_out_errors, predict, read_runs, verdicts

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


def test_the_error_on_a_model_left_out_of_the_fit_has_its_own_targets():
    predictions = [predict(run) for run in read_runs() if run["set"] == "selene" and QUICK["selene"](run)]
    errors = left_out_errors(predictions, jobs=1)["selene"]

    def missed(left_out):
        return [what for what, figure, target in verdicts("selene", predictions, left_out) if figure > target]

    assert len(errors) == 4 and missed(errors) == []
    assert missed([error + 0.1 for error in errors]) == [
        "its model left out, mean",
        "its model left out, max",
    ]


def test_recent_runs_that_meet_their_targets_keep_to_them():
    quick = ("nemotron-h-56b-h100-32-", "nemotron3-nano-h100", "llama3-8b-s32k", "llama3-8b-s64k")
    runs = [run for run in recent_runs.read_runs() if any(part in run["id"] for part in quick)]
    outcomes = [recent_runs.predict(run) for run in runs]
    assert len(outcomes) == 4 and all(is_met for _, is_met in recent_runs.verdicts(outcomes))
    worse = [each._replace(error=each.error + 0.1, fits=False, refusal="no") for each in outcomes]
    assert [is_met for _, is_met in recent_runs.verdicts(worse)] == [False] * 4
