import json
import subprocess
import sys
from pathlib import Path

SMALL = ["run", "llama3-8b", "--set", "model.layers=2", "--set", "batch.total=4"]


def clustersim(*words):
    return subprocess.run([sys.executable, "-m", "clustersim", *words], capture_output=True, text=True)


def test_the_same_seed_gives_the_same_bytes_and_another_does_not():
    first, again, other = (
        clustersim(*SMALL, "--jitter", "0.02", "--seed", seed, "--json").stdout for seed in "112"
    )
    assert first == again != other
    assert json.loads(first)["slowdown"] > 1


def test_options_add_to_a_file_and_the_summary_says_what_they_cost(tmp_path):
    (tmp_path / "faults.yaml").write_text("windows: [{end: 5 ms, paused_hosts: 2}]")
    text = " ".join(
        clustersim(*SMALL, "--faults", str(tmp_path / "faults.yaml"), "--slow-gpu", "5=0.5").stdout.split()
    )
    assert "slow GPUs: rank 5 at 0.5" in text and "paused hosts from 0 to 0.005 s: rank 2" in text
    assert "against a healthy" in text and "rank 5's compute" in text


def test_a_negative_jitter_is_refused_by_name():
    refused = clustersim(*SMALL, "--jitter", "-1")
    assert refused.returncode == 2 and "--jitter" in refused.stderr


def test_a_part_that_the_cluster_lacks_is_blamed_on_the_file_that_names_it(cli):
    Path("faults.yaml").write_text("dead_links: [nic0-leaf99]")
    assert cli("run small.yaml --faults faults.yaml").stderr.startswith("error: faults.yaml: dead_links")
    assert "faults.yaml" not in cli("run small.yaml --faults faults.yaml --slow-gpu 999=0.5").stderr
