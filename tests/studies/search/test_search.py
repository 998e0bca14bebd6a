import json
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from operator import attrgetter
from types import SimpleNamespace

import pytest

from clustersim import InputError, Workload, compare, load_topology, load_workload, search, simulate
from clustersim.formats.loading import overridden_workload
from clustersim.studies.search import search as module
from clustersim.studies.search import trials, watch
from tests.random_jobs import random_case
from tests.studies.search.spaces import FEW, JOB, every_layout, simulated, with_memory


@pytest.fixture(scope="module")
def found():
    return search(JOB, only=FEW, top=3, jobs=1)


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_pruning_finds_what_simulating_every_layout_does(seed):
    case, _ = random_case(100 + seed)
    workload, topology, gpus, rng = case["workload"], case["topology"], case["gpus"], random.Random(seed)
    own = workload.parallel
    only = {
        "parallel.tensor": sorted({1, own.tensor}),
        "parallel.context": own.context,
        "parallel.expert": own.expert,
        "parallel.expert_tensor": own.expert_tensor,
        "parallel.pipeline": sorted({1, own.pipeline}),
        "pipeline.schedule": sorted({"1f1b", workload.pipeline.schedule}),
        "batch.micro": workload.batch.micro,
        "recompute.mode": rng.choice([["none"], ["none", "full"]]),
        "data_parallel.zero": workload.data_parallel.zero,
    }
    results = [simulated(workload, topology, gpus, each) for each in every_layout(workload, gpus, only)]
    legal = [each for each in results if each]
    # A margin that leaves about three quarters of them.
    spare = sorted(each.capacity_gib - each.required_gib for each in legal)
    margin = spare[len(spare) // 4] - 1e-6
    fitting = sorted(each.step_time_s for each in legal if each.required_gib + margin <= each.capacity_gib)

    pruned = search(workload, topology, gpus=gpus, only=only, top=2, memory_margin_gib=margin, jobs=1)
    assert [each.step_time_s for each in pruned.layouts] == fitting[:2]
    assert pruned.considered >= len(legal)
    assert pruned.fitting >= len(fitting)
    assert pruned.considered + sum(each.layouts for each in pruned.illegal) == len(results)


def test_most_layouts_are_never_simulated():
    found = search(
        load_workload("llama3-8b"), gpus=16, only=FEW | {"parallel.pipeline": [1, 2]}, top=1, jobs=1
    )
    assert found.simulated <= found.fitting / 5


def test_a_layout_given_back_as_yaml_or_arguments_takes_as_long_and_fits(found, tmp_path):
    for layout in found.to_dict()["layouts"]:
        for name, key in (("again.yaml", "workload_yaml"), ("again.args", "megatron_args")):
            (tmp_path / name).write_text(layout[key])
            again = simulate(load_workload(tmp_path / name), load_topology("dgx-h100"), gpus=8)
            assert (again.step_time_s, again.fits, again.global_batch) == (layout["step_time_s"], True, 8)


def test_the_gain_is_over_the_users_own_layout(found):
    assert found.speedup(found.layouts[0]) == simulate(JOB).step_time_s / found.layouts[0].step_time_s >= 1


def test_a_pinned_schedule_goes_beyond_megatron():
    (best,) = search(JOB, only=FEW | {"pipeline.schedule": "zb_h1"}, top=1, jobs=1).layouts
    assert (best.workload.pipeline.schedule, best.megatron_args) == ("zb_h1", None)


def test_pinned_end_layers_are_kept():
    only = FEW | {"parallel.pipeline": 2, "pipeline.first_rank_layers": 6}
    layouts = search(JOB, only=only, jobs=1).layouts
    assert {tuple(stage["layers"] for stage in each.run["stages"]) for each in layouts} == {(6, 2)}


def test_settings_are_kept_where_they_work_and_dropped_where_they_cannot():
    settings = {
        "parallel.sequence": True,
        "overlap.tensor": True,
        "overlap.defer_embedding_wgrad": True,
        "pipeline.layout": "Ettttt|tttL",
    }
    only = {"parallel.tensor": [1, 2], "parallel.pipeline": [1, 2], "pipeline.chunks": 1}
    only |= {"batch.micro": 1, "recompute.mode": "none", "data_parallel.zero": 0}
    layouts = search(
        overridden_workload(JOB, settings), with_memory("1TiB"), only=only, top=99, jobs=1
    ).layouts
    overlaps = {
        (w.parallel.tensor, w.parallel.pipeline, w.overlap.tensor, w.overlap.defer_embedding_wgrad)
        for w in (each.workload for each in layouts)
    }
    assert overlaps == {(1, 1, False, False), (1, 2, False, True), (2, 1, True, False), (2, 2, True, True)}


ONE = {"parallel.tensor": 1, "parallel.pipeline": 2, "pipeline.chunks": 1} | FEW
ONE |= {"recompute.mode": "none", "data_parallel.zero": 0}
INTERLEAVED = {"parallel.pipeline": 2, "pipeline.chunks": 2}
SPLIT = {"parallel.pipeline": [1, 2], "pipeline.chunks": 1, "recompute.method": "uniform"}


@pytest.mark.parametrize(
    ("own", "only", "key", "is_kept"),
    [
        ({}, {}, {"pipeline.overlap": True}, True),
        (INTERLEAVED, {}, {"pipeline.overlap": True}, False),  # Megatron could not run it
        (INTERLEAVED, INTERLEAVED | {"parallel.pipeline": 4}, {"pipeline.group_size": 4}, True),
        (INTERLEAVED, INTERLEAVED | {"parallel.pipeline": 4}, {"pipeline.group_size": 2}, False),
        ({}, {}, {"parallel.sequence": True}, True),
        ({"parallel.tensor": 1}, {"parallel.tensor": 2}, {"parallel.sequence": False}, False),
        ({"recompute.mode": "full"}, {"recompute.mode": "full"}, {"recompute.only_ranks": (0,)}, True),
        ({"recompute.mode": "full"}, {}, {"recompute.only_ranks": (0,)}, False),
        ({"parallel.sequence": True}, {}, {"overlap.tensor": True}, False),
    ],
)
def test_a_setting_that_is_not_searched_is_kept_or_named(own, only, key, is_kept):
    workload, ((key, value),) = overridden_workload(JOB, own | key | {"batch.total": 16}), key.items()
    found = search(workload, with_memory("1TiB"), only=ONE | only, top=1, jobs=1)
    assert (attrgetter(key)(found.layouts[0].workload) == value) == is_kept
    assert any("layout 1 runs" in each and key in each for each in found.warnings) != is_kept


def test_retuning_names_a_setting_that_it_drops():
    workload = overridden_workload(JOB, {"parallel.context_exchange": "all_to_all"})
    retuned = module.retuned(workload, load_topology("dgx-h100"), 8, FEW.keys(), 0).workload
    assert retuned.parallel.context_exchange == "ring"
    assert "the retuned layout runs without parallel.context_exchange" in simulate(retuned).warnings[0]


@pytest.fixture
def slow_simulations(monkeypatch):
    """A clock that moves only when a simulation ends, and then by an hour."""
    clock = SimpleNamespace(hours=0)

    def simulate_slowly(*arguments, **options):
        result = simulate(*arguments, **options)
        clock.hours += 1
        return result

    monkeypatch.setattr(trials, "simulate", simulate_slowly)
    monkeypatch.setattr(
        watch, "time", SimpleNamespace(time=lambda: 3600 * clock.hours, monotonic=count().__next__)
    )


def test_a_time_limit_gives_the_best_so_far_beginning_at_the_users_shape(slow_simulations):
    cut = search(JOB, only=FEW, top=3, jobs=1, time_limit_s=1.5 * 3600)
    assert (cut.complete, cut.simulated) == (False, 1)  # the first hour went on the baseline
    assert cut.layouts[0].workload.parallel.tensor == JOB.parallel.tensor
    assert "time limit of 5400 s" in cut.warnings[0]


def test_the_time_limit_holds_while_more_gpus_are_tried_and_in_a_thread(slow_simulations):
    options = {"only": ONE, "jobs": 1, "time_limit_s": 1.5 * 3600}
    with ThreadPoolExecutor(1) as thread:
        cut = thread.submit(search, JOB, with_memory("1GiB"), **options).result()
    assert (cut.complete, cut.layouts, cut.on_more_gpus) == (False, (), None)
    assert cut.closest


def test_the_time_limit_stops_work_that_reports_no_progress(monkeypatch):
    monkeypatch.setattr(
        trials, "simulate", lambda *_, **__: threading.Event().wait(60) or pytest.fail("ran on")
    )
    before = signal.getsignal(signal.SIGALRM)
    assert not search(JOB, only=ONE, jobs=1, time_limit_s=0.05).complete
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)) == (before, (0, 0))


