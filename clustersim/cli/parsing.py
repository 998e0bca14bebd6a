"""The small languages of option values: KEY=VALUE, RANK=SPEED and lists of ranks."""

import json
import re
from collections.abc import Callable
from typing import TypeVar

from clustersim.formats import load_faults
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


def parse_variables(texts: list[str] | None) -> dict[str, str]:
    variables: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        require(name and equals, "--var", f"cannot read {text!r}; write NAME=VALUE, as in NNODES=4")
        record_once(variables, name, value, f"--var {name}")
    return variables


def parse_varied(
    texts: list[str] | None, option: str = "--vary", example: str = "gpus=64,128"
) -> dict[str, list[object]]:
    varied: dict[str, list[object]] = {}
    for text in texts or ():
        key, _, listed = (part.strip() for part in text.partition("="))
        # A comma inside brackets or quotes belongs to its value.
        values = [value.strip() for value in re.findall(r"""(?:\[.*?\]|\{.*?\}|".*?"|'.*?'|[^,])+""", listed)]
        require(key and values and all(values), option, f"cannot read {text!r}; write it like {example}")
        record_once(varied, key, list(map(_typed, dict.fromkeys(values))), key)
    return varied


def _typed(text: str) -> object:
    """Numbers and truth values are reported as such."""
    return json.loads(text) if re.fullmatch(r"true|false|-?(0|[1-9][0-9]{0,15})(\.[0-9]+)?", text) else text


def parse_faults(
    file: str | None,
    jitter: str | None,
    gpus: list[str] | None,
    nics: list[str] | None,
    links: list[str] | None,
) -> Faults:
    """The options add to the file, and win where both name one part."""
    faults = (Faults() if file is None else load_faults(file)).model_dump()
    faults["slow_gpus"] |= _parse_speeds(gpus, "--slow-gpu", _RANK, int, "RANK=SPEED, as in 17=0.8")
    faults["slow_nics"] |= _parse_speeds(nics, "--slow-nic", _RANK, int, "RANK=SPEED, as in 17=0.5")
    faults["slow_links"] |= _parse_speeds(
        links, "--slow-link", "(.+)", str.strip, "NAME=SPEED, as in leaf0-spine0=0.5"
    )
    try:
        return Faults.from_dict(faults if jitter is None else faults | {"jitter": jitter})
    except InputError as error:
        raise InputError("--jitter", f"{error.problem}; try 0.02") from None


def _parse_speeds(
    texts: list[str] | None, option: str, pattern: str, read: Callable[[str], _Key], form: str
) -> dict[_Key, float]:
    speeds: dict[_Key, float] = {}
    for text in texts or ():
        if not (match := re.fullmatch(f"{pattern}=(.+)", text)):
            raise InputError(option, f"cannot read {text!r}; write {form}")
        part = read(match[1])
        try:
            speed = Faults.from_dict({"slow_gpus": {0: match[2]}}).slow_gpus[0]
        except InputError as error:
            raise InputError(option, f"the speed {error.problem}; try {part}=0.8") from None
        record_once(speeds, part, speed, f"{option} {part}")
    return speeds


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
