import json
import re

import numpy as np
import pytest

from clustersim import write_trace
from clustersim.report import trace as selection
from tests.report.jobs import simulate_small

OVERLAPPED = {"zero": 1, "overlap_grad_reduce": True, "overlap_param_gather": True}


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    write_trace(simulate_small(data_parallel=OVERLAPPED), folder)
    return json.loads((folder / "rank-5.json").read_text())


def of_category(trace, category):
    return [each for each in trace["traceEvents"] if each.get("cat") == category]


def ranks_in(folder):
    return sorted(int(file.stem.removeprefix("rank-")) for file in folder.iterdir())


def test_the_header_lists_the_ranks_process_groups(trace):
    groups = {each["pg_desc"]: each["ranks"] for each in trace["distributedInfo"]["pg_config"]}
    assert groups["default_pg"] == list(range(8))
    assert groups["TENSOR_MODEL_PARALLEL_GROUP"] == [4, 5]
    assert groups["PIPELINE_MODEL_PARALLEL_GROUP"] == [1, 5]


def test_nccl_kernels_name_their_collective_size_and_group(trace):
    groups = {each["pg_name"]: each["ranks"] for each in trace["distributedInfo"]["pg_config"]}
    calls = [each["args"] for each in of_category(trace, "kernel") if re.match("nccl.*Kernel", each["name"])]
    assert all(
        json.loads(call["Process Group Ranks"]) == groups[call["Process Group Name"]] for call in calls
    )
    last = {call["Collective name"]: call for call in calls}
    assert (last["recv"]["Src Rank"], last["recv"]["In msg nelems"]) == (1, 1024 * 1024)
    assert last["_allgather_base"]["Out msg nelems"] == 2 * last["_allgather_base"]["In msg nelems"]
    assert last["_reduce_scatter_base"]["dtype"] == "Float"


def test_every_kernel_follows_its_launch_within_the_step(trace):
    (step,) = of_category(trace, "user_annotation")
    launches = (each for each in of_category(trace, "cuda_runtime") if each["name"] == "cudaLaunchKernel")
    launched = {each["args"]["correlation"]: each["ts"] for each in launches}
    for kernel in of_category(trace, "kernel"):
        assert step["ts"] <= launched.pop(kernel["args"]["correlation"]) < kernel["ts"]
    assert not launched


def test_only_times_tell_a_slow_rank_from_a_healthy_one(tmp_path):
    def without_times(result):
        write_trace(result, tmp_path, [1])
        text = (tmp_path / "rank-1.json").read_text()
        return sorted(re.sub(r'"(ts|dur|correlation)":[\d.]+|,$', "", line) for line in text.splitlines())

    healthy, slow = without_times(simulate_small()), without_times(simulate_small(slow={1: 0.5}))
    assert {line for line in healthy if "annotation" not in line} == {
        line for line in slow if "annotation" not in line
    }


@pytest.mark.parametrize(("gpus", "ranks"), [(128, list(range(128))), (256, [0, 128])])
def test_a_folder_holds_every_rank_of_up_to_128_and_beyond_that_the_first_pipeline(gpus, ranks):
    result = simulate_small(cluster={"gpus": gpus}, batch={"total": 64}, slow={9: 0.5})
    assert selection.select_ranks(result, None, per_rank=True) == ranks


def test_a_folder_that_would_be_too_large_holds_the_first_pipeline(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MOST_KERNELS", 2000)
    write_trace(simulate_small(), tmp_path)
    assert ranks_in(tmp_path) == [0, 4]


def overlap_percent(rank):
    """The share of the time with a collective launched in which a kernel computes, by sampling."""
    times = np.linspace(0, max(each.end_s for each in rank.intervals()), 200_000)
    computing, communicating = np.zeros((2, len(times)), bool)
    for state, _, start, end in rank.intervals():
        if state in ("compute", "meeting", "transfer"):
            (computing if state == "compute" else communicating)[slice(*times.searchsorted([start, end]))] = (
                True
            )
    return 100 * computing[communicating].mean()


@pytest.mark.filterwarnings("ignore")
def test_holistic_trace_analysis_finds_the_step_and_our_overlap(tmp_path):
    hta = pytest.importorskip("hta.trace_analysis")
    # It rounds kernels inward to whole microseconds, so they must be long.
    result = simulate_small(
        model={"hidden": 8192, "heads": 64, "layers": 4},
        batch={"sequence": 8192, "total": 4},
        parallel={"sequence": True},
        overlap={"tensor": True},
        data_parallel=OVERLAPPED,
    )
    write_trace(result, tmp_path, [0, 4])
    analysis = hta.TraceAnalysis(trace_dir=str(tmp_path))
    assert analysis.get_profiler_steps() == [1]
    for rank, percent in analysis.get_comm_comp_overlap(visualize=False).to_numpy():
        assert 5 < percent == pytest.approx(overlap_percent(result.rank(int(rank))), abs=0.5)
        events = analysis.t.get_trace(rank)
        assert set(events[events.stream > 0].iteration) == {1}
