from pathlib import Path

import networkx as nx
import pytest

import clustersim
from tests.report.html.names import hostile
from tests.report.jobs import SMALL

TIMINGS = Path(__file__).parents[2] / "formats" / "timings" / "samples" / "all_reduce.log"
FEW_LAYOUTS = {"parallel.pipeline": 1, "parallel.context": 1, "batch.micro": 1, "recompute.mode": "none"}


@pytest.fixture(scope="session")
def answers(tmp_path_factory):
    """One of each kind, by the function that gave it. Whatever a user can name is named like markup."""
    graph = nx.Graph()
    graph.add_nodes_from(range(8), kind="gpu")
    graph.add_edges_from(((gpu, hostile("switch")) for gpu in range(8)), bandwidth=1e11, tier=hostile("tier"))
    names = {"name": hostile("topology"), "device.name": hostile("device")}
    preset, wired = (clustersim.load_topology("dgx-h100", names | more) for more in ({}, {"graph": graph}))
    workload = clustersim.Workload.from_dict(
        SMALL | {"name": hostile("workload"), "warnings": [hostile("warning")]}
    )
    result = clustersim.simulate(workload, wired, faults=clustersim.Faults(slow_gpus={1: 0.5}))
    traces = tmp_path_factory.mktemp("traces")
    clustersim.write_trace(result, f"{traces}/")
    failures = [{"at": "2 h", "component": hostile("component")}]
    settings = clustersim.load_campaign(None, {"days": 1, "runs": 2, "failures.replay": failures})
    program = clustersim.Program(ranks=2)
    program.compute(range(2), 0.01, name=hostile("kernel"))
    program.wait(program.collective("all_reduce", range(2), 2**20))
    return {
        "simulate": result,
        "advise": clustersim.advise(result, jobs=1),
        "compare": clustersim.compare(workload, [preset, wired], vary={"parallel.tensor": [2, 3]}, jobs=1),
        "campaign": clustersim.campaign(workload, preset, settings=settings, jobs=1),
        "search": clustersim.search(workload, preset, only=FEW_LAYOUTS, top=2, jobs=1),
        "budget": clustersim.budget(
            workload, preset, tokens="1B", only=FEW_LAYOUTS, settings=settings, jobs=1
        ),
        "sensitivity": clustersim.sensitivity(workload, preset, jobs=1),
        "time_collective": clustersim.time_collective("all_reduce", wired, gpus=8),
        "diagnose": clustersim.diagnose(traces),
        "replay": clustersim.replay(traces),
        "colocate": clustersim.colocate([workload, workload], preset),
        "simulate_failure": clustersim.simulate_failure(workload, preset, rank=1, at="1 ms"),
        "run_program": clustersim.run_program(program, wired),
        "calibrate": clustersim.calibrate(preset, [TIMINGS]),
    }


@pytest.fixture(
    params=[
        "simulate",
        "advise",
        "compare",
        "campaign",
        "search",
        "budget",
        "sensitivity",
        "time_collective",
        "diagnose",
        "replay",
        "colocate",
        "simulate_failure",
        "run_program",
        "calibrate",
    ]
)
def answer(request, answers):
    return answers[request.param]


@pytest.fixture
def written(tmp_path):
    def write(answer):
        clustersim.write_report(answer, tmp_path / "page.html")
        return tmp_path / "page.html"

    return write
