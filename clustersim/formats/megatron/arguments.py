"""A command line split into words, sorted into flags, and turned into a draft of the workload's settings."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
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
    first_release,
    other_flags,
)
from clustersim.formats.megatron.releases import NEW_DEFAULTS, release_of, version_of
from clustersim.formats.settings import Settings
from clustersim.spec import limits
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import whole_number
from clustersim.spec.training import Framework

_PIECE = r"""'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)"|\\(?P<escaped>\S)"""
_TOKEN = re.compile(
    rf"""(?P<gap>(?:\s++|\\(?!\S)|\#[^\r\n]*+)++)|(?P<word>(?:[^\s'"\\]++|{_PIECE}|\\[ ](?=[^\s#-]))++)|.""",
    re.DOTALL,
)
_QUOTED = re.compile(rf"{_PIECE}|\\(?P<space>[ ])", re.DOTALL)
# Low enough for --bf61 and --tensor-parallel-size, and high enough to let most forks' flags through.
_MISSPELLING_SIMILARITY = 0.83
_MISSPELT_WORD_SIMILARITY = 0.87  # alltoal and flsh, but not adamax or deepepv2
# Words by which a fork's flag shows that it changes the model or its number format, and words that clear it.
_OF_THE_MODEL = re.compile(
    r"mamba|\bssm|delta-?net|linear-att|fp[46]|nf4|int[48]|quantiz|\blora\b|glu\b|elu\b|window|parallel-attn"
    r"|(kv|key-value|attention)-heads?\b|(hidden|intermediate)-size|num-(\w+-)*(layers|experts)"
    r"|^-*(use-|enable-)?(fp8|bf16|fp16|b?float16|precision|params-dtype)$"
)
_OF_THE_IMPLEMENTATION = re.compile(
    r"\b(fus|recomput|checkpoint|offload|log|loss|stage|zero|comm|profil|cp\b)"
)
_FP8_OPTIONS = ("--disable-fp8-wgrad", "--no-fp8-wgrad", "--fp8-output-proj")
_GPT_SPEC = re.compile(r"local|\S*gpt_layer_specs .*")
_HYBRID_SPEC = re.compile(r"\S*_layer_specs (mamba|hybrid)_stack_spec")
HOLDS_FLAGS = re.compile("ARGS|OPTS|OPTIONS|FLAGS|EXTRA", re.IGNORECASE)  # in the name of a variable
READING_KEYS = ("framework.version", "framework.ignore_unknown")
GO_ON = "--set framework.ignore_unknown=true"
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


@dataclass
class Arguments:
    modelled: dict[str, tuple[str, ...]] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)  # by flag
    refusals: list[InputError] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    newest: str = ""  # the flag that came with the latest release


def parse_arguments(text: str) -> Arguments:
    parsed = Arguments()
    for written, words in _flags_with_words(text):
        flag = RENAMED.get(written, written)
        parsed.newest = max(parsed.newest, flag, key=first_release)
        for word in words[flag in other_flags() :]:
            if flag not in MODELLED and word.text.startswith("$") and HOLDS_FLAGS.search(word.text):
                raise _stray(word, "")
        if flag in MODELLED:
            _refuse_variables(written, words)
            values = _values(written, MODELLED[flag].arity, words)
            if parsed.modelled.get(flag, values) != values:
                parsed.warnings[flag] = f"{flag} is repeated; the last value, {' '.join(values)}, is used"
            parsed.modelled[flag] = values
        elif flag in REPLACED:
            _values(flag, "none", words)
            parsed.modelled = {new: (value,) for new, value in REPLACED[flag].items()} | parsed.modelled
        elif other := other_flags().get(flag):
            value = " ".join(_values(flag, other.arity, words))
            if not other.matters or (value and value.removesuffix(".0") == other.neutral_value):
                continue
            if flag == "--spec" and _HYBRID_SPEC.fullmatch(value):
                parsed.modelled["--is-hybrid-model"] = ()
            elif other.is_refused and not (flag == "--spec" and _GPT_SPEC.fullmatch(value)):
                problem = (
                    f"is not modelled ({other.reason}), and an answer without it would be for another job"
                )
                parsed.refusals.append(InputError(flag, problem))
            else:
                parsed.warnings[flag] = f"{flag} is not modelled ({other.reason})"
        elif flag not in parsed.unknown:
            parsed.unknown.append(flag)
            too_many = f"has over {limits.UNKNOWN_FLAGS} unknown flags"
            require(len(parsed.unknown) <= limits.UNKNOWN_FLAGS, "", too_many)
    return parsed


def may_change_the_model(flag: str) -> bool:
    """A guess from the name of a fork's flag."""
    return bool(_OF_THE_MODEL.search(flag)) and not _OF_THE_IMPLEMENTATION.search(flag)


