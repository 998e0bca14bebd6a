"""Bash's expansions: quotes, parameters, `$(( ))` and word splitting, on tree-sitter's syntax tree."""

import glob
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Literal

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from clustersim.formats.shell.variables import ARGUMENTS, SCRIPT, Scope, marks
from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

_BASH = Language(tree_sitter_bash.language())
# The grammar stumbles on some valid code in these. Their values are then unknown, which is often harmless.
_OPAQUE = ("command_substitution", "expansion", "heredoc_body")
# A `# comment` in backticks, among continued lines. The grammar misses its closing backtick.
_INLINE_COMMENT = re.compile(r"(?<=\s)`[ ]?#[^`\n]*+`")
# The grammar splits a word such as ${A}_b-$C.log at its last variable, unless that has braces too.
_BARE_VARIABLE = re.compile(r"(?<![$\\])\$([A-Za-z_][A-Za-z0-9_]*|[0-9])")
Number = int | str  # or the mark of an unknown
_Use = Literal["words", "text", "pattern"]
_BITS = 64
_BREAK = "\0"  # between words. No shell string can hold it
_QUOTES = "\1"  # keeps an empty word, as "" does
_LONGEST = 1024  # trimming tries every cut, and a name or a path is far shorter
_LITERALS = ("word", "number", "variable_name", "extglob_pattern", "regex", "test_operator")


def parse(text: str, line: int | None = None) -> Node:
    """Errors name `line` if it is given, as for the text of an `eval`."""
    text = _BARE_VARIABLE.sub(r"${\1}", _INLINE_COMMENT.sub("", text))
    source = f"{text}\n\n".encode(errors="replace")  # the last line may end in a backslash
    too_long = f"is more shell code than the limit of {limits.SCRIPT_BYTES >> 10} KiB"
    require(len(source) <= limits.SCRIPT_BYTES, f"line {line}" if line else "", too_long)
    root = Parser(_BASH).parse(source).root_node
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.is_error or node.is_missing:
            near = f"a missing {node.type}" if node.is_missing else repr(text_of(node).strip()[:40])
            raise InputError(
                f"line {line or line_of(node)}",
                f"cannot be read as Bash, at {near}; close any quote, bracket or block that is left open",
            )
        inside = node.children[-1:] if node.type in _OPAQUE else node.children  # it must still be closed
        waiting += (child for child in reversed(inside) if child.has_error)
    return root


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def parts(node: Node) -> list[Node]:
    """The children that are neither punctuation nor comments."""
    return [child for child in node.named_children if child.type != "comment"]


def field(node: Node, name: str) -> str:
    return text_of(node.child_by_field_name(name))


