"""Slurm's host lists, such as tux[0-3,12],rack[1-2]_blade[00-17]."""

import math
import re
from itertools import product

_PART = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")


def expand_hostlist(text: str, most: int) -> list[str]:
    """Raises ValueError if the list is malformed, and OverflowError past `most` names."""
    if _PART.sub("", text).strip(", \t"):
        raise ValueError("has a bracket that is not paired; write it like tux[0-3,12]")
    names: list[str] = []
    for part in _PART.findall(text):
        pieces = re.split(r"\[(.*?)\]", part)
        brackets = [list(map(_numbers, inside.split(","))) for inside in pieces[1::2]]
        if len(names) + math.prod(sum(len(numbers) for numbers, _ in each) for each in brackets) > most:
            raise OverflowError
        spelt = ([f"{n:0{width}}" for numbers, width in each for n in numbers] for each in brackets)
        for chosen in product(*spelt):
            pieces[1::2] = chosen
            names.append("".join(pieces))
    return names


def _numbers(text: str) -> tuple[range, int]:
    """With the digits that each is padded to, which are those of the first."""
    if not (match := _RANGE.fullmatch(text)):
        raise ValueError(f"has {text[:40]!r} in brackets, where numbers and ranges go, as in tux[0-3,12]")
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise ValueError(f"has the range {text}, which runs backwards")
    return range(first, last + 1), len(match[1])
