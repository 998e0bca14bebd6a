"""A command line split into words, sorted into flags, and turned into a draft of the workload's settings."""

import math
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from clustersim.formats.megatron.flags import (
    DEFAULTS,
    MODELLED,
    RENAMED,
    REPLACED,
    Arity,
    Choice,
    Switch,
    Value,
    other_flags,
)
from clustersim.formats.settings import Settings
from clustersim.spec import limits
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import whole_number

_PIECE = r"""'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)"|\\(?P<escaped>\S)"""
_TOKEN = re.compile(
    rf"""(?P<gap>(?:\s++|\\(?!\S)|\#[^\r\n]*+)++)|(?P<word>(?:[^\s'"\\]++|{_PIECE}|\\[ ](?=[^\s#-]))++)|.""",
    re.DOTALL,
)
_QUOTED = re.compile(rf"{_PIECE}|\\(?P<space>[ ])", re.DOTALL)
# Low enough for --bf61 and --tensor-parallel-size, and high enough to let most forks' flags through.
_MISSPELLING_SIMILARITY = 0.83
# One hyphen, or the dash that a word processor makes of two.
_BROKEN_FLAG = re.compile(r"(?:-|-?[\u2010-\u2015\u2212]+-?)[a-zA-Z]")


class Word(NamedTuple):
    text: str
    line: int


def split_words(text: str) -> Iterator[Word]:
    """As a shell would, with nothing expanded. shlex would take the # of run#3 for a comment."""
    line = 1
    for count, token in enumerate(_TOKEN.finditer(text)):
        if count > 2 * limits.ARGUMENT_WORDS:  # a gap follows each word
            raise InputError("", f"has more than the limit of {limits.ARGUMENT_WORDS:,} words")
        if token["word"]:
            yield Word(_QUOTED.sub(_unquoted, token["word"]), line)
        elif not token["gap"]:
            raise InputError(f"line {line}", f"has a {token[0]} that is never closed; close it")
        line += token[0].count("\n")


def _unquoted(piece: re.Match[str]) -> str:
    if piece["double"] is not None:
        return re.sub(r'\\(?:\r?\n|([$`"\\]))', r"\1", piece["double"])
    return piece["single"] or piece["escaped"] or piece["space"] or ""


class Arguments(NamedTuple):
    modelled: dict[str, tuple[str, ...]]
    warnings: list[str]


def parse_arguments(text: str) -> Arguments:
    modelled: dict[str, tuple[str, ...]] = {}
    warnings: dict[str, str] = {}
    unknown: set[str] = set()
    for written, words in _flags_with_words(text):
        flag = RENAMED.get(written, written)
        if flag in MODELLED:
            _refuse_variables(written, words)
            values = _values(written, MODELLED[flag].arity, words)
            if modelled.get(flag, values) != values:
                warnings[flag] = f"{flag} is repeated; the last value, {' '.join(values)}, is used"
            modelled[flag] = values
        elif flag in REPLACED:
            _values(flag, "none", words)
            modelled = {new: (value,) for new, value in REPLACED[flag].items()} | modelled
        elif other := other_flags().get(flag):
            values = _values(flag, other.arity, words)
            if other.matters and not _is_neutral(values, other.neutral_value):
                warnings[flag] = f"{flag} is not modelled ({other.reason})"
        elif flag not in unknown:
            unknown.add(flag)
            require(
                len(unknown) <= limits.UNKNOWN_FLAGS, "", f"has over {limits.UNKNOWN_FLAGS} unknown flags"
            )
            _refuse_misspelling(flag)
            warnings[flag] = f"{flag} is not modelled (not a flag of Megatron-LM; perhaps a fork's)"
    return Arguments(modelled, list(warnings.values()))


def _flags_with_words(text: str) -> Iterator[tuple[str, list[Word]]]:
    flag = ""
    words: list[Word] = []
    for word in split_words(text):
        if word.text.startswith("--"):
            if flag:
                yield flag, words
            flag, equals, value = word.text.partition("=")
            words = [Word(value, word.line)] if equals else []
        elif _BROKEN_FLAG.match(word.text):
            raise InputError(f"line {word.line}", f"{word.text[:60]!r} must start with two plain hyphens, --")
        elif flag:
            words.append(word)
        else:
            raise _stray(word, "keep only the flags, without the launcher or the script's name")
    require(flag, "", "has no arguments; paste Megatron's flags, such as --num-layers 32")
    yield flag, words


