import json
import re
import shutil

import pytest

from benchmarks.diagnosis import run_case
from clustersim import Faults, InputError, diagnose, load_topology, simulate, write_trace
from clustersim.report.diagnosis import verdict
from tests.jobs import workload
from tests.studies.diagnosis.profiles import profile, write_profiles


def found(diagnosis):
    return [(each.kind, each.ranks, pytest.approx(each.speed, abs=0.04)) for each in diagnosis.suspects]


def diagnose_job(folder, job, topology="dgx-h100", **faults):
    write_trace(simulate(job, load_topology(topology), gpus=16, faults=Faults(**faults)), folder)
    return diagnose(folder)


@pytest.mark.parametrize("seed", [1, 2])
def test_the_benchmark_finds_the_culprit_and_clears_the_healthy_job(seed):
    outcome = run_case(seed)
    assert outcome.found
    assert not outcome.false_alarm


def test_neither_a_heavier_stage_nor_waiting_for_it_is_slowness(tmp_path):
    diagnosis = diagnose(write_profiles(tmp_path))
    assert (diagnosis.suspects, diagnosis.gpus_compared, diagnosis.nics_compared) == ((), 4, 4)


def test_a_slow_gpu_and_a_slow_nic_are_both_found(tmp_path):
    diagnosis = diagnose(write_profiles(tmp_path, gpu_speeds={0: 0.85}, nic_speeds={3: 0.4}))
    assert found(diagnosis) == [("gpu", (0,), 0.85), ("nic", (1, 3), 0.4)]


def test_without_collective_arguments_gpus_are_still_checked(tmp_path):
    diagnosis = diagnose(write_profiles(tmp_path, gpu_speeds={2: 0.8}, collective_args=False))
    assert found(diagnosis) == [("gpu", (2,), 0.8)]
    assert diagnosis.warnings[0].startswith("NICs not checked")


def test_waiting_for_an_untraced_rank_is_not_a_slow_nic(tmp_path):
    diagnosis = diagnose(write_profiles(tmp_path, ranks=[0, 1, 2]))
    assert not diagnosis.suspects
    assert "only 3 of 4 ranks" in diagnosis.warnings[0]


def test_one_rank_alone_is_not_called_healthy(tmp_path):
    assert "GPUs not checked" in diagnose(write_profiles(tmp_path, ranks=[0])).warnings[1]


def test_a_lone_group_is_not_called_healthy_and_its_transfer_is_given(tmp_path):
    """One end of the pipeline sends 2^24 bf16 elements in 700 us / 0.25, with 2% of noise."""
    diagnosis = diagnose(write_profiles(tmp_path, ranks=[1, 3], nic_speeds={3: 0.25}))
    assert verdict(diagnosis) == "No GPU stands out, and no NIC was checked"
    (time,) = re.findall(
        r"not ruled out: send of 32 MiB among 2 ranks took (\S+) ms", str(diagnosis.warnings)
    )
    assert float(time) == pytest.approx(2.8, rel=0.06)


def test_plain_data_parallelism_does_not_rule_out_a_slow_nic(tmp_path):
    diagnosis = diagnose_job(tmp_path, workload(model__layers=1), slow_nics={3: 0.25})
    assert "a slow NIC is not ruled out" in diagnosis.warnings[-1]


def test_a_hot_expert_is_not_a_slow_gpu(tmp_path):
    job = workload("mixtral-8x7b", parallel__expert=8, routing__imbalance=2, model__layers=1)
    assert found(diagnose_job(tmp_path, job, slow_gpus={3: 0.9})) == [("gpu", (3,), 0.9)]


def test_ranks_that_share_a_nic_are_one_suspect(tmp_path):
    job = workload(parallel__tensor=8, model__layers=1)
    diagnosis = diagnose_job(tmp_path, job, "dgx-a100-4nic", slow_nics={3: 0.5})
    assert found(diagnosis) == [("nic", (2, 3, 10, 11), 0.5)]


def test_subfolders_are_searched_and_what_is_skipped_is_named(tmp_path):
    (node := tmp_path / "node1").mkdir()
    shutil.copy(min(write_profiles(node, [2, 3]).iterdir()), tmp_path / "x-later")
    (write_profiles(tmp_path, [0, 1]) / "notes.txt").write_text("mine")
    (node / "config.json").write_text('{"lr": 0.1}')
    diagnosis = diagnose(tmp_path)
    assert diagnosis.traced_ranks == 4
    assert [warning.split(": ")[1] for warning in diagnosis.warnings[:2]] == [
        "node1/config.json, notes.txt",
        "x-later",
    ]


def test_traces_of_two_jobs_are_refused(tmp_path):
    other = profile(0) | {"distributedInfo": {"rank": 7, "world_size": 8}}
    (write_profiles(tmp_path) / "x.json").write_text(json.dumps(other))
    with pytest.raises(InputError, match=r"x\.json: distributedInfo\.world_size"):
        diagnose(tmp_path)
