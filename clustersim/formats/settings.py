"""Settings before validation: nested sections, laid over one another or addressed by dotted keys."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from clustersim.formats.yaml_reader import parse_yaml, plain_scalar
from clustersim.spec.errors import InputError
from clustersim.spec.fields import Spec

Settings = dict[str, Any]


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Settings:
    """Sections merge key by key. Anything else, a list included, is replaced whole."""
    result = dict(under)
    for key, value in over.items():
        both_sections = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_sections else value
    return result


def with_keys(settings: Settings, dotted: Mapping[str, Any]) -> Settings:
    for key, value in dotted.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        settings = merged(settings, value)
    return settings


def without_key(settings: Settings, key: str) -> Settings:
    name, _, rest = key.partition(".")
    if rest and isinstance(settings.get(name), dict):
        return settings | {name: without_key(settings[name], rest)}
    return {each: value for each, value in settings.items() if each != key}


def value_at(settings: Settings, key: str) -> Any:
    value: Any = settings
    for name in key.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def read_overrides(overrides: Mapping[str, object] | None, spec: type[Spec]) -> Settings:
    """The overrides by dotted key, with text from a command line read as YAML would read it."""
    if not overrides:
        return {}
    fields = dict(spec.keys_and_fields())
    dotted: Settings = {}
    for key, value in overrides.items():
        if key not in fields and not any(known.startswith(f"{key}.") for known in fields):
            raise spec.unknown_key(key)
        if isinstance(value, str) and not (key in fields and fields[key].annotation is str):
            value = _read_value(value.strip())
        if isinstance(value, Mapping) and key not in fields:
            dotted |= read_overrides({f"{key}.{name}": item for name, item in value.items()}, spec)
        else:
            dotted[key] = value
    return dotted


def _read_value(text: str) -> object:
    if text.startswith(("[", "{", '"', "'")):
        with suppress(InputError):  # [0]*3+[1]*58 only starts like a list
            return parse_yaml(text)
    return text and plain_scalar(text)
