"""The quick part of benchmarks/accuracy.py, so that accuracy cannot slip unseen."""

import pytest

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
