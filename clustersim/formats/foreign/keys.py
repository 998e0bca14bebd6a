"""Another tool's mapping, which remembers what has been read so that no key is dropped in silence."""

import math
import reprlib
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

from clustersim.spec import limits
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import whole_number

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class Keys:
    """A null is as good as a missing key, and a missing key with no default is an error."""

    def __init__(self, values: dict[str, Any], source: str = "", prefix: str = "") -> None:
        self.values = values
        self.source = source
        self.prefix = prefix
        self._read: dict[str, Keys | None] = {}

    def error(self, key: str, problem: str) -> InputError:
        return InputError(self.prefix + key, problem)

    def get(self, key: str, default: object = None) -> Any:
        self._read.setdefault(key, None)
        return default if self.values.get(key) is None else self.values[key]

    def whole(self, key: str, default: int | None = None, *, least: int = 0, most: int = limits.WIDTH) -> int:
        try:
            number = whole_number(self._required(key, default))
        except ValueError as failure:
            raise self.error(key, str(failure)) from None
        require(least <= number <= most, self.prefix + key, f"must be from {least} to {most}, not {number}")
        return number

    def count(self, key: str, default: int | None = None, *, most: int = limits.WIDTH) -> int:
        return self.whole(key, default, least=1, most=most)

    def number(self, key: str, default: float | None = None) -> float:
        value = self._required(key, default)
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise self.error(key, f"must be a number of 0 or more, such as 0.5, not {reprlib.repr(value)}")
        return number

    def positive(self, key: str, default: float | None = None) -> float:
        number = self.number(key, default)
        require(1e-9 < number < 1e9, self.prefix + key, f"must be above 0 and below 1e9, not {number:g}")
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        return _BOOLEANS[self.word(key, _BOOLEANS, str(default))]

    def word(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        word = str(self._required(key, default)).strip().lower()
        if word not in choices:
            raise self.error(key, f"{word[:60]!r} is not modelled; {did_you_mean(word, choices)}")
        return word

    def items(self, key: str) -> list[Any]:
        items: list[Any] = self.get(key, [])
        require(isinstance(items, list), self.prefix + key, "must be a list, in square brackets")
        return items

    def wholes(self, key: str) -> set[int]:
        return {Keys({key: item}, prefix=self.prefix).whole(key) for item in self.items(key)}

    def section(self, key: str) -> "Keys":
        """A missing section is empty."""
        values = self.get(key, {})
        require(isinstance(values, dict), self.prefix + key, "must be a section, in curly brackets")
        section = self._read[key] = self._read[key] or Keys(values, self.source, f"{self.prefix}{key}.")
        return section

    def ignore(self, *patterns: str) -> None:
        """Keys that are known not to matter, with * for any text."""
        for key in self.values:
            if any(fnmatchcase(key, pattern) for pattern in patterns):
                self.get(key)

    def unread(self) -> list[str]:
        """Keys of one section share a pair of brackets, as in a.{b, c}."""
        names = []
        for key, value in self.values.items():
            if (section := self._read.get(key)) and (inner := section.unread()):
                names.append(f"{key}.{inner[0]}" if len(inner) == 1 else f"{key}.{{{', '.join(inner)}}}")
            elif key not in self._read and value not in (None, {}):
                names.append(key)
        return names

    def warnings(self, file: str) -> list[str]:
        unread = self.unread()
        return [f"these keys of {file} are not modelled: {', '.join(unread)}"] if unread else []

    def _required(self, key: str, default: object) -> Any:
        if (value := self.get(key, default)) is None:
            raise self.error(key, "is required; add it")
        return value
