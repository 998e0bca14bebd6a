"""The app, as a user drives it."""

import gzip
import json

import pytest
from playwright.sync_api import expect

import clustersim
from tests.cli.serving import served

SMALL = "#view=run&workload=llama3-8b&batch.total=8&set=model.layers%3D4"
CHANGES = {"batch.total": 8, "model.layers": 4}
ONE_LAYOUT = "&parallel.pipeline=1&parallel.context=1&batch.micro=1&recompute.mode=none"

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with served(tmp_path_factory.mktemp("home")) as (_, address):
        yield address


def field(page, name):
    return page.locator(f'[name="{name}"]')


def shown(page, selector):
    return page.locator(f"article:visible {selector}").first


def step_ms(**changes):
    job = clustersim.load_workload(
        "llama3-8b", CHANGES | {key.replace("__", "."): value for key, value in changes.items()}
    )
    return f"{1e3 * clustersim.simulate(job).step_time_s:.1f} ms"


@pytest.mark.parametrize("phone", [False, True], ids=["desktop", "phone"])
def test_the_answer_follows_the_form_and_a_reload_keeps_it_and_its_pins(visit, url, phone):
    page, before, after = visit(url + SMALL, phone), step_ms(), step_ms(precision__fp8="delayed")
    expect(shown(page, ".verdict")).to_contain_text(before)
    page.get_by_role("button", name="Pin", exact=True).click()
    field(page, "precision.fp8").select_option("delayed")
    expect(shown(page, ".verdict")).to_contain_text(after)
    page.get_by_role("button", name="Pin", exact=True).click()
    page.reload()
    expect(page.locator(".pin .verdict")).to_contain_text([before, after])
    expect(field(page, "precision.fp8")).to_have_value("delayed")
    expect(shown(page, ".command")).to_contain_text("--set precision.fp8=delayed")
    expect(shown(page, "clustersim-timeline canvas")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.get_by_role("button", name="Go back to it").first.click()
    expect(shown(page, ".verdict")).to_contain_text(before)
    page.go_back()
    expect(shown(page, ".verdict")).to_contain_text(after)


def test_an_error_stands_beside_its_field_until_it_is_mended(visit, url):
    page = visit(url + SMALL)
    field(page, "parallel.tensor").fill("3")
    expect(field(page, "parallel.tensor")).to_have_accessible_description(
        "3 must divide the key and value heads (8); try 2 or 4"
    )
    field(page, "parallel.tensor").fill("2")
    expect(page.locator(".error:visible")).to_have_count(0)
    expect(shown(page, ".verdict")).to_contain_text(step_ms(parallel__tensor=2))


def test_pasted_text_stays_text_and_can_be_saved(visit, url):
    page, name = visit(url + SMALL), "<img src=x onerror=alert(1)>"
    field(page, "workload").select_option("pasted")
    field(page, "text").fill(f"base: llama3-8b\nname: {name}")
    expect(shown(page, "h1")).to_contain_text(name)
    with page.expect_download() as download:
        page.get_by_role("button", name="Pasted file").click()
    assert download.value.suggested_filename == "job.yaml" and name in download.value.path().read_text()
    field(page, "set").fill("<img>=1")
    expect(page.locator("form .error:visible")).to_contain_text("<img>: unknown key")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("view", "more", "says"),
    [
        ("search", ONE_LAYOUT, "step"),
        ("compare", "&topology=dgx-h100&others=dgx-b200", "Fastest: dgx-b200"),
        ("campaign", "&days=2", "goodput"),
        ("budget", f"{ONE_LAYOUT}&tokens=1B&gpu-hour=2", "Choose 8 GPUs"),
    ],
)
def test_a_study_gives_its_page_command_workload_and_trace(visit, url, view, more, says):
    page = visit(url + SMALL + more)
    page.get_by_role("button", name=view.capitalize(), exact=True).click()
    page.get_by_role("button", name="Start").click()
    expect(shown(page, ".verdict")).to_contain_text(says)
    page.reload()
    expect(shown(page, ".command")).to_contain_text(f"clustersim {view} llama3-8b")
    saved = {}
    for what in "Workload", "Trace":
        with page.expect_download(timeout=120_000) as download:
            page.get_by_role("button", name=what).click()
        saved[what] = download.value.path().read_bytes()
    assert b"layers: 4" in saved["Workload"] and json.loads(gzip.decompress(saved["Trace"]))["traceEvents"]
    shown(page, "[data-do=open]").click()
    expect(shown(page, ".command")).to_contain_text("clustersim run")


def test_a_long_search_shows_progress_leaves_runs_free_and_can_be_cancelled(visit, url):
    page = visit(url + "#view=search&workload=deepseek-v3&started=1")
    expect(shown(page, ".status")).to_contain_text("Searching")
    page.get_by_role("button", name="Run", exact=True).click()
    field(page, "workload").select_option("llama3-8b")
    expect(shown(page, "h1")).to_contain_text("llama3-8b")
    page.locator("[data-view=search][aria-busy=true]").click()
    page.get_by_role("button", name="Cancel").click()
    expect(shown(page, ".status")).to_contain_text("Cancelled")
