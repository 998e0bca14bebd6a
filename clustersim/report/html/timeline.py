"""The pipeline's boxes as the numbers that timeline.js draws."""

from collections import defaultdict

from clustersim.report.html.page import Timeline
from clustersim.report.plot.boxes import ROW_HEIGHT, Box, lay_out
from clustersim.report.plot.colours import explain_colours, is_dark, shade
from clustersim.report.plot.rows import choose_rows
from clustersim.result.result import Result

_TICKS = 10**8  # in a step: whole numbers are short to write
_WHOLE, _UPPER, _LOWER = range(3)


def timeline_of(result: Result) -> Timeline:
    boxes, per_second = lay_out(result), _TICKS / result.step_time_s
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
        "stepSeconds": result.step_time_s,
        "rowHeight": ROW_HEIGHT,
        "idle": shade("idle"),
        "styles": [
            {
                "kind": kind,
                "chunk": f"{chunks.index(lateness) + 1} of {len(chunks)}" if len(chunks) > 1 else "",
                "colour": shade(kind, lateness),
                "dark": is_dark(kind, lateness),
            }
            for kind, lateness in styles
        ],
        "rows": [
            {
                "label": row.label or f"stage {number}",
                "stage": result.rank(row.rank).pipeline_rank,
                "rank": row.rank,
                "culprit": row.is_culprit,
                "boxes": numbers[number],
            }
            for number, row in enumerate(choose_rows(result))
        ],
    }
    return Timeline(data, explain_colours(boxes))


def _lane(box: Box, row: int) -> int:
    return _WHOLE if box.height == ROW_HEIGHT else _UPPER if box.top + box.height / 2 < row else _LOWER
