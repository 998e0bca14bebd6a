"""The numbers in the code that move a result. Each is declared where it is used, and results list it."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from clustersim.spec.workload import Workload

_Value = TypeVar("_Value")
Topic = Literal["kernels", "layers", "collectives", "host", "memory", "optimizer"]
Condition = Callable[[Workload], object]


class Constant(NamedTuple):
    topic: Topic
    statement: str
    when: Condition | None  # None: in every job


CONSTANTS: list[Constant] = []


def constant(
    topic: Topic, value: _Value, meaning: str, source: str = "assumed", when: Condition | None = None
) -> _Value:
    """Returns `value`. `meaning` is a format string, which gets the value, or the items of a tuple."""
    items = value if isinstance(value, tuple) else (value,)
    CONSTANTS.append(Constant(topic, f"{meaning.format(*items)} ({source})", when))
    return value
