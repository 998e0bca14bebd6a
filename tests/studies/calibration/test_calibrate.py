"""Timings are made from a topology with planted values, which calibration must find again."""

import json
import random
from itertools import product

import pytest

from clustersim import InputError, calibrate, load_topology, simulate
from clustersim.formats import workload_from_args
from clustersim.formats.timings import KernelTiming, kernel_csv
from clustersim.hardware.kernels import kernel_time
from clustersim.ops.kernels import Attention, Elementwise, Gemm
from clustersim.result.assumptions import describe_trust
from clustersim.studies.collective import time_collective

START = {"device.kernels.sustained_share": 0.8, "device.kernels.memory_efficiency": 0.8}
START |= {"node.host.launch": 5e-6, "node.host.library_call": 20e-6}
SIZES = (2048, 4096, 8192)
GEMMS = [Gemm("", m, n, k, "bf16", "bf16") for m, n, k in product(SIZES, repeat=3)]


def cluster(changes=None, name="dgx-h100"):
    return load_topology(name, START | (changes or {}))


def kernel_file(folder, truth, kernels, noise=0.0):
    draw = random.Random(0).lognormvariate
    timings = [
        KernelTiming((each,), kernel_time(truth.device, each).seconds * draw(0, noise)) for each in kernels
    ]
    (folder / "kernels.csv").write_text(kernel_csv(timings, "mine"))
    return folder / "kernels.csv"


def step_file(folder, truth, widths=(1024, 2048, 4096), **extra):
    runs = []
    for hidden, sequence in product(widths, (1024, 4096)):
        args = (
            f"--num-layers 2 --hidden-size {hidden} --num-attention-heads 16 --seq-length {sequence} "
            "--micro-batch-size 1 --global-batch-size 2 --vocab-size 4096 --bf16"
        )
        seconds = simulate(workload_from_args(args), truth, gpus=1).step_time_s
        runs.append({"model": hidden, "args": args, "gpus": 1, "step_time_s": seconds} | extra)
    (folder / f"{truth.name}.jsonl").write_text("\n".join(map(json.dumps, runs)))
    return folder / f"{truth.name}.jsonl"


def test_kernels_give_back_their_parameters_through_noise(tmp_path):
    planted = {"sustained_share": 0.6, "memory_efficiency": 0.7, "cudnn.efficiency": 0.5}
    truth = cluster({f"device.kernels.{key}": value for key, value in planted.items()})
    others = [Attention("", 4, size, size, heads, 8, 128, 128, 0.5) for size in SIZES for heads in (8, 32)]
    others += [Elementwise("", 4**power) for power in range(9, 16)]
    result = calibrate(cluster(), kernel_file(tmp_path, truth, GEMMS + others, noise=0.02))

    kernels = result.topology.device.kernels
    found = (kernels.sustained_share, kernels.memory_efficiency, kernels.cudnn.efficiency)
    assert found == pytest.approx(tuple(planted.values()), rel=0.05)
    assert kernels.fp8_efficiency == truth.device.kernels.fp8_efficiency  # nothing was timed in FP8
    assert all(fit.error_left_out < 0.04 < fit.error_before for fit in result.fits)
    assert "sustained GEMMs (27 of mine in kernels.csv)" in describe_trust(result.topology)["gemm"]
    fitted = result.topology.calibration.gemm.fitted
    assert f"device.kernels.sustained_share={kernels.sustained_share}" in fitted
    assert not any("fp8" in each for each in fitted)


def test_a_device_faster_than_the_starting_burst_is_still_fitted(tmp_path):
    start = cluster({"device.kernels.gemm_efficiency": 0.4})
    assert calibrate(start, kernel_file(tmp_path, cluster(), GEMMS)).fits[0].error_left_out < 0.01


def test_a_left_out_timing_has_no_say_in_its_own_prediction(tmp_path):
    (tmp_path / "two.csv").write_text("kernel,bytes,time_ms\nelementwise,1e10,5\nelementwise,2e10,20\n")
    (fit,) = calibrate(cluster(), tmp_path / "two.csv").fits
    assert fit.error_left_out == pytest.approx((1 + 0.5) / 2, abs=0.03)  # each at the other's bandwidth


def test_timed_shapes_are_kept_and_the_latest_timing_wins(tmp_path):
    header = "kernel,dtype,m,n,k,calls,time_us\n"
    (tmp_path / "a.csv").write_text(header + "gemm,bf16,2048,2048,2048,2,80\ngemm,bf16,2048,2048,4096,1,70\n")
    (tmp_path / "b.csv").write_text(
        header + "".join(f"gemm,bf16,2048,2048,4096,1,{us}\n" for us in (60, 61, 90))
    )
    device = calibrate(calibrate(cluster(), tmp_path / "a.csv").topology, tmp_path / "b.csv").topology.device
    assert [kernel_time(device, each).seconds for each in GEMMS[:2]] == pytest.approx([40e-6, 61e-6])
    assert calibrate(cluster(), tmp_path / "a.csv", shapes=False).topology.device.measured is None


def test_a_slow_nic_is_found_behind_a_slow_scale_up_link(tmp_path):
    truth = cluster({"node.nic.efficiency": 0.3}, "dgx-h800")
    rows = time_collective("all_gather", truth, 16, [2**power for power in range(27, 33)]).rows
    lines = ["op,gpus,bytes,time_s", *(f"all_gather,16,{row.bytes},{row.time_s}" for row in rows)]
    (tmp_path / "c.csv").write_text("\n".join(lines))
    result = calibrate(cluster(name="dgx-h800"), tmp_path / "c.csv")
    found = result.topology
    assert "node.nic.efficiency fell from" in result.warnings[0]
    assert found.node.nic.efficiency == pytest.approx(0.3, rel=0.02)
    assert found.device == truth.device and found.node.scale_up == truth.node.scale_up


