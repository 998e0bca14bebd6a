"""The two promises of DEVELOPERS.md, held to the record of every release."""

import json
import shutil
from pathlib import Path

import pytest

import clustersim
from tests.releases import record

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def offered(tmp_path_factory):
    return record.describe(tmp_path_factory.mktemp("today"))


def read(path):
    return json.loads(path.read_text())


def test_the_first_release_is_on_record():
    assert "745c23b" in [path.name for path in RELEASES]


def test_all_that_it_offered_is_still_offered(release, offered):
    assert list(record.broken(read(release / "interface.json"), offered)) == []


@pytest.mark.parametrize(
    ("changed", "complaints"),
    [
        (lambda job, gpus=8, fold=True, *, seed=0, jobs=1: None, []),
        (lambda job=None, gpus=8, seed=0: None, []),
        (lambda job, gpus=8: None, ["f lost seed=0"]),
        (lambda job, gpus=16, *, seed=0: None, ["f lost gpus=8"]),
        (lambda job, fold=True, gpus=8, *, seed=0: None, ["f lost 1:gpus"]),
        (lambda work, gpus=8, *, seed=0: None, ["f lost 0:job", "f lost job", "f now needs:work"]),
        (lambda job, gpus=8, *, seed=0, jobs: None, ["f now needs:jobs"]),
    ],
)
def test_only_what_would_break_a_caller_is_a_break(changed, complaints):
    released = {"f": record.in_short(set(record.arguments(lambda job, gpus=8, *, seed=0: None)))}
    assert list(record.broken(released, {"f": set(record.arguments(changed))})) == complaints


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(*path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, inner in items for leaf in leaves(inner, (*path, key))}


def test_every_value_in_its_files_is_read_as_it_was(release):
    stored = read(release / "settings.json")
    assert leaves(stored) - leaves(record.settings_in(release, stored)) == set()


def test_its_files_run_together_and_its_calibration_still_counts(release):
    job = clustersim.load_workload(release / "workload.yaml")
    calibrated = clustersim.load_topology(release / "calibrated.yaml")
    result = clustersim.simulate(job, calibrated, faults=clustersim.load_faults(release / "faults.yaml"))
    assert result.slowdown > 1
    assert "kernels.csv" in result.trust["gemm"] and "collectives.csv" in result.trust["collectives"]
    assert any(kernel.measured for kernel in result.operators().kernels)

    dragonfly = clustersim.load_topology(release / "topology.yaml")
    settings = clustersim.load_campaign(release / "campaign.yaml")
    lost = clustersim.campaign(job, dragonfly, settings=settings, jobs=1)
    assert lost.failures_by_component == {"HBM": 1, "bad commit": 1}


def test_its_schedule_and_kernel_times_are_read(release):
    schedule = release / "schedule.csv"
    custom = {"pipeline.schedule": "custom", "pipeline.actions": str(schedule)}
    result = clustersim.simulate(clustersim.load_workload(release / "job.yaml", custom))
    assert result.schedule() == [line.split(",") for line in schedule.read_text().splitlines()]

    kernels = release / "measured.csv"
    calibration = clustersim.calibrate(clustersim.load_topology("dgx-h100"), [kernels])
    assert calibration.measured_shapes == len(kernels.read_text().splitlines()) - 1


@pytest.mark.parametrize(("key", "name"), [("workload_yaml", "best.yaml"), ("megatron_args", "best.args")])
def test_the_layout_in_its_json_answer_runs(release, tmp_path, key, name):
    (best,) = read(release / "search.json")["layouts"]
    (tmp_path / name).write_text(best[key])
    again = clustersim.simulate(clustersim.load_workload(tmp_path / name), gpus=best["gpus"]).to_dict()
    sizes = ("gpus", "data_parallel", "microbatches", "global_batch", "parameters")
    assert [again[size] for size in sizes] == [best[size] for size in sizes]


def search(release, journal, changes=None, topology=None, **options):
    job = clustersim.load_workload(release / "job.yaml", changes)
    return clustersim.search(job, topology, only=record.ONLY, top=1, jobs=1, resume=journal, **options)


def test_its_journal_is_kept_and_simulated_again(release, tmp_path):
    journal = tmp_path / "journal.jsonl"
    stale = (release / journal.name).read_text().replace('"mfu": 0.', '"mfu": 9.')
    journal.write_text(stale)
    fresh = search(release, None).to_dict()
    assert search(release, journal).to_dict() == fresh
    resumed = journal.read_text()
    assert resumed.startswith(stale) and resumed != stale
    assert search(release, journal).to_dict() == fresh
    assert journal.read_text() == resumed


@pytest.mark.parametrize(
    "other",
    [
        {"gpus": 32},
        {"changes": {"name": "another"}},
        {"changes": {"model.layers": 8}},
        {"changes": {"batch.total": 32}},
        {"changes": {"batch.sequence": 1024}},
        {"topology": clustersim.load_topology("dgx-a100")},
    ],
)
def test_its_journal_is_refused_by_another_search(release, tmp_path, other):
    journal = Path(shutil.copy(release / "journal.jsonl", tmp_path))
    with pytest.raises(clustersim.InputError, match="another workload"):
        search(release, journal, **other)
    assert journal.read_bytes() == (release / journal.name).read_bytes()
