"""The commands that are followed because they set variables, or print text that depends on nothing else."""

import posixpath
import re

from clustersim.formats.shell.variables import ARGUMENTS, SCRIPT, Scope, Truth, array_of, marks

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:(\+?)=(.*))?", re.DOTALL)
_READ_OPTIONS_WITH_VALUE = "dinNptu"
_LONGEST_SEQUENCE = 4096


def output_of(words: list[str], stdin: str | None, scope: Scope) -> str | None:
    """What the command prints, or None if only running it would tell."""
    match words:
        case ["cat"]:
            return stdin
        case ["pwd", *_]:
            return scope.text("PWD")
        case _ if marks(*words):
            return None
        case ["echo", *texts] if not (texts and re.fullmatch("-[neE]+", texts[0])):
            return " ".join(texts)
        case ["dirname", *_, path]:
            return posixpath.dirname(path.rstrip("/")) or "."
        case ["realpath" | "readlink", *_, path] if path in (SCRIPT, scope.text("BASH_SOURCE"), ".", ".."):
            return path
        case ["seq", *bounds] if re.fullmatch(r"\d{1,9}( [1-9]\d{0,8}){0,2}", " ".join(bounds)):
            first, step = (*map(int, bounds[:-1]), 1, 1)[:2]
            numbers = range(first, int(bounds[-1]) + 1, step)
            return "\n".join(map(str, numbers)) if len(numbers) <= _LONGEST_SEQUENCE else None
    return None


def assign(word: str, scope: Scope) -> str:
    """NAME or NAME=VALUE, as `export` takes it after expansion. Returns the name, if it is known."""
    if not (assignment := _ASSIGNMENT.fullmatch(word)) or (assignment[3] or "").startswith("("):
        if assignment or marks(word.partition("=")[0]):  # Bash passes over a name that is merely invalid
            scope.assign_unknown(word, "a variable is assigned in a way that is not followed")
        return ""
    name, appends, value = assignment.groups()
    if value is not None:
        scope.write(name, {"0": (scope.text(name) if appends else "") + value})
    return name


def printf_into(name: str, layout: str, values: list[str], scope: Scope) -> None:
    pieces = re.split("%[sd]", layout)
    is_simple = len(pieces) == len(values) + 1 and not re.search(r"[%\\]", "".join(pieces))
    text = "".join(piece + value for piece, value in zip(pieces, [*values, ""], strict=False))
    with scope.preferring_supplied():
        assign(f"{name}={text if is_simple else scope.unknown(f'${name} comes from printf -v')}", scope)


def read_into(command: str, words: list[str], stdin: str | None, scope: Scope) -> Truth:
    """`read` or `mapfile`. Only the text of a here-document or a here-string is known."""
    options: dict[str, str] = {}
    while words and words[0].startswith("-"):
        option, *words = words
        options |= dict.fromkeys(option[1:], "")
        if command == "read" and option[-1] in _READ_OPTIONS_WITH_VALUE and words:
            options[option[-1]], *words = words
    names = words or ["REPLY" if command == "read" else "MAPFILE"]
    is_known = command == "read" and options.keys() <= {*"rad"} and not options.get("d")
    with scope.preferring_supplied():
        if stdin is None or not is_known or (marks(stdin) and (names[1:] or "a" in options)):
            for name in names:
                is_list = command != "read" or "a" in options
                mark = scope.unknown(f"${name} comes from {command}")
                scope.split_marks |= {mark} if is_list else set()
                scope.write(assign(name, scope), {"0": mark}, is_list)
            return scope.unknown(f"what {command} finds is known only as the script runs")
        line = (stdin if "d" in options else stdin.partition("\n")[0]).strip()
        fields = scope.separators().split(line, 0 if "a" in options else len(names) - 1)
        if "a" in options:
            scope.write(names[0], array_of(fields if line else []))
        else:
            for name, value in zip(
                names, [*(fields if names[1:] else [line]), *[""] * len(names)], strict=False
            ):
                assign(f"{name}={value}", scope)
    return "d" not in options  # it fails if the text ends before the delimiter


def getopts(letters: str, name: str, scope: Scope) -> Truth:
    arguments = [*(scope.read(ARGUMENTS) or {}).values()]
    index = int(text) if re.fullmatch("[1-9][0-9]?", text := scope.text("OPTIND")) else 1
    word, value = [*arguments[index - 1 :], "", ""][:2]
    scope.write("OPTIND", {"0": str(index + (word == "--"))})
    if not marks(word) and not re.match("-[^-]", word):
        if not arguments:
            scope.restore_supplied()  # in place of the defaults that an option would replace
        return False
    takes_value = f"{word[1:2]}:" in letters
    if marks(word) or (word[2:] and not takes_value):
        for each in (name, "OPTARG"):
            assign(f"{each}={scope.unknown(f'${each} comes from getopts')}", scope)
        return scope.unknown("what getopts finds is known only as the script runs")
    assign(f"{name}={word[1] if word[1] in letters else '?'}", scope)
    scope.write("OPTARG", {"0": (word[2:] or value) * takes_value})
    scope.write("OPTIND", {"0": str(index + 1 + (takes_value and not word[2:]))})
    return True
