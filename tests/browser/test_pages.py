import pytest
from playwright.sync_api import expect


@pytest.mark.parametrize("phone", [False, True], ids=["desktop", "phone"])
def test_a_page_loads_whole_and_needs_no_scrolling_sideways(visit, written, answer, phone):
    page = visit(written(answer), phone)
    assert page.locator(".injected").count() == 0
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    if phone:
        assert (
            page.locator("table").evaluate_all(
                "(tables) => tables.filter((each) => each.offsetWidth > each.parentNode.clientWidth).length"
            )
            == 0
        )
    for timeline in page.locator("clustersim-timeline").all():
        expect(timeline.locator(".range")).to_contain_text("0 s to ")


def test_the_fixture_notices_a_script_that_fails(visit, tmp_path):
    (tmp_path / "bad.html").write_text("<script>missing()</script>")
    visit(tmp_path / "bad.html").evaluate("0")
    assert "missing is not defined" in visit.complaints.pop()
