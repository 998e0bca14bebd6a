"""A script's commands. Functions, sourced files and child shells are followed; programs are listed."""

import posixpath
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from os.path import isfile
from pathlib import Path, PurePosixPath

from tree_sitter import Node

from clustersim.formats.shell import builtins
from clustersim.formats.shell.control import Jump
from clustersim.formats.shell.expansion import parse
from clustersim.formats.shell.statements import Statements
from clustersim.formats.shell.variables import (
    ANY_OTHER,
    ARGUMENTS,
    MARK,
    SCRIPT,
    Scope,
    Truth,
    Variables,
    array_of,
    marks,
)
from clustersim.formats.text import note_input, read_text, user_path
from clustersim.spec.errors import InputError

_SHELLS = ("bash", "sh", "zsh")
_HARMLESS = ("true", ":", "echo", "printf")
# Code that is sourced or evaluated to make programs available, and that sets nothing of a job.
_SETS_UP_SOFTWARE = re.compile(
    r"\bactivate\b|conda(?![a-z])|micromamba|bashrc|zshrc|[._]profile\b|/etc/|\bmodule(s|cmd|shome)?\b|lmod|spack"
    r"|pyenv|ssh-agent|setvars",
    re.IGNORECASE,
)
# The name of a file that prepares a machine or holds its secrets, such as set_env.sh or .wandb_key.
_OF_THE_MACHINE = re.compile(
    r"\.|enable$|[^.]*(env|setup|init|cuda|nccl|mpi|rocm|proxy|secret|token(?!iz)|wandb)", re.IGNORECASE
)
_PASSED_VARIABLE = re.compile(r"(?:^|[,=])([A-Za-z_]\w*=(?:(?!,\w+=).)*)")  # as in -e A=1 or --export=ALL,A=1


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    line: int
    variables: Variables = dataclass_field(compare=False)  # as it started


