"""What a page is made of. All of it is plain text and numbers, which the templates escape."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Literal, NamedTuple

from clustersim.spec.errors import InputError

Tone = Literal["plain", "good", "bad"]


class Segment(NamedTuple):
    share: float  # of the bar's full width
    colour: str
    name: str = ""


@dataclass(frozen=True)
class Bar:
    segments: Sequence[Segment]
    limit: float | None = None  # where to draw a line, as a share of the width


@dataclass(frozen=True)
class Detailed:
    """Text, with words to type or a remark beneath it."""

    text: str
    code: str = ""
    remark: str = ""


Cells = Mapping[str, str | Bar | Detailed]  # a row, by heading


@dataclass(frozen=True)
class Table:
    rows: Sequence[Cells]
    words: Collection[str] = ()  # the headings of columns that are not figures
    tones: Sequence[Tone] = ()
    caption: str = ""
    legend: Mapping[str, str] = field(default_factory=dict)  # colours by name


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]
    caption: str = ""


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Picture:
    svg: bytes
    description: str


@dataclass(frozen=True)
class Timeline:
    data: Mapping[str, object]  # for timeline.js
    legend: Mapping[str, str]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Table | Notes | Code | Picture | Timeline]
    remark: str = ""


@dataclass(frozen=True)
class Page:
    """A notebook shows `overview`, and a file `in_full` if there is one. A generator runs only if shown."""

    title: str
    verdict: str
    tone: Tone = "plain"
    reasons: Sequence[str] = ()
    about: Sequence[str] = ()
    figures: Mapping[str, str | Detailed] = field(default_factory=dict)
    overview: Iterable[Section] = ()
    in_full: Iterable[Section] = ()
    warnings: Sequence[str] = ()


@singledispatch
def page_for(answer: object) -> Page:
    """Each kind of answer registers its own."""
    raise InputError("answer", f"a {type(answer).__name__} has no report; pass what a study returns")


def rows_of(columns: Mapping[str, Sequence[str | Bar]]) -> list[Cells]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
