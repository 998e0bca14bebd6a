"""What each setting does to a schedule, and which sizes are refused."""

import gc
import re

import pytest

from clustersim.plan.schedules.custom import schedule_rows
from clustersim.plan.schedules.entries import GatherParameters, ReduceGradients
from clustersim.spec.actions import Overlapped
from clustersim.spec.errors import InputError
from tests.plan.schedules.jobs import passes_of, schedule_of

OVERLAPPED = {"zero": 1, "overlap_grad_reduce": True, "overlap_param_gather": True}


def stages_in(schedule, kind):
    return [[entry.stage for entry in rank if isinstance(entry, kind)] for rank in schedule.ranks]


@pytest.mark.parametrize(
    ("name", "options", "synchronises"),
    [
        ("1f1b", {}, True),
        ("1f1b", {"overlap": True}, False),
        ("1f1b", {"chunks": 2}, False),
        ("1f1b", {"chunks": 2, "overlap": False}, True),
        ("gpipe", {}, True),
        ("gpipe", {"overlap": True}, False),
        ("zb_h1", {}, False),
    ],
)
def test_only_transfers_without_overlap_synchronise(name, options, synchronises):
    assert schedule_of(name, 4, 8, **options).synchronises == synchronises


@pytest.mark.parametrize(
    ("data_parallel", "gathers", "reduces"),
    [
        (OVERLAPPED, True, True),
        (OVERLAPPED | {"align_param_gather": False}, False, True),
        (OVERLAPPED | {"align_grad_reduce": False}, True, False),
        (OVERLAPPED | {"zero": 2}, False, False),
        ({"overlap_grad_reduce": True}, False, True),
        ({}, False, False),
    ],
)
@pytest.mark.parametrize("combined", [False, True])
def test_interleaving_launches_aligned_collectives_by_global_stage(data_parallel, gathers, reduces, combined):
    schedule = schedule_of("1f1b", 2, 4, chunks=3, data_parallel=data_parallel, combined=combined)
    assert stages_in(schedule, GatherParameters) == ([[0, 2, 4], [1, 3, 5]] if gathers else [[], []])
    assert stages_in(schedule, ReduceGradients) == ([[4, 2, 0], [5, 3, 1]] if reduces else [[], []])


@pytest.mark.parametrize("overlap", [False, True])
def test_plain_1f1b_launches_reductions_after_the_first_rank(overlap):
    schedule = schedule_of("1f1b", 3, 4, overlap=overlap, data_parallel=OVERLAPPED)
    assert stages_in(schedule, ReduceGradients) == [[], [1], [2]]
    assert stages_in(schedule, GatherParameters) == [[], [], []]


@pytest.mark.parametrize(
    ("name", "data_parallel"),
    [("1f1b", OVERLAPPED | {"align_grad_reduce": False}), ("gpipe", OVERLAPPED), ("zbv", OVERLAPPED)],
)
def test_other_schedules_leave_reductions_to_the_passes(name, data_parallel):
    assert stages_in(schedule_of(name, 2, 4, data_parallel=data_parallel), ReduceGradients) == [[], []]


def test_combining_on_one_rank_merges_each_backward_with_the_next_forward():
    assert schedule_rows(schedule_of("1f1b", 1, 3, combined=True)) == [
        ["0F0", "(0F1;0B0)OVERLAP_F_B", "(0F2;0B1)OVERLAP_F_B", "0B2"]
    ]


def test_combining_adds_a_warm_up_forward_and_merges_the_steady_phase():
    orders = passes_of(schedule_of("1f1b", 4, 8, chunks=2, combined=True))
    for order, warmup in zip(orders, [11, 9, 7, 5], strict=True):
        shape = "".join("+" if isinstance(entry, Overlapped) else entry.kind for entry in order)
        assert shape == "F" * warmup + "+" * (16 - warmup) + "B" * warmup


@pytest.mark.parametrize(
    ("name", "microbatches", "options", "key", "rule"),
    [
        ("interleaved", 2, {"chunks": 2}, "batch.total", "at least one for each of the 4"),
        ("interleaved", 2, {"chunks": 2, "group_size": 6}, "batch.total", "at least one for each of the 4"),
        ("interleaved", 6, {"chunks": 2}, "batch.total", "a multiple of the 4 pipeline ranks"),
        ("interleaved", 8, {"chunks": 2, "group_size": 2}, "pipeline.group_size", "from the 4 pipeline"),
        ("interleaved", 8, {"chunks": 2, "group_size": 9}, "pipeline.group_size", "to the 8 microbatches"),
        ("interleaved", 9, {"chunks": 2, "group_size": 6}, "pipeline.group_size", "a last group of 3"),
        ("zb_interleaved", 9, {"chunks": 2}, "batch.total", "2 rounds"),
        ("dualpipe", 6, {}, "batch.total", "at least twice the 4"),
        ("dualpipe", 9, {}, "batch.total", "an even number"),
        ("dualpipev", 7, {}, "batch.total", "at least twice the 4"),
    ],
)
def test_a_refusal_names_the_key_the_rule_and_values_that_work(name, microbatches, options, key, rule):
    with pytest.raises(InputError, match=rule) as refusal:
        schedule_of(name, 4, microbatches, **options)
    assert refusal.value.key == key
    for value in map(int, re.findall(r"\d+", refusal.value.problem.split("; try ")[1])):
        if key == "batch.total":
            schedule_of(name, 4, value // 4, **options)
        else:
            schedule_of(name, 4, microbatches, **options | {"group_size": value})


def test_a_refusal_leaves_the_garbage_collector_on():
    with pytest.raises(InputError):
        schedule_of("dualpipe", 4, 1)
    assert gc.isenabled()
