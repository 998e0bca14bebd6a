import json

import networkx as nx
import pytest
from pytest import approx
from typer.testing import CliRunner

from clustersim import InputError, colocate, load_topology, simulate
from clustersim.cli.app import build_app
from clustersim.formats import workload_to_yaml
from tests.hardware import clusters as graphs
from tests.jobs import workload

MOE = workload("mixtral-8x7b", model__moe__experts=16, parallel__expert=16, data_parallel__zero=1)
DENSE = workload(data_parallel__zero=1)


def together(topology, jobs=(MOE, MOE), gpus=(16, 16), **options):
    return colocate(
        jobs, load_topology(topology) if isinstance(topology, str) else topology, gpus=gpus, **options
    )


def test_interleaved_moe_jobs_slow_each_other_only_where_uplinks_are_oversubscribed():
    found = together("h100-oversubscribed", placement="interleaved")
    assert [job.nodes for job in found.jobs] == [(0, 2), (1, 3)]
    assert all(job.slowdown > 1.2 and job.steps >= 6 for job in found.jobs)
    (shared,) = found.shared_links
    assert (shared.tier, shared.jobs, shared.links, shared.can_saturate) == ("spine", (0, 1), 4, True)
    assert [job.slowdown for job in together("dgx-h100", placement="interleaved").jobs] == [1, 1]


@pytest.mark.parametrize("engine", ["simpy", "compiled"])
def test_jobs_that_share_nothing_take_exactly_what_they_take_alone(engine):
    found = together("h100-oversubscribed", (MOE, DENSE), engine=engine)
    assert not found.shared_links
    for job, own in zip(found.jobs, (MOE, DENSE), strict=True):
        assert job.step_time_s == job.alone_step_time_s
        assert job.step_time_s == approx(
            simulate(own, load_topology("h100-oversubscribed"), gpus=16).step_time_s
        )


def test_two_jobs_bound_by_one_uplink_each_take_twice_as_long():
    narrow = load_topology("h100-oversubscribed", {"node.nic.bandwidth": "0.1 Gb/s"})
    found = together(narrow, (DENSE, DENSE), placement="interleaved")
    assert [job.slowdown for job in found.jobs] == approx([2, 2], rel=0.01)
    assert found.shared_links[0].mean_use == approx(1, rel=0.01)


def test_a_quick_job_steps_on_while_the_slow_one_is_averaged():
    slow = workload(data_parallel__zero=1, batch__total=160)
    quick, long = together("h100-oversubscribed", (MOE, slow), placement="interleaved").jobs
    assert long.steps >= 6
    assert quick.steps == approx((long.steps + 1) * long.step_time_s / quick.step_time_s, rel=0.2)


def test_packed_jobs_share_a_node_only_if_the_next_fits_in_it():
    found = together("dgx-h100", [DENSE] * 3, [4, 2, 8])
    assert [(job.first_rank, job.nodes) for job in found.jobs] == [(0, (0,)), (4, (0,)), (6, (1,))]


def star():
    graph = nx.star_graph(["switch", *range(12)])
    nx.set_node_attributes(graph, dict.fromkeys(range(12), "gpu"), "kind")
    nx.set_edge_attributes(graph, "50 GB/s", "bandwidth")
    return load_topology("dgx-h100", {"graph": graph})


def test_a_job_that_the_cluster_has_no_room_for_is_named():
    with pytest.raises(
        InputError, match=r"mixtral-8x7b: gpus: needs 16 GPUs, but .* has 12, of which other jobs hold 4"
    ):
        together(star(), (DENSE, MOE), (4, 16))


def test_jobs_that_fit_only_across_nodes_are_packed_tightly():
    islands = load_topology("dgx-h100", {"graph": graphs.islands()})  # of 4 and 6 GPUs
    assert [job.nodes for job in together(islands, (DENSE, DENSE), (5, 5)).jobs] == [(0, 1), (1,)]
    with pytest.raises(InputError, match="#1: gpus: needs 5 GPUs, but is dealt only 4"):
        together(islands, (DENSE, DENSE), (5, 5), placement="interleaved")


def test_a_job_that_does_not_fit_in_memory_is_named():
    found = together("dgx-h100", (workload(model__layers=40), DENSE), (1, 1))
    assert [job.fits for job in found.jobs] == [False, True]
    assert any("llama3-8b #1 does not fit in memory" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": [MOE], "gpus": None}, "two jobs or more"),
        ({"gpus": 16}, "must be a list"),
        ({"jobs": ["a", "b"]}, "what load_workload returns"),
        ({"gpus": [16]}, "has 1 for 2 jobs"),
        ({"gpus": [16, 12]}, "mixtral-8x7b #2: gpus: 12 must be a multiple"),
        ({"placement": "interleave"}, "did you mean interleaved"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        together("dgx-h100", **options)


def test_the_command_prints_draws_and_traces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.yaml").write_text(workload_to_yaml(MOE))
    command = (
        "colocate a.yaml a.yaml --gpus 16 --gpus 16 --topology h100-oversubscribed --placement interleaved"
    )
    files = "--plot a.png --report a.html --trace a.json"
    text = CliRunner().invoke(build_app(), f"{command} {files}").stdout
    assert "loses most" in text and "spine" in text
    names = {
        e["args"]["name"]
        for e in json.loads((tmp_path / "a.json").read_text())["traceEvents"]
        if e["name"] == "process_name"
    }
    assert names == {"rank 0 (mixtral-8x7b #1, stage 0)", "rank 16 (mixtral-8x7b #2, stage 0)"}
    assert "Shared links" in (tmp_path / "a.html").read_text() and (tmp_path / "a.png").stat().st_size
    for job in json.loads(CliRunner().invoke(build_app(), f"{command} --json").stdout)["jobs"]:
        assert job["slowdown"] == approx(job["step_time_s"] / job["alone_step_time_s"])
