"""A script's commands. The shell's own take effect, and the others are only listed."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from clustersim.formats.shell.branching import Jump
from clustersim.formats.shell.scope import ARGUMENTS, Scope, array_of
from clustersim.formats.shell.statements import Statements
from clustersim.formats.shell.syntax import parse
from clustersim.formats.shell.unknowns import MARK, Truth, marks
from clustersim.spec.errors import InputError

_SHELLS = ("bash", "sh", "zsh")
_HARMLESS = ("true", ":", "echo", "printf")


class Command(NamedTuple):
    words: tuple[str, ...]
    line: int


class Script:
    """`supplied` variables are in the environment, and replace any value of theirs that is unknown."""

    def __init__(self, text: str, environment: Mapping[str, str], supplied: Mapping[str, str]) -> None:
        self.commands: list[Command] = []
        self.exit_line: int | None = None
        self.scope = Scope(text, environment, {name: _plain(value) for name, value in supplied.items()})
        self._statements = Statements(self.scope, self._call)
        self._wrapper: tuple[str, ...] = ()  # the srun of `srun bash -c "..."`
        try:
            self._statements.run(parse(_plain(text)))
        except Jump as jump:
            self.exit_line = jump.line

    def _call(self, words: list[str]) -> Truth:
        scope = self.scope
        match words:
            case [name, *arguments] if name in self._statements.functions:
                return self._function(name, arguments)
            case [name, *_] if name in _HARMLESS or name == "false":
                return name != "false"
            case [name, *_] if name.startswith("--"):
                raise InputError(
                    f"line {scope.line}",
                    f"{name[:60]} starts a new command; end the line before it with a backslash, and put no "
                    "space, comment or empty line after that",
                )
            case ["exit" | "return" | "break" | "continue" as kind, *status]:
                raise Jump(kind, scope.line, marks(*status) or status in ([], ["0"]))
            case ["test", *test]:
                return self._statements.conditions.of_words(test)
            case ["eval", *text]:
                return self._evaluate(" ".join(text))
            case ["let", *expressions]:
                return self._evaluate("\n".join(f"(({each}))" for each in expressions))
            case ["shift", *count] if re.fullmatch("[0-9]{0,9}", "".join(count)):
                arguments = [*(scope.read(ARGUMENTS) or {}).values()]
                scope.write(ARGUMENTS, array_of(arguments[int("".join(count) or 1) :], first=1))
                return True
            case ["set", "--", *arguments]:
                scope.write(ARGUMENTS, array_of(arguments, first=1))
                return True
            case ["read" | "mapfile" | "readarray" | "getopts" as reader, *names]:
                for name in filter(str.isidentifier, names):
                    scope.write(name, {"0": scope.unknown(f"${name} comes from {reader}", name)})
            case _ if (start := _shell_text_at(words)) is not None:
                return self._evaluate_in_shell(words[start], wrapper=words[:start])
            case _:
                self.commands.append(Command((*self._wrapper, *words), scope.line))
        return scope.unknown("a command's success is known only as the script runs")

    def _function(self, name: str, arguments: list[str]) -> Truth:
        statements, outer = self._statements, dict(self.scope.variables)
        outer_locals, statements.locals = statements.locals, {ARGUMENTS}
        self.scope.variables[ARGUMENTS] = array_of(arguments, first=1)
        try:
            with statements.branching.landing("return") as statuses:
                statuses.append(statements.run(statements.functions[name]))
        finally:
            kept = {
                name: each for name, each in self.scope.variables.items() if name not in statements.locals
            }
            self.scope.variables = kept | {name: outer[name] for name in statements.locals & outer.keys()}
            statements.locals = outer_locals
        return marks(*map(str, statuses)) or statuses[0]

    def _evaluate(self, text: str, *, apart: bool = False) -> Truth:
        statements, expander = self._statements, self._statements.expander
        self.scope.spend(len(text) * 16)  # parsing costs more than copying
        follows_lines, expander.follows_lines = expander.follows_lines, False
        try:
            return (statements.run_apart if apart else statements.run)(parse(text, self.scope.line))
        finally:
            expander.follows_lines = follows_lines

    def _evaluate_in_shell(self, text: str, wrapper: list[str]) -> Truth:
        outer, self._wrapper = self._wrapper, (*self._wrapper, *wrapper)
        status = self._evaluate(text, apart=True)
        self._wrapper = outer
        return status


def _shell_text_at(words: list[str]) -> int | None:
    """Where the text of `bash -c TEXT` is, whatever launches the shell."""
    in_shell = False
    for number, word in enumerate(words[:-1]):
        if in_shell and re.fullmatch("-[a-z]*c[a-z]*", word):
            return number + 1
        in_shell = PurePosixPath(word).name in _SHELLS or (in_shell and word.startswith("-"))
    return None


def _plain(text: str) -> str:
    """Without the characters that have a meaning of their own here."""
    return MARK.sub("\ufffd", re.sub("[\0\1]", "\ufffd", text))
