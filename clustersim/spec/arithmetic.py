"""Rules about divisibility, whose errors name values that would work."""

import math
from collections.abc import Iterable, Mapping

from clustersim.spec.errors import InputError

_LARGEST_TRIAL = 4096  # every divisor of a tensor's width is found; of a larger total, enough to suggest


def divisors(total: int) -> set[int]:
    small = [n for n in range(1, min(math.isqrt(total), _LARGEST_TRIAL) + 1) if total % n == 0]
    return {*small, *(total // n for n in small)}


def nearest(candidates: Iterable[int], value: int) -> str:
    """The candidates on either side of `value`, as in "2 or 4"."""
    ordered = sorted(candidates)
    closest = [n for n in ordered if n < value][-1:] + [n for n in ordered if n > value][:1]
    return " or ".join(map(str, closest))


def require_divides(key: str, value: int, what: str, total: int, step: int = 1) -> None:
    """Suggestions are multiples of `step` where any is, so that they also pass the rule that comes next."""
    if total % value:
        options = divisors(total)
        closest = nearest([n for n in options if n % step == 0] or options, value)
        raise InputError(key, f"{value} must divide {what} ({total}); try {closest}")


def require_divides_all(key: str, value: int, totals: Mapping[str, int]) -> None:
    for what, total in totals.items():
        if total % value:
            closest = nearest(divisors(math.gcd(*totals.values())), value)
            raise InputError(key, f"{value} must divide {what} ({total}); try {closest}")


def require_multiple(key: str, value: int, what: str, unit: int, among: Iterable[int] = ()) -> None:
    """`among` narrows the suggestions to the multiples that other rules allow."""
    if value % unit:
        below = value // unit * unit
        closest = nearest(among, value) or nearest({below, below + unit} - {0}, value)
        raise InputError(key, f"{value} must be a multiple of {what} ({unit}); try {closest}")
