"""The small languages of option values: KEY=VALUE, RANK=SPEED and lists of ranks."""

import re
from typing import TypeVar

from clustersim.spec import limits
from clustersim.spec.errors import InputError, require
from clustersim.spec.faults import Faults

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_RANK = r"\s*([0-9]{1,9})\s*"


def record_once(given: dict[_Key, _Value], key: _Key, value: _Value, label: str) -> None:
    """Saying the same thing twice is harmless. Saying two things is refused."""
    earlier = given.setdefault(key, value)
    require(earlier == value, label, f"is given twice, as {earlier} and as {value}; keep one")


def parse_settings(texts: list[str] | None) -> dict[str, str]:
    settings: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        require(key and equals, "--set", f"cannot read {text!r}; write KEY=VALUE, as in parallel.tensor=4")
        record_once(settings, key, value, key)
    return settings


def parse_faults(slow_gpus: list[str] | None) -> Faults:
    speeds: dict[int, float] = {}
    for text in slow_gpus or ():
        if not (match := re.fullmatch(f"{_RANK}=(.+)", text)):
            raise InputError("--slow-gpu", f"cannot read {text!r}; write RANK=SPEED, as in 17=0.8")
        rank = int(match[1])
        try:
            speed = Faults.from_dict({"slow_gpus": {rank: match[2]}}).slow_gpus[rank]
        except InputError as error:
            raise InputError("--slow-gpu", f"the speed {error.problem}; try {rank}=0.8") from None
        record_once(speeds, rank, speed, f"--slow-gpu {rank}")
    return Faults(slow_gpus=speeds)


def parse_ranks(text: str, option: str) -> list[int]:
    """The ranks in a list such as 0,8-15, in order."""
    ranks: set[int] = set()
    for item in text.split(","):
        if not (match := re.fullmatch(f"{_RANK}(?:-{_RANK})?", item)):
            raise InputError(option, f"cannot read {item!r}; write ranks and ranges, as in 0,8-15")
        first, last = int(match[1]), int(match[2] or match[1])
        require(first <= last, option, f"{item} runs backwards; write {last}-{first}")
        require(last < limits.GPUS, option, f"no job has a rank {last}; write ranks such as 0,8-15")
        ranks.update(range(first, last + 1))
    return sorted(ranks)
