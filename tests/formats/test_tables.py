import pytest

from clustersim.formats import load_workload
from clustersim.formats.tables import parse_actions, parse_counts
from clustersim.spec.errors import InputError


@pytest.mark.parametrize(
    "text",
    [
        "10,20,30\n40,50,60\n",
        "e0,e1,e2\r\n10, 20, 30,\r\n\r\n40,50,60\r\n,,\r\n",
        "0,1,2\n10,20,30\n40,50,60",
        ",0,1,2\n0,10,20,30\n1,40,50,60",
        "Layer;first;second;third\n3;10;20;30\n4;40;50;60",
        "expert_2\texpert_0\texpert_1\n30\t10\t20\n60\t40\t50",
        "# step 100, rank 0\n1e1 2e1 3e1\n4e1 5e1 6e1",
    ],
)
def test_counts_are_read_as_spreadsheets_pandas_and_numpy_write_them(text):
    assert parse_counts(text) == [[10, 20, 30], [40, 50, 60]]


def test_a_first_row_of_fractions_is_not_a_header():
    assert parse_counts(".5,.5\n.25,.75") == [[0.5, 0.5], [0.25, 0.75]]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "has no counts"),
        ("a,b\n5,6\n\n7,-8", "line 4, expert 1: '-8' is not a count"),
        ("5,6\n7,nan", "line 2, expert 1"),
        ("#N/A,6\n7,8", "line 1, expert 0"),
        ("5,,6", "line 1, expert 1"),
        ('"1,200",6', "line 1, expert 0"),
        ("5,6\n7,8,9", "line 2 has 3 counts, but line 1 has 2"),
    ],
)
def test_bad_counts_are_refused_with_their_line(text, problem):
    with pytest.raises(InputError, match=problem):
        parse_counts(text)


def test_actions_keep_a_combined_pass_in_one_cell():
    assert parse_actions("0F0,,(0F1;0B0)OVERLAP_F_B,0B1\n") == [["0F0", "", "(0F1;0B0)OVERLAP_F_B", "0B1"]]


def test_a_files_table_is_beside_it_and_an_overrides_is_in_the_working_folder(small, write, monkeypatch):
    write("job/counts.csv", "3,4")
    write("counts.csv", "5,6")
    job = write(
        "job/moe.yaml",
        "base: ../small.yaml\nmodel: {moe: {experts: 2, top_k: 1}}\nrouting: {counts: counts.csv}",
    )
    monkeypatch.chdir(small.parent)
    assert load_workload(job).routing.counts == ((3, 4),)
    assert load_workload(job, {"routing.counts": "counts.csv"}).routing.counts == ((5, 6),)


def test_an_error_names_the_table_and_its_key(small, write):
    table = write("order.csv", "0F0,0B0\n1F0,1X0\n")
    with pytest.raises(InputError, match=r"order.csv: pipeline.actions: line 2: cannot read '1X0'"):
        load_workload(small, {"pipeline.schedule": "custom", "pipeline.actions": str(table)})
