"""Fills the templates. Every string is escaped, so a user's names stay text."""

from base64 import b64encode
from functools import cache
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

# Importing these registers their pages.
from clustersim.report.html import (  # noqa: F401
    budget,
    campaign,
    comparison,
    failure,
    programs,
    run,
    search,
    studies,
    traces,
)
from clustersim.report.html.page import page_for
from clustersim.report.wording import printable


def render_document(answer: object) -> str:
    page = page_for(answer)
    sections = list(page.in_full or page.overview)
    template = _environment().get_template("document.html")
    return template.render(page=page, sections=sections, version=version("clustersim"))


def render_fragment(answer: object) -> str:
    page = page_for(answer)
    return _environment().get_template("fragment.html").render(page=page, sections=page.overview)


def render_line(answer: object) -> str:
    page = page_for(answer)
    return printable(f"<{type(answer).__name__} {page.title}: {page.verdict}>")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("clustersim.report.html", "assets"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["a"] = lambda value, kind: type(value).__name__ == kind
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
