"""Where files are opened: a file's text or the reason why it has none, and the rule that protects inputs."""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from clustersim.spec import limits
from clustersim.spec.errors import InputError, reason_for

_CODE_FENCE = re.compile(r"\A\s*```[\w-]*([\r\n].*[\r\n])```\s*\Z", re.DOTALL)


class OverwriteError(Exception):
    """An output is also an input. It is no InputError, which a study may turn into a rejected row."""


class _Files(NamedTuple):
    """Names for messages, by each file's identity."""

    inputs: dict[Hashable, str]
    outputs: dict[Hashable, str]


_OF_COMMAND: ContextVar[_Files | None] = ContextVar("files", default=None)
_CONFINES: ContextVar[tuple[Path, ...]] = ContextVar("confines", default=())


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within the block no file may be both read and written, whichever comes first.

    Every command runs in one. Library calls do not: a script that loads a file and saves over it means to.
    """
    token = _OF_COMMAND.set(_Files({}, {}))
    try:
        yield
    finally:
        _OF_COMMAND.reset(token)


@contextmanager
def confined_to(folder: Path, *own: Path) -> Iterator[None]:
    """Within the block, input can name no file outside the folder. The package may still read its `own`."""
    token = _CONFINES.set((folder, *own))
    try:
        yield
    finally:
        _CONFINES.reset(token)


def _require_within(name: str | Path, folders: Sequence[Path]) -> None:
    """By its text alone, so that not even whether the file exists is found out."""
    path = Path(os.path.abspath(os.path.expanduser(name)))  # noqa: PTH100, PTH111 (pathlib would follow links)
    if folders and not any(map(path.is_relative_to, folders)):
        raise InputError(
            "", "the app opens no files; paste what it holds, or use the command line", str(name)
        )


def has_outputs() -> bool:
    return bool((files := _OF_COMMAND.get()) and files.outputs)


def note_input(path: str | Path) -> None:
    if (files := _OF_COMMAND.get()) and os.path.exists(path):  # noqa: PTH110 (pathlib may raise)
        files.inputs.setdefault(file := _identity(path), str(path))
        _refuse_overlap(files, file)


def note_output(path: str | Path, option: str = "") -> None:
    """`option` names it in messages. Two options may not name one file."""
    if files := _OF_COMMAND.get():
        label = f"{option}: {path}" if option else str(path)
        earlier = files.outputs.setdefault(file := _identity(user_path(path)), label)
        if option and earlier != label:
            raise OverwriteError(f"{label}: is {earlier.partition(':')[0]}'s file; choose another")
        _refuse_overlap(files, file)


def _refuse_overlap(files: _Files, file: Hashable) -> None:
    if file in files.inputs and file in files.outputs:
        output, source = files.outputs[file], files.inputs[file]
        alias = "" if f" {output}".endswith(f" {source}") else f" ({source})"
        raise OverwriteError(f"{output}: is also an input{alias}; choose another name")


def _identity(path: str | Path) -> Hashable:
    """The same for every name of one file, hard links included."""
    try:
        status = Path(path).stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def user_path(name: str | Path) -> Path:
    """With ~ expanded, which a shell does not do in --option=~/file."""
    _require_within(name, _CONFINES.get()[:1])
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises on an unknown user)


def read_text(path: Path) -> str:
    """Without the code fence of a copy from a README, whose lines stay as blank ones."""
    with reading(path), path.open("rb") as file:
        content = file.read(limits.FILE_BYTES + 1)  # not the size on disk: a pipe has none
        if len(content) <= limits.FILE_BYTES:
            return _CODE_FENCE.sub(r"\1", content.decode("utf-8-sig"))
    problem = f"is larger than the limit of {limits.FILE_BYTES >> 20} MiB; is it the right file?"
    raise InputError("", problem, str(path))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Every input is opened in this block, which protects it and turns a failure into an InputError."""
    _require_within(path, _CONFINES.get())
    try:
        note_input(path)
        yield
        return
    except UnicodeDecodeError:
        problem = "is not UTF-8 text; save it as UTF-8"
    except IsADirectoryError:
        problem = "is a folder; name a file in it"
    except OSError as failure:
        problem = f"cannot be read: {reason_for(failure)}"
    except ValueError:
        problem = "is not a valid file name"
    raise InputError("", problem, str(path))
