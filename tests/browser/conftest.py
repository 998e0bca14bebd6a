"""Playwright on the Chromium on PATH. `make browser` runs these tests, and `make test` does not."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from tests.report.html.conftest import answer, answers, written  # noqa: F401

DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="session")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.fail("chromium is not on PATH; install it, as with apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """`visit(path_or_url, phone=False)` gives a Playwright page in a context of its own.

    The test fails if a page throws, logs an error, or asks for anything but its own file or its own server.
    Such a request is never sent. A test that expects an error, such as a 400, clears `visit.complaints`.
    """
    contexts, complaints = [], []

    def visit(target, phone=False):
        url = target.as_uri() if isinstance(target, Path) else target

        def is_foreign(other):
            return other != url if url.startswith("file:") else urlsplit(other)[:2] != urlsplit(url)[:2]

        def refuse(route):
            complaints.append(f"asked for {route.request.url}")
            route.abort()

        contexts.append(context := browser.new_context(**PHONE if phone else DESKTOP))
        context.route(is_foreign, refuse)
        context.on("weberror", lambda failure: complaints.append(str(failure.error)))
        context.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page = context.new_page()
        page.goto(url)
        return page

    visit.complaints = complaints
    yield visit
    for context in contexts:
        context.close()
    assert complaints == []
