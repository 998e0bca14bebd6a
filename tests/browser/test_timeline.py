import re

import pytest
from playwright.sync_api import expect

from clustersim.report.html.render import asset, render_document
from tests.report.jobs import simulate_pipeline

STAGES, MICROBATCHES = 4, 8
AXIS = 24  # pixels beneath the rows
# The axis's first tick is where the boxes begin.
FIRST_TICK = """(canvas, axis) => {
    const line = canvas.getContext("2d").getImageData(0, canvas.height - axis + 1, canvas.width, 1);
    return line.data.findIndex(Boolean) >> 2;
}"""


class Timeline:
    """Points are given as a share of the way across the boxes, and a stage."""

    def __init__(self, page, result, number=0):
        self.page, self.result = page, result
        self.element = page.locator("clustersim-timeline").nth(number)
        self.canvas = self.element.locator("canvas")
        self.details, self.tooltip = (
            self.element.locator(f"[role={role}]") for role in ("status", "tooltip")
        )
        expect(self.element.locator(".range")).not_to_be_empty()
        self.canvas.scroll_into_view_if_needed()
        self.left = self.canvas.evaluate(FIRST_TICK, AXIS)

    def point(self, share, stage):
        box = self.canvas.bounding_box()
        pitch = (box["height"] - AXIS) / STAGES
        return box["x"] + self.left + share * (box["width"] - self.left), box["y"] + (stage + 0.6) * pitch

    def middle_of(self, stage, kind, microbatch):
        parts = self.result.rank(stage).parts()
        part = next(each for each in parts if each.label == (stage, kind, microbatch))
        return (part.start_s + part.end_s) / 2 / self.result.step_time_s

    def shown(self):
        """From and to, as shares of the step."""
        ends = self.element.evaluate("(element) => element.shown")
        return pytest.approx([each / self.result.step_time_s for each in ends], abs=0.005)

    def picture(self):
        return self.canvas.evaluate(
            "(canvas) => new Promise(requestAnimationFrame).then(() => canvas.toDataURL())"
        )

    def press(self, *keys):
        for key in keys:
            self.canvas.press(key)

    def click(self, name):
        self.element.get_by_role("button", name=name).click()

    def swipe(self, *fingers, steps=10):
        """Each finger goes from one point to another. Playwright itself can only tap."""
        session = self.page.context.new_cdp_session(self.page)
        for step in range(steps + 1):
            points = [
                {"id": number, "x": x + (to_x - x) * step / steps, "y": y + (to_y - y) * step / steps}
                for number, ((x, y), (to_x, to_y)) in enumerate(fingers)
            ]
            kind = "touchMove" if step else "touchStart"
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        self.picture()


@pytest.fixture(scope="module")
def result():
    return simulate_pipeline(STAGES, MICROBATCHES)


@pytest.fixture
def desktop(visit, written, result):
    return Timeline(visit(written(result)), result)


@pytest.fixture
def phone(visit, written, result):
    return Timeline(visit(written(result), phone=True), result)


def test_hovering_names_the_pass_under_the_pointer(desktop):
    desktop.page.mouse.move(*desktop.point(desktop.middle_of(1, "B", 3), 1))
    expect(desktop.tooltip).to_contain_text("backward, microbatch 3 stage 1, rank 1")
    desktop.page.mouse.move(*desktop.point(desktop.middle_of(0, "F", 0), STAGES - 1))
    expect(desktop.tooltip).to_be_hidden()  # nothing has reached that stage yet


def test_zooming_keeps_the_pass_under_the_pointer(desktop):
    page, point, whole = desktop.page, desktop.point(desktop.middle_of(2, "F", 5), 2), desktop.picture()
    page.mouse.move(*point)
    page.keyboard.down("Control")
    for _ in range(3):
        page.mouse.wheel(0, -100)
    assert desktop.picture() != whole
    page.mouse.click(*point)
    expect(desktop.details).to_contain_text("forward, microbatch 5")


