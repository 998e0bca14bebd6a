"""Answers as HTML: a page that stands alone, or a notebook's output. Its libraries load only when used."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

from clustersim.report.files import check_file, check_suffix, whole_file

_command: ContextVar[Sequence[str]] = ContextVar("command", default=())


class Answer(Protocol):
    """What a command's function returns."""

    def to_dict(self) -> dict[str, Any]: ...


@contextmanager
def made_by(command: Sequence[str]) -> Iterator[None]:
    """Pages written within name this command line, given as its words. Others say that Python made them."""
    token = _command.set(command)
    try:
        yield
    finally:
        _command.reset(token)


def check_report_path(path: str | Path) -> None:
    check_suffix(path, (".html", ".htm"))
    check_file(path)


def write_report(answer: Answer, path: str | Path) -> None:
    """Write what `simulate`, `advise`, `compare` or another study returned as one page that works offline."""
    from clustersim.report.html.render import render_document

    check_report_path(path)
    text = render_document(answer, _command.get())
    with whole_file(path) as file:
        file.write(text.encode())


def make_displayable(study: Callable[..., object]) -> None:
    """Gives a study's answers a short repr and a form in notebooks. Their own layers cannot import this."""
    kind: Any = getattr(study, "__annotations__", {}).get("return")
    if hasattr(kind, "to_dict"):
        kind.__repr__, kind._repr_html_ = _line, _fragment


def _line(answer: Answer) -> str:
    from clustersim.report.html.render import render_line

    return render_line(answer)


def _fragment(answer: Answer) -> str:
    from clustersim.report.html.render import render_fragment

    return render_fragment(answer)
