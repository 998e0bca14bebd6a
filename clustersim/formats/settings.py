"""Settings before validation: nested sections, dotted keys, overrides, and how several files combine."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from clustersim.formats.documents import parse_yaml, plain_scalar
from clustersim.spec.errors import InputError, require
from clustersim.spec.fields import Spec, as_typed
from clustersim.spec.model import Model
from clustersim.spec.units import lost_units
from clustersim.spec.workload import Workload

Settings = dict[str, Any]
_Spec = TypeVar("_Spec", bound=Spec)

# The keys of the `Pending` entries that mark a file as only a model, only a layout, or changes to a job.
NO_LAYOUT, LAYOUT, CHANGES = "no layout", "layout", "changes"
_LABELS = {"version", "name", "description", "warnings"}
_OF_LAYOUT = {*Workload.model_fields, LAYOUT} - _LABELS - {"model"}
_THE_JOB_ITSELF = ("model.", "batch.", "parallel.", "precision.dtype", "cluster.")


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


def leaves(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Each single value by its dotted key, in which the items of a list of sections are numbered."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from leaves(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        yield from leaves({n: item for n, item in enumerate(value) if isinstance(item, Mapping)}, key)
    else:
        yield key, value


def with_doubts(spec: _Spec, given: Settings) -> _Spec:
    """The spec, with a warning for each of the `given` numbers that may not be what it was read as."""
    values = list(leaves(given))
    doubts = lost_units(values)
    for key, value in values:
        if isinstance(value, str) and re.fullmatch(r"[1-9][0-9]{0,2}\.000", value):
            read = value_at(spec.model_dump(), key)
            if isinstance(read, int):
                doubts.append(f"{key}: {value} is read as {read}; if you meant {read}000, write that")
    known = dict(spec)["warnings"]
    new = [doubt for doubt in doubts if doubt not in known]
    return spec.model_copy(update={"warnings": (*known, *new)}) if new else spec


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


@dataclass(frozen=True)
class Pending:
    """Defaults that depend on other files and overrides. `fill` computes them once all of those are known."""

    fill: Callable[[Settings], Settings]


def fallback(key: str, value: object, *warnings: str) -> Pending:
    """A value for a key that nothing else sets."""

    def fill(settings: Settings) -> Settings:
        return with_keys({"warnings": warnings}, {key: value}) if value_at(settings, key) is None else {}

    return Pending(fill)


def resolved(settings: Settings) -> Settings:
    """Fill in each `Pending`. A layout goes first, so that no fallback is used for a key that it sets."""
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


def whole_model(settings: Settings) -> Settings:
    """The model with its defaults spelt out, so that Megatron's defaults do not replace them."""
    return {"model": Model.from_dict(settings["model"]).model_dump()} if _has_model(settings) else {}


def is_only_model(settings: Settings) -> bool:
    return NO_LAYOUT in settings and not settings.keys() & _OF_LAYOUT


def gives_no_layout(settings: Settings) -> bool:
    """Whether these are a model's own file, with at most changes that leave the layout open."""
    return NO_LAYOUT in settings and not settings.keys() & {LAYOUT, "parallel", "pipeline", "data_parallel"}


def followed_by(earlier: Settings, later: Settings, label: str) -> Settings:
    """Combine two files. Models and layouts are taken whole, and the rest merges by key."""
    is_layout = LAYOUT in later or (_has_model(later) and "batch" in later)
    warnings = []
    if _has_model(earlier) and _has_model(later):
        require(not is_only_model(later), "", "is a second model; give one, or compare the two")
        warnings.append(f"{label} gives only the layout: the model is all from another file")
        later = {key: later[key] for key in later.keys() & {*_OF_LAYOUT, "warnings"}}
    if is_layout and earlier.keys() & _OF_LAYOUT:
        warnings.append(f"{label} replaces the whole layout of the files before it")
        earlier = {key: earlier[key] for key in earlier if key not in {*_OF_LAYOUT, "description"}}
    return keeping_warnings(keeping_warnings(earlier, later), {"warnings": warnings})


def _has_model(settings: Settings) -> bool:
    return all(value_at(settings, f"model.{key}") for key in ("layers", "hidden", "heads"))


def also_to_set(error: InputError, chosen: Collection[str], build: Callable[[Settings], object]) -> str:
    """The `--set` options that restore defaults until `build` accepts them, or nothing if none do.

    Neither the keys that the user has `chosen` nor the model, batch and parallel sizes are touched.
    """
    fields = dict(Workload.keys_and_fields())
    resets: Settings = {}
    key = error.key
    while key in fields and key not in (*chosen, *resets) and not key.startswith(_THE_JOB_ITSELF):
        resets[key] = fields[key].get_default(call_default_factory=True)
        try:
            build(resets)
        except InputError as further:
            key = further.key
        else:
            return " ".join(f"--set {shlex.quote(f'{each}={as_typed(resets[each])}')}" for each in resets)
    return ""
