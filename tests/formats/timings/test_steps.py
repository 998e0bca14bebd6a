import json
from pathlib import Path

import pytest

from clustersim import InputError, show_preset
from clustersim.formats.timings import read_timings

STEPS = Path(__file__).parent / "samples" / "steps.jsonl"


def test_a_run_has_arguments_or_a_workload():
    runs = read_timings([STEPS]).steps
    assert [(run.workload.model.layers, *run[1:5]) for run in runs] == [
        (2, 2, 0.25, "a", None),
        (32, 8, 5.5, "b", "dgx-h100"),
    ]


def test_a_workload_file_is_found_beside_the_steps(tmp_path):
    (tmp_path / "mine.yaml").write_text(show_preset("llama3-8b"))
    (tmp_path / "steps").write_text('# notes\n\n{"workload": "mine.yaml", "gpus": 8, "step_time_s": 1}\n')
    assert read_timings([tmp_path / "steps"]).steps[0].origin.line == 3


def test_runs_are_picked_by_any_key():
    assert [run.model for run in read_timings([STEPS], only={"set": "new"}).steps] == ["b"]
    with pytest.raises(InputError, match="no run has set=newer; use one of old, new"):
        read_timings([STEPS], only={"set": ["old", "newer"]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("5.5", "0", "step_time_s"),
        ("5.5", "NaN", "step_time_s"),
        ('"gpus": 8,', "", "gpus: is required"),
        ('"gpus": 8', '"gpus": 7', "gpus"),
        ('"llama3-8b"', '"lama"', "no such file"),
        ('"workload"', '"job"', "needs either args"),
        ('"dgx-h100"}', "", "is not a JSON object"),
    ],
)
def test_a_bad_run_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "s.jsonl").write_text(STEPS.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"s.jsonl: line 2: .*{message}"):
        read_timings([tmp_path / "s.jsonl"])


def test_runs_may_be_one_indented_array_and_a_misspelt_key_is_named(tmp_path):
    runs = [{"workload": "llama3-8b", "gpus": 8, "step_time_s": each, "topolgy": "h20"} for each in (1, 2)]
    (file := tmp_path / "steps.json").write_text(json.dumps(runs, indent=1))
    timings = read_timings([file])
    assert [(run.seconds, run.origin.line) for run in timings.steps] == [(1, 2), (2, 8)]
    assert "did you mean topology" in timings.warnings[0]


def test_a_key_with_two_values_is_refused(tmp_path):
    (file := tmp_path / "steps").write_text(
        '{"workload": "llama3-8b", "gpus": 8, "gpus": 16, "step_time_s": 1}'
    )
    with pytest.raises(InputError, match="line 1: gpus: is given twice"):
        read_timings([file])