def test_a_time_limit_that_is_not_reached_changes_nothing(found):
    assert search(JOB, only=FEW, top=3, jobs=1, time_limit_s=3600) == found


def test_progress_ends_with_every_layout_settled():
    reports = []
    search(JOB, only=FEW, top=1, jobs=1, progress=lambda *report: reports.append(report))
    assert reports[-1] == (len(every_layout(JOB, 8, FEW)),) * 2


def test_an_illegal_own_layout_only_costs_the_baseline():
    found = search(JOB, gpus=2, only=FEW, top=1, jobs=1)
    assert found.layouts and found.own is None
    assert "own layout cannot run" in found.warnings[0]


def test_if_nothing_fits_it_names_the_closest_and_enough_gpus():
    """Eight layers of 12 x 4096^2 weights at 18 bytes each are 27 GiB: too much for two GPUs of 14."""
    model = {"layers": 8, "hidden": 4096, "heads": 8, "vocab": 4096, "activation": "gelu"}
    workload = Workload.from_dict({"model": model, "batch": {"sequence": 1024, "total": 8}})
    found = search(workload, with_memory("14GiB"), gpus=2, only={"data_parallel.zero": [0, 1]}, jobs=1)
    assert (found.layouts, found.fitting, found.own.fits()) == ((), 0, False)
    assert 13.5 < found.closest.required_gib < 18
    assert found.to_dict()["fewest_gpus"] in (3, 4) and found.on_more_gpus.fits()


