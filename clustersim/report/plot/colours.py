"""The colours that pictures and pages share. This does not import matplotlib."""

from collections.abc import Sequence
from functools import cache

from clustersim.report.plot.boxes import ROW_HEIGHT, Box

BLUE, ORANGE, GREY, PALE = "#2b62c0", "#e08a2e", "#8b94a3", "#c9ced6"

# Blue and green, as in Megatron's papers. Where passes are thinner than a pixel they blend to teal, not mud.
_BOXES = {
    "forward": BLUE,
    "backward": "#62bd78",
    "input gradient": "#35b0a5",
    "weight gradient": "#ecc04e",
    "gradient reduction": "#b565b8",
    "optimizer": "#4a5361",
    "waiting for a peer": "#f0603c",
    "idle": "#f0f1f3",
}
_PALEST = 0.5  # the share of white in the last chunk's colour
_DARK = 0.5  # the brightness below which a number is written in white


@cache
def shade(kind: str, lateness: float = 0.0) -> str:
    mixed = (round(value + (255 - value) * _PALEST * lateness) for value in bytes.fromhex(_BOXES[kind][1:]))
    return f"#{bytes(mixed).hex()}"


@cache
def is_dark(kind: str, lateness: float) -> bool:
    red, green, blue = bytes.fromhex(shade(kind, lateness)[1:])
    return 0.299 * red + 0.587 * green + 0.114 * blue < 255 * _DARK  # luma, from ITU-R BT.601


def explain_colours(boxes: Sequence[Box]) -> dict[str, str]:
    """The legend of a timeline."""
    drawn = {box.kind for box in boxes} | {"idle"}
    entries = {kind: colour for kind, colour in _BOXES.items() if kind in drawn}
    if any(box.lateness for box in boxes):
        entries["paler: later chunk"] = shade("forward", 1)
    if any(box.height < ROW_HEIGHT for box in boxes):
        entries["stacked: overlapped"] = "none"
    return entries
