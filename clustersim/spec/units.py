"""Quantities as people write them ("400 Gb/s", "80 GiB", "30min"), read into seconds, bytes and FLOPs."""

import math
import re
import reprlib
from dataclasses import dataclass

GIB = 2**30
MIB = 2**20

_QUANTITY = re.compile(r"([-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)", re.DOTALL)
_DECIMAL = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BINARY = {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40, "Pi": 2.0**50}
_BYTES = {f"{prefix}B": scale for prefix, scale in (_DECIMAL | _BINARY).items()}


def _prefixed(spellings: tuple[str, ...], scale: float) -> dict[str, float]:
    return {prefix + unit: factor * scale for prefix, factor in _DECIMAL.items() for unit in spellings}


@dataclass(frozen=True)
class Dimension:
    """A kind of quantity. A bare number is in its base unit."""

    name: str
    units: dict[str, float]
    examples: str
    smallest_bare: float = 0  # below this, a number has surely lost its unit

    def parse(self, value: object) -> float:
        match = _QUANTITY.fullmatch(str(value).strip())
        if match is None or not math.isfinite(number := float(match[1])):
            raise ValueError(f"{reprlib.repr(value)} is not a {self.name}; write it like {self.examples}")
        unit = match[2].replace(" ", "")
        if unit and unit not in self.units:
            # Case is never guessed: "gb" could be bits or bytes, eight times apart.
            raise ValueError(
                f"{unit[:40]!r} is not a unit of {self.name}, or is ambiguous; write it like {self.examples}"
            )
        if not unit and 0 < number < self.smallest_bare:
            raise ValueError(f"{value} needs a unit; write it like {self.examples}")
        return number * self.units.get(unit, 1.0)


SIZE = Dimension("size", _BYTES, "80 GB or 1 GiB")
BANDWIDTH = Dimension(
    "bandwidth",
    {unit + per: scale for unit, scale in _BYTES.items() for per in ("/s", "ps")}
    | _prefixed(("b/s", "bps", "bit/s"), 1 / 8),
    "50 GB/s (bytes) or 400 Gb/s (bits)",
    smallest_bare=1e5,
)
FLOP_RATE = Dimension(
    "FLOP rate", _prefixed(("FLOP/s", "FLOPS", "FLOPs", "flops"), 1.0), "989 TFLOP/s", smallest_bare=1e5
)
TIME = Dimension(
    "time",
    {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0}
    | {"min": 60.0, "h": 3600.0, "d": 86400.0},
    "5 us, 30 min or 2 h",
)
