import pytest

from tests.report.html.browser import CTRL
from tests.report.jobs import simulate_pipeline

STAGES = 4


def test_a_page_loads_without_complaint_and_fetches_nothing(browser, answer, written):
    page = written(answer)
    browser.open(page)
    assert browser.evaluate("document.querySelectorAll('.injected').length") == 0
    assert browser.evaluate("[...document.images].every((image) => image.naturalWidth)")
    assert browser.complaints() == []
    fetched = [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")]
    assert [url for url in fetched if not url.startswith("data:")] == [page.as_uri()]


class Timeline:
    """Points are given as a share of the way across the boxes, and a stage."""

    def __init__(self, browser, result):
        self.browser, self.result = browser, result
        self.left, self.width, self.top, self.pitch = browser.evaluate(
            "[canvas.getBoundingClientRect()].flatMap(({x, y}) => [x + left, width, y, pitch])"
        )

    def point(self, share, stage):
        return self.left + share * self.width, self.top + (stage + 0.3) * self.pitch

    def hover(self, share, stage):
        self.browser.mouse("Moved", *self.point(share, stage))
        return self.browser.evaluate("tooltip.hidden ? null : tooltip.textContent")

    def middle_of(self, stage, kind, microbatch):
        part = next(
            each for each in self.result.rank(stage).parts() if each.label == (stage, kind, microbatch)
        )
        return (part.start_s + part.end_s) / 2 / self.result.step_time_s

    def shown(self):
        return self.browser.evaluate("[view.start / data.ticks, view.length / data.ticks]")

    def picture(self):
        return self.browser.evaluate("canvas.toDataURL()")


@pytest.fixture
def timeline(browser, written):
    result = simulate_pipeline(STAGES, 8)
    browser.open(written(result))
    yield Timeline(browser, result)
    assert browser.complaints() == []


def test_hovering_names_the_pass_under_the_pointer(timeline):
    assert timeline.hover(timeline.middle_of(1, "B", 3), 1).startswith(
        "backward, microbatch 3\nstage 1, rank 1"
    )
    assert timeline.hover(timeline.middle_of(0, "F", 0), 0).startswith("forward, microbatch 0\nstage 0")
    assert timeline.hover(timeline.middle_of(0, "F", 0), STAGES - 1) is None  # nothing has reached it yet


def test_zooming_keeps_the_pass_under_the_pointer(browser, timeline):
    share, whole = timeline.middle_of(2, "F", 5), timeline.picture()
    for _ in range(3):
        browser.mouse("Wheel", *timeline.point(share, 2), deltaX=0, deltaY=-100, modifiers=CTRL)
    assert timeline.shown()[1] < 0.5
    assert timeline.picture() != whole
    assert timeline.hover(share, 2).startswith("forward, microbatch 5")


def test_the_buttons_zoom_and_dragging_pans_as_far_as_the_step_goes(browser, timeline):
    browser.evaluate("document.querySelector('[aria-label=\"Zoom in\"]').click()")
    assert timeline.shown() == [0.25, 0.5]
    browser.drag(*timeline.point(0.1, 0), right=timeline.width / 4)
    assert timeline.shown() == pytest.approx([0.125, 0.5], abs=0.002)
    browser.drag(*timeline.point(0.1, 0), right=timeline.width / 2)
    assert timeline.shown() == [0, 0.5]
    browser.evaluate("document.querySelector('button:last-of-type').click()")
    assert timeline.shown() == [0, 1]
