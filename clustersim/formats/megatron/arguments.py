"""Words sorted into flags: those that are modelled, and a warning for each other one that may matter."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from clustersim.formats.megatron.catalogue import other_flags
from clustersim.formats.megatron.mapping import MODELLED, RENAMED, REPLACED, Arity
from clustersim.formats.megatron.words import Word, split_words
from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

# Low enough for --bf61 and --tensor-parallel-size, and high enough to let most forks' flags through.
_MISSPELLING_SIMILARITY = 0.83
# One hyphen, or the dash that a word processor makes of two.
_BROKEN_FLAG = re.compile(r"(?:-|-?[\u2010-\u2015\u2212]+-?)[a-zA-Z]")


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