def test_the_buttons_zoom_and_dragging_pans_as_far_as_the_step_goes(desktop):
    def drag(start, end):
        desktop.page.mouse.move(*desktop.point(start, 0))
        desktop.page.mouse.down()
        desktop.page.mouse.move(*desktop.point(end, 0))
        desktop.page.mouse.up()

    desktop.click("Zoom in")
    assert desktop.shown() == [0.25, 0.75]
    drag(0.1, 0.35)
    assert desktop.shown() == [0.125, 0.625]
    drag(0.1, 0.6)
    assert desktop.shown() == [0, 0.5]
    expect(desktop.details).to_be_empty()  # a drag is no click
    desktop.click("Show all")
    assert desktop.shown() == [0, 1]


def test_keys_walk_through_the_passes_in_the_order_of_1f1b(desktop):
    desktop.element.get_by_role("button", name="Next box").focus()
    desktop.page.keyboard.press("Tab")
    expect(desktop.canvas).to_be_focused()
    desktop.press("ArrowRight", *["ArrowDown"] * STAGES, "Home")
    seen = []
    for _ in range(6):
        seen += re.findall(r"(\w+), microbatch (\d)\nstage 3", desktop.details.text_content())
        desktop.press("ArrowRight")
    assert seen[:4] == [("forward", "0"), ("backward", "0"), ("forward", "1"), ("backward", "1")]
    desktop.press("Escape")
    expect(desktop.details).to_be_empty()


def test_keys_zoom_and_pan_and_the_view_follows_the_chosen_pass(desktop):
    desktop.press("+")
    assert desktop.shown() == [0.25, 0.75]
    desktop.press("Shift+ArrowLeft")
    assert desktop.shown() == [0.125, 0.625]
    desktop.press("End")
    assert desktop.shown() == [0.5, 1]
    desktop.press("-")
    assert desktop.shown() == [0, 1]


def test_a_tap_names_a_pass_and_a_button_its_neighbour(phone):
    phone.page.touchscreen.tap(*phone.point(phone.middle_of(3, "F", 2), 3))
    expect(phone.details).to_contain_text("forward, microbatch 2 stage 3")
    button = phone.element.get_by_role("button", name="Next box")
    button.tap()
    expect(phone.details).to_contain_text("backward, microbatch 2 stage 3")
    assert button.bounding_box()["height"] >= 44


def test_a_pinch_zooms_and_a_finger_pans(phone):
    at = {share: phone.point(share, 1) for share in (0.1, 0.3, 0.5, 0.7, 0.9)}
    phone.swipe((at[0.3], at[0.1]), (at[0.7], at[0.9]))
    assert phone.shown() == [0.25, 0.75]
    phone.swipe((at[0.5], at[0.1]))
    assert phone.shown() == [0.45, 0.95]
    expect(phone.details).to_be_empty()


def test_an_upward_swipe_still_scrolls_the_page(phone):
    before = phone.page.evaluate("scrollY")
    phone.swipe((phone.point(0.5, 3), phone.point(0.5, 0)))
    phone.page.wait_for_function("(before) => scrollY > before", arg=before)
    assert phone.shown() == [0, 1]


def test_timelines_that_are_added_or_changed_later_each_keep_their_own_state(visit, tmp_path, result):
    longer = simulate_pipeline(STAGES, 2 * MICROBATCHES)
    first, second = (
        re.search("<clustersim-timeline data.*</clustersim-timeline>", render_document(each))[0]
        for each in (result, longer)
    )
    (tmp_path / "app.html").write_text(
        f"<!doctype html><meta charset=utf-8><script>{asset('timeline.js')}</script>"
    )
    page = visit(tmp_path / "app.html")
    page.evaluate("(html) => { document.body.innerHTML = html }", first + second)
    one, other = Timeline(page, result), Timeline(page, longer, 1)
    one.click("Zoom in")
    assert (one.shown(), other.shown()) == ([0.25, 0.75], [0, 1])

    one.element.evaluate("(element) => { element.dataset.chart = element.nextElementSibling.dataset.chart }")
    assert one.picture() == other.picture()
    other.element.evaluate("(element, to) => { element.shown = [0, to] }", longer.step_time_s / 4)
    assert other.shown() == [0, 0.25]
