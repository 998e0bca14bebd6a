"""From words as they are written to the text that they stand for."""

import glob
import re
from itertools import pairwise
from typing import Literal

from tree_sitter import Node

from clustersim.formats.shell.arithmetic import Arithmetic
from clustersim.formats.shell.editing import edited
from clustersim.formats.shell.scope import ARGUMENTS, Scope
from clustersim.formats.shell.syntax import field, line_of, parts, text_of
from clustersim.formats.shell.unknowns import marks

_Use = Literal["words", "text", "pattern"]

_BREAK = "\0"  # between words. No shell string can hold it
_QUOTES = "\1"  # keeps an empty word, as "" does
_LITERALS = ("word", "number", "variable_name", "extglob_pattern", "regex", "test_operator")


class Expander:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.arithmetic = Arithmetic(scope, self.text)
        self.follows_lines = True  # not in text that the script made up, whose lines are not the file's

    def words(self, nodes: list[Node]) -> list[str]:
        words = (word for node in nodes for word in self._expand(node, "words").split(_BREAK))
        return [word.replace(_QUOTES, "") for word in words if word]

    def text(self, node: Node) -> str:
        return self._expand(node, "text").replace(_BREAK, " ")

    def pattern(self, node: Node) -> str:
        """For fnmatch: what was in quotes matches only itself."""
        return self._expand(node, "pattern")

    def index(self, name: str, text: str) -> str:
        """A subscript is a key, or else arithmetic."""
        if text.isidentifier() and text not in self._scope.variables.get(name, {}) and self._scope.read(text):
            return str(self.arithmetic.number(text))
        return text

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
                if use == "words" and (text or "@" not in written):
                    return _BREAK.join(_QUOTES + word for word in text.split(_BREAK))
                return glob.escape(text) if use == "pattern" else text
            case "simple_expansion" | "expansion" if not node.has_error:
                text = self._parameter(node)
                return re.sub(r"[ \t\n]+", _BREAK, text) if use == "words" else text
            case "arithmetic_expansion":
                return str(self.arithmetic.value(node))
            case "brace_expression" if ends := re.fullmatch(r"\{(\d{1,9})\.\.(\d{1,9})\}", written):
                first, last = int(ends[1]), int(ends[2])
                self._scope.spend(abs(last - first) * len(written))
                step = 1 if first <= last else -1
                return _BREAK.join(map(str, range(first, last + step, step)))
            case "command_substitution":
                return self._scope.unknown(f"{_shortened(written)} is a command's output")
        if node.type in _LITERALS or not node.is_named:
            return _unescaped(written, ".")
        return self._not_understood(node)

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
            if values is None or inside[1:] or inside[0].type == "subscript" or marks(*values):
                return self._not_understood(node)
            name = "".join(values)
            values = [*array.values()][:1] if (array := self._scope.read(name)) else None
        sign = inside[1].type if inside[1:] else ""
        if sign.removeprefix(":") in ("-", "=", "+", "?"):
            return self._defaulted(name, values, sign, inside[2:])
        is_list = name in ("@", "*") or text_of(inside[0]).endswith(("[@]", "[*]"))
        if values is None:
            return "0" if prefix == "#" and is_list else self._scope.unset(name)
        joint = " " if text_of(inside[0]).endswith(("*", "[*]")) else _BREAK
        if not sign and prefix != "#":
            return joint.join(values)
        if not sign and is_list:
            return str(len(values))
        operands = [self.pattern(each) for each in inside[2:] if each.is_named]
        if marks(*values, *operands):
            return self._scope.following(*values, *operands)
        if not sign:
            return str(len("".join(values)))
        self._scope.spend(sum(len(value) * len("".join(operands)) for value in values))
        results = [edited(value, sign, operands) for value in values]
        if None in results or (is_list and sign == ":"):
            return self._not_understood(node)
        return joint.join(map(str, results))

    def _look_up(self, node: Node) -> tuple[str, list[str] | None]:
        name, index = text_of(node), "0"
        if name in ("@", "*", "#"):
            arguments = self._scope.read(ARGUMENTS) or {}
            self._scope.guesses += 1
            return name, [str(len(arguments))] if name == "#" else [*arguments.values()]
        if name in ("?", "$", "!", "0"):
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
        return name, [self._scope.following(index)] if marks(index) else None

    def _defaulted(self, name: str, values: list[str] | None, sign: str, operand: list[Node]) -> str:
        text = _BREAK.join(values or ())
        is_set = values is not None and not self._scope.is_unset(text) and bool(text or sign[0] != ":")
        if sign[-1] == "?":
            return text if is_set else self._scope.unset(name)
        if is_set != (sign[-1] == "+"):
            return text if is_set else ""
        text = self._joined(operand, "text")
        if sign[-1] == "=":
            self._scope.write(name, {"0": text})
        return text

    def _not_understood(self, node: Node) -> str:
        return self._scope.unknown(f"{_shortened(text_of(node))} is beyond the Bash that clustersim reads")


def _unescaped(text: str, escapable: str = r'[$`"\\]') -> str:
    return re.sub(rf"\\(?:\n|({escapable}))", r"\1", text)


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 50 else f"{text[:47]}..."
