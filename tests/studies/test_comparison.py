import pytest

from clustersim import InputError, Workload, compare, load_topology, simulate
from tests.report.jobs import SMALL, simulate_small

JOB = Workload.from_dict(SMALL)


def test_every_combination_is_what_run_gives_for_it():
    vary = {"parallel.tensor": [1, 2], "gpus": [4, 8], "topology.device.bf16": ["500 TFLOP/s"]}
    rows = compare(JOB, ["dgx-h100", "dgx-a100"], vary=vary, jobs=2).to_dict()["rows"]
    assert len({(row["topology"], *row["varied"].values()) for row in rows}) == 8
    for row in rows:
        parallel = {"tensor": row["varied"]["parallel.tensor"], "pipeline": 2}
        topology = load_topology(row["topology"], {"device.bf16": "500 TFLOP/s"})
        alone = simulate(
            Workload.from_dict(SMALL | {"parallel": parallel}), topology, gpus=row["varied"]["gpus"]
        )
        assert alone.to_dict().items() <= row.items()
        parts = [row["compute_s"], *row["exposed_by_axis_s"].values(), *row["idle_by_cause_s"].values()]
        assert sum(parts) == pytest.approx(row["step_time_s"])


def test_the_best_is_the_fastest_that_fits():
    cramped = load_topology("dgx-h100", {"device.memory": "1 GiB"})
    fast, slow = compare(JOB, [cramped, "a100-pcie"], jobs=1).rows
    assert (fast.fits, slow.over_best) == (False, 1)
    assert fast.over_best == pytest.approx(fast.step_time_s / slow.step_time_s)


def test_topologies_of_one_name_are_told_apart():
    rows = compare(JOB, ["dgx-h100", load_topology("dgx-h100", {"node.nics": 4})], jobs=1).rows
    assert [row.combination.topology for row in rows] == ["dgx-h100", "dgx-h100 (2)"]


def test_a_workload_runs_on_its_own_topology():
    (row,) = compare(JOB, overrides={"cluster.topology": "dgx-a100"}, jobs=1).rows
    assert row.step_time_s == simulate_small(cluster={"topology": "dgx-a100"}).step_time_s


def test_an_illegal_combination_does_not_sink_the_others():
    comparison = compare(JOB, vary={"parallel.tensor": [2, 3], "gpus": [8, 7]}, jobs=1)
    assert [row.combination.varied for row in comparison.rows] == [{"parallel.tensor": 2, "gpus": 8}]
    assert [each.reason.split(":")[0] for each in comparison.rejected] == ["gpus", *["parallel.tensor"] * 2]
    assert len(comparison.to_dict()["warnings"]) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": {"gpus": [5, 7]}}, "no combination is legal"),
        ({"vary": {"parallel.tensr": [1, 2]}}, "did you mean tensor"),
        ({"topologies": ["dgx-h100", "dgx-h10"]}, "no such file"),
        ({"vary": {"gpus": [8]}, "gpus": 8}, "both given and varied"),
        ({"vary": {"gpus": ["many"]}}, "whole number"),
        ({"vary": {"batch.micro": []}}, "list of values"),
        ({"vary": {"batch.micro": [1]}, "overrides": {"batch.micro": 2}}, "both set and varied"),
        ({"vary": {"cluster.gpus": [4, 8]}, "gpus": 8}, "does nothing"),
        ({"vary": {"batch.micro": range(200), "batch.total": range(200)}}, "40,000 combinations"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        compare(JOB, jobs=1, **arguments)
