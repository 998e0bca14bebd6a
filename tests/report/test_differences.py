"""Each comparison changes one thing, which must then be named as the cause."""

import clustersim
from clustersim.report import differences
from clustersim.report.comparison import labels, print_comparison
from clustersim.report.html.render import render_document
from clustersim.report.wording import duration
from tests.jobs import workload


def gap_of(job, gpus, key, values):
    rows = clustersim.compare(job, gpus=gpus, vary={key: values}, jobs=1).rows
    (gap,) = differences.gaps(labels(rows), rows)
    return gap, rows


def test_a_lower_peak_shows_as_compute():
    gap, (fast, slow) = gap_of(workload(), 1, "topology.device.bf16", ["800 TFLOP/s", "200 TFLOP/s"])
    assert gap.size.startswith(f"+{duration(slow.step_time_s - fast.step_time_s)}")
    ((change, detail),) = gap.causes
    assert change.startswith("compute +") and detail.startswith("GEMMs +")
    assert detail.endswith("; peak 200 against 800 TFLOP/s in BF16")


def test_slower_nics_show_as_exposed_communication():
    gap, rows = gap_of(workload(), 16, "topology.node.nic.bandwidth", ["400 Gb/s", "10 Gb/s"])
    assert gap.causes[0].change.startswith("exposed data +")
    assert gap.causes[0].detail == "limited by nic links; NICs 10 against 400 Gb/s a GPU"
    assert differences.design_columns(rows) == {"NICs": ["400 Gb/s a GPU", "10 Gb/s a GPU"]}


def test_steps_of_unlike_batches_are_compared_for_the_same_tokens():
    gap, (small, large) = gap_of(
        workload(parallel__pipeline=2, model__layers=16, batch__sequence=8192), 2, "batch.total", [1, 8]
    )
    assert gap.size.startswith(f"+{duration(8 * small.step_time_s - large.step_time_s)}")
    assert gap.causes[0].change.startswith("pipeline bubble +")
    assert gap.causes[0].detail.endswith("microbatches 1 against 8")


def test_the_terminal_and_the_page_tell_calibrated_rows_from_estimated_ones(capsys):
    found = clustersim.compare(workload(), ["dgx-h100", "mi300x"], jobs=1)
    assert differences.basis_columns(found.rows)["GEMMs"] == ["calibrated", "estimated"]
    print_comparison(found)
    printed, page = capsys.readouterr().out, render_document(found)
    assert "dgx-h100: calibrated: GEMMs" in printed and "mi300x: estimated: GEMMs" in printed
    assert found.rows[0].run["trust"]["gemm"] in page
    assert all(differences.WHY_TITLE in text for text in (printed, page))
