"""Tests, branches and jumps. An unknown test takes both branches, and where they differ is unknown."""

import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape

from tree_sitter import Node

from clustersim.formats.shell.expansion import Expander, text_of
from clustersim.formats.shell.variables import Scope, Truth, Variables, marks

_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_EQUALITIES = ("=", "==", "!=")
_TWO_BASES = re.compile("0+[1-9][0-9]+")  # decimal in [ ], and octal in [[ ]]
Way = Callable[[], Truth]


def negated(truth: Truth) -> Truth:
    return truth if isinstance(truth, str) else not truth


def either(*truths: Truth) -> Truth:
    return True in truths or marks(*(truth for truth in truths if isinstance(truth, str))) or False


def both(*truths: Truth) -> Truth:
    return negated(either(*map(negated, truths)))


@dataclass
class Conditions:
    _scope: Scope
    _expander: Expander
    _is_readable: Callable[[str], bool]

    def of_brackets(self, node: Node) -> Truth:
        return self.of_words(self._words(node, has_patterns=node.children[0].type == "[["))

    def of_words(self, words: list[str]) -> Truth:
        """As the command `test` takes them, but with a pattern to the right of an equals sign."""
        alternatives = (_split(each, ("&&", "-a")) for each in _split(words, ("||", "-o")))
        return either(*(both(*map(self._simple, tests)) for tests in alternatives))

    def matches(self, text: str, pattern: str) -> Truth:
        if re.search(r"[@+?!*]\(", pattern):
            return self._scope.unknown("an extended pattern is beyond the Bash that clustersim reads")
        return (pattern != "*" and marks(text, pattern)) or fnmatchcase(text, pattern)

    def _words(self, node: Node, has_patterns: bool) -> list[str]:
        """The grammar gets the precedence of tests wrong, so their trees are flattened."""
        words: list[str] = []
        waiting = node.children[-2:0:-1]
        while waiting:
            leaf = waiting.pop()
            if leaf.type in ("binary_expression", "unary_expression"):
                waiting += leaf.children[::-1]
            elif leaf.type == "parenthesized_expression":
                with self._scope.nested():
                    truth = self.of_words(self._words(leaf, has_patterns))
                words.append(self._scope.following(truth) if isinstance(truth, str) else "true" * truth)
            elif leaf.type == "regex" and words[-1:] == ["=~"]:
                self._scope.split_marks.add(mark := self._scope.unknown("a match with =~ is not followed"))
                self._scope.variables["BASH_REMATCH"] = {"0": mark}
                words.append("")
            elif not leaf.is_named:
                words.append(text_of(leaf))
            elif words and words[-1] in _EQUALITIES:
                expander = self._expander
                words.append(expander.pattern(leaf) if has_patterns else escape(expander.text(leaf)))
            else:
                words.append(self._expander.text(leaf))
        return words

    def _simple(self, words: list[str]) -> Truth:
        match words:
            case ["!", first, *rest] if first != "!":
                return negated(self._simple([first, *rest]))
            case ["-z", text]:
                return negated(self._simple([text]))
            case ["-n", text] | [text]:
                if text in self._scope.unset_marks:  # as in ${X:-default}
                    self._scope.guesses += 1
                    return False
                return marks(text) if text and text == marks(text) else bool(text)
            case ["-e" | "-f" | "-r", file] if self._is_readable(file):  # the check before a `source`
                return True
            case ["-e" | "-f" | "-r", file] if file in self._scope.unset_marks:
                return self._simple([file])
            case ["-v", name]:
                self._scope.guesses += 1
                return (
                    self._simple([self._scope.text(name)])
                    if marks(self._scope.text(name))
                    else bool(self._scope.read(name))
                )
            case [left, sign, right] if sign in _EQUALITIES:
                truth = negated(self._simple([left])) if right == "" else self.matches(left, right)
                return negated(truth) if sign == "!=" else truth
            case [left, sign, right] if sign in _COMPARISONS and not any(map(_TWO_BASES.fullmatch, words)):
                one, two = map(self._expander.number, (left, right))
                return marks(f"{one}{two}") or bool(_COMPARISONS[sign](one, two))
        return self._scope.unknown("a test is decided only as the script runs")


def _split(words: list[str], signs: tuple[str, ...]) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for word in words:
        if word in signs and groups[-1]:
            groups.append([])
        else:
            groups[-1].append(word)
    return groups


@dataclass
class Jump(Exception):
    kind: str  # exit, return, break or continue
    line: int
    status: Truth
    then: "Jump | None" = None  # in the next loop out, as for `break 2`


class Branching:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._possible_jumps: list[tuple[str, str, Variables]] = []  # kind, condition, and variables then

    def choose(self, test: Way, then: Way, otherwise: Way) -> Truth:
        guesses = self._scope.guesses
        truth = test()
        if isinstance(truth, str):
            return self._follow_both(truth, then, otherwise)
        taken, other = (then, otherwise) if truth else (otherwise, then)
        is_guess = self._scope.guesses > guesses
        try:
            return taken()
        except Jump as jump:
            if jump.kind != "exit" or not is_guess:
                raise
        return other()  # the exit was a usage check, which a real launch passes

    @contextmanager
    def catching(self, kind: str) -> Iterator[list[Truth]]:
        """Catches jumps of one kind. The list gets the status of each jump, certain or only possible."""
        earlier = len(self._possible_jumps)
        statuses: list[Truth] = []
        try:
            yield statuses
        except Jump as jump:
            if jump.kind != kind:
                raise
            if jump.then:
                raise jump.then from None
            statuses.append(jump.status)
        jumps, self._possible_jumps[earlier:] = self._possible_jumps[earlier:], []
        for jumped, condition, variables in jumps:
            if jumped == kind:
                self._scope.merge(variables, condition)
                statuses.append(condition)
            else:
                self._possible_jumps.append((jumped, condition, variables))

    def condition_of_break(self) -> str:
        """The marks that decide whether a loop has been left already."""
        return marks(*(condition for kind, condition, _ in self._possible_jumps if kind == "break"))

    def _follow_both(self, condition: str, *ways: Way) -> Truth:
        before = self._scope.variables
        ends, statuses, jumps = [], [], []
        for way in ways:
            self._scope.variables = dict(before)
            try:
                statuses.append(way())
                ends.append(self._scope.variables)
            except Jump as jump:
                jumps.append(jump)
                if jump.kind != "exit":  # after which no variable matters
                    self._possible_jumps.append((jump.kind, condition, self._scope.variables))
        if not ends:
            raise next((jump for jump in jumps if jump.kind != "exit"), jumps[0])
        self._scope.variables = ends[0]
        if ends[1:]:
            self._scope.merge(ends[1], condition)
        return statuses[0] if len(set(statuses)) == 1 else marks(condition, *map(str, statuses))
