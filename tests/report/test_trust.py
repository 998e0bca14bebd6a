"""Every answer shows its range and its verdict on memory, and says which gaps it cannot resolve."""

import csv
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pytest import approx

import clustersim
from clustersim.report.advice import print_advice
from clustersim.report.colocation import print_colocation
from clustersim.report.comparison import print_comparison, write_csv
from clustersim.report.html.render import render_document, render_fragment
from clustersim.report.measured import Measured, measured_rows
from clustersim.report.plot.page import draw_page
from clustersim.report.search import draw_search, print_search
from clustersim.report.sensitivity import print_sensitivity
from clustersim.report.summary import print_summary
from clustersim.report.trust import caveats_by_name, step_range, ties
from clustersim.studies.gaps import is_within_error
from tests.jobs import workload
from tests.report.jobs import SMALL, simulate_small

JOB = clustersim.Workload.from_dict(SMALL)
FEW_LAYOUTS = {"parallel.pipeline": 2, "parallel.context": 1, "batch.micro": 1, "recompute.mode": "none"}


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def on_one_line(show, answer):
        show(answer)
        text = capsys.readouterr().out
        assert "…" not in text
        return " ".join(text.split())

    return on_one_line


@pytest.fixture(scope="module")
def result():
    return simulate_small()


def with_spare(result, share):
    """The topology whose GPUs have that share of the peak to spare."""
    memory = result.required_gib + share * result.peak_allocated_gib
    return clustersim.load_topology("dgx-h100", {"device.memory": f"{memory}GiB"})


def step(seconds, width=0.1):
    return SimpleNamespace(
        step_time_s=seconds, step_time_range_s=(seconds / (1 + width), seconds * (1 + width))
    )


def texts_of(figure):
    from matplotlib.text import Text

    return " ".join(each.get_text() for each in figure.findobj(Text))


@pytest.mark.parametrize(
    ("slower", "same_device", "expected"),  # the root of two squares of 10% is 14.1%, and 0.7 of that 9.9%
    [(1.098, True, True), (1.1, True, False), (1.14, False, True), (1.142, False, False)],
)
def test_a_gap_is_within_error_up_to_the_resolution_either_way(slower, same_device, expected):
    assert is_within_error(step(1), step(slower), same_device=same_device) is expected
    assert is_within_error(step(slower), step(1), same_device=same_device) is expected


def test_ties_go_on_from_the_last_of_a_group_and_leave_out_what_stands_alone():
    ranking = [(name, step(time)) for name, time in zip("abcdef", (1, 1.02, 1.08, 1.15, 2, 3), strict=True)]
    assert list(ties(ranking, is_within_error)) == [
        "We cannot tell b and c apart from a: the gaps are within our error.",
        "We cannot tell d apart from c: the gap is within our error.",
    ]


def test_a_long_tie_is_counted():
    (line,) = ties([(str(number), step(1)) for number in range(100)], is_within_error)
    assert "1, 2, 3, 4 and 95 more apart from 0" in line


def test_a_caveat_names_its_rows_unless_it_holds_for_all():
    assert caveats_by_name([("a", ["All."]), ("b", ["All.", "One."])]) == ["All.", "b: one."]


def test_a_range_has_the_unit_of_its_step():
    assert (step_range(step(1.0)), step_range(step(0.99))) == ("0.909-1.10 s", "900-1,089 ms")


def test_a_runs_range_is_in_its_summary_page_and_plot(result, printed):
    known = replace(result, step_time_s=2.0, step_time_range_s=(1.75, 2.5))
    assert "Four real runs in five should take 1.75 to 2.50 s" in printed(print_summary, known)
    assert "1.75 to 2.50 s" in render_fragment(known)
    assert "range 1.75-2.50 s" in texts_of(draw_page(known))


@pytest.mark.parametrize(("seconds", "place"), [(1.7, "below it"), (2.4, "within it"), (2.6, "above it")])
def test_a_measured_step_is_placed_against_the_range(result, seconds, place):
    known = replace(result, step_time_s=2.0, step_time_range_s=(1.75, 2.5))
    assert ("range", place, "1.75-2.50 s", "") in measured_rows(known, Measured(seconds, 3, ()))


@pytest.mark.parametrize(
    ("spare", "in_summary", "on_page"),
    [
        (0.5, "GiB: fits", "Fits with"),
        (0.01, "TIGHT: stage", "Tight: stage"),
        (-0.01, "DOES NOT", "Does not fit"),
    ],
)
def test_memory_has_three_verdicts(result, printed, spare, in_summary, on_page):
    found = clustersim.simulate(JOB, with_spare(result, spare))
    summary = printed(print_summary, found)
    assert [word for word in ("GiB: fits", "TIGHT: stage", "DOES NOT") if word in summary] == [in_summary]
    assert f"<strong>{on_page}" in render_fragment(found)
    assert ("Memory is tight" in texts_of(draw_page(found))) == (spare == 0.01)


def test_whole_steps_are_not_called_calibrated_for_a_job_unlike_those_measured(result, printed):
    covered = printed(print_summary, replace(result, uncovered=()))
    assert "whole steps - not calibrated" in covered and "No measured step" not in covered
    unlike = replace(result, uncovered=("Mamba", "Muon"))
    summary, page = printed(print_summary, unlike), render_document(unlike)
    assert "whole steps" not in summary.split("not calibrated")[0]
    assert all("No measured step covers Mamba or Muon." in text for text in (summary, page))
    assert "not calibrated for Mamba or Muon" in page


