"""What rules are written with: divisibility, whose errors name values that would work, and the refusal of
or warning about a setting that would do nothing."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce

from clustersim.spec.errors import InputError, UnusedSettingError
from clustersim.spec.fields import Spec, as_typed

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


def default_of(spec: Spec, key: str) -> tuple[object, bool]:
    """A dotted key's default, and whether the key has another value."""
    *sections, name = key.split(".")
    section: Spec = reduce(getattr, sections, spec)
    default = _default(type(section), name)
    return default, getattr(section, name) != default


@cache  # pydantic copies a default each time, and a search checks thousands of workloads
def _default(section: type[Spec], name: str) -> object:
    return section.model_fields[name].get_default(call_default_factory=True)


def only_with(condition: object, needs: str, spec: Spec, *keys: str) -> None:
    """Refuse each of `keys` that is not at its default, unless `condition` holds."""
    for key in () if condition else keys:
        default, changed = default_of(spec, key)
        if changed:
            remedy = "leave this out" if isinstance(default, Spec) else f"set this to {as_typed(default)}"
            raise UnusedSettingError(key, f"needs {needs}; change that, or {remedy}", needs)


def idle_without(condition: object, needs: str, spec: Spec, *keys: str) -> Iterator[str]:
    """As `only_with`, but a warning, so that one `--set` can change the layout or the model."""
    for key in () if condition else keys:
        if default_of(spec, key)[1]:
            yield f"{key} has no effect: it needs {needs}"
