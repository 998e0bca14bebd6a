"""A script's variables, and the values in them that only running the script would tell.

An unknown value is one private-use character, its mark. Concatenation, word splitting and `eval` carry it
along like any letter, so it is found wherever the value ends up.
"""

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile

from clustersim.spec import limits
from clustersim.spec.errors import require

_FIRST_MARK, _LAST_MARK = 0xF0000, 0xFFFFD
MARK = re.compile(f"[{chr(_FIRST_MARK)}-{chr(_LAST_MARK)}]")

Truth = bool | str  # or the marks of the unknowns that would decide it
Array = Mapping[str, str]  # by index. As in Bash, a plain variable is an array with the one index 0
Variables = dict[str, Array]
ARGUMENTS = "@"  # $1, $2 and so on are this array
ANY_OTHER = "*"  # is set once code that was not followed may have set any variable
SCRIPT = "./script"  # $0, also within a sourced file
REFERS_TO = "->"  # the one index of a name reference
_NOT_A_SETTING = ("SLURM_", "PET_", "IFS", "PWD", "OPTIND", "BASH_SOURCE", ARGUMENTS, ANY_OTHER)
_CHARACTERS_PER_STEP = 64


def marks(*texts: str) -> str:
    return "".join(dict.fromkeys(MARK.findall("".join(texts))))


@dataclass(frozen=True)
class Unknown:
    line: int
    problem: str
    variable: str  # which the user may supply
    causes: str  # the marks of the unknowns that it follows from
    is_from_unread_code: bool
    options: tuple[str, ...]  # the texts that it may stand for, if there are only a few


def array_of(values: list[str], first: int = 0) -> Array:
    return {str(index): value for index, value in enumerate(values, first)}


def _common_start(one: list[str], two: list[str]) -> list[str]:
    return [first for first, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, two, strict=False))]


