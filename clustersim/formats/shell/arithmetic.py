"""The whole-number arithmetic of `$(( ))`."""

import operator
import re
from collections.abc import Callable

from tree_sitter import Node

from clustersim.formats.shell.scope import Scope
from clustersim.formats.shell.syntax import parts, text_of
from clustersim.formats.shell.unknowns import marks

Number = int | str  # or an unknown's mark

_BITS = 64


def _quotient(left: int, right: int) -> int:
    """Rounded towards zero, as in C."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda left, right: left - right * _quotient(left, right),
    "**": lambda left, right: left ** min(right, _BITS),
    "<<": lambda left, right: left << min(right, _BITS),
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
}


class Arithmetic:
    def __init__(self, scope: Scope, expand: Callable[[Node], str]) -> None:
        self._scope = scope
        self._expand = expand

    def value(self, node: Node) -> Number:
        with self._scope.nested():
            return self._value(node)

    def number(self, text: str) -> Number:
        """A numeral, or the value of the variable that the text names."""
        if (name := text.strip()).isidentifier():
            value = self._scope.read(name)
            text = self._scope.unset(name) if value is None else value.get("0", "")
        if marks(text):
            return self._scope.following(text)
        if numeral := re.fullmatch(r"([-+]?0[0-7]{1,18})|(?:10#0*)?([-+]?[1-9][0-9]{0,17}|0)|", text.strip()):
            return int(numeral[1], 8) if numeral[1] else int(numeral[2] or 0)
        return self._scope.unknown(f"{text[:40]!r} is not a whole number")

    def _value(self, node: Node) -> Number:
        signs = [child.type for child in node.children if not child.is_named]
        match node.type, signs, parts(node):
            case "parenthesized_expression" | "arithmetic_expansion" | "compound_statement", _, [*all_, last]:
                for each in all_:
                    self.value(each)
                return self.value(last)
            case "ternary_expression", _, [condition, then, otherwise]:
                test = self.value(condition)
                return test if isinstance(test, str) else self.value(then if test else otherwise)
            case "unary_expression" | "postfix_expression", ["++" | "--" as sign], [name]:
                before = self.value(name)
                after = self._assign(name, self._apply(sign[0], before, 1))
                return before if node.type == "postfix_expression" else after
            case "unary_expression", ["-" | "+"], [operand] if operand.type == "binary_expression":
                # The grammar reads -a + b as -(a + b), and a wrong number is worse than none.
                return self._scope.unknown(f"{text_of(node)[:40]} needs brackets around its signed term")
            case "unary_expression", [sign], [operand]:
                return self._apply("==" if sign == "!" else sign, 0, self.value(operand))
            case "binary_expression" | "variable_assignment", [sign], [left, right]:
                if sign == "=":
                    return self._assign(left, self.value(right))
                if sign in _OPERATORS:
                    return self._apply(sign, self.value(left), self.value(right))
                return self._assign(left, self._apply(sign[:-1], self.value(left), self.value(right)))
        return self.number(self._expand(node))

    def _apply(self, sign: str, left: Number, right: Number) -> Number:
        if isinstance(left, str) or isinstance(right, str):
            return self._scope.following(f"{left}{right}")
        try:
            if abs(result := int(_OPERATORS[sign](left, right))).bit_length() < _BITS:
                return result
        except (KeyError, ValueError, ZeroDivisionError):
            pass
        return self._scope.unknown(f"{left} {sign} {right} cannot be computed")

    def _assign(self, name: Node, value: Number) -> Number:
        self._scope.write(text_of(name), {"0": str(value)})
        return value
