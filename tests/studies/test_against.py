import pytest
from pytest import approx

from clustersim import Faults, InputError, against, calibrate, load_topology, replay, simulate, write_trace
from tests.jobs import workload

JOB = workload(model__vocab=1024, batch__sequence=16_384)
SLOW = {"device.kernels.gemm_efficiency": 0.5}


@pytest.fixture(scope="module")
def predicted():
    return simulate(JOB, gpus=4)


def traced(folder, settings=None, ranks=None, **faults):
    write_trace(
        real := simulate(JOB, load_topology("dgx-h100", settings), gpus=4, faults=Faults(**faults)),
        folder,
        ranks,
    )
    return real


def test_a_job_agrees_with_its_own_traces_in_every_part(tmp_path, predicted):
    traced(tmp_path)
    found = against(predicted, tmp_path)
    assert found.verdict == "agrees" and {"GEMM kernels", "all_reduce"} < {each.name for each in found.parts}
    assert [each.measured_s for each in found.parts] == approx(
        [each.predicted_s for each in found.parts], abs=5e-5
    )


def test_a_transfer_that_is_launched_late_is_a_wait_for_the_host(tmp_path):
    job = workload(model__vocab=1024, batch__sequence=256, parallel__tensor=2)
    write_trace(result := simulate(job, gpus=4), tmp_path)
    largest = against(result, tmp_path).parts[0]
    assert largest.measured_s == approx(largest.predicted_s, abs=0.02 * result.step_time_s)


def test_an_optimizer_on_the_cpu_is_the_hosts_work(tmp_path):
    write_trace(result := simulate(workload(model__vocab=1024, offload__optimizer=1.0), gpus=4), tmp_path)
    assert replay(tmp_path).step_time_s == approx(result.step_time_s, rel=0.01)
    parts = {each.name: each for each in against(result, tmp_path).parts}
    copies, host = parts["copies to and from the host"], parts["idle, waiting for the host"]
    assert copies.measured_s == approx(copies.predicted_s, rel=0.01)
    assert host.measured_s == approx(host.predicted_s, rel=0.02)


def test_traces_of_another_gpu_get_a_warning(tmp_path):
    traced(tmp_path)
    found = against(simulate(JOB, load_topology("dgx-a100"), gpus=4), tmp_path)
    assert "traces are of H100 SXM, but the topology has A100" in found.warnings[0]


def test_slower_gemms_everywhere_are_the_models_fault(tmp_path, predicted):
    real = traced(tmp_path, SLOW)
    found = against(predicted, tmp_path)
    assert (found.verdict, found.parts[0].name) == ("model-wrong", "GEMM kernels")
    assert found.parts[0].measured_s == approx(real.stages[0].compute_by_kind_s["gemm"], rel=1e-3)


def test_a_slow_gpu_is_the_jobs_fault_unless_it_is_untraced(tmp_path, predicted):
    traced(tmp_path, slow_gpus={2: 0.7})
    assert (against(predicted, tmp_path).verdict, against(predicted, tmp_path).cause) == ("sick", "slow-gpu")
    assert against(predicted, tmp_path / "rank-0.json").verdict == "unknown"


def test_traces_of_a_job_of_another_size_are_refused(tmp_path):
    traced(tmp_path)
    with pytest.raises(InputError, match="on 4 GPUs, but the workload has 8"):
        against(simulate(JOB, gpus=8), tmp_path)


def test_calibrating_on_traces_finds_the_links_and_the_healthy_step(tmp_path):
    truth = {"node.scale_up.efficiency": 0.5, "device.kernels.sustained_share": 0.7}
    healthy_s = traced(tmp_path, truth, slow_gpus={2: 0.7}).healthy_step_time_s
    found = calibrate(load_topology("dgx-h100"), tmp_path, workload=JOB)
    assert "without its slow-gpu: rank 2" in found.warnings[0]
    assert simulate(JOB, found.topology, gpus=4).step_time_s == approx(healthy_s, rel=0.03)
    reductions = (
        simulate(JOB, each, gpus=4).stages[0].exposed_by_axis_s["data"]
        for each in (found.topology, load_topology("dgx-h100", truth))
    )
    assert next(reductions) == approx(next(reductions), rel=0.05)


def test_a_slow_nic_that_has_no_peers_is_not_blamed_on_the_model(tmp_path):
    write_trace(simulate(JOB, gpus=16, faults=Faults(slow_nics={3: 0.1})), tmp_path)
    assert against(simulate(JOB, gpus=16), tmp_path).verdict == "unknown"
