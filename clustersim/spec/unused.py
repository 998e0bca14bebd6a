"""Refuses settings that would do nothing."""

from functools import cache, reduce

from clustersim.spec.errors import UnusedSettingError
from clustersim.spec.fields import Spec, as_typed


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