@pytest.mark.parametrize(
    ("settings", "is_said"),
    [({}, True), ({"experts__force_balance": True}, False), ({"routing__imbalance": 1.2}, False)],
)
def test_even_routing_is_owned_up_to_only_where_it_was_assumed(printed, settings, is_said):
    found = clustersim.simulate(workload("mixtral-8x7b", parallel__expert=8, **settings), gpus=8)
    for text in printed(print_summary, found), render_fragment(found):
        assert ("assumed even" in text and "--set routing.imbalance=1.5" in text) == is_said


def test_a_comparison_names_the_designs_that_it_cannot_tell_apart(result, printed, tmp_path):
    # One node uses no fabric, so the first three take the same time. The first has too little memory.
    designs = [with_spare(result, -0.01), with_spare(result, 0.01), "h100-rail-only"]
    designs.append(clustersim.load_topology("dgx-h100", {"name": "slow", "node.scale_up.bandwidth": "1GB/s"}))
    found = clustersim.compare(JOB, designs, jobs=1)
    rows = found.to_dict()["rows"]
    assert [row["within_error"] for row in rows] == [False, False, True, False]
    assert [row["tight"] for row in rows] == [False, True, False, False]
    for text in printed(print_comparison, found), render_document(found):
        assert "cannot tell h100-rail-only apart from dgx-h100 (2):" in text
        assert step_range(result) in text and "Tight: it fits" in text
    assert "Fastest: dgx-h100 (2)" in repr(found) and "but tight" in repr(found)

    write_csv(found, tmp_path / "rows.csv")
    line = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))[1]
    assert [float(line[f"step_time_range_{end}_s"]) for end in ("low", "high")] == [*result.step_time_range_s]
    assert (line["tight"], line["within_error"]) == ("True", "False")


def test_gb200_and_gb300_are_two_devices_and_share_no_error():
    designs = ["gb200-nvl72", "gb300-nvl72", "dgx-h100", "h100-rail-only"]
    gb200, gb300, h100, rail_only = (row.devices for row in clustersim.compare(JOB, designs, jobs=1).rows)
    assert gb200 != gb300 and h100 == rail_only


def test_designs_are_told_apart_by_time_per_token_and_less_finely_across_devices():
    (row,) = clustersim.compare(JOB, jobs=1).rows
    row = replace(row, step_time_s=1.1, tokens_per_s=112, run={"step_time_range_s": [1, 1.21]})
    other = replace(row, tokens_per_s=100)  # 12% lies between 9.9% and 14.1%
    assert not row.is_near(other) and row.is_near(replace(other, devices=("another",)))


def test_a_search_names_the_layouts_that_it_cannot_tell_apart(printed):
    found = clustersim.search(JOB, only=FEW_LAYOUTS, top=3, jobs=1)

    def taking(layout, seconds, tight=False):
        figures = vars(step(seconds)) | {"tight": tight}
        return replace(layout, run=layout.run | figures)

    first, second, third = found.layouts
    layouts = taking(first, 1.1, tight=True), taking(second, 1.15), taking(third, 2)
    found = replace(found, layouts=layouts, own=taking(found.own, 1.2))
    figures = found.to_dict()
    assert [row["within_error"] for row in (*figures["layouts"], figures["own"])] == [
        False,
        True,
        False,
        True,
    ]
    for text in printed(print_search, found), render_fragment(found), texts_of(draw_search(found)):
        assert "cannot tell #2 and yours apart from #1" in text
        assert "1.00-1.21 s" in text and text.count("(tight)") == 1
    assert "The best is tight" in printed(print_search, found)


def test_advice_has_the_range_and_the_fit_of_each_change(result, printed):
    topology = with_spare(result, 0.01)
    advice = clustersim.advise(clustersim.simulate(JOB, topology), jobs=1)
    assert any(each.tight for each in advice.suggestions)
    for each, row in zip(advice.suggestions, advice.to_dict()["advice"], strict=True):
        settings = dict(word.strip("'").split("=") for word in each.set_args.split()[1::2])
        (again,) = clustersim.compare(JOB, topology, overrides=settings, jobs=1).rows
        assert (row["step_time_range_s"], row["tight"]) == (again.run["step_time_range_s"], again.tight)
        assert each.within_error or each.speedup > 1.05
    for within in True, False:
        one = replace(advice, suggestions=(replace(advice.suggestions[0], within_error=within),))
        for text in printed(print_advice, one), render_fragment(one):
            assert step_range(one.suggestions[0]) in text and ("cannot tell" in text) == within


def test_sensitivity_says_which_gains_are_within_error(result, printed):
    study = clustersim.sensitivity(JOB, with_spare(result, 0.01), factor=10, jobs=1)
    gains = study.to_dict()["gains"]
    assert gains == json.loads(json.dumps(gains)) and all(gain["tight"] for gain in gains)
    (unused,) = (gain for gain in gains if gain["aspect"] == "scale_out_bandwidth")  # by one node
    assert unused["within_error"] and unused["step_time_range_s"] == list(result.step_time_range_s)
    assert not gains[0]["within_error"]
    for text in printed(print_sensitivity, study), render_fragment(study):
        assert "apart from the hardware as it is" in text and step_range(study.gains[0]) in text


def test_colocated_jobs_that_share_nothing_have_their_own_range_and_fit(result, printed):
    topology = with_spare(result, 0.01)
    jobs = (
        JOB,
        clustersim.Workload.from_dict(SMALL | {"name": "less", "model": SMALL["model"] | {"layers": 2}}),
    )
    found = clustersim.colocate(jobs, topology)
    rows = found.to_dict()["jobs"]
    assert [row["tight"] for row in rows] == [True, False]
    for row, job in zip(rows, jobs, strict=True):
        assert row["step_time_range_s"] == approx(
            clustersim.simulate(job, topology).step_time_range_s, rel=1e-3
        )
    for text in printed(print_colocation, found), render_fragment(found):
        assert "small (tight)" in text and step_range(found.jobs[1]) in text
