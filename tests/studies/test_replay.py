"""Expected times are sums by hand over traces that are written by hand."""

import json

import pytest
from pytest import approx

from benchmarks.replay import TARGETS, run_case
from clustersim import InputError, load_topology, replay, time_collective, write_trace
from clustersim.spec import limits
from tests.studies.recording.traces import Trace, data_parallel, pipeline_table


def ms(traces, **changes):
    return approx(1e3 * replay(traces, **changes).step_time_s, abs=0.02)


@pytest.mark.parametrize("recorded", [True, False], ids=["sync events", "guessed"])
def test_streams_and_ranks_wait_for_one_another(tmp_path, recorded):
    data_parallel(tmp_path, recorded=recorded)
    assert ms(tmp_path) == 13 and replay(tmp_path).measured_step_time_s == approx(0.013)
    assert ms(tmp_path, scale={"compute": 0.5}) == 5 + 2 + 0.5
    assert ms(tmp_path, scale={"communication": 3}) == 10 + 6 + 1


def test_waiting_for_a_late_rank_is_no_cost_of_the_transfer(tmp_path):
    data_parallel(tmp_path, late=(0, 7000))
    assert ms(tmp_path) == 20
    assert ms(tmp_path, scale={"communication": 2}) == 22
    assert ms(tmp_path, heal=True) == 13


def test_a_step_that_only_one_rank_traced_is_left_out(tmp_path):
    for rank, steps in (0, (0, 1)), (1, (1,)):
        trace = Trace(rank, 2)
        for step in steps:
            trace.kernel(begin := 12_000 * step, begin + 3, begin + 10_000)
            trace.all_reduce(begin + 10, begin + 10_000, begin + 12_000)
            trace.call("cudaDeviceSynchronize", begin + 20, begin + 11_999)
            trace.step(begin, begin + 11_999, step)
        trace.save(tmp_path)
    assert ms(tmp_path, scale={"compute": 0.5}) == 5 + 2
    assert replay(tmp_path).warnings == ("left out, as other ranks lack them: some steps of rank0.json",)


def test_a_short_collective_is_still_matched_when_clocks_drift(tmp_path):
    for rank in 0, 1:
        trace = Trace(rank, 2)
        for step in range(3):  # 10 s apart, and one clock gains 30 us a second
            begin = step * (10_000_000 + 300 * rank)
            trace.kernel(begin, begin + 3, arrival := begin + (1000, 10_000)[rank])
            trace.all_reduce(begin + 10, arrival, begin + 10_050)
            trace.step(begin, begin + 20, step)
        trace.save(tmp_path)
    assert [each.ranks for each in replay(tmp_path).recording.transfers] == [(0, 1)] * 3


def test_clocks_are_aligned_even_if_their_hosts_have_one_name(tmp_path):
    file = data_parallel(tmp_path, clocks=(0, 3_000_000)) / "rank1.json"
    file.write_text(file.read_text().replace("host1", "host0"))
    assert ms(tmp_path) == 13


def test_a_replays_own_trace_in_the_folder_is_skipped(tmp_path):
    write_trace(replay(data_parallel(tmp_path)), tmp_path / "out.json")
    assert ms(tmp_path) == 13 and "name no rank: out.json" in replay(tmp_path).warnings[0]


def test_healing_says_what_it_could_not_check(tmp_path):
    assert any("NICs not checked" in each for each in replay(data_parallel(tmp_path), heal=True).warnings)


def test_a_table_without_its_last_stage_keeps_its_dependencies(tmp_path):
    file = pipeline_table(tmp_path / "ops.csv", lambda *_: 1, stages=3, send=0)
    rows = [line.split(",") for line in file.read_text().splitlines()]
    file.write_text("\n".join(",".join(row) for row in rows if row[1] != "2"))
    found = replay(file).recording
    sends = found.ops["name"][found.follows[:, 1]] == found.names.index("forward-send")
    assert sends.sum() == 4 * 2 * 2 * 2  # steps, replicas, stages and microbatches


