import multiprocessing
import os
import socket
import sys
import time

import pytest

from clustersim import InputError
from clustersim.studies.workers import Workers
from tests.studies import calls


def test_one_job_runs_in_this_process_and_more_run_in_others():
    with Workers(1) as alone, Workers(2) as several:
        assert alone.map(calls.process_id, range(3)) == [os.getpid()] * 3
        assert os.getpid() not in several.map(calls.process_id, range(3))


@pytest.mark.parametrize("jobs", [1, 2])
def test_answers_keep_their_order_and_progress_counts_them(jobs):
    seen = []
    with Workers(jobs) as workers:
        assert workers.map(abs, range(0, -9, -1), lambda *count: seen.append(count)) == list(range(9))
    assert seen == [(done, 9) for done in range(10)]


def test_items_are_drawn_only_as_workers_fall_free():
    items = iter(range(1000))
    with Workers(2) as workers:
        next(workers.as_completed(abs, items))
    assert next(items) < 10


def test_workers_can_be_spawned(monkeypatch):
    spawn = multiprocessing.get_context("spawn")
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: spawn)
    with Workers(2) as workers:
        assert workers.map(abs, [-1]) == [1]


def test_an_input_error_comes_back_with_its_source():
    with Workers(2) as workers, pytest.raises(InputError, match=r"^job\.yaml: gpus: is wrong$"):
        workers.map(calls.refuse, ["gpus"])


def test_a_lost_worker_loses_nothing(tmp_path):
    with Workers(2) as workers:
        answers = workers.map(calls.square_or_die_once, [(n, tmp_path / "died") for n in range(8)])
    assert (tmp_path / "died").exists()
    assert answers == [0, 1, 4, 9, 16, 25, 36, 49]


def test_a_call_that_always_kills_its_worker_is_given_up():
    with Workers(2) as workers, pytest.raises(InputError, match="keep dying"):
        workers.map(os._exit, [1])


def test_an_interrupt_does_not_wait_for_running_calls():
    others, start = multiprocessing.active_children(), time.monotonic()
    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.map(calls.interrupt_or_sleep, [60, 0, 60])
    assert time.monotonic() - start < 20
    assert set(multiprocessing.active_children()) <= set(others)


@pytest.mark.parametrize(("jobs", "scheduler"), [(0, None), (2, "anything")])
def test_jobs_that_would_do_nothing_are_refused(jobs, scheduler):
    with pytest.raises(InputError, match=r"^jobs"):
        Workers(jobs, scheduler)


def test_a_scheduler_needs_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with Workers(scheduler="anything") as workers, pytest.raises(InputError, match=r"clustersim\[dask\]"):
        workers.map(abs, [1])


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr("clustersim.studies.workers._PATIENCE_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with Workers(scheduler=address) as workers, pytest.raises(InputError, match=address):
            workers.map(abs, [1])
