"""Settings that wait until every file and override is known, because they depend on the others."""

from collections.abc import Callable
from dataclasses import dataclass

from clustersim.formats.settings import Settings, merged, value_at, with_keys

# The names under which a file that is only a model, or only a layout, leaves what it cannot yet say.
NO_LAYOUT, LAYOUT = "no layout", "layout"


@dataclass(frozen=True)
class Pending:
    """Stands among the top-level settings. Given the others, `fill` returns what goes beneath them."""

    fill: Callable[[Settings], Settings]


def fallback(key: str, value: object, *warnings: str) -> Pending:
    """A value for a key that nothing else sets."""

    def fill(settings: Settings) -> Settings:
        return with_keys({"warnings": warnings}, {key: value}) if value_at(settings, key) is None else {}

    return Pending(fill)


def resolved(settings: Settings) -> Settings:
    """A layout goes first, since it leaves less to fall back on."""
    pending = {name: value for name, value in settings.items() if isinstance(value, Pending)}
    settings = {name: value for name, value in settings.items() if name not in pending}
    for name in sorted(pending, key=lambda name: name != LAYOUT):
        settings = keeping_warnings(pending[name].fill(settings), settings)
    return settings


def keeping_warnings(under: Settings, over: Settings) -> Settings:
    """As `merged`, but with the warnings of both."""
    first, second = under.get("warnings", ()), over.get("warnings", ())
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        over = over | {"warnings": [*first, *second]}
    return merged(under, over)
