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
        "layer,e0,e1,e2\n10,40,50,60\n9,10,20,30",
        "e2,e1,e0,Layer ID\n60,50,40,model.layers.10.mlp\n30,20,10,model.layers.9.mlp",
        "layer,1,2,3\n0,10,20,30\n1,40,50,60",
        "sep=;\nRun 7\n\nlayer;e0;e1;e2\n-;n;n;tokens\n0;10,0;20;30\n1;40;50;60\nTotal;50;70;90",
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
        ("n/a,6\n0,1\n7,8", "line 1, expert 0"),
        ("e0,e1,e1\n5,6,7", "2 columns for expert 1"),
        ("e0,e1\n1,200,6", "3 cells under 2 titles"),
        ("e0,e1,e2\n5,6", "line 2 has 2 counts, but the header has 3"),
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


@pytest.mark.parametrize(
    ("text", "counts", "warning"),
    [
        ("1.512;498;1.204", [1512, 498, 1204], "1.512 could be 1512 or 1.512"),
        ('"1,512",498,"1,204"', [1512, 498, 1204], "It was read as 1512"),
        ("512.125,498,530", [512.125, 498, 530], "It was read as 512.125"),
        ("1.512;498,5;1.204", [1512, 498.5, 1204], None),
        ("1.512,498.5,1.204", [1.512, 498.5, 1.204], None),
        ("1\u00a0512;498;1 204", [1512, 498, 1204], None),
        ("step,e0,e1,total,note\n7,5,6,11,checked", [5, 6], "were not read: step, total, note"),
    ],
)
def test_counts_are_read_by_the_whole_tables_convention_and_a_guess_is_named(text, counts, warning):
    warnings = []
    assert parse_counts(text, warnings) == [counts]
    assert warning in warnings[0] if warning else not warnings


def test_rows_keep_their_order_if_their_layers_repeat():
    warnings = []
    assert parse_counts("layer,e0,e1\n1,5,6\n0,7,8\n1,9,9", warnings) == [[5, 6], [7, 8], [9, 9]]
    assert "in the file's order" in warnings[0]


def test_a_tables_warning_reaches_the_workload_through_a_base(small, write):
    write("counts.csv", "1.512;998")
    write("moe.yaml", "base: small.yaml\nmodel: {moe: {experts: 2, top_k: 1}}\nrouting: {counts: counts.csv}")
    own, doubt = load_workload(write("job.yaml", "base: moe.yaml\nwarnings: [mine]")).warnings
    assert own == "mine" and doubt.startswith("counts.csv: 1.512 could be")


def test_a_schedule_may_have_a_caption_remarks_and_small_letters():
    warnings = []
    assert parse_actions("My order\n0f0,0b0,checked\n1F0,1B0", warnings) == [["0F0", "0B0"], ["1F0", "1B0"]]
    assert "'checked' is no action" in warnings[0]
