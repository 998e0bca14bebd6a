"""What a page is made of. All of it is plain text and numbers, which the templates escape."""

import io
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import TYPE_CHECKING, Literal, NamedTuple

from clustersim.report.plot.boxes import ROW_HEIGHT, Box, Chart
from clustersim.spec.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure
_TICKS = 10**8  # in a step: whole numbers are short to write
_WHOLE, _UPPER, _LOWER = range(3)
_PHONE, _PADDING, _SHORTEST_BAR = 56, 2, 6  # in characters; a few more than fit, since words wrap


Tone = Literal["plain", "good", "tight", "bad"]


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

    @property
    def is_wide(self) -> bool:
        """Whether it is too wide to read across a phone, where each row then becomes a card."""
        columns = ([row[heading] for row in self.rows] for heading in self.rows[0])
        widths = (
            max([*map(len, heading.split()), *map(_characters, cells)]) + _PADDING
            for heading, cells in zip(self.rows[0], columns, strict=True)
        )
        return sum(widths) > _PHONE


def _characters(cell: str | Bar | Detailed) -> int:
    if isinstance(cell, Detailed):
        return max(map(len, (cell.text, cell.code, cell.remark)))
    return _SHORTEST_BAR if isinstance(cell, Bar) else len(cell)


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


def picture_of(draw: Callable[[], "Figure"], description: str) -> Picture:
    from clustersim.report.plot.style import save_figure

    svg = io.BytesIO()
    save_figure(draw, svg, "svg")
    return Picture(svg.getvalue(), description)


def interactive(chart: Chart) -> Timeline:
    """The boxes as the numbers that timeline.js draws."""
    boxes, per_second = chart.boxes, _TICKS / chart.end_s
    # Every rank holds as many chunks, so a box's lateness says which of them it is.
    chunks = sorted({box.lateness for box in boxes})
    styles: dict[tuple[str, float], int] = {}
    numbers: dict[int, list[int]] = defaultdict(list)
    for box in boxes:
        row, start = round(box.top + box.height / 2), round(box.start * per_second)
        style = styles.setdefault((box.kind, box.lateness), len(styles))
        microbatch = -1 if box.microbatch is None else box.microbatch
        numbers[row] += start, round(box.end * per_second) - start, _lane(box, row), style, microbatch

    data = {
        "ticks": _TICKS,
        "stepSeconds": chart.end_s,
        "rowHeight": ROW_HEIGHT,
        "idle": chart.shade("idle"),
        "styles": [
            {
                "kind": kind,
                "chunk": f"{chunks.index(lateness) + 1} of {len(chunks)}" if len(chunks) > 1 else "",
                "colour": chart.shade(kind, lateness),
                "dark": chart.is_dark(kind, lateness),
            }
            for kind, lateness in styles
        ],
        "rows": [
            {
                "label": row.label or f"stage {number}",
                "place": row.place,
                "culprit": row.is_culprit,
                "boxes": numbers[number],
            }
            for number, row in enumerate(chart.rows)
        ],
    }
    return Timeline(data, chart.legend())


def _lane(box: Box, row: int) -> int:
    return _WHOLE if box.height == ROW_HEIGHT else _UPPER if box.top + box.height / 2 < row else _LOWER
