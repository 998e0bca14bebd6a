"""The whole picture: a heading, the timeline, and memory beneath it on the same clock."""

import warnings
from typing import BinaryIO

import matplotlib.style
from matplotlib.figure import Figure

from clustersim.report.plot.memory import draw_memory
from clustersim.report.plot.style import ALARM, INK, MUTED
from clustersim.report.plot.timeline import draw_passes
from clustersim.report.wording import duration, figure, job_title, layout, shortfall
from clustersim.result.result import Result

# In inches.
_WIDTH, _LEFT, _RIGHT = 15.0, 0.75, 1.75
_HEADING, _GAP, _MEMORY, _FOOT = 0.95, 0.4, 2.9, 0.55
_ROW, _SHORTEST_TIMELINE, _TALLEST_TIMELINE = 0.42, 1.0, 7.5

_DPI = 140
# With no date and no random ids, the same result is the same file.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SETTINGS = {"svg.hashsalt": "clustersim"}


def save_page(result: Result, file: BinaryIO, file_format: str) -> None:
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script
        draw_page(result).savefig(file, format=file_format, dpi=_DPI, metadata=_METADATA[file_format])


def draw_page(result: Result) -> Figure:
    timeline_height = min(max(_ROW * len(result.stages), _SHORTEST_TIMELINE), _TALLEST_TIMELINE)
    height = _HEADING + timeline_height + _GAP + _MEMORY + _FOOT
    page = Figure(figsize=(_WIDTH, height))

    def panel(bottom: float, tall: float) -> tuple[float, float, float, float]:
        return _LEFT / _WIDTH, bottom / height, 1 - (_LEFT + _RIGHT) / _WIDTH, tall / height

    def write(text: str, x: float, below_top: float, **look: object) -> None:
        page.text(x / _WIDTH, 1 - below_top / height, text, parse_math=False).set(**look)

    timeline = page.add_axes(panel(_FOOT + _MEMORY + _GAP, timeline_height))
    draw_passes(result, timeline, legend=True)
    timeline.set_xlabel("")
    draw_memory(result, page.add_axes(panel(_FOOT, _MEMORY), sharex=timeline))

    figures = (
        f"{duration(result.step_time_s, digits=4)} a step, {figure(result.tokens_per_s)} tokens/s, "
        f"{figure(result.tflops_per_gpu)} TFLOP/s/GPU, {result.mfu:.1%} MFU"
    )
    write(job_title(result), _LEFT, 0.42, color=INK, size=14, weight="bold")
    write(f"{figures}   |   {layout(result)}", _LEFT, 0.7, color=MUTED, size=10)
    if not result.fits:
        above_memory = height - _FOOT - _MEMORY - 0.02
        write(f"Does not fit: {shortfall(result)}", _LEFT, above_memory, color=ALARM, size=10, weight="bold")
    return page
