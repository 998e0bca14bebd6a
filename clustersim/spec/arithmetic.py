"""Rules about divisibility, whose errors name values that would work."""

import math

from clustersim.spec.errors import InputError


def nearest_divisors(total: int, near: int) -> str:
    small = [n for n in range(1, min(math.isqrt(total), 4096) + 1) if total % n == 0]
    divisors = sorted({*small, *(total // n for n in small)})
    closest = [n for n in divisors if n < near][-1:] + [n for n in divisors if n > near][:1]
    return " or ".join(map(str, closest))


def require_divides(key: str, value: int, what: str, total: int) -> None:
    if total % value:
        raise InputError(key, f"{value} must divide {what} ({total}); try {nearest_divisors(total, value)}")


def require_multiple(key: str, value: int, what: str, unit: int) -> None:
    if value % unit:
        below = value // unit * unit
        closest = " or ".join(str(n) for n in (below, below + unit) if n)
        raise InputError(key, f"{value} must be a multiple of {what} ({unit}); try {closest}")
