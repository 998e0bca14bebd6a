import json
from pathlib import Path

import pytest


def test_a_failure_is_in_every_output(cli):
    line = "run small.yaml --fail 1=5ms --set campaign.restart.detection=12s --set batch.total=4"
    answer = json.loads(cli(f"{line} --json --plot f.svg --trace f.json --report f.html --jobs 1").stdout)
    assert (answer["global_batch"], answer["failure"]["detected_s"]) == (4, 12)
    assert answer["failure"]["resumed_s"] < answer["failure"]["caught_up_s"]
    assert json.loads(Path("f.json").read_text())["otherData"]["failure"] == answer["failure"]
    for text in (Path("f.svg").read_text(), Path("f.html").read_text(), cli(line).stdout):
        assert "Rank 1 dies 5.00 ms into the step" in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--fail 1", "write RANK=TIME"),
        ("--fail 8=1ms", "--fail: there is no rank 8"),
        ("--fail 1=1h", "--fail: the step is over"),
        ("--fail 1=1ms --fail 2=1ms", "given twice"),
        ("--fail 1=1ms --trace traces/", "must end in .json"),
        ("--fail 1=1ms --set campaign.restart.detect=1s", "did you mean detection"),
        ("--set campaign.restart.setup=1s", "add --fail"),
    ],
)
def test_bad_input_is_refused(cli, options, words):
    outcome = cli(f"run small.yaml {options}")
    assert outcome.exit_code == 2
    assert words in outcome.stderr