def test_steps_give_back_device_wide_parameters(tmp_path):
    truth = cluster({"device.kernels.sustained_share": 0.6, "device.kernels.memory_efficiency": 0.65})
    result = calibrate(cluster(), step_file(tmp_path, truth), jobs=2)
    kernels, (fit,) = result.topology.device.kernels, result.fits
    assert (kernels.sustained_share, kernels.memory_efficiency) == pytest.approx((0.6, 0.65), rel=0.06)
    assert fit.error_left_out < 0.02 < 0.15 < fit.error_before
    assert "device.kernels.fp8_efficiency" in fit.unseen

    job = workload_from_args(json.loads(step_file(tmp_path, truth).read_text().splitlines()[-1])["args"])
    before, after = (simulate(job, each, gpus=1).step_time_range_s for each in (cluster(), result.topology))
    assert after[0] < simulate(job, truth, gpus=1).step_time_s < after[1]
    assert after[1] / after[0] < 1.1 < 1.2 < before[1] / before[0]


def test_a_slow_host_is_found_from_where_it_does_not_yet_show(tmp_path):
    start = {"node.host.library_call": 100e-6}
    steps = step_file(tmp_path, cluster({"node.host.library_call": 240e-6}), widths=(4096,))
    result = calibrate(cluster(start), steps, fit=["host.library_call"])
    assert result.topology.node.host.library_call == pytest.approx(240e-6, rel=0.05)
    assert result.topology.device == cluster().device
    assert result.fits[0].error_left_out is None and "second model" in result.warnings[-1]


def test_runs_on_other_clusters_are_used_only_when_picked(tmp_path):
    names = ["dgx-h100", "dgx-h800", "dgx-a100"]
    files = [step_file(tmp_path, cluster(name=name), (2048,), topology=name).read_text() for name in names]
    (steps := tmp_path / "all.jsonl").write_text("\n".join(files))
    options = {"fit": ["sustained_share"]}
    assert calibrate(cluster(), steps, **options).fits[0].timings == 2
    assert calibrate(cluster(), steps, only={"topology": names[:2]}, **options).fits[0].timings == 4
    with pytest.raises(InputError, match="dgx-a100 has another device"):
        calibrate(cluster(), steps, only={"topology": names})


def test_timings_that_no_parameter_can_explain_are_doubted(tmp_path):
    (tmp_path / "k.csv").write_text("kernel,bytes,time_us\nelementwise,1e10,5\nelementwise,2e10,10\n")
    assert "check the timings' units" in calibrate(cluster(), tmp_path / "k.csv").warnings[0]


def test_collectives_across_hosts_calibrate_the_library_on_a_graph(tmp_path):
    links = [{"connect": ["gpu0", "gpu1", "gpu2", "gpu3"], "to": "hub", "bandwidth": 5e10}]
    graph = {"graph": {"gpus": 4, "switches": ["hub"], "links": links}}
    rows = time_collective("all_reduce", cluster(graph | {"collectives.latency": 40e-6}), 4).rows
    lines = ["op,gpus,nodes,bytes,time_s", *(f"all_reduce,4,4,{row.bytes:.0f},{row.time_s}" for row in rows)]
    (tmp_path / "timed.csv").write_text("\n".join(lines))
    fitted = calibrate(cluster(graph), [tmp_path / "timed.csv"]).topology
    assert fitted.collectives.latency == pytest.approx(40e-6, rel=0.2)


def test_a_run_too_slow_for_healthy_hardware_is_named_and_not_absorbed(tmp_path):
    file = step_file(tmp_path, cluster(), widths=(4096,))
    sound, sick = map(json.loads, file.read_text().split("\n"))
    sick["step_time_s"] *= 1.6
    for runs in ([sick], [sick, sound]):
        file.write_text("\n".join(map(json.dumps, runs)))
        result = calibrate(cluster(), file)
        assert "line 1 takes 60% longer" in result.warnings[0] and "left out" in result.warnings[0]
        assert result.topology.device.kernels.sustained_share == pytest.approx(0.8, rel=0.01)

    file.write_text(json.dumps(sick))
    asked = calibrate(cluster(), file, fit=["sustained_share"])
    assert asked.topology.device.kernels.sustained_share < 0.55 and "inherits" in asked.warnings[0]


@pytest.mark.parametrize(
    ("key", "flags"), [("fp8_efficiency", "--fp8-format hybrid"), ("fp4_efficiency", "--fp4-format e2m1")]
)
def test_steps_give_back_a_quantised_rate_above_the_16_bit_share(tmp_path, key, flags):
    args = (
        "--num-layers 2 --hidden-size 16384 --num-attention-heads 128 --seq-length 8192 "
        f"--micro-batch-size 1 --global-batch-size 8 --vocab-size 1024 --bf16 {flags}"
    )
    truth = cluster({f"device.kernels.{key}": 1.15}, "dgx-b200")
    run = {
        "args": args,
        "gpus": 1,
        "step_time_s": simulate(workload_from_args(args), truth, gpus=1).step_time_s,
    }
    (file := tmp_path / "steps.jsonl").write_text(json.dumps(run))
    fitted = calibrate(cluster(name="dgx-b200"), file, fit=[key], jobs=1).topology.device.kernels
    assert getattr(fitted, key) == pytest.approx(1.15, rel=0.05)
