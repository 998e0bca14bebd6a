"""The quick part of benchmarks/accuracy.py, so that accuracy cannot slip unseen."""

from operator import attrgetter

import numpy as np
import pytest

from benchmarks import fitting, recent_runs
from benchmarks.accuracy import left_out_errors, predict, read_runs, verdicts
from clustersim import load_topology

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
    errors = left_out_errors(predictions, {}, jobs=1)["selene"]

    def missed(left_out):
        return [what for what, figure, target in verdicts("selene", predictions, left_out) if figure > target]

    assert len(errors) == 4 and missed(errors) == []
    assert missed([error + 0.1 for error in errors]) == [
        "its model left out, mean",
        "its model left out, max",
    ]


def test_a_sample_of_the_recent_runs_meets_every_target():
    runs = [run for run in recent_runs.read_runs() if run["gpus"] <= 128]
    sample = [run for number, run in enumerate(runs) if number % 3 == 0 or run["set"] in ("fits", "memory")]
    # Memory's targets are percentiles of the whole set, which a part of it need not meet.
    sample += [run for run in recent_runs.read_runs() if run["set"] == "memory" and run not in runs]
    outcomes = [recent_runs.predict(run) for run in sample]
    found = dict(recent_runs.verdicts(outcomes))
    assert len(found) == 10 and all(found.values()), found
    worse = [each._replace(error=(each.error or 0) + 0.3, fits=False, refusal="no") for each in outcomes]
    assert not any(is_met for _, is_met in recent_runs.verdicts(worse))


def test_a_range_that_holds_every_run_or_none_misses_its_target():
    run = {"set": "dense", "model": "m", "topology": "t", "step_time_s": 1.0}
    inside, outside = (recent_runs.Outcome(run, 0.0, step_s=1.0, range_s=(low, 1.1)) for low in (0.9, 1.05))

    def holds(outcomes):
        return next(is_met for line, is_met in recent_runs.left_out_verdicts(outcomes) if "holds" in line)

    assert [holds([inside] * n + [outside] * (5 - n)) for n in (3, 4, 5)] == [False, True, False]


def test_the_presets_are_a_point_of_the_joint_fit():
    point = fitting.shipped()
    for preset in fitting.START:
        topology = load_topology(preset)
        for key, value in fitting.settings(preset, point).items():
            assert attrgetter(key)(topology) == pytest.approx(value, rel=0.005), (preset, key)


def test_a_model_that_is_left_out_does_not_move_the_fit():
    runs = [{"set": "dense", "topology": "dgx-h100", "model": name, "args": ""} for name in "ab"]
    slopes = np.zeros((2, len(fitting.FACTORS)))
    slopes[:, 0] = -1  # both are 20% too slow or too fast, and would follow the first factor
    known = fitting.Slopes(runs, np.zeros(len(fitting.FACTORS)), np.array([0.2, -0.2]), slopes)
    assert [known.fit(without)[0] for without in "ba"] == pytest.approx([0.2, -0.2], abs=0.001)