class Scope:
    def __init__(self, supplied: Mapping[str, str], ignores_unread_code: bool) -> None:
        self.not_followed: dict[str, int] = {}  # what was not, and its line
        self.assigned: set[str] = set()  # anywhere in the script's text
        self.mentioned: set[str] = set()  # every word of that text
        self._ignores_unread_code = ignores_unread_code
        self._prefers_supplied = False
        self.unknowns: dict[str, Unknown] = {}  # by mark
        self.line = 1
        self.guesses = 0  # how often a test assumed that nothing is passed beyond the supplied variables
        self.used: set[str] = set()  # of the supplied variables
        self._supplied: Variables = {name: {"0": value} for name, value in supplied.items()}
        self.variables: Variables = {
            name: value for name, value in self._supplied.items() if not name.isdigit()
        }
        numbered = {name: value for name, value in supplied.items() if name.isdigit()}
        self.variables[ARGUMENTS] = {name: numbered[name] for name in sorted(numbered, key=int)}
        self.split_marks: set[str] = set()  # of unknowns that may be any number of words
        self.unset_marks: set[str] = set()
        self._steps = self._depth = 0

    def read(self, name: str) -> Array | None:
        if name.isdigit():
            self.used.add(name)
            arguments = self.variables.get(ARGUMENTS, {})
            if unknown := self.word_lists(arguments.values()):
                return {"0": self.following(unknown)}
            return {"0": arguments[name]} if name in arguments else None
        name = self.referent(name)
        if name not in self.variables and ANY_OTHER in self.variables and not name.startswith(_NOT_A_SETTING):
            self._forget(name)
        value = self.variables.get(name)
        if name == ARGUMENTS:
            self.used.update(value or ())
        elif value is self._supplied.get(name):
            self.used.add(name)
        return value

    def referent(self, name: str) -> str:
        """The variable that a name reference stands for, or else the name itself."""
        return self.variables.get(name, {}).get(REFERS_TO, name)

    def word_lists(self, values: Iterable[str]) -> str:
        """The marks among the values that stand for an unknown number of words."""
        return marks(*(value for value in values if value in self.split_marks))

    def text(self, name: str) -> str:
        return (self.read(name) or {}).get("0", "")

    def separators(self) -> re.Pattern[str]:
        """What splits words: the characters of $IFS."""
        characters = self.text("IFS") if self.variables.get("IFS") else " \t\n"
        spaces, others = (re.escape(re.sub(each, "", characters)) for each in (r"\S", r"\s"))
        return re.compile(
            "|".join([f"[{spaces}]+"] * bool(spaces) + [f"[{others}]"] * bool(others)) or "(?!)"
        )

    def write(self, name: str, value: Array, is_list: bool = False) -> None:
        name, text = self.referent(name), " ".join(value.values())
        self.spend(len(text))
        if (marks(text) or self._prefers_supplied) and name in self._supplied:
            value = array_of(self._supplied[name]["0"].split()) if is_list else self._supplied[name]
            self.used |= {name} if is_list else set()
        elif " " not in text and name != ARGUMENTS:
            for mark in marks(text):  # the user may now supply it under this name
                unknown = self.unknowns[mark]
                if not unknown.variable:
                    problem = unknown.problem + ", a list of words" * is_list
                    self.unknowns[mark] = replace(unknown, variable=name, problem=problem)
        self.variables[name] = value

    @contextmanager
    def preferring_supplied(self, is_wanted: bool = True) -> Iterator[None]:
        """A supplied variable replaces what a command or another file gives, even where that is known."""
        outer, self._prefers_supplied = self._prefers_supplied, self._prefers_supplied or is_wanted
        try:
            yield
        finally:
            self._prefers_supplied = outer

    def restore_supplied(self) -> None:
        self.variables |= {name: value for name, value in self._supplied.items() if not name.isdigit()}

    def pass_over(self, problem: str) -> None:
        self.not_followed.setdefault(MARK.sub("?", problem), self.line)

    def lose_track(self, problem: str, *causes: str, keeps_values: bool = False) -> None:
        """Code that cannot be followed may set any variable, so each is unknown until it is next assigned.

        With `keeps_values`, that holds only for those that have no value yet.
        """
        self.pass_over(problem)
        if not self._ignores_unread_code:
            named = [unknown.variable for unknown in self.roots("".join(causes)) if unknown.variable]
            hint = f" (it depends on ${', $'.join(named)}, which --var can give)" if named else ""
            self.variables[ANY_OTHER] = {"0": self.unknown(problem + hint, ANY_OTHER)}
            for name in [name for name in self.variables if not name.startswith(_NOT_A_SETTING)]:
                if not (keeps_values and self.variables[name]):
                    self._forget(name)

    def assign_unknown(self, word: str, problem: str) -> None:
        """A word such as NAME=VALUE is exported or evaluated, and the name is not all known."""
        name = word.partition("=")[0]
        if word in self.unset_marks:  # it is empty unless --var gives it
            self.pass_over(f"{problem}, as {self.unknowns[word].problem}")
        elif "=" in word and re.fullmatch(r"\w+", MARK.sub("", name)):  # as in NCCL_$KEY=1
            self.spend(len(self.mentioned) * len(name))
            for each in fnmatch.filter(sorted(self.mentioned), MARK.sub("?*", name)):
                self.write(each, {"0": self.unknown(f"{problem}, which may set ${each}", each)})
        else:
            self.lose_track(problem, name)

    def _forget(self, name: str) -> None:
        cause = self.unknowns[marks(*self.variables[ANY_OTHER].values())[0]]
        mark = self.unknown(cause.problem, name, line=cause.line)
        self.unknowns[mark] = replace(self.unknowns[mark], is_from_unread_code=True)
        self.write(name, {"0": mark})

    def restore(self, name: str, value: Array | None) -> None:
        self.variables.pop(name, None)
        self.variables |= {} if value is None else {name: value}

    def unknown(
        self, problem: str, variable: str = "", causes: str = "", options: tuple[str, ...] = (), line: int = 0
    ) -> str:
        """The mark of a new unknown. Causes that the user cannot supply are replaced by their own causes."""
        code = _FIRST_MARK + len(self.unknowns)
        require(code <= _LAST_MARK, f"line {self.line}", "makes too many values that cannot be known")
        known = self.unknowns
        causes = marks(*(each if known[each].variable else known[each].causes or each for each in causes))
        known[chr(code)] = Unknown(line or self.line, problem, variable, causes, False, options)
        return chr(code)

    def roots(self, text: str) -> list[Unknown]:
        """What to ask the user for: the earliest causes that can be supplied as variables."""
        roots, waiting, seen = [], list(marks(text)), set()
        while waiting:
            if (mark := waiting.pop()) not in seen:
                seen.add(mark)
                causes = self.unknowns[mark].causes
                if causes and all(self.unknowns[cause].variable for cause in causes):
                    waiting += causes
                else:
                    roots.append(self.unknowns[mark])
        return roots

    def following(self, *texts: str) -> str:
        """The mark of a value that is computed from texts with unknowns in them."""
        return self.unknown("a value is computed from a command's output", causes=marks(*texts))

    def unset(self, name: str) -> str:
        """An unset variable's mark. One that another branch of the script sets may stand for no words."""
        problem = f"${name} is an argument of the script" if name.isdigit() else f"${name} is not set"
        self.unset_marks.add(mark := self.unknown(problem, name, options=("",) * (name in self.assigned)))
        return mark

    def merge(self, other: Variables, condition: str) -> None:
        """Keep what is the same whichever way an unknown condition goes."""
        self.spend(len(other))
        for name in sorted(self.variables.keys() | other.keys()):
            one, two = self.variables.get(name, {}), other.get(name, {})
            if one == two:
                continue
            if unread := [each for each in (one, two) if self._is_forgotten(each)]:
                self.variables[name] = unread[0]
                continue
            if name == ANY_OTHER:
                self.variables[name] = one or two
            elif one.keys() | two.keys() == {"0"}:
                ours, theirs = (re.findall(r"\s+|\S+", each.get("0", "")) for each in (one, two))
                self.write(name, {"0": "".join(self._either(name, condition, ours, theirs, joint=""))})
            else:
                values = self._either(name, condition, [*one.values()], [*two.values()], joint=" ")
                self.write(name, array_of(values, first=int(name == ARGUMENTS)))

    def _is_forgotten(self, value: Array) -> bool:
        unknown = self.unknowns.get(value.get("0", ""))
        return unknown is not None and unknown.is_from_unread_code

    def _either(self, name: str, condition: str, one: list[str], two: list[str], joint: str) -> list[str]:
        start = _common_start(one, two)
        end = _common_start(one[len(start) :][::-1], two[len(start) :][::-1])[::-1]
        options = tuple(joint.join(each[len(start) : len(each) - len(end)]) for each in (one, two))
        problem = f"${name} depends on a condition that only running the script would decide"
        mark = self.unknown(problem, name, condition, options, self.unknowns[condition[0]].line)
        self.split_marks |= {mark} if joint else set()
        is_among_words = not joint and any(len(each) > 1 for each in (one, two))
        return [*start, f" {mark} " if is_among_words else mark, *end]

    def spend(self, characters: int = 0) -> None:
        self._steps += 1 + characters // _CHARACTERS_PER_STEP
        require(
            self._steps <= limits.SCRIPT_STEPS,
            f"line {self.line}",
            f"expands past the limit of {limits.SCRIPT_STEPS:,} steps; shorten its loops and values",
        )

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.spend()
        require(
            self._depth < limits.SCRIPT_DEPTH,
            f"line {self.line}",
            f"is nested past the limit of {limits.SCRIPT_DEPTH} levels; does a function call itself?",
        )
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