@pytest.mark.parametrize("seeking_s", [0, 60])
def test_the_answer_does_not_depend_on_the_workers(found, seeking_s, monkeypatch):
    monkeypatch.setattr(trials, "_SEEKING_S", seeking_s)
    assert search(JOB, only=FEW, top=3, jobs=2).to_dict() == found.to_dict()


def test_a_dask_cluster_gives_what_one_process_does(found):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        assert search(JOB, only=FEW, top=3, scheduler=cluster.scheduler_address).to_dict() == found.to_dict()


def test_an_interrupted_search_keeps_its_results_and_resumes(found, tmp_path, monkeypatch):
    journal, calls = tmp_path / "search.jsonl", []

    def simulate_until_interrupted(*arguments, **options):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return simulate(*arguments, **options)

    monkeypatch.setattr(trials, "simulate", simulate_until_interrupted)
    with pytest.raises(KeyboardInterrupt) as interruption:
        search(JOB, only=FEW, top=3, jobs=1, resume=journal)
    so_far = interruption.value.so_far
    assert (so_far.complete, len(so_far.layouts)) == (False, 2)  # the first call was the baseline

    journal.write_bytes(journal.read_bytes()[:-100])
    assert search(JOB, only=FEW, top=3, jobs=1, resume=journal).to_dict() == found.to_dict()
    _, *kept = map(json.loads, journal.read_text().splitlines())
    assert len(calls) == len(kept) + 2  # only the one interrupted and the one cut off were run twice


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda text: "my notes\n", "not written by a search"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "another release"),
        (lambda text: text.replace('"search": "', '"search": "0'), "another workload"),
        (lambda text: text + "[]\n", "is damaged"),
    ],
)
def test_a_file_that_is_not_this_searchs_is_refused_and_left_alone(tmp_path, spoil, complaint):
    journal, one = tmp_path / "search.jsonl", FEW | {"parallel.tensor": 1, "parallel.pipeline": 1}
    search(JOB, only=one, top=1, jobs=1, resume=journal)
    journal.write_text(spoilt := spoil(journal.read_text()))
    with pytest.raises(InputError, match=complaint):
        search(JOB, only=one, top=1, jobs=1, resume=journal)
    assert journal.read_text() == spoilt


def test_compare_retunes_each_combination_within_what_is_varied():
    fixed = {"recompute.mode": "none", "batch.micro": 1, "data_parallel.zero": 1}
    options = {"vary": {"parallel.pipeline": [1, 2]}, "overrides": fixed, "jobs": 1}
    plain, retuned = compare(JOB, **options).rows, compare(JOB, retune=True, **options).rows
    assert [len(row.run["stages"]) for row in retuned] == [1, 2]
    assert all(after.step_time_s < before.step_time_s for before, after in zip(plain, retuned, strict=True))
    assert "--pipeline-model-parallel-size 2" in retuned[1].to_dict()["megatron_args"]


@pytest.fixture(scope="module")
def barely(found):
    """GPUs on which the fastest layout has a little to spare."""
    return with_memory(f"{found.layouts[0].required_gib + 0.1}GiB")


def test_no_tight_layout_is_proposed_unless_asked_for(found, barely):
    results = filter(None, (simulated(JOB, barely, 8, each) for each in every_layout(JOB, 8, FEW | SPLIT)))
    safe = sorted(each.step_time_s for each in results if each.fits and not each.tight)
    assert [
        each.step_time_s for each in search(JOB, barely, only=FEW | SPLIT, top=2, jobs=1).layouts
    ] == safe[:2]
    assert not search(JOB, barely, only=FEW, top=1, jobs=1).layouts[0].tight
    for asked in ({"allow_tight": True}, {"memory_margin_gib": 0.05}):
        (best,) = search(JOB, barely, only=FEW, top=1, jobs=1, **asked).layouts
        assert best.tight and best.step_time_s == found.layouts[0].step_time_s


def test_if_only_tight_layouts_fit_the_closest_is_one():
    needed = search(JOB, with_memory("1TiB"), only=ONE, jobs=1).layouts[0].required_gib
    found = search(JOB, with_memory(f"{needed + 0.1}GiB"), only=ONE, top=1, jobs=1)
    assert found.layouts == () and found.closest.tight
    assert "NOTHING FITS SAFELY" in repr(found) and "--memory-margin 0" in repr(found)
