"""A script's syntax tree, from tree-sitter's grammar of Bash."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

_BASH = Language(tree_sitter_bash.language())
# The grammar stumbles on some valid code in these. Their values are then unknown, which is often harmless.
_OPAQUE = ("command_substitution", "expansion", "heredoc_body")
# The way to comment among continued lines. The grammar takes its closing backtick for part of the comment.
_INLINE_COMMENT = re.compile(r"(?<=\s)`[ ]?#[^`\n]*+`")
# The grammar splits a word such as ${A}_b-$C.log at its last variable, unless that has braces too.
_BARE_VARIABLE = re.compile(r"(?<!\$)\$([A-Za-z_][A-Za-z0-9_]*|[0-9])")


def parse(text: str, line: int | None = None) -> Node:
    """`line` takes the blame for text that a script made up, as for `eval`."""
    text = _BARE_VARIABLE.sub(r"${\1}", _INLINE_COMMENT.sub("", text))
    source = f"{text}\n\n".encode(errors="replace")  # the last line may end in a backslash
    require(
        len(source) <= limits.SCRIPT_BYTES,
        f"line {line}" if line else "",
        f"is more shell code than the limit of {limits.SCRIPT_BYTES >> 10} KiB",
    )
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