class Expander:
    def __init__(self, scope: Scope, output_of: Callable[[Node], str | None]) -> None:
        self._scope = scope
        self._output_of = output_of  # a command substitution
        self.follows_lines = True

    def words(self, nodes: list[Node]) -> list[str]:
        words = (word for node in nodes for word in self._expand(node, "words").split(_BREAK))
        return [word.replace(_QUOTES, "") for word in words if word]

    def text(self, node: Node) -> str:
        return self._expand(node, "text").replace(_BREAK, " ")

    def pattern(self, node: Node) -> str:
        """For fnmatch: what was in quotes matches only itself."""
        return self._expand(node, "pattern")

    def here_text(self, redirect: Node) -> str:
        """The text of a here-string or a here-document."""
        if redirect.type == "herestring_redirect":
            return self.text(parts(redirect)[-1])
        start, body = (
            "".join(text_of(each) for each in redirect.children if each.type == kind)
            for kind in ("heredoc_start", "heredoc_body")
        )
        if re.search(r"""['"\\]""", start):
            return body
        # It expands as a string in double quotes does, and the grammar reads those better.
        escaped = re.sub(r'\\.|"', lambda found: {'"': '\\"', '\\"': '\\\\\\"'}.get(found[0], found[0]), body)
        with self.off_script():
            return self.text(parts(parts(parse(f': "{escaped}"', self._scope.line))[0])[-1])

    @contextmanager
    def off_script(self, is_so: bool = True) -> Iterator[None]:
        """Within an `eval` or a sourced file, errors name the script's line that led there."""
        outer, self.follows_lines = self.follows_lines, not is_so
        try:
            yield
        finally:
            self.follows_lines = outer

    def index(self, name: str, text: str) -> str:
        """A subscript is a key, or else arithmetic."""
        array = self._scope.read(name) or {}
        if text.isidentifier() and text not in array and self._scope.read(text):
            return str(self.number(text))
        if array and all(map(str.isdigit, array)) and re.fullmatch(r"[\w ]*([-+*/%][\w ]+)+", text):
            index = self.arithmetic(text)
            return str(index + len(array) if isinstance(index, int) and index < 0 else index)
        return text

    def arithmetic(self, text: str) -> Number:
        if marks(text):
            return self._scope.following(text)
        with suppress(InputError), self.off_script():
            return self.calculate(parts(parse(f"(({text}))"))[0])
        return self._scope.unknown(f"{text[:40]} cannot be computed")

    def move_to(self, node: Node) -> None:
        if self.follows_lines:
            self._scope.line = line_of(node)

    def _expand(self, node: Node, use: _Use) -> str:
        self.move_to(node)
        with self._scope.nested():
            text = self._piece(node, use)
        self._scope.spend(len(text))
        return text

    def _piece(self, node: Node, use: _Use) -> str:
        written = text_of(node).strip() if node.children else text_of(node)
        match node.type:
            case "concatenation" | "command_name":
                return self._joined(node.children, use)
            case "string" | "raw_string" | "ansi_c_string":
                text = self._quoted(node) if node.type == "string" else written.removeprefix("$")[1:-1]
                if node.type == "ansi_c_string":
                    text = text.replace("\\n", "\n").replace("\\t", "\t")
                if use == "words" and (text or "@" not in written):
                    return _BREAK.join(_QUOTES + word for word in text.split(_BREAK))
                return glob.escape(text) if use == "pattern" else text
            case "simple_expansion" | "expansion" if not node.has_error:
                text = self._parameter(node)
                return self._split(text) if use == "words" else text
            case "arithmetic_expansion":
                return str(self.calculate(node))
            case "brace_expression" if ends := re.fullmatch(r"\{(\d{1,9})\.\.(\d{1,9})\}", written):
                first, last = int(ends[1]), int(ends[2])
                self._scope.spend(abs(last - first) * len(written))
                step = 1 if first <= last else -1
                return _BREAK.join(map(str, range(first, last + step, step)))
            case "command_substitution":
                if node.has_error or (output := self._output_of(node)) is None:
                    output = self._scope.unknown(f"{_shortened(written)} is a command's output")
                return self._split(output) if use == "words" else output.rstrip("\n")
        if node.type in _LITERALS or not node.is_named:
            return _unescaped(written, ".")
        return self._not_understood(node)

    def _split(self, text: str) -> str:
        self._scope.split_marks |= {*marks(text)} - self._scope.unset_marks
        return self._scope.separators().sub(_BREAK, text)

    def _joined(self, nodes: list[Node], use: _Use) -> str:
        """The grammar drops some of the spaces in `${X:+--flag value}`."""
        gaps = [" " * (one.end_byte < two.start_byte) for one, two in pairwise(nodes)]
        return "".join(self._expand(node, use) + gap for node, gap in zip(nodes, [*gaps, ""], strict=False))

    def _quoted(self, node: Node) -> str:
        """The grammar leaves line breaks out of a string's parts, so the text between expansions is used."""
        source, text, done = node.text or b"", "", 1
        for child in parts(node):
            if sigil := child.type != "string_content" and re.search(rb"[$`]", child.text or b""):
                start = child.start_byte - node.start_byte + sigil.start()
                text += _unescaped(source[done:start].decode(errors="replace")) + self._expand(child, "text")
                done = child.end_byte - node.start_byte
        return text + _unescaped(source[done:-1].decode(errors="replace"))

    def _parameter(self, node: Node) -> str:
        inside = node.children[1:-1] if node.type == "expansion" else node.children[1:]
        prefix = inside.pop(0).type if len(inside) > 1 and not inside[0].is_named else ""
        if not inside or prefix not in ("", "#", "!"):
            return self._not_understood(node)
        name, values = self._look_up(inside[0])
        if prefix == "!":
            if values is None or marks(*values[:1]):
                return self._not_understood(node)
            if text_of(inside[0]).endswith(("[@]", "[*]")):
                return _BREAK.join(self._scope.read(name) or ())
            name = "".join(values)
            if not name.isidentifier() and not name.isdigit():
                return self._not_understood(node)
            values = [*array.values()][:1] if (array := self._scope.read(name)) else None
        sign = inside[1].type if inside[1:] else ""
        if sign.removeprefix(":") in ("-", "=", "+", "?"):
            return self._defaulted(name, values, sign, inside[2:])
        is_list = name in ("@", "*") or text_of(inside[0]).endswith(("[@]", "[*]"))
        if values is None:
            return "0" if prefix == "#" and is_list else self._scope.unset(name)
        separator = self._scope.text("IFS")[:1] or " "
        joint = separator if text_of(inside[0]).endswith(("*", "[*]")) else _BREAK
        if not sign and prefix != "#":
            return joint.join(values)
        if not sign and is_list:
            return self._count(values)
        operands = [self.pattern(each) for each in inside[2:] if each.is_named]
        if sign == ":" and is_list and re.fullmatch(r"[1-9]\d?", "".join(operands[:1])) and not operands[1:]:
            return joint.join(values[int(operands[0]) - (name in ("@", "*")) :])  # as in "${@:2}"
        if marks(*values, *operands):
            return self._scope.following(*values, *operands)
        if not sign:
            return str(len("".join(values)))
        self._scope.spend(sum(len(value) * len("".join(operands)) for value in values))
        results = [_edited(value, sign, operands) for value in values]
        if None in results or (is_list and sign == ":"):
            return self._not_understood(node)
        return joint.join(map(str, results))

    def _look_up(self, node: Node) -> tuple[str, list[str] | None]:
        name, index = text_of(node), "0"
        if name in ("@", "*", "#"):
            arguments = self._scope.read(ARGUMENTS) or {}
            self._scope.guesses += 1
            return name, [self._count([*arguments.values()])] if name == "#" else [*arguments.values()]
        if name == "0":
            return name, [SCRIPT]
        if name in ("?", "$", "!"):
            return name, [self._scope.unknown(f"${name} is known only as the script runs")]
        if node.type == "subscript":
            name = field(node, "name")
            index = self.index(name, self.text(parts(node)[-1]))
        if (array := self._scope.read(name)) is None:
            return name, None
        if index in ("@", "*"):
            return name, [*array.values()]
        if index in array:
            return name, [array[index]]
        if unknown := marks(index, self._scope.word_lists(array.values())):
            return name, [self._scope.following(unknown)]
        return name, None

    def _count(self, values: list[str]) -> str:
        unknown = self._scope.word_lists(values)
        return self._scope.following(unknown) if unknown else str(len(values))

    def _defaulted(self, name: str, values: list[str] | None, sign: str, operand: list[Node]) -> str:
        text = _BREAK.join(values or ())
        is_set = values is not None and text not in self._scope.unset_marks and bool(text or sign[0] != ":")
        if sign[-1] == "?":
            return text if is_set else self._scope.unset(name)
        if is_set and sign[-1] == "+" and text == marks(text) != "":
            problem, options = f"${name} may be empty", ("", self._joined(operand, "text"))
            return self._scope.unknown(problem, name, text, options)
        if is_set != (sign[-1] == "+"):
            return text if is_set else ""
        text = self._joined(operand, "text")
        if sign[-1] == "=":
            self._scope.write(name, {"0": text})
        return text

    def calculate(self, node: Node) -> Number:
        with self._scope.nested():
            return self._calculated(node)

    def number(self, text: str) -> Number:
        """A numeral, or the value of the variable that the text names."""
        if (name := text.strip()).isidentifier():
            value = self._scope.read(name)
            text = self._scope.unset(name) if value is None else value.get("0", "")
        if marks(text):
            return self._scope.following(text)
        if numeral := re.fullmatch(r"(?:10#0*)?([-+]?[1-9][0-9]{0,17}|0)|", text.strip()):
            return int(numeral[1] or 0)
        if re.fullmatch("[-+]?0([0-7]{1,18}|[xX][0-9a-fA-F]{1,15})", text.strip()):
            return int(text, 16 if "x" in text.lower() else 8)
        return self._scope.unknown(f"{text[:40]!r} is not a whole number")

    def _calculated(self, node: Node) -> Number:
        signs = [child.type for child in node.children if not child.is_named]
        match node.type, signs, parts(node):
            case "parenthesized_expression" | "arithmetic_expansion" | "compound_statement", _, terms:
                return [0, *map(self.calculate, terms)][-1]
            case "ternary_expression", _, [condition, then, otherwise]:
                test = self.calculate(condition)
                return test if isinstance(test, str) else self.calculate(then if test else otherwise)
            case "unary_expression" | "postfix_expression", ["++" | "--" as sign], [name]:
                before = self.calculate(name)
                after = self._assign(name, self._apply(sign[0], before, 1))
                return before if node.type == "postfix_expression" else after
            case "unary_expression", ["-" | "+"], [operand] if operand.type == "binary_expression":
                # The grammar reads -a + b as -(a + b), and a wrong number is worse than none.
                return self._scope.unknown(f"{text_of(node)[:40]} needs brackets around its signed term")
            case "unary_expression", [sign], [operand]:
                return self._apply("==" if sign == "!" else sign, 0, self.calculate(operand))
            case "binary_expression" | "variable_assignment", [sign], [left, right]:
                if sign == "=":
                    return self._assign(left, self.calculate(right))
                if sign in _OPERATORS:
                    return self._apply(sign, self.calculate(left), self.calculate(right))
                if sign.endswith("="):
                    value = self._apply(sign[:-1], self.calculate(left), self.calculate(right))
                    return self._assign(left, value)
        return self.number(self.text(node))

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

    def _not_understood(self, node: Node) -> str:
        return self._scope.unknown(f"{_shortened(text_of(node))} is beyond the Bash that clustersim reads")


