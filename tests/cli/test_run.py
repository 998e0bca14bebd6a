import json
import re
from pathlib import Path

import pytest

from clustersim.engine.record import DeadlockError

ARGUMENTS = (
    "--num-layers 80 --hidden-size 8192 --ffn-hidden-size 28672 --num-attention-heads 64 "
    "--group-query-attention --num-query-groups 8 --vocab-size 128256 --seq-length 8192 "
    "--max-position-embeddings 8192 --swiglu --disable-bias-linear --untie-embeddings-and-output-weights "
    "--bf16 --micro-batch-size 1 --global-batch-size 8"
)


@pytest.fixture
def answer(cli):
    def parsed(options="", workload="small.yaml"):
        done = cli(f"run {workload} --json {options}")
        assert (done.exit_code, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return parsed


def test_json_has_the_promised_keys(answer):
    figures = answer()
    assert figures.keys() >= {
        *("schema_version", "warnings", "gpus", "parameters", "step_time_s", "tokens_per_s"),
        *("tflops_per_gpu", "mfu", "fits", "peak_allocated_gib", "simulated_ranks", "stages"),
    }
    assert figures["tokens_per_s"] * figures["step_time_s"] == pytest.approx(8 * 1024)


def test_70b_on_8_gpus_says_first_of_all_that_it_does_not_fit_and_by_how_much(cli, answer):
    Path("70b.args").write_text(ARGUMENTS)
    done = cli("run 70b.args --gpus 8")
    verdict = re.match(
        r"DOES NOT FIT: stage 0 needs (\S+) GiB, (\S+) GiB more than a GPU's (\S+)", done.stdout
    )
    needed, excess, capacity = (float(each.replace(",", "")) for each in verdict.groups())
    assert done.exit_code == 0
    assert needed > 70.5e9 * 18 / 2**30  # bf16 weights, and fp32 gradients, master weights and two moments
    assert excess == pytest.approx(needed - capacity, abs=0.11)
    assert answer("--gpus 8", "70b.args")["fits"] is False


def test_settings_reach_the_workload_and_the_topology(answer):
    figures = answer(
        "--topology dgx-b200 --gpus 16 --set parallel.pipeline=4 --set topology.device.memory=3GiB"
    )
    assert (figures["topology"], figures["gpus"], figures["capacity_gib"]) == ("dgx-b200", 16, 3)
    assert len(figures["stages"]) == 4


def test_the_topology_defaults_to_the_workloads_and_then_to_h100(answer):
    assert answer("--set cluster.topology=dgx-a100")["topology"] == "dgx-a100"
    assert answer("--set cluster.topology=null")["topology"] == "dgx-h100"


def test_a_slow_gpu_slows_the_step_folded_or_not(answer):
    healthy, slow, unfolded = answer(), answer("--slow-gpu 5=0.1"), answer("--slow-gpu 5=0.1 --no-fold")
    assert healthy["step_time_s"] < slow["step_time_s"] == pytest.approx(unfolded["step_time_s"])
    assert answer("--no-fold")["simulated_ranks"] == 8


def test_expert_imbalance_is_the_routing_setting(answer):
    moe = "--set model.moe.experts=8 --set parallel.expert=2 --set parallel.tensor=1"
    assert (
        answer(f"{moe} --expert-imbalance 1.5") == answer(f"{moe} --set routing.imbalance=1.5") != answer(moe)
    )


def test_repeating_yourself_is_harmless(answer):
    assert answer("--gpus 8 --gpus=8 --set name=x --set name=x")["workload"] == "x"


def test_files_are_written_and_json_stays_alone(answer, tmp_path):
    answer("--plot p.png --trace ranks/ --trace-ranks 0,5-6 --save-schedule s.csv")
    written = {path.name for path in tmp_path.rglob("*")} - {"small.yaml", "ranks"}
    assert written == {"p.png", "s.csv", "rank-0.json", "rank-5.json", "rank-6.json"}
    assert Path("s.csv").read_text() == "0F0,0F1,0B0,0F2,0B1,0F3,0B2,0B3\n1F0,1B0,1F1,1B1,1F2,1B2,1F3,1B3\n"
    answer("--set pipeline.schedule=custom --set pipeline.actions=s.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set parallel.tensr=2", "did you mean tensor"),
        ("--set topology.node.nicks=2", "did you mean nic"),
        ("--set parallel.tensor", "KEY=VALUE"),
        ("--set name=a --set name=b", "name: is given twice"),
        ("--gpus 8 --gpus=16", "--gpus: is given twice, as 8 and as 16"),
        ("--gpus 8 --set cluster.gpus=16", "given twice"),
        ("--expert-imbalance 2 --set routing.imbalance=3", "given twice"),
        ("--gpus many", "--gpus"),
        ("--topology dgx-h10", "dgx-h100"),
        ("--slow-gpu 3", "RANK=SPEED"),
        ("--slow-gpu 3=80", "try 3=0.8"),
        ("--slow-gpu 3=nan", "try 3=0.8"),
        ("--slow-gpu 3=0.5 --slow-gpu 3=0.6", "given twice"),
        ("--plot p.bmp", "--plot: p.bmp: must end in .png"),
        ("--plot absent/p.png", "make it first"),
        ("--plot ''", "is empty"),
        (f"--plot {'x' * 300}.png", "too long"),
        ("--trace t.txt", "must end in .json"),
        ("--trace small.yaml/", "is not a folder"),
        ("--trace-ranks 0", "add --trace"),
        ("--trace t.json --trace-ranks 8", "use 0 to 7 (--trace-ranks)"),
        ("--trace t.json --trace-ranks 5-2", "write 2-5"),
        ("--trace t.json --trace-ranks 0,,1", "0,8-15"),
        ("--trace t.json --trace-ranks 0-999999999", "no job has"),
        ("--save-schedule small.yaml", "must end in .csv"),
    ],
)
def test_bad_options_exit_2_before_simulating(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.setattr("clustersim.cli.run.simulate", None)
    done = cli(f"run small.yaml --json {options}")
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["small.yaml"]


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("small.yaml --gpus 7", r"small\.yaml: gpus: .*\b8\b.*\(--gpus\)"),
        ("small.yaml --slow-gpu 8=0.5", r"use 0 to 7 \(--slow-gpu\)"),
        ("70b.args --gpus 16", r"70b\.args: batch\.total: .*\b16\b.*\(Megatron's --global-batch-size\)"),
    ],
)
def test_an_error_after_loading_names_the_file_and_the_flag(cli, line, pattern):
    Path("70b.args").write_text(ARGUMENTS)
    done = cli(f"run {line}")
    assert done.exit_code == 2
    assert re.search(pattern, done.stderr)


def test_a_deadlock_exits_2_and_says_who_waits(cli, monkeypatch):
    def deadlock(*_, **__):
        raise DeadlockError("the step cannot finish:\n  rank 0 waits for rank 4")

    monkeypatch.setattr("clustersim.cli.run.simulate", deadlock)
    done = cli("run small.yaml")
    assert (done.exit_code, done.stderr) == (2, "error: the step cannot finish:\n  rank 0 waits for rank 4\n")


def test_a_release_that_would_not_run_the_job_is_named(cli):
    line = "run small.yaml --json --set model.sliding_window=128 --set framework.version="
    assert "model.sliding_window: Megatron-LM 0.14" in cli(f"{line}0.14").output
    assert "would not run" not in cli(f"{line}0.16").output
