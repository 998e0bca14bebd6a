"""A file's text, or the reason why it has none."""

import os.path
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clustersim.spec import limits
from clustersim.spec.errors import InputError


def user_path(name: str | Path) -> Path:
    """With ~ expanded, which a shell does not do in --option=~/file."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises on an unknown user)


def read_text(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        content = file.read(limits.FILE_BYTES + 1)  # not the size on disk: a pipe has none
        if len(content) <= limits.FILE_BYTES:
            return content.decode("utf-8-sig")
    problem = f"is larger than the limit of {limits.FILE_BYTES >> 20} MiB; is it the right file?"
    raise InputError("", problem, str(path))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read the file into an InputError."""
    try:
        yield
        return
    except UnicodeDecodeError:
        problem = "is not UTF-8 text; save it as UTF-8"
    except IsADirectoryError:
        problem = "is a folder; name a file in it"
    except OSError as failure:
        problem = f"cannot be read: {failure.strerror}"
    except ValueError:
        problem = "is not a valid file name"
    raise InputError("", problem, str(path))
