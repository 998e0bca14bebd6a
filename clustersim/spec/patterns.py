"""Megatron's two repeat notations, expanded without evaluating anything."""

import ast
import re
from collections.abc import Sequence
from itertools import groupby

from clustersim.spec import limits
from clustersim.spec.errors import InputError, require

_LONGEST = 4 * limits.LAYERS
_LAYER_PATTERN = re.compile(rf"[\d\s\[\](),+*]{{1,{2 * _LONGEST}}}")
_LAYOUT_TERM = re.compile(r"(?:\(([EtmL|]*)\)|([EtmL|]))(?:\*(\d{1,9}))?")


def expand_layout(layout: str) -> list[str]:
    """The letters of each stage of a layout such as `Et*3|(tt|)*29,m|L`."""
    text = "".join(layout.replace(",", "").split())
    require(len(text) <= 2 * _LONGEST, "pipeline.layout", f"is past the limit of {2 * _LONGEST} characters")
    expanded, position = "", 0
    while position < len(text):
        term = _LAYOUT_TERM.match(text, position)
        if term is None:
            raise InputError(
                "pipeline.layout",
                f"cannot read {text[position:][:20]!r}; use E, t, m, L, | and repeats, as in Et*3|(tt|)*2tL",
            )
        letters, times = term[1] or term[2] or "", int(term[3] or 1)
        require(
            len(expanded) + len(letters) * times <= _LONGEST,
            "pipeline.layout",
            f"expands past the limit of {_LONGEST} letters",
        )
        expanded += letters * times
        position = term.end()
    return expanded.split("|")


def spell_layout(sizes: Sequence[int], mtp_layers: int) -> str:
    """The layout of two or more stages with these numbers of layers."""
    runs = [("t" * size + "|", len(list(run))) for size, run in groupby(sizes[1:-1])]
    inner = "".join(stage if count == 1 else f"({stage})*{count}" for stage, count in runs)
    return f"E{'t' * sizes[0]}|{inner}{'t' * sizes[-1]}{'m' * mtp_layers}L"


def expand_layer_pattern(pattern: str, layers: int, key: str) -> tuple[bool, ...] | int:
    """A frequency, or one flag per layer from a list expression such as `([0]*3+[1]*58)`."""
    too_long = f"expands past the limit of {_LONGEST} layers; try [0]*1+[1]*{layers - 1}"

    def value(node: ast.expr) -> list[int] | int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.List(items) if all(value(item) in (0, 1) for item in items):
                return [int(value(item) == 1) for item in items]
            case ast.BinOp(left, operator, right):
                match value(left), operator, value(right):
                    case list(head), ast.Add(), list(tail):
                        require(len(head) + len(tail) <= _LONGEST, key, too_long)
                        return head + tail
                    case (list(run), ast.Mult(), int(times)) | (int(times), ast.Mult(), list(run)):
                        require(max(len(run), 1) * times <= _LONGEST, key, too_long)
                        return run * times
        raise ValueError

    try:
        flags = (
            value(ast.parse(pattern.strip(), mode="eval").body) if _LAYER_PATTERN.fullmatch(pattern) else 0
        )
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        flags = 0
    require(
        flags,
        key,
        f"cannot read {pattern[:40]!r}; give a frequency, such as 2, or a 0 or 1 for each of the "
        f"{layers} layers, such as [0]*1+[1]*{layers - 1}",
    )
    if isinstance(flags, int):
        return flags
    require(
        len(flags) == layers,
        key,
        f"lists {len(flags)} layers, but the model has {layers}; try [0]*1+[1]*{layers - 1}",
    )
    return tuple(map(bool, flags))
