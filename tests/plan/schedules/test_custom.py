"""A user's own schedule: any of ours can be written and read back, and a bad one is explained."""

import pytest

from clustersim.plan.schedules.custom import schedule_rows
from clustersim.spec.errors import InputError
from tests.plan.schedules.jobs import passes_of, schedule_of


def custom(text, microbatches=1):
    rows = [row.split() for row in text.split("|")]
    return schedule_of("custom", len(rows), microbatches, actions=rows)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("1f1b", {}),
        ("gpipe", {}),
        ("interleaved", {"chunks": 2}),
        ("interleaved", {"chunks": 2, "combined": True}),
        ("zb_h1", {}),
        ("zb_interleaved", {"chunks": 3}),
        ("zbv", {}),
        ("dualpipe", {}),
        ("dualpipev", {}),
    ],
)
def test_rows_read_back_as_the_same_passes(name, options):
    schedule = schedule_of(name, 4, 8, **options)
    assert passes_of(schedule_of("custom", 4, 8, actions=schedule_rows(schedule))) == passes_of(schedule)


def test_pytorchs_transfer_cells_change_nothing():
    assert custom("0F0 0SEND_F0 0RECV_B0 0B0 | 1RECV_F0 1F0 1B0 1SEND_B0") == custom("0F0 0B0 | 1F0 1B0")


@pytest.mark.parametrize(
    ("text", "microbatches", "problem"),
    [
        ("0F0 0B0 | 1F0 1B0", 2, "count is 1, but batch.total 8 makes 2; set batch.total to 4"),
        ("0F0 0B0 0F2 0B2", 2, "names microbatch 2 but not 1"),
        ("0F0 0B0 |", 1, "rank 1 has no passes"),
        ("0F0 0B0 | 1F0", 1, "stage 1 has 1F0 for microbatch 0; it needs 1F0 then 1B0, or 1F0 then 1I0 then"),
        ("0F0 0B0 0F1 0B1 | 1F0 1B0", 2, "stage 1 has no passes for microbatch 1"),
        ("0F0 0F0 0B0", 1, "has 0F0, 0F0, 0B0 for"),
        ("0B0 0F0", 1, "has 0B0, 0F0 for"),
        ("0F0 0I0", 1, "has 0F0, 0I0 for"),
        ("0F0 0W0 0I0", 1, "has 0F0, 0W0, 0I0 for"),
        ("0F0 0B0 0W0", 1, "has 0F0, 0B0, 0W0 for"),
        ("0F0 | 1F0 1B0 0B0", 1, "0B0 is on rank 1, but 0F0 is on rank 0"),
        ("0F0 0B0 | 0F1 0B1 | 1F0 1B0 1F1 1B1", 2, "stage 0 is on ranks 0 and 1; keep it on one"),
        ("0F0 0B0 | 0F1 0B1 | 0F2 0B2", 3, "stage 0 is on ranks 0 and 1 and 2"),
        (
            "0F0 0B0 0F1 0B1 | 1F0 1F1 1B0 1B1",
            2,
            "deadlocks: rank 0 waits at 0B0 for 1B0 on rank 1, rank 1 waits at 1F1 for 0F1 on rank 0;",
        ),
        (
            "0F0 0F1 0B0 0B1 | 1F0 1B0 1F1 1B1 | 2F0 2F1 2B0 2B1",
            2,
            "deadlocks: rank 1 waits at 1B0 for 2B0 on rank 2, rank 2 waits at 2F1 for 1F1 on rank 1;",
        ),
        ("1F0 0F0 1B0 0B0", 1, "rank 0 waits at 1F0 for 0F0 on rank 0"),
        ("(0F0;0B0)OVERLAP_F_B", 1, "rank 0 waits at (0F0;0B0)OVERLAP_F_B for 0F0 on rank 0"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_reason(text, microbatches, problem):
    with pytest.raises(InputError) as refusal:
        custom(text, microbatches)
    assert refusal.value.key == "pipeline.actions"
    assert problem in refusal.value.problem


def test_a_deadlock_of_many_ranks_is_told_briefly():
    rows = [f"{rank}F0 {rank}B0 {rank + 20}F0 {rank + 20}B0" for rank in range(20)]
    rows[0] = "20F0 0F0 20B0 0B0"
    with pytest.raises(InputError, match=r"rank 0 waits at 20F0 for 19F0.* and so on, rank 1 waits at 1F0"):
        custom("|".join(rows))
