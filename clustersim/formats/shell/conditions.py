"""The tests of `[ ]` and `[[ ]]`, which are true, false or unknown."""

import operator
from collections.abc import Iterator
from fnmatch import fnmatchcase
from glob import escape

from tree_sitter import Node

from clustersim.formats.shell.expansion import Expander
from clustersim.formats.shell.scope import Scope
from clustersim.formats.shell.syntax import text_of
from clustersim.formats.shell.unknowns import Truth, marks

_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_EQUALITIES = ("=", "==", "!=")


def negated(truth: Truth) -> Truth:
    return truth if isinstance(truth, str) else not truth


def either(*truths: Truth) -> Truth:
    return True in truths or marks(*(truth for truth in truths if isinstance(truth, str))) or False


def both(*truths: Truth) -> Truth:
    return negated(either(*map(negated, truths)))


class Conditions:
    def __init__(self, scope: Scope, expander: Expander) -> None:
        self._scope = scope
        self._expander = expander

    def of_brackets(self, node: Node) -> Truth:
        return self.of_words(self._words(node, has_patterns=node.children[0].type == "[["))

    def of_words(self, words: list[str]) -> Truth:
        """As the command `test` takes them, but with a pattern to the right of an equals sign."""
        alternatives = (_split(each, ("&&", "-a")) for each in _split(words, ("||", "-o")))
        return either(*(both(*map(self._simple, tests)) for tests in alternatives))

    def matches(self, text: str, pattern: str) -> Truth:
        if pattern != "*" and marks(text, pattern):
            return marks(text, pattern)
        return fnmatchcase(text, pattern)

    def _words(self, node: Node, has_patterns: bool) -> list[str]:
        """The grammar gets the precedence of tests wrong, so their trees are flattened."""
        words: list[str] = []
        for leaf in _leaves(node.children[1:-1]):
            if leaf.type == "parenthesized_expression":
                with self._scope.nested():
                    truth = self.of_words(self._words(leaf, has_patterns))
                words.append(self._scope.following(truth) if isinstance(truth, str) else "true" * truth)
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
                if self._scope.is_unset(text):  # as in ${X:-default}
                    self._scope.guesses += 1
                    return False
                return marks(text) if text and text == marks(text) else bool(text)
            case ["-v", name]:
                self._scope.guesses += 1
                return self._scope.read(name) is not None
            case [left, sign, right] if sign in _EQUALITIES:
                truth = negated(self._simple([left])) if right == "" else self.matches(left, right)
                return negated(truth) if sign == "!=" else truth
            case [left, sign, right] if sign in _COMPARISONS:
                one, two = map(self._expander.arithmetic.number, (left, right))
                return marks(f"{one}{two}") or bool(_COMPARISONS[sign](one, two))
        return self._scope.unknown("a test is decided only as the script runs")


def _leaves(nodes: list[Node]) -> Iterator[Node]:
    waiting = nodes[::-1]
    while waiting:
        node = waiting.pop()
        if node.type in ("binary_expression", "unary_expression"):
            waiting += node.children[::-1]
        else:
            yield node


def _split(words: list[str], signs: tuple[str, ...]) -> list[list[str]]:
    groups: list[list[str]] = [[]]
    for word in words:
        if word in signs and groups[-1]:
            groups.append([])
        else:
            groups[-1].append(word)
    return groups