class Script(Statements):
    """`supplied` variables are in the environment, and replace any value of theirs that is unknown.

    `batch_variables` gives what sbatch sets, from a script's text and sbatch's own options.
    """

    def __init__(
        self,
        path: Path,
        supplied: Mapping[str, str],
        batch_variables: Callable[[str, list[str]], Mapping[str, str]],
        ignores_unread_code: bool,
    ) -> None:
        self.commands: list[Command] = []
        self.exit_line: int | None = None
        super().__init__(
            Scope({name: _plain(value) for name, value in supplied.items()}, ignores_unread_code)
        )
        self._folder = path.absolute().parent
        self._batch_variables = batch_variables
        self._exports_all = False
        self._pushed: list[str] = []  # the folders that `popd` returns to
        self._evaluating = ""  # the `eval` that is being followed, as it is written
        self._wrapper: tuple[str, ...] = ()  # the srun of `srun bash -c "..."`
        text = _plain(read_text(path))
        # Paths are relative to the script's folder, which is taken to be where it is started.
        environment = {
            "PWD": ".",
            "SLURM_SUBMIT_DIR": ".",
            "BASH_SOURCE": SCRIPT,
            **batch_variables(text, []),
        }
        self.scope.variables = {
            name: {"0": value} for name, value in environment.items()
        } | self.scope.variables
        self._attributes |= dict.fromkeys(self.scope.variables, "x")
        try:
            self._run(self._parsed(text))
        except Jump as jump:
            self.exit_line = jump.line

    def _call(self, words: list[str], stdin: str | None) -> Truth:
        scope = self.scope
        match words:
            case [name, *arguments] if name in self._functions:
                return self._function(name, arguments)
            case ["builtin" | "command" | "time", name, *_] if not name.startswith("-"):
                return self._call(words[1:], stdin)
            case [name, *_] if re.fullmatch(
                r"export|declare|unset|[A-Za-z_]\w*=.*", name
            ):  # after such a prefix
                return self._evaluate(shlex.join(words))
            case ["printf", option, *rest] if re.fullmatch("-v.+", option):
                return self._call(["printf", "-v", option[2:], *rest], stdin)
            case ["printf", "-v", name, *rest] if rest := [each for each in rest if each != "--"]:
                builtins.printf_into(name, rest[0], rest[1:], scope)
                return True
            case [name, *_] if name in _HARMLESS or name == "false":
                return name != "false"
            case [name, *_] if name.startswith("--"):
                raise InputError(
                    f"line {scope.line}",
                    f"{name[:60]} starts a new command; end the line before it with a backslash, and put no "
                    "space, comment or empty line after that",
                )
            case ["break" | "continue" as kind, "2"]:
                raise Jump("break", scope.line, True, Jump(kind, scope.line, True))
            case ["exit" | "return" | "break" | "continue" as kind, *status]:
                raise Jump(kind, scope.line, marks(*status) or status in ([], ["0"]))
            case ["test", *test]:
                return self._conditions.of_words(test)
            case ["eval", *text]:
                outer, self._evaluating = self._evaluating, self._written
                try:
                    return self._evaluate(" ".join(text))
                finally:
                    self._evaluating = outer
            case [name, *rest] if self._evaluating and marks(name) and (not rest or "=" in name):
                if not _SETS_UP_SOFTWARE.search(f"{self._evaluating} {name}"):
                    scope.assign_unknown(
                        name, f"{_quoted(self._evaluating)} evaluates text that is not known"
                    )
            case ["source" | ".", name, *arguments]:
                return self._source(name, arguments)
            case ["let", *expressions]:
                return self._evaluate("\n".join(f"(({each}))" for each in expressions))
            case ["shift", *count]:
                arguments = [*(scope.read(ARGUMENTS) or {}).values()]
                if re.fullmatch("[0-9]{0,9}", "".join(count)):
                    shifted = int("".join(count) or 1)
                    arguments = [*scope.word_lists(arguments[:shifted]), *arguments[shifted:]]
                elif arguments:
                    arguments = [scope.following(*count)]
                scope.write(ARGUMENTS, array_of(arguments, first=1))
                return True
            case ["set", *options]:
                self._exports_all |= any(re.fullmatch("-[a-z]*a[a-z]*|allexport", each) for each in options)
                if "--" in options or (options and options[0][:1] not in "-+"):
                    start = options.index("--") + 1 if "--" in options else 0
                    scope.write(ARGUMENTS, array_of(options[start:], first=1))
                return True
            case ["popd"] if self._pushed:
                scope.write("PWD", {"0": self._pushed.pop()})
            case ["cd" | "pushd" as command, *_, folder]:
                self._pushed += [scope.text("PWD")] * (command == "pushd")
                scope.write("PWD", {"0": posixpath.join(scope.text("PWD"), folder)})
            case ["read" | "mapfile" | "readarray" as command, *rest]:
                return builtins.read_into(command, rest, stdin, scope)
            case ["getopts", letters, name]:
                return builtins.getopts(letters, name, scope)
            case _ if child := _child_shell(words, stdin):
                return self._in_child_shell(*child)
            case _:
                scope.spend(len(scope.variables))
                self.commands.append(Command((*self._wrapper, *words), scope.line, dict(scope.variables)))
        return scope.unknown("a command's success is known only as the script runs")

    def _function(self, name: str, arguments: list[str]) -> Truth:
        body, is_in_script = self._functions[name]
        outer = dict(self.scope.variables)
        outer_locals, self._locals = self._locals, {ARGUMENTS}
        self.scope.variables[ARGUMENTS] = array_of(arguments, first=1)
        try:
            with (
                self._branching.catching("return") as statuses,
                self._expander.off_script(not is_in_script),
            ):
                statuses.append(self._run(body))
        finally:
            for local in self._locals:
                self.scope.restore(local, outer.get(local))
            self._locals = outer_locals
        return marks(*map(str, statuses)) or statuses[0]

    def _parsed(self, text: str, line: int | None = None) -> Node:
        self.scope.assigned.update(re.findall(r"\b(\w+)\+?=", text))
        self.scope.mentioned.update(re.findall(r"\b[A-Za-z_]\w*", text))
        return parse(text, line)

    def _evaluate(self, text: str) -> Truth:
        self.scope.spend(len(text) * 16)  # parsing costs more than copying
        with self._expander.off_script():
            return self._run(self._parsed(text, self.scope.line))

    def _not_found(self, path: str) -> None:
        """What a sourced file may have set is judged by its name."""
        name = posixpath.basename(path)
        names = (name, re.split(r"[/\s]", self._written)[-1]) if marks(name) else (name,)
        if any(map(_SETS_UP_SOFTWARE.search, names)):
            return
        problem = f"{_quoted(self._written)} reads a file that is not found beside the script, or is not Bash"
        if any(map(_OF_THE_MACHINE.match, names)) or _SETS_UP_SOFTWARE.search(f"{self._written} {path}"):
            self.scope.pass_over(problem)
        else:  # a name that is chosen at the launch is there to change the job
            self.scope.lose_track(problem, name, keeps_values=not marks(name))

    def _file(self, name: str) -> Path | None:
        """A file that the script names from its own folder. Other paths are those of another machine."""
        path = self._folder / self.scope.text("PWD") / name
        return path if not marks(str(path)) and path.is_relative_to(self._folder) and isfile(path) else None  # noqa: PTH113 (pathlib may raise)

    def _source(self, name: str, arguments: list[str]) -> Truth:
        scope, program, text = self.scope, None, ""
        if not name.endswith(("activate", "conda.sh")) and (path := self._file(name)):
            with suppress(InputError):
                program = self._parsed(text := _plain(read_text(path)), scope.line)
        if program is None:
            with suppress(InputError):  # the app may not even name it
                note_input(self._folder / scope.text("PWD") / user_path(name))
            self._not_found(name)
            for each in re.findall(r"\b(\w+)\+?=", text):
                scope.write(
                    each, {"0": scope.unknown(f"{name} cannot be read as Bash, and may set ${each}", each)}
                )
            return scope.unknown("a sourced file's success is known only as the script runs")
        scope.spend(len(text) * 16)
        own = {"BASH_SOURCE": {"0": name}, **({ARGUMENTS: array_of(arguments, first=1)} if arguments else {})}
        outer = {each: scope.variables.get(each) for each in own}
        scope.variables |= own
        with self._branching.catching("return"), self._expander.off_script(), scope.preferring_supplied():
            self._run(program)
        for each, value in outer.items():
            scope.restore(each, value)
        return True

    def _export_file(self, name: str) -> None:
        before = dict(self.scope.variables)
        self._source(name, [])
        self._attributes |= {
            each: "x" for each, value in self.scope.variables.items() if value is not before.get(each)
        }

    def _in_child_shell(self, wrapper: list[str], text: str, arguments: list[str]) -> Truth:
        """It has the exported variables, or in a container or over ssh only those that are named."""
        scope, variables, outer_wrapper = self.scope, self.scope.variables, self._wrapper
        programs = {PurePosixPath(word).name for word in wrapper}
        passed = {name for name in variables if self._exports_all or "x" in self._attributes.get(name, "")}
        if programs & {"docker", "podman", "ssh"}:
            passed = {name for name in variables if name.startswith("SLURM_")}
        scope.variables = {
            name: variables[name] for name in variables.keys() & {*passed, *wrapper, ANY_OTHER}
        }
        scope.variables[ARGUMENTS] = array_of(arguments, first=1)
        self._wrapper = (*outer_wrapper, *wrapper)
        if any(word.startswith("--env-file") for word in wrapper):
            scope.lose_track("--env-file names a file that is not read", keeps_values=True)
        for pair in (found for word in wrapper for found in _PASSED_VARIABLE.findall(word)):
            self._attributes[builtins.assign(pair, scope)] = "x"
        if "sbatch" in programs:
            self._wrapper = outer_wrapper
            for name, value in self._batch_variables(text, wrapper).items():
                self._attributes[builtins.assign(f"{name}={value}", scope)] = "x"
        try:
            return self._evaluate(text)
        except Jump as jump:
            return jump.status
        finally:
            scope.variables, self._wrapper = variables, outer_wrapper


def _child_shell(words: list[str], stdin: str | None) -> tuple[list[str], str, list[str]] | None:
    """The words before a shell's code, the code and its arguments: `srun bash -c CODE` or `sbatch <<END`."""
    in_shell = False
    for number, word in enumerate(words[:-1]):
        if (in_shell and re.fullmatch("-[a-z]*c[a-z]*", word)) or word == "--wrap":
            return words[: number + 1], words[number + 1], words[number + 3 :] if in_shell else []
        in_shell = PurePosixPath(word).name in _SHELLS or (in_shell and word.startswith("-"))
    if words[0] == "ssh" and words[2:] and " --" in words[-1]:
        return words[:-1], words[-1], []
    program = [word for word in words if not word.startswith("-")][-1:]
    if stdin is not None and (words[0] == "sbatch" or PurePosixPath(*program).name in _SHELLS):
        return words, stdin, []
    return None


def _quoted(command: str) -> str:
    return f"`{' '.join(command.split())[:80]}`"


def _plain(text: str) -> str:
    """With Unix line ends, and without the characters that serve as marks and word separators."""
    return MARK.sub("\ufffd", re.sub("[\0\1]", "\ufffd", re.sub(r"\r\n?", "\n", text)))