def _values(flag: str, arity: Arity, words: list[Word]) -> tuple[str, ...]:
    if arity == "none" and words:
        raise _stray(words[0], f"{flag} takes no value, so give the flag alone or leave it out")
    if arity == "one" and len(words) > 1:
        raise _stray(words[1], f"{flag} takes one value, so put it in quotes if it has spaces")
    require(arity != "one" or words, flag, "needs a value after it")
    return tuple(word.text for word in words)


def _stray(word: Word, remedy: str) -> InputError:
    if "$" in word.text:
        remedy = "shell variables are not expanded, so write out what it stands for"
    return InputError(f"line {word.line}", f"{word.text[:60]!r} belongs to no flag; {remedy}")


def _refuse_variables(flag: str, words: list[Word]) -> None:
    for word in words:
        if "$" in word.text or "`" in word.text:
            raise InputError(flag, f"{word.text[:60]} on line {word.line} is not expanded; write its value")


def _refuse_misspelling(flag: str) -> None:
    known = [*MODELLED, *RENAMED, *REPLACED, *other_flags()]
    if close := get_close_matches(flag.lower().replace("_", "-"), known, 1, _MISSPELLING_SIMILARITY):
        raise InputError(flag, f"unknown flag; did you mean {close[0]}? If it is a fork's own, remove it")


def _is_neutral(values: tuple[str, ...], neutral: str) -> bool:
    return bool(neutral) and [value.removesuffix(".0") for value in values] == [neutral]


class Draft:
    """Settings by dotted key. Reads see the overrides, so that derived settings follow them."""

    def __init__(self, arguments: Arguments, overrides: Settings) -> None:
        self.flags = arguments.modelled
        self.warnings = arguments.warnings
        self.overrides = overrides
        self.settings: Settings = dict(DEFAULTS)
        for flag, row in MODELLED.items():
            match row if flag in self.flags else None:
                case Value(key=key, arity=arity):
                    self.settings[key] = self.flags[flag] if arity == "many" else self.flags[flag][0]
                case Switch(key=key, sets=value):
                    self.settings[key] = value
                case Choice() as choice:
                    self.settings[choice.key] = self._chosen(choice)

    def get(self, key: str, default: object = None) -> Any:
        return self.overrides.get(key, self.settings.get(key, default))

    def whole(self, key: str, default: int = 0) -> int:
        value = self.get(key)
        try:
            return default if value is None else whole_number(value)
        except ValueError as failure:
            raise InputError(key, str(failure)) from None

    def numbers(self, flag: str) -> list[float]:
        try:
            numbers = [float(word) for word in self.flags.get(flag, ())]
        except ValueError:
            numbers = [math.nan]
        require(all(map(math.isfinite, numbers)), flag, "must be a number, such as 1.0")
        return numbers

    def words(self, flag: str, choices: Collection[str]) -> list[str]:
        """The flag's values, each spelt as in `choices`."""
        spellings = {choice.lower(): choice for choice in choices}
        for word in self.flags.get(flag, ()):
            if word.lower() not in spellings:
                raise InputError(flag, f"cannot be {word[:60]!r}; {did_you_mean(word, choices)}")
        return [spellings[word.lower()] for word in self.flags.get(flag, ())]

    def flags_setting(self, key: str) -> list[str]:
        return [flag for flag in self.flags if MODELLED[flag].key == key]

    def no_effect(self, needs: str, *flags: str) -> None:
        """Warn about those of `flags` that were given."""
        if given := [flag for flag in flags if flag in self.flags]:
            verb = "has" if len(given) == 1 else "have"
            self.warnings.append(f"{', '.join(given)} {verb} no effect without {needs}")

    def drop(self, needs: str, *flags: str) -> None:
        """Unset the keys of flags that do nothing in this job."""
        self.no_effect(needs, *flags)
        for flag in flags:
            self.settings.pop(MODELLED[flag].key, None)

    def not_modelled(self, what: str, instead: str) -> None:
        self.warnings.append(f"{what} is not modelled; {instead}")

    def _chosen(self, row: Choice) -> object:
        words = self.words(row.flag, [*row.words, *row.stand_ins])
        require(words, row.flag, "needs a value after it")
        word = row.stand_ins.get(words[0], words[0])
        if len(set(words)) > 1:
            self.not_modelled(f"{row.flag} with a value per layer", f"every layer uses {word}")
        elif word != words[0]:
            self.not_modelled(f"{row.flag} {words[0]}", f"it is simulated as {word}")
        return row.words[word]
