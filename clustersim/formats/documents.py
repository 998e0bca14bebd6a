"""YAML and JSON as plain data, within the input limits, and with no key given twice.

YAML values are built from the parser's events, so a limit stops the work as soon as it is passed. Only null,
true, false and plain integers are given a type here. The rest stays text for the field that receives it to
read, so YAML 1.1 cannot turn 010 into 8, 1:30 into 90, or a name into a date.
"""

import json
import re
from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

VERSION = 1

_TOO_DEEP = f"is nested past the limit of {limits.YAML_DEPTH} levels"
_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}


def parse_document(text: str, expected: str, is_json: bool = False) -> dict[str, Any]:
    """A file's mapping, which `expected` describes. One with nothing but comments sets nothing."""
    require(text.strip(), "", f"is empty; it must be a {_kind(is_json)}, with {expected}")
    document = parse_json(text) if is_json else parse_yaml(text)
    if document is None and not is_json:
        return {}
    if not isinstance(document, dict):
        raise InputError("", f"must be a {_kind(is_json)}, with {expected}")
    return document


def _kind(is_json: bool) -> str:
    return "JSON object" if is_json else "YAML mapping"


def without_version(document: dict[str, Any]) -> dict[str, Any]:
    """One of our own files, whose format version must be one that we read."""
    version = document.get("version", VERSION)
    require(
        str(version) in (str(VERSION), f"{VERSION}.0"),
        "version",
        f"this clustersim reads version {VERSION}, not {version!r}; upgrade it if the file is newer",
    )
    return {key: value for key, value in document.items() if key != "version"}


def parse_json(text: str) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=distinct_keys)
    except json.JSONDecodeError as failure:
        raise InputError(
            f"line {failure.lineno}", f"is not valid JSON: {_json_cause(text, failure.pos)}"
        ) from None
    except ValueError:
        raise InputError("", "has a number with thousands of digits; shorten it") from None
    except RecursionError:
        raise InputError("", _TOO_DEEP) from None

    level = [document]
    for _ in range(limits.YAML_DEPTH + 1):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
    require(not level, "", _TOO_DEEP)
    return document


def distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. Left alone, the last of two values for a key would silently win."""
    mapping = dict(pairs)
    for key, value in pairs if len(mapping) < len(pairs) else ():
        require(value == mapping[key], key, "is given twice; keep one")
    return mapping


def _json_cause(text: str, position: int) -> str:
    before, rest = text[:position].rstrip(), text[position:].lstrip()
    if rest.startswith(("//", "/*", "#")):
        return "it has a comment; remove it"
    if re.match(r",\s*[]}]", ("," if before.endswith(",") else "") + rest):
        return "it has a comma that nothing follows; remove it"
    if not rest:
        return "it stops before every bracket is closed; is it cut off?"
    found = rest.splitlines()[0][:30]
    return (
        f"cannot read {found!r}; put text in double quotes and commas between items, and close every bracket"
    )


def parse_yaml(text: str) -> Any:
    try:
        return _Builder(yaml.parse(text, _PARSER)).document()
    except yaml.MarkedYAMLError as failure:
        require("nesting depth" not in str(failure.problem), "", _TOO_DEEP)  # libyaml's own limit
        lines = sorted({mark.line + 1 for mark in (failure.context_mark, failure.problem_mark) if mark})
        where = f"line {' to '.join(map(str, lines))}"
        raise InputError(where, f"is not valid YAML: {_yaml_cause(text, lines)}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError("", "has characters that YAML forbids; save it as plain UTF-8 text") from None


def _yaml_cause(text: str, lines: list[int]) -> str:
    """The parser may notice a fault only on the next line."""
    near = "\n".join(text.splitlines()[max(lines[-1] - 2, 0) : lines[-1]])
    if re.search(r"^ *\t", near, re.MULTILINE):
        return "it is indented with a tab; indent with spaces"
    if "\u00a0" in near:
        return "it has a no-break space, as text copied from a web page may; type a plain one"
    return (
        "indent a section's keys alike, put a space after each colon, close every bracket and quote, "
        "and put text that has : [ or * in quotes"
    )


def plain_scalar(text: str) -> object:
    """The value of unquoted text."""
    return int(text) if _INTEGER.fullmatch(text) else _CONSTANTS.get(text.lower(), text)


class _Anchor(NamedTuple):
    value: Any
    nodes: int
    height: int


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, _Anchor] = {}
        self._nodes = 0
        self._deepest = 0

    def document(self) -> Any:
        documents = (
            self._value(next(self._events), ())
            for event in self._events
            if isinstance(event, yaml.DocumentStartEvent)
        )
        first = next(documents, None)
        if any(other is not None for other in documents):
            raise InputError("", "has several YAML documents; keep one, or remove the --- between them")
        return first

    def _value(self, event: Any, path: tuple[str, ...]) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if (anchor := self._anchors.get(str(event.anchor))) is None:
                raise _error(event, path, f"*{event.anchor} follows no complete &{event.anchor}; quote it")
            self._count(event, anchor.nodes, len(path) + anchor.height)
            return anchor.value
        if event.tag is not None:
            raise _error(event, path, "has a YAML tag; remove the word that starts with !")
        nodes_before, deepest_before, self._deepest = self._nodes, self._deepest, 0
        self._count(event, 1, len(path))
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*path, str(index))) for index, item in enumerate(self._children())]
        else:
            value = event.value if event.style else plain_scalar(event.value)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value, self._nodes - nodes_before, self._deepest - len(path)
            )
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _mapping(self, path: tuple[str, ...]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise _error(event, path, "has a key that is not a word; write key: value")
            key = event.value
            if key in mapping:
                raise _error(event, (*path, key), "is given twice; keep one")
            mapping[key] = self._value(next(self._events), (*path, key))
        merges = mapping["<<"] if isinstance(mapping.get("<<"), list) else [mapping.get("<<")]
        if all(isinstance(each, dict) for each in merges):
            del mapping["<<"]
            return dict(ChainMap(mapping, *merges))
        return mapping

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any, nodes: int, depth: int) -> None:
        """An alias counts as all that it stands for."""
        self._nodes += nodes
        self._deepest = max(self._deepest, depth)
        if self._nodes > limits.YAML_NODES:
            raise _error(event, (), f"expands past the limit of {limits.YAML_NODES:,} values")
        if depth > limits.YAML_DEPTH:
            raise _error(event, (), f"is nested past the limit of {limits.YAML_DEPTH} levels")


def _error(event: Any, path: tuple[str, ...], problem: str) -> InputError:
    return InputError(".".join(path), f"{problem} (line {event.start_mark.line + 1})")
