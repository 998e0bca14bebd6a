"""Output that appears whole or not at all: written under a temporary name, then renamed."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from clustersim.formats.text import note_output, user_path
from clustersim.spec.errors import InputError, explaining_write_failure, require


def check_suffix(path: str | Path, suffixes: tuple[str, ...]) -> str:
    """The suffix that `path` ends in, which must be one of these."""
    for suffix in suffixes:
        if str(path).lower().endswith(suffix):
            return suffix
    raise InputError(str(path), f"must end in {' or '.join(suffixes)}, as in step{suffixes[0]}")


def check_file(path: str | Path) -> Path:
    """Where a file of this name would really go, if it can be written and is not an input."""
    with explaining_write_failure(path):
        target = _resolved(path)
        if target.exists() or target.is_symlink():
            require(target.is_file(), str(path), "exists and is not a regular file; choose another name")
            require(os.access(target, os.W_OK), str(path), "is read-only; choose another name")
        _require_room(target.parent, path)
        note_output(path)
        return target


def check_folder(path: str | Path) -> Path:
    """Where a folder of this name would really be, if it can be made or written in."""
    with explaining_write_failure(path):
        target = _resolved(path)
        require(target.is_dir() or not target.exists(), str(path), "is not a folder; choose another name")
        _require_room(target if target.exists() else target.parent, path)
        return target


@contextmanager
def whole_file(path: str | Path) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only if all goes well."""
    target = check_file(path)
    draft = _draft_in(target.parent)
    with explaining_write_failure(path):
        try:
            with draft.open("xb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: str | Path, is_superseded: Callable[[Path], bool]) -> Iterator[Path]:
    """A folder to fill, whose files reach `path` only if all goes well.

    If `path` exists, they replace those of its files that are superseded, and the others stay.
    """
    target = check_folder(path)
    with explaining_write_failure(path):
        exists = target.exists()
        draft = _draft_in(target if exists else target.parent)
        draft.mkdir()
        try:
            yield draft
            if exists:
                superseded = list(filter(is_superseded, target.iterdir()))
                for lost in (*superseded, *(target / new.name for new in draft.iterdir())):
                    note_output(lost)
                for old in superseded:
                    old.unlink()
                for new in list(draft.iterdir()):
                    new.rename(target / new.name)
            else:
                draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _resolved(path: str | Path) -> Path:
    """Links are followed, so that a rename replaces what they point to and not the link."""
    return Path(os.path.realpath(user_path(path)))


def _draft_in(folder: Path) -> Path:
    # Not tempfile, whose files only their owner may read.
    return folder / f".clustersim-{os.urandom(8).hex()}.partial"


def _require_room(folder: Path, path: str | Path) -> None:
    require(folder.is_dir(), str(path), f"there is no folder {folder}; make it first")
    require(
        os.access(folder, os.W_OK | os.X_OK), str(path), f"cannot write in {folder}; choose another folder"
    )