def test_a_csv_file_without_optypes_is_refused_as_a_table(tmp_path):
    (file := tmp_path / "ops.csv").write_text(
        "dp_rank,stage,rank,step,start_ts,duration,seq_id\n0,0,0,0,0,1,0\n"
    )
    with pytest.raises(InputError, match="has no column optype"):
        replay(file)


def test_one_rank_alone_cannot_tell_waiting_from_transfer_and_says_so(tmp_path):
    data_parallel(tmp_path, late=(0, 7000), ranks=[0])
    assert ms(tmp_path, scale={"communication": 2}) == 10 + 2 * 9 + 1
    assert "only 1 of 2 ranks" in replay(tmp_path / "rank0.json").warnings[0]


@pytest.mark.parametrize("ranks", [(0, 1), (1,)])
def test_on_a_topology_a_transfer_takes_what_it_would_there(tmp_path, ranks):
    slow = load_topology("dgx-h100", {"node.scale_up.bandwidth": "1 GB/s"})
    (alone,) = time_collective("all_reduce", slow, 2, [2**20]).rows
    assert alone.time_s > 1e-3
    assert ms(data_parallel(tmp_path, ranks=ranks), topology=slow) == 11 + 1e3 * alone.time_s


def test_clocks_that_disagree_are_aligned_and_the_file_is_named(tmp_path):
    found = replay(data_parallel(tmp_path, late=(0, 7000), clocks=(0, 3_000_000)))
    assert (found.measured_step_time_s, found.step_time_s) == approx((0.020, 0.020), abs=2e-5)
    assert "clocks disagree by up to 3 s, in rank1.json" in found.warnings[0]


@pytest.mark.parametrize(
    "call", ["cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize", None]
)
def test_the_hosts_wait_for_its_gpu_is_not_its_work(tmp_path, call):
    """With no call it spins, as in DeepEP."""
    trace = Trace()
    trace.kernel(0, 5, 8000)
    if call:
        trace.call(call, 10, 8000)
    trace.kernel(8050, 8055, 10_055)
    trace.step(0, 8060)
    assert ms(trace.save(tmp_path), scale={"compute": 0.5}) == 4 + 0.06 + 1


def test_a_copy_to_pageable_memory_holds_the_host(tmp_path):
    trace = Trace()
    trace.kernel(0, 5, 8000)
    trace.span(
        "gpu_memcpy", "Memcpy DtoH", 8000, 8010, stream=7, correlation=trace.call("cudaMemcpyAsync", 10, 8010)
    )
    trace.kernel(11_010, 11_010, 13_010)
    trace.step(0, 11_020)
    assert ms(trace.save(tmp_path), scale={"compute": 0.5}) == 4 + 0.01 + 3 + 1


def test_a_host_that_launches_slowly_limits_faster_kernels(tmp_path):
    trace = Trace()
    for number in range(10):
        trace.kernel(500 * number, 1000 * number, 1000 * (number + 1))
    trace.step(0, 4500)
    assert ms(trace.save(tmp_path), scale={"compute": 0.25}) == 4.5 + 0.25
    assert ms(trace.save(tmp_path), scale={"compute": 0.25, "host": 0.1}) == 2.5


def test_a_launch_that_a_full_queue_blocks_is_waiting(tmp_path):
    trace = Trace()
    for number in range(1000):  # from the 700th, each returns as an earlier kernel ends
        called, returned = (
            (number, number + 1) if number < 700 else (max(100 * (number - 693), 700), 100 * (number - 692))
        )
        trace.kernel(called, 1 + 100 * number, 101 + 100 * number, returns=returned)
    trace.step(0, returned)
    assert ms(trace.save(tmp_path), scale={"compute": 0.1}) == 10


def test_a_wait_that_cost_nothing_is_kept_if_it_was_recorded(tmp_path):
    trace = Trace()
    trace.all_reduce(0, 0, 1000)
    trace.kernel(10, 10, 5000)
    trace.wait(20, 7, 20)
    trace.kernel(20, 5000, 6000)
    trace.step(0, 30)
    assert ms(trace.save(tmp_path), scale={"communication": 8}) == 9


