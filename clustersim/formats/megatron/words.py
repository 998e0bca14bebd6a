"""Text split into words as a shell would split it, with nothing expanded or run.

shlex would not do: it takes the # of run#3 for a comment, and so would drop the flags after it.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from clustersim.spec import limits
from clustersim.spec.errors import InputError

_PIECE = r"""'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)"|\\(?P<escaped>\S)"""
_TOKEN = re.compile(
    rf"""(?P<gap>(?:\s++|\\(?!\S)|\#[^\r\n]*+)++)|(?P<word>(?:[^\s'"\\]++|{_PIECE}|\\[ ](?=[^\s#-]))++)|.""",
    re.DOTALL,
)
_QUOTED = re.compile(rf"{_PIECE}|\\(?P<space>[ ])", re.DOTALL)


class Word(NamedTuple):
    text: str
    line: int


def split_words(text: str) -> Iterator[Word]:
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
