from collections import Counter

import pytest
from matplotlib.figure import Figure

from clustersim import InputError, draw_timeline, plot_result
from clustersim.report.plot.boxes import lay_out
from clustersim.report.plot.page import draw_page
from tests.report.jobs import simulate_pipeline, simulate_small


@pytest.fixture(scope="module")
def result():
    return simulate_pipeline(4, 8, name=r"costs $\notacommand{$ 训练")


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "magic"), [("x.png", b"\x89PNG"), ("x.svg", b"<?xml"), ("x.PDF", b"%PDF")])
def test_each_format_is_written_whatever_the_job_is_called(result, tmp_path, name, magic):
    plot_result(result, tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_another_format_is_refused(result, tmp_path):
    with pytest.raises(InputError, match=r"\.png or \.svg or \.pdf"):
        plot_result(result, tmp_path / "x.bmp")


def test_every_pass_has_a_box():
    boxes = lay_out(simulate_pipeline(4, 8, pipeline={"schedule": "zb_h1"})).boxes
    kinds = Counter(box.kind for box in boxes if box.microbatch is not None)
    assert kinds == {"forward": 32, "input gradient": 32, "weight gradient": 32}


def test_waiting_for_other_stages_is_left_blank(result):
    boxes = lay_out(result).boxes
    for row, stage in enumerate(result.stages):
        busy = sum(box.end - box.start for box in boxes if round(box.top) == row)
        assert (
            stage.compute_s <= busy <= (result.step_time_s - stage.idle_by_cause_s["pipeline"]) * (1 + 1e-9)
        )


def test_a_straggler_is_drawn_with_its_pipeline_and_its_peers():
    axes = Figure().subplots()
    draw_timeline(simulate_small(slow={1: 0.1}), axes)
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels == ["stage 0, rank 1", "tensor peer, rank 0", "data peer, rank 3", "stage 1, rank 5"]
    assert "waiting for a peer" in legend(axes)


def test_a_tensor_peer_waits_for_as_long_as_the_straggler_computes_longer():
    result = simulate_small(slow={1: 0.01})
    waited = Counter()
    for box in lay_out(result).boxes:
        waited[round(box.top)] += (box.end - box.start) * (box.kind == "waiting for a peer")
    assert waited[0] == 0
    update = next(part.start_s for part in result.rank(1).parts() if part.label == "optimizer")
    slow = sum(
        each.end_s - each.start_s
        for each in result.rank(1).intervals()
        if each.state == "compute" and each.end_s <= update
    )
    assert waited[1] == pytest.approx(0.99 * slow, rel=0.05)


def test_each_direction_of_dualpipe_has_one_shade_and_pairs_are_stacked():
    boxes = lay_out(simulate_pipeline(4, 8, pipeline={"schedule": "dualpipe"})).boxes
    passes = [box for box in boxes if box.microbatch is not None]
    assert {(box.microbatch < 4, box.lateness) for box in passes} == {(True, 0), (False, 1)}
    assert max(box.height for box in passes) == 2 * min(box.height for box in passes)


@pytest.mark.parametrize(("inches", "numbers"), [(40, 64), (1, 0)])
def test_numbers_appear_where_they_fit(result, inches, numbers):
    axes = Figure(figsize=(inches, 3)).subplots()
    draw_timeline(result, axes)
    assert len(axes.artists[0].fitting()) == numbers


def test_timelines_that_share_a_clock_span_the_longer_step(result):
    above, below = Figure().subplots(2, sharex=True)
    draw_timeline(result, above)
    draw_timeline(simulate_pipeline(4, 4), below, legend=False)
    assert below.get_xlim() == pytest.approx((0, result.step_time_s))
    assert legend(above)[:2] == ["forward", "backward"]
    assert below.get_legend() is None


def test_memory_curves_reach_each_stages_peak_beside_the_capacity(result):
    _, memory = draw_page(result).axes
    highest = {line.get_label(): max(line.get_ydata()) for line in memory.lines}
    for number, stage in enumerate(result.stages):
        assert highest.pop(f"stage {number}") == pytest.approx(stage.peak_allocated_gib)
    assert list(highest.values()) == [result.capacity_gib]


def test_a_crowded_step_gets_close_ups_of_its_ends():
    result = simulate_pipeline(2, 80, layers=2)
    _, _, start, end = draw_page(result).axes
    assert start.get_xlim()[0] == 0
    assert start.get_xlim()[1] < end.get_xlim()[0]
    assert end.get_xlim()[1] == result.step_time_s