def test_a_gemm_gets_back_the_sms_that_a_transfer_held(tmp_path):
    trace = Trace(sms=100)
    trace.all_reduce(0, 0, 10_000, grid=[20, 1, 1])
    trace.kernel(0, 0, 10_000, grid=[400, 1, 1])
    trace.kernel(10, 10_000, 11_000, grid=[400, 1, 1])
    trace.step(0, 30)
    assert ms(trace.save(tmp_path)) == 11
    assert ms(trace.save(tmp_path), scale={"communication": 0}) == 8 + 1


def test_launches_that_were_made_up_are_not_copied(tmp_path):
    """The first release wrote such traces."""
    trace = Trace()
    trace.kernel(0, 1, 4001)
    trace.kernel(4000, 4001, 8001)
    trace.step(0, 8001)
    assert ms(trace.save(tmp_path), scale={"compute": 0.5}) == 4
    assert "no real times of launches in rank0.json" in replay(tmp_path).warnings[0]


@pytest.mark.parametrize(("stages", "chunks"), [(1, 1), (2, 1), (2, 2)])
def test_a_table_replays_as_its_pipeline_ran(tmp_path, stages, chunks):
    table = pipeline_table(tmp_path / "ops.csv", lambda *pass_: 1 + pass_[-1], stages=stages, chunks=chunks)
    found = replay(table, scale={"compute": 2, "communication": 0})
    assert ("scaling communication has no effect: the traces have none" in found.warnings) == (stages == 1)
    assert found.replayed_step_time_s == approx(found.measured_step_time_s, rel=0.003)
    assert found.step_time_s == approx(2 * (3 * (2 * chunks + stages - 1) + 0.5), rel=1e-4)


def test_a_cut_off_table_loses_only_its_broken_step(tmp_path):
    header, *rows = pipeline_table(file := tmp_path / "ops.csv", lambda *_: 1).read_text().splitlines()
    file.write_text("\n".join([header, *sorted(rows, key=lambda row: row.split(",")[3])[:-12], "0,1,"]))
    found = replay(file)
    assert found.steps == 3 and "cut off" in found.warnings[0] and "step 3" in found.warnings[1]


@pytest.mark.parametrize("seed", [10, 13])
def test_what_ifs_are_near_simulating_the_changed_job(seed):
    errors = dict(run_case(seed))
    assert len(errors) == 3 and all(abs(error) <= TARGETS[what] for what, error in errors.items())


def test_its_trace_has_the_new_times(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_trace(replay(data_parallel(folder), scale={"compute": 0.5}), tmp_path / "out.json")
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    kernels = [each for each in events if each.get("cat") == "kernel" and each["pid"] == 1]
    assert [each["name"] for each in kernels] == ["gemm", "ncclDevKernel_AllReduce", "adam"]
    assert [each["ts"] + each["dur"] for each in kernels] == approx([5000, 7000, 7500], abs=2)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"scale": {"comptue": 1}}, "did you mean compute"),
        ({"scale": {"compute": "nan"}}, "must be a number"),
        ({"topology": load_topology("dgx-h100")}, "a table has no sizes"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(tmp_path, changes, problem):
    with pytest.raises(InputError, match=problem):
        replay(pipeline_table(tmp_path / "ops.csv", lambda *_: 1), **changes)


def test_traces_of_other_steps_and_too_many_operations_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "REPLAYED_OPERATIONS", 5)
    with pytest.raises(InputError, match="6 GPU operations, past the limit"):
        replay(data_parallel(tmp_path))
    monkeypatch.undo()
    (file := tmp_path / "rank1.json").write_text(file.read_text().replace("Step#1", "Step#9"))
    with pytest.raises(InputError, match=r"rank1\.json: has other steps than rank0\.json"):
        replay(tmp_path)


def test_a_trace_of_a_host_alone_is_skipped_by_name(tmp_path):
    (loader := Trace(rank=5)).step(0, 10)
    loader.save(data_parallel(tmp_path))
    assert replay(tmp_path).warnings == ("skipped, as they have no GPU kernels: rank5.json",)
