"""The operators that edit a variable's text, as in `${SIZE%B}` and `${NAME//-/_}`."""

import re
from fnmatch import fnmatchcase

_LONGEST = 1024  # trimming tries every cut, and a name or a path is far shorter


def edited(text: str, sign: str, operands: list[str]) -> str | None:
    """None where the form is not one of the simple ones."""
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
