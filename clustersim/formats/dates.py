"""Dates as people, spreadsheets and schedulers write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from dateutil import parser, tz  # type: ignore[import-untyped]

_YEAR_LAST = re.compile(r"(?<![\d:])(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d\d)(?!\d)")
_YEAR_FIRST = re.compile(r"\d{4}([-/.])\d\d?\1\d|\d{8}T")
_MONTH = re.compile(r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_LONGEST = 64  # characters
_NO_YEAR = datetime(4, 1, 1)  # fills what a date leaves out
_EXAMPLE = "write it like 2026-03-02 04:10"


def is_date(text: str) -> bool:
    """Whether it is meant as one. dateutil alone would take "36 h" or "12" for a date."""
    return bool(_YEAR_FIRST.match(text) or _YEAR_LAST.search(text) or _MONTH.search(text))


def is_day_first(texts: Iterable[str]) -> bool | None:
    """What a file's dates say of 02/03/2026, or None if they do not agree on it."""
    found = [match for text in texts if (match := _YEAR_LAST.search(text))]
    orders = {int(each[1]) > 12 for each in found if max(int(each[1]), int(each[3])) > 12}
    if not orders and found and all(each[2] == "." for each in found):
        return True  # nobody who writes dots puts the month first
    return orders.pop() if len(orders) == 1 else None


def parse_date(text: str, day_first: bool | None) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    numbers = None if _YEAR_FIRST.match(text) else _YEAR_LAST.search(text)
    if numbers and day_first is None and int(numbers[1]) != int(numbers[3]):
        raise ValueError(f"{text[:_LONGEST]!r} could have the day or the month first; {_EXAMPLE}")
    if len(text) <= _LONGEST:
        with suppress(parser.ParserError, OverflowError):
            # dateutil reads UTC+2 as POSIX does, two hours behind; people mean ahead.
            plain = re.sub(r"(UTC|GMT)(?=[-+]\d)", "", text)
            date: datetime = parser.parse(
                plain, default=_NO_YEAR, dayfirst=bool(numbers and day_first), tzinfos=_zone
            )
            if date.year != _NO_YEAR.year:
                date.utcoffset()  # raises if the offset is a day or more
                return date
    raise ValueError(f"{text[:_LONGEST]!r} is not a date with a year; {_EXAMPLE}")


def _zone(name: str | None, offset: int | None) -> object:
    if name and offset is None:
        raise ValueError(f"{name} may be any of several time zones; write its offset, as in +01:00")
    return None if offset is None else tz.tzoffset(name, offset)
