"""Fills the templates. Every string is escaped, so a user's names stay text."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from importlib.resources import files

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
from clustersim.report.html.page import Timeline, page_for
from clustersim.report.wording import command_line, printable


def render_document(answer: object, command: Sequence[str] = ()) -> str:
    """`command` has the words of the command line that gave the answer, if one did."""
    page = page_for(answer)
    sections = list(page.in_full or page.overview)
    has_timeline = any(isinstance(block, Timeline) for section in sections for block in section.blocks)
    return (
        _environment()
        .get_template("document.html")
        .render(
            page=page,
            sections=sections,
            command=command_line(command),
            script=asset("timeline.js") if has_timeline else "",
        )
    )


def render_fragment(answer: object) -> str:
    page = page_for(answer)
    return _environment().get_template("fragment.html").render(page=page, sections=page.overview)


def render_view(answer: object, command: Sequence[str]) -> dict[str, str]:
    """For the app: the `page` without its styles and script, and a `card` to pin beside others."""
    page, module = page_for(answer), _environment().get_template("view.html").module
    sections = list(page.in_full or page.overview)
    return {
        "page": str(module.page_of(page, sections)),  # type: ignore[attr-defined]
        "card": str(module.card_of(page, sections, command_line(command))),  # type: ignore[attr-defined]
    }


def render_app(**form: object) -> str:
    return _environment().get_template("app.html").render(form)


def asset(name: str) -> str:
    """A style sheet or script, as a page holds it and a server can serve it."""
    return files("clustersim.report.html").joinpath("assets", name).read_text(encoding="utf-8")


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
    environment.globals["version"] = version("clustersim")
    environment.tests["a"] = lambda value, kind: type(value).__name__ == kind
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
