"""Values that only running a script would tell.

Each stands in the script's strings as one private-use character, its mark. A mark passes through
concatenation, word splitting and `eval` as any letter does, so it is found wherever the value ends up.
"""

import re
from dataclasses import dataclass, replace

from clustersim.spec.errors import require

_FIRST_MARK, _LAST_MARK = 0xF0000, 0xFFFFD
MARK = re.compile(f"[{chr(_FIRST_MARK)}-{chr(_LAST_MARK)}]")

Truth = bool | str  # or the marks of the unknowns that would decide it


def marks(*texts: str) -> str:
    return "".join(dict.fromkeys(MARK.findall("".join(texts))))


@dataclass(frozen=True)
class Unknown:
    line: int
    problem: str
    variable: str = ""  # which the user may supply
    causes: str = ""  # the marks of the unknowns that it follows from
    options: tuple[str, ...] = ()  # the texts that it may stand for, if there are only a few


class Unknowns:
    def __init__(self) -> None:
        self._by_mark: dict[str, Unknown] = {}

    def __getitem__(self, mark: str) -> Unknown:
        return self._by_mark[mark]

    def mark(self, unknown: Unknown) -> str:
        code = _FIRST_MARK + len(self._by_mark)
        require(code <= _LAST_MARK, f"line {unknown.line}", "makes too many values that cannot be known")
        causes = (cause if self[cause].variable else self[cause].causes or cause for cause in unknown.causes)
        self._by_mark[chr(code)] = replace(unknown, causes=marks(*causes))  # past nameless steps between
        return chr(code)

    def name(self, text: str, variable: str) -> None:
        """Let the user supply, as `variable`, the unknowns in a text that have no name yet."""
        for mark in marks(text):
            if not self[mark].variable:
                self._by_mark[mark] = replace(self[mark], variable=variable)

    def roots(self, text: str) -> list[Unknown]:
        """What to ask the user for: the earliest unknowns that have a name."""
        roots, waiting, seen = [], list(marks(text)), set()
        while waiting:
            if (mark := waiting.pop()) in seen:
                continue
            seen.add(mark)
            causes = self[mark].causes
            if causes and all(self[cause].variable for cause in causes):
                waiting += causes
            else:
                roots.append(self[mark])
        return roots