def _doubt_about(flag: str) -> str:
    """Why an unknown flag cannot safely be left out, if it cannot."""
    plain = flag[:100].lower().replace("_", "-")
    known = [*MODELLED, *RENAMED, *REPLACED, *other_flags()]
    for close in get_close_matches(plain, known, 1, _MISSPELLING_SIMILARITY):
        if close not in other_flags() or other_flags()[close].is_refused:
            return f"did you mean {close}?"
    return "may change the model or its number format" * may_change_the_model(plain)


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


def reading_settings(overrides: Settings) -> Framework:
    """The overrides that decide how flags are read, checked before the rest."""
    try:
        return Framework.from_dict(
            {key.partition(".")[2]: overrides[key] for key in READING_KEYS if key in overrides}
        )
    except InputError as error:
        raise InputError(f"framework.{error.key}", error.problem) from None


class Draft:
    """Settings by dotted key. Reads see the overrides, so that derived settings follow them."""

    def __init__(self, arguments: Arguments, overrides: Settings) -> None:
        self.flags = dict(arguments.modelled)
        self.warnings = [*arguments.warnings.values()]
        self.refusals = [*arguments.refusals]
        self.overrides = overrides
        if "--fp8-format" not in self.flags and "precision.fp8" not in overrides:
            self._excuse_fp8_options()
        framework = reading_settings(overrides)
        self.release = max(release_of(framework.version or "0"), first_release(arguments.newest))
        self._leave_out(arguments.unknown, framework.ignore_unknown)
        self._add_new_defaults(arguments.newest)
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

    def words(self, flag: str, choices: Collection[str], *, is_open: bool = False) -> list[str]:
        """The flag's values, each spelt as in `choices`. An open choice also takes the words of forks."""
        spellings = {choice.lower(): choice for choice in choices}
        for word in self.flags.get(flag, ()):
            is_misspelt = get_close_matches(word[:100].lower(), spellings, 1, _MISSPELT_WORD_SIMILARITY)
            if word.lower() not in spellings and (is_misspelt or not is_open):
                raise InputError(flag, f"cannot be {word[:60]!r}; {did_you_mean(word, choices)}")
        return [spellings.get(word.lower(), word[:60]) for word in self.flags.get(flag, ())]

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

    def _excuse_fp8_options(self) -> None:
        """A job without FP8 is the same job, whichever of FP8's options it has that are not modelled."""
        inert = [each.key for each in self.refusals if each.key in _FP8_OPTIONS]
        self.refusals = [each for each in self.refusals if each.key not in inert]
        if self.flags.get("--fp8-recipe") == ("custom",):
            del self.flags["--fp8-recipe"]
            inert.append("--fp8-recipe")
        self.warnings += [f"{flag} has no effect without --fp8-format" for flag in inert]

    def _leave_out(self, unknown: list[str], is_asked_for: bool) -> None:
        doubts = {flag: "" if is_asked_for else _doubt_about(flag) for flag in unknown}
        if any(doubts.values()):
            named = ", ".join(f"{flag} ({doubt})" if doubt else flag for flag, doubt in doubts.items())
            problem = f"unknown to Megatron-LM: {named}; correct them, or go on without them with {GO_ON}"
            self.refusals.append(InputError("", problem))
        elif unknown:
            verb, noun = ("is", "a flag") if len(unknown) == 1 else ("are", "flags")
            cause = "left out by framework.ignore_unknown" if is_asked_for else "perhaps a fork's"
            self.warnings.append(
                f"{', '.join(unknown)} {verb} not modelled (not {noun} of Megatron-LM; {cause})"
            )

    def _add_new_defaults(self, newest: str) -> None:
        added = []
        for since, feature, default in NEW_DEFAULTS:
            flag, *values = default.split()
            key = MODELLED[flag].key
            is_given = flag in self.flags or key in self.overrides or f"--no{flag[1:]}" in self.flags
            if self.release >= since and self.flags.get(feature, ("0",)) != ("0",) and not is_given:
                self.flags[flag] = tuple(values)
                added.append(default)
        if added:
            why = f", the first with {newest}" * (self.release == first_release(newest))
            release = f"Megatron-LM {version_of(self.release)}{why}"
            self.warnings.append(f"read with the defaults of {release}: {' '.join(added)}")

    def _chosen(self, row: Choice) -> object:
        words = self.words(row.flag, [*row.words, *row.stand_ins], is_open=bool(row.otherwise))
        require(words, row.flag, "needs a value after it")
        word = words[0] if words[0] in row.words else row.stand_ins.get(words[0], row.otherwise)
        if len(set(words)) > 1:
            self.not_modelled(f"{row.flag} with a value per layer", f"every layer uses {word}")
        elif word != words[0]:
            self.not_modelled(f"{row.flag} {words[0]}", f"it is simulated as {word}")
        return row.words[word]