def _unescaped(text: str, escapable: str = r'[$`"\\]') -> str:
    return re.sub(rf"\\(?:\n|({escapable}))", r"\1", text)


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 50 else f"{text[:47]}..."


def _edited(text: str, sign: str, operands: list[str]) -> str | None:
    """As in `${SIZE%B}` and `${NAME//-/_}`. None for a form that is not followed."""
    if any(re.search(r"""[$"'`]""", operand) for operand in operands):  # the grammar leaves these unparsed
        return None
    cuts = range(len(text) + 1)
    match sign, operands:
        case "^^" | ",,", []:
            return text.upper() if sign == "^^" else text.lower()
        case "#" | "##", [pattern] if len(text) <= _LONGEST:
            found = [cut for cut in cuts if fnmatchcase(text[:cut], pattern)] or [0]
            return text[found[0 if sign == "#" else -1] :]
        case "%" | "%%", [pattern] if len(text) <= _LONGEST:
            found = [cut for cut in cuts if fnmatchcase(text[cut:], pattern)] or [len(text)]
            return text[: found[-1 if sign == "%" else 0]]
        case "/" | "//", [old, *new] if not re.search(r"[*?\[]", old):
            return text.replace(old, "".join(new), 1 if sign == "/" else -1)
        case ":", [start, *length] if all(re.fullmatch(r"[0-9]{1,9}", each) for each in operands):
            return text[int(start) :][: int(length[0]) if length else None]
    return None


def _quotient(left: int, right: int) -> int:
    """Rounded towards zero, as in C."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": _quotient},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, ">>": operator.rshift},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    "%": lambda left, right: left - right * _quotient(left, right),
    "**": lambda left, right: left ** min(right, _BITS),
    "<<": lambda left, right: left << min(right, _BITS),
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
}
