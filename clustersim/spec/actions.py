"""The passes that a pipeline schedule orders, and their spelling in PyTorch's CSV form."""

import re
from typing import Literal, NamedTuple, cast

from clustersim.spec.errors import InputError

PassKind = Literal["F", "B", "I", "W"]

_ACTION = r"(\d{1,6})([FBIW])(\d{1,6})"
_TRANSFER_OR_SHARDING = re.compile(r"\d+(SEND_[FB]\d+|RECV_[FB]\d+|UNSHARD|RESHARD|REDUCE_GRAD)")


class Action(NamedTuple):
    """One microbatch through one stage: Forward, Backward, or its Input- or Weight-gradient half."""

    stage: int
    kind: PassKind
    microbatch: int

    def __str__(self) -> str:
        return f"{self.stage}{self.kind}{self.microbatch}"


class Overlapped(NamedTuple):
    """A forward and a backward pass merged layer by layer, so that each hides the other's all-to-alls."""

    forward: Action
    backward: Action

    def __str__(self) -> str:
        return f"({self.forward};{self.backward})OVERLAP_F_B"


def parts(entry: Action | Overlapped) -> tuple[Action, ...]:
    return (entry,) if isinstance(entry, Action) else entry


def parse_row(cells: tuple[str, ...]) -> tuple[Action | Overlapped, ...]:
    """One rank's passes. Idle slots and transfers are skipped: transfers follow from the passes."""
    texts = ("".join(cell.split()) for cell in cells)
    return tuple(_parse(text) for text in texts if text and not _TRANSFER_OR_SHARDING.fullmatch(text))


def _parse(text: str) -> Action | Overlapped:
    found = [Action(int(s), cast(PassKind, kind), int(m)) for s, kind, m in re.findall(_ACTION, text)]
    if re.fullmatch(_ACTION, text):
        return found[0]
    if re.fullmatch(rf"\({_ACTION};{_ACTION}\)OVERLAP_F_B", text):
        forward, backward = found
        if forward.kind == "F" and backward.kind in "BI":
            return Overlapped(forward, backward)
    raise InputError(
        "pipeline.actions",
        f"cannot read {text[:40]!r}; write stage, F, B, I or W, and microbatch, as in 2F0, "
        "or a pair such as (0F7;7B3)OVERLAP_F_B",
    )
