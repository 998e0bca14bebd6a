import gzip
import json
from collections import defaultdict
from decimal import Decimal
from itertools import pairwise

import pytest

from clustersim import Faults, InputError, simulate, write_trace
from clustersim.report import trace as selection
from tests.report.jobs import simulate_pipeline, simulate_small

MOE = {"model": {"moe": {"experts": 4}}, "parallel": {"tensor": 1, "expert": 2}}
JOBS = {
    "1f1b": {},
    "slow": {"slow": {1: 0.5}},
    "interleaved": {
        "pipeline": {"chunks": 2},
        "data_parallel": {"zero": 1, "overlap_grad_reduce": True, "overlap_param_gather": True},
    },
    "dualpipe": {**MOE, "pipeline": {"schedule": "dualpipe"}, "batch": {"total": 16}},
    "offload": {"data_parallel": {"zero": 1}, "offload": {"activation_layers": 1, "optimizer": 0.5}},
}


@pytest.fixture(scope="module")
def result():
    return simulate_small()


@pytest.fixture
def traced(tmp_path):
    def events_by_phase(result, ranks=None):
        write_trace(result, tmp_path / "x.json", ranks)
        events = defaultdict(list)
        for event in json.loads((tmp_path / "x.json").read_text(), parse_float=Decimal)["traceEvents"]:
            events[event["ph"]].append(event)
        return events

    return events_by_phase


def end(event):
    return event["ts"] + event["dur"]


def track(event):
    return event["pid"], event["tid"]


def arrows(events):
    heads = {event["id"]: event for event in events["f"]}
    assert len(heads) == len(events["f"]) == len(events["s"])
    return [(tail, heads[tail["id"]]) for tail in events["s"]]


def test_a_file_holds_one_rank_per_stage(result, traced):
    names = [each["args"]["name"] for each in traced(result)["M"] if each["name"] == "process_name"]
    assert names == ["rank 0 (stage 0)", "rank 4 (stage 1)"]


@pytest.mark.parametrize("fault", [{"slow_gpus": {5: 0.5}}, {"slow_nics": {5: 0.5}}])
def test_a_file_holds_a_culprit_with_its_peers_and_its_pipeline(traced, fault):
    healthy = simulate_small(cluster={"gpus": 16})
    events = traced(simulate(healthy.workload, faults=Faults(**fault)))
    tensor_peer, data_peer, next_stage = 4, 7, 13
    assert {each["pid"] for each in events["X"]} == {5, tensor_peer, data_peer, next_stage}
    assert {(tail["pid"], head["pid"]) for tail, head in arrows(events)} >= {(5, 13), (13, 5)}


def test_passes_come_in_1f1b_order(result, traced):
    names = [each["name"] for each in traced(result, [0])["X"] if "microbatch" in each["args"]]
    assert names == [f"{name} (stage 0)" for name in ["F0", "F1", "B0", "F2", "B1", "F3", "B2", "B3"]]


@pytest.mark.parametrize("job", JOBS)
def test_slices_are_whole_nanoseconds_on_named_tracks_and_never_overlap(job, traced):
    result = simulate_small(**JOBS[job])
    events = traced(result, range(8))
    tracks = defaultdict(list)
    for event in events["X"]:
        assert event["ts"] * 1000 % 1 == event["dur"] * 1000 % 1 == 0
        tracks[track(event)].append(event)
    assert tracks.keys() <= {track(each) for each in events["M"] if each["name"] == "thread_name"}
    assert all(end(one) <= after["ts"] for slices in tracks.values() for one, after in pairwise(slices))
    assert float(max(map(end, events["X"]))) == pytest.approx(result.step_time_s * 1e6, abs=1e-3)


@pytest.mark.parametrize("job", JOBS)
def test_an_arrow_joins_two_kernels_that_end_together(job, traced):
    events = traced(simulate_small(**JOBS[job]), range(8))
    transfers = [each for each in events["X"] if "SendRecv" in each["name"]]

    def enclosing(tip):
        (kernel,) = (k for k in transfers if track(k) == track(tip) and k["ts"] < tip["ts"] < end(k))
        return kernel

    assert arrows(events)
    for tail, head in arrows(events):
        assert abs(tail["pid"] - head["pid"]) == 4
        assert tail["ts"] < head["ts"]
        assert end(enclosing(tail)) == end(enclosing(head))


def test_four_stages_and_eight_microbatches_make_24_arrows_each_way(traced):
    hops = [head["pid"] - tail["pid"] for tail, head in arrows(traced(simulate_pipeline(4, 8)))]
    assert sorted(hops) == [-1] * 24 + [1] * 24


def test_a_rank_stands_for_a_peer_only_if_their_timelines_are_the_same(result, traced):
    assert len(arrows(traced(result, [0, 6]))) == 8
    assert not arrows(traced(simulate_small(slow={0: 0.1}), [0, 6]))
    assert not arrows(traced(result, [0]))


def test_a_collective_lasts_from_its_launch_so_a_slow_gpus_peer_shows_the_wait(traced):
    events = traced(simulate_small(slow={1: 0.01}), [0, 1])
    reductions = [each for each in events["X"] if each["args"].get("group") == "tp"]
    healthy, slow = (sum(each["dur"] for each in reductions if each["pid"] == rank) for rank in (0, 1))
    assert healthy > 5 * slow


def test_kernels_carry_their_shapes_and_bytes(result, traced):
    slices = traced(result, [0])["X"]
    # 1,024 tokens of width 1,024 in bf16, and half of a QKV projection.
    assert {each["args"]["bytes"] for each in slices if "SendRecv" in each["name"]} == {2 * 1024 * 1024}
    assert any(
        "1536" in each["args"]["shape"] for each in slices if each["args"].get("flops") == 2 * 1536 * 1024**2
    )


def test_the_memory_counter_is_thin_and_keeps_the_peak(result, traced):
    events = traced(result, [0])
    levels = [float(each["args"]["allocated_gib"]) for each in events["C"]]
    assert max(levels) == pytest.approx(result.stages[0].peak_allocated_gib)
    assert len(levels) < len(events["X"]) / 3


def test_gzip_is_the_same_trace_with_no_name_or_time(result, tmp_path):
    for name in "x.json", "x.json.gz":
        write_trace(result, tmp_path / name)
    zipped = (tmp_path / "x.json.gz").read_bytes()
    assert gzip.decompress(zipped) == (tmp_path / "x.json").read_bytes()
    assert zipped[3:8] == bytes(5)  # RFC 1952's flags and modification time


def test_a_second_trace_replaces_the_first_and_spares_other_files(result, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_trace(result, tmp_path)
    write_trace(result, tmp_path, [2])
    assert {file.name for file in tmp_path.iterdir()} == {"notes.txt", "rank-2.json"}


def test_a_folder_of_real_profiles_is_refused(result, tmp_path):
    (profile := tmp_path / "rank-0.json").write_text("{}")
    with pytest.raises(InputError, match="clustersim did not write"):
        write_trace(result, tmp_path)
    assert profile.read_text() == "{}"


@pytest.mark.parametrize("ranks", [[], [8], [-1]])
def test_ranks_must_exist(result, tmp_path, ranks):
    with pytest.raises(InputError, match="ranks"):
        write_trace(result, tmp_path / "x.json", ranks)


def test_an_absurd_trace_is_refused_before_anything_is_written(result, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MOST_KERNELS", 2000)
    with pytest.raises(InputError, match=r"limit of 2,000; choose at most \d of these 8 ranks"):
        write_trace(result, tmp_path / "ranks", range(8))
    assert not list(tmp_path.iterdir())
