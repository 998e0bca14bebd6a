"""Quantities as people write them ("400 Gb/s", "80 GiB", "30min"), read into seconds, bytes and FLOPs."""

import math
import re
import reprlib
from collections.abc import Iterable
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
    any_case: bool = False  # never for sizes: "gb" could be bits or bytes, eight times apart

    def parse(self, value: object) -> float:
        match = _QUANTITY.fullmatch(str(value).strip())
        if match is None or not math.isfinite(number := float(match[1])):
            raise ValueError(f"{reprlib.repr(value)} is not a {self.name}; write it like {self.examples}")
        unit = "".join(match[2].split())
        if unit[:1] in (",", ".") or unit[:1].isdigit():
            raise ValueError(f"{reprlib.repr(value)} has a separator; write it like {self.examples}")
        if re.match(r"-\d\d-\d\d|:\d\d|/\d\d?/\d", unit):
            raise ValueError(
                f"{reprlib.repr(value)} is a date or a clock time; write it like {self.examples}"
            )
        if self.any_case and unit not in self.units and len(unit) > 1:
            unit = next((each for each in self.units if each.lower() == unit.lower()), unit)
        if unit and unit not in self.units:
            raise ValueError(
                f"{unit[:40]!r} is not a unit of {self.name}, or is ambiguous; write it like {self.examples}"
            )
        if not unit and 0 < number < self.smallest_bare:
            raise ValueError(f"{value} needs a unit; write it like {self.examples}")
        return number * self.units.get(unit, 1.0)


SIZE = Dimension("size", _BYTES | {"byte": 1.0, "bytes": 1.0}, "80 GB or 1 GiB")
BANDWIDTH = Dimension(
    "bandwidth",
    {unit + per: scale for unit, scale in _BYTES.items() for per in ("/s", "ps", "/sec")}
    | _prefixed(("b/s", "bps", "bit/s", "bits/s", "b/sec", "bit/sec", "bits/sec"), 1 / 8),
    "50 GB/s (bytes) or 400 Gb/s (bits)",
    smallest_bare=1e5,
)
FLOP_RATE = Dimension(
    "FLOP rate",
    _prefixed(("FLOP/s", "FLOPS", "FLOPs", "flops", "FLOPs/s"), 1.0),
    "989 TFLOP/s",
    smallest_bare=1e5,
    any_case=True,
)
_SECONDS = {
    1e-9: "ns nsec nanosecond",
    1e-6: "us \u00b5s \u03bcs usec microsecond",
    1e-3: "ms msec millisecond",
    1.0: "s sec second",
    60.0: "min minute",
    3600.0: "h hr hour",
    86_400.0: "d day",
    7 * 86_400.0: "week",
    365.25 * 86_400: "year",
}
TIME = Dimension(
    "time",
    {
        unit: seconds
        for seconds, names in _SECONDS.items()
        for name in names.split()
        for unit in ((name, f"{name}s") if len(name) > 2 or name == "hr" else (name,))
    },
    "5 us, 30 min or 2 h",
    any_case=True,
)

# A bare number is in the base unit. Outside these ranges it has most likely lost another: by a pattern for
# its key, the range, the base unit and a likelier one.
_USUAL = {
    r"(latency|tile_startup|host\.launch|library_call)$": (0, 0.05, "seconds", " us"),
    r"measured\..*\.time$": (0, 5, "seconds", " us"),
    r"device\.memory$": (1e7, math.inf, "bytes", " GiB"),
    r"(context_memory|workspace|pipeline_fill|buffer|per_communicator)$": (1e5, math.inf, "bytes", " MiB"),
    r"bandwidth$": (1e7, math.inf, "bytes a second", " MB/s"),
    r"device\.(bf16|fp8|fp32)$": (1e10, math.inf, "FLOP/s", " GFLOP/s"),
    r"gpu_mtbf$": (1e7, math.inf, "seconds", " h"),
    r"(repair|repair_median|\.mtbf|slow_nodes\.detection|replay\.\d+\.at)$": (300, math.inf, "seconds", " h"),
    r"((?<!attention\.)every|restart\.total)$": (61, math.inf, "seconds", " min"),
    r"^tokens$": (1e5, math.inf, "tokens", "T"),
}


def lost_units(values: Iterable[tuple[str, object]]) -> list[str]:
    """A warning for each kind of dotted key whose value is a bare number that is unlikely to be meant."""
    warnings: dict[str, str] = {}
    for key, value in values:
        if not ((match := _QUANTITY.fullmatch(str(value).strip())) and not match[2] and float(match[1]) > 0):
            continue
        for pattern, (least, most, base, likelier) in _USUAL.items():
            if not least <= float(match[1]) <= most and re.search(pattern, key):
                advice = f"if you meant another, write it like {value}{likelier}"
                warnings.setdefault(pattern, f"{key} has no unit, so it is read as {value} {base}; {advice}")
    return list(warnings.values())
