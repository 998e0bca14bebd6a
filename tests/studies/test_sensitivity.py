import pytest

from clustersim import InputError, Workload, load_topology, sensitivity, simulate
from clustersim.ops.kernels import Gemm, shape_fields, shape_of
from clustersim.studies.sensitivity import IMPROVEMENTS
from tests.jobs import operations, workload
from tests.report.jobs import SMALL

JOB = Workload.from_dict(SMALL | {"model": SMALL["model"] | {"hidden": 4096}})
H100 = load_topology("dgx-h100")


def steps(*arguments, **options):
    return {gain.aspect: gain.step_time_s for gain in sensitivity(*arguments, jobs=1, **options).gains}


def test_each_gain_is_that_of_editing_the_topology():
    node = H100.node
    edits = {
        "flops": {
            "device.bf16": 3 * H100.device.bf16,
            "device.fp32": H100.device.fp32 and 3 * H100.device.fp32,
        },
        "memory_bandwidth": {"device.memory_bandwidth": 3 * H100.device.memory_bandwidth},
        "scale_up_bandwidth": {"node.scale_up.bandwidth": "1350 GB/s"},
        "scale_out_bandwidth": {"node.nic.bandwidth": "1200 Gb/s"},
        "latency": {
            "node.scale_up.latency": node.scale_up.latency / 3,
            "node.nic.latency": node.nic.latency / 3,
            "collectives.latency": H100.collectives.latency / 3,
        },
        "host_speed": {
            "node.host.launch": node.host.launch / 3,
            "node.host.library_call": node.host.library_call / 3,
        },
    }
    edited = {
        aspect: simulate(JOB, load_topology("dgx-h100", edit), gpus=16).step_time_s
        for aspect, edit in edits.items()
    }
    assert steps(JOB, H100, gpus=16, factor=3) == pytest.approx(edited)


def test_a_job_in_one_node_gains_nothing_from_the_fabric():
    assert steps(JOB, gpus=8)["scale_out_bandwidth"] == simulate(JOB).step_time_s


def test_every_device_and_link_of_a_graph_improves():
    def mixed(scale_up="10 GB/s", fabric="5 GB/s", flops=1):
        links = [
            {"connect": ["gpu0"], "to": "gpu1", "bandwidth": scale_up, "tier": "scale_up"},
            {"connect": ["gpu2"], "to": "gpu3", "bandwidth": scale_up, "tier": "scale_up"},
            {"connect": ["gpu0", "gpu1", "gpu2", "gpu3"], "to": "top", "bandwidth": fabric},
        ]
        device = {"bf16": flops * 1e14, "sms": 100, "memory": "80 GiB", "memory_bandwidth": "2 TB/s"}
        others = [{"gpus": ["gpu2", "gpu3"], "device": device | {"bf16": flops * 5e13}}]
        graph = {"gpus": 4, "switches": ["top"], "links": links}
        return type(H100).from_dict({"device": device, "graph": graph, "other_devices": others})

    found = steps(JOB, mixed(), gpus=4)
    for aspect, better in {
        "flops": mixed(flops=2),
        "scale_up_bandwidth": mixed(scale_up="20 GB/s"),
        "scale_out_bandwidth": mixed(fabric="10 GB/s"),
    }.items():
        assert found[aspect] == pytest.approx(simulate(JOB, better, gpus=4).step_time_s)


def test_a_measured_kernel_gains_from_what_bounds_it():
    table = {
        "hardware": H100.hardware("gemm"),
        "gemm": [{"m": 16384, "n": 16384, "k": 16384, "time": 1.0}],
        "elementwise": [{"bytes": 1e10, "time": 1.0}],
    }
    topology = load_topology("dgx-h100", {"device.measured": table})
    assert list(topology.device.measured.seconds.values()) == [1, 1]
    for aspect, expected in {"flops": [0.5, 1], "memory_bandwidth": [1, 0.5]}.items():
        measured = IMPROVEMENTS[aspect](topology, 2).device.measured
        assert list(measured.seconds.values()) == pytest.approx(expected, abs=0.02)


def test_a_step_of_measured_gemms_still_gains_from_flops():
    job = workload()
    gemms = {op for op in operations(simulate(job), "compute") if isinstance(op, Gemm)}
    rows = [dict(zip(shape_fields(Gemm), shape_of(op), strict=True), time=1.0) for op in gemms]
    best = sensitivity(job, load_topology("dgx-h100", {"device.measured.gemm": rows}), jobs=1).gains[0]
    assert best.aspect == "flops"
    assert 1.6 < best.speedup <= 2


@pytest.mark.parametrize("factor", [1, 0.5, float("nan"), float("inf")])
def test_a_factor_must_improve(factor):
    with pytest.raises(InputError, match=r"^factor"):
        sensitivity(JOB, factor=factor)
