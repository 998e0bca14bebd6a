import json
import sys

import pytest
from typer.testing import CliRunner

import clustersim
from clustersim.cli.app import build_app
from clustersim.hardware.kernels import kernel_time
from clustersim.ops.kernels import Attention, Gemm
from tests.jobs import workload
from tests.studies.fake_gpu import FakeGpu

# On one GPU no transfer slows a kernel.
JOB = "llama3-8b --gpus 1 --set parallel.context=1 --set batch.sequence=4096 --set model.layers=2"
SHORT = f"measure {JOB} --output kernels.csv"


@pytest.fixture
def gpu(monkeypatch):
    fake = FakeGpu()
    monkeypatch.setattr("clustersim.studies.measure._open_backend", lambda device: fake)
    return fake


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(build_app(), line, catch_exceptions=False)


def of_kind(kernels, kind):
    return [kernel for kernel in kernels if isinstance(kernel, kind)]


def test_each_gemm_of_every_stage_is_timed_once(gpu):
    measurement = clustersim.measure(workload(parallel__pipeline=2, batch__total=2))
    # Llama 3 8B's weights: QKV, attention's projection, the MLP's two and the head, for 4,096 tokens.
    weights = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (128256, 4096)]
    expected = [
        shape
        for outputs, inputs in weights
        for shape in [
            (4096, outputs, inputs, "TN"),
            (4096, inputs, outputs, "NN"),
            (outputs, inputs, 4096, "NT"),
        ]
    ]
    assert sorted((g.m, g.n, g.k, g.layout) for g in of_kind(measurement.seconds, Gemm)) == sorted(expected)
    assert {kernel.calls for kernel in measurement.seconds} == {1}


@pytest.mark.parametrize(
    ("topology", "asked", "timed"),
    [("dgx-h100", "auto", "cudnn"), ("dgx-a100", "auto", "flash"), ("dgx-h100", "flash", "flash")],
)
def test_attention_is_timed_in_the_library_that_the_job_would_use(gpu, topology, asked, timed):
    measurement = clustersim.measure(workload(fusion__attention=asked), clustersim.load_topology(topology))
    attention = of_kind(measurement.seconds, Attention)
    assert [(each.library, each.backward) for each in attention] == [(timed, False), (timed, True)]


@pytest.mark.parametrize(
    ("changes", "name", "reason"),
    [
        ({"model__sliding_window": 1024}, "attention", "no sliding window"),
        ({"parallel__context": 2, "parallel__context_exchange": "all_gather"}, "attention", "no causal mask"),
        ({"precision__fp8": "delayed"}, "fc1 wgrad", "cannot add to its output"),
        ({"precision__fp8": "blockwise"}, "fc1", "not blockwise"),
    ],
)
def test_what_pytorch_could_only_approximate_is_named_and_never_run(gpu, changes, name, reason):
    measurement = clustersim.measure(workload(**changes))
    assert reason in {kernel.name: why for kernel, why in measurement.skipped.items()}[name]
    assert name not in dict(gpu.loads)


def test_measured_times_come_back_through_calibrate_in_the_operator_table(gpu, cli):
    h100 = clustersim.load_topology("dgx-h100").device
    gpu.cost = lambda kernel, now: (
        "out of memory" if kernel.name == "fc2" else 1.1 * kernel_time(h100, kernel)[0]
    )
    assert "fc2: 4096x4096x14336 TN bf16" in cli(SHORT).stdout
    assert cli("calibrate kernels.csv --topology dgx-h100 --output mine.yaml").exit_code == 0

    run = f"run {JOB} --topology mine.yaml --operators --json"
    kernels = [row for row in json.loads(cli(run).stdout)["operators"] if "measured" in row]
    assert [row["name"] for row in kernels if not row["measured"]] == ["fc2"]
    fc1 = next(row for row in kernels if row["name"] == "fc1")
    timed = gpu.cost(Gemm("fc1", 4096, 28672, 4096, "bf16", "bf16"), 0)
    assert fc1["time_s"] / fc1["calls"] == pytest.approx(timed, rel=1e-4)


def test_json_lists_times_and_skipped_shapes(gpu, cli):
    gpu.cost = lambda kernel, now: "out of memory" if kernel.name == "fc2" else 1e-3
    answer = json.loads(cli(f"{SHORT} --json").stdout)
    assert answer["skipped"] == [
        {"name": "fc2", "shape": "4096x4096x14336 TN bf16", "reason": "out of memory"}
    ]
    assert all(row["time_s"] == pytest.approx(1e-3) for row in answer["kernels"])


def test_an_earlier_file_survives_a_run_that_times_nothing(gpu, cli, tmp_path):
    gpu.cost = lambda kernel, now: "out of memory"
    (earlier := tmp_path / "kernels.csv").write_text("earlier")
    outcome = cli(SHORT)
    assert (outcome.exit_code, earlier.read_text()) == (2, "earlier")
    assert "out of memory" in outcome.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("measure llama3-8b --output nowhere/kernels.csv", "there is no folder"),
        (f"{SHORT} --seconds 0", "error: --seconds: must be more than 0"),
        (f"{SHORT} --seconds nan", "error: --seconds: must be more than 0"),
        ("measure llama3-8b --gpus 7 --output kernels.csv", "--gpus"),
    ],
)
def test_bad_input_is_refused_before_anything_is_timed(gpu, cli, line, message):
    outcome = cli(line)
    assert (outcome.exit_code, gpu.loads) == (2, [])
    assert message in outcome.stderr


def test_without_pytorch_it_says_what_to_install(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "clustersim.studies.measure_pytorch", raising=False)
    outcome = cli(SHORT)
    assert outcome.exit_code == 2
    assert "pip install 'clustersim[measure]'" in outcome.stderr
