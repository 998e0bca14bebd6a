"""Remembers work under a key that names only what the work depends on, which its arguments may exceed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from clustersim.spec.errors import InputError

_Value = TypeVar("_Value")


class Memo(dict[Hashable, Any]):
    def of(self, key: Hashable, find: Callable[..., _Value], *arguments: Any) -> _Value:
        """A refusal is remembered too, and raised again."""
        known: _Value | InputError | None = self.get(key)
        if known is None:
            try:
                known = find(*arguments)
            except InputError as error:
                known = error
            self[key] = known
        if isinstance(known, InputError):
            raise known.with_traceback(None)
        return known
