"""The one error that bad input raises."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# The system's own words for these are obscure.
_REASONS = {
    errno.ENOENT: "there is no such file",
    errno.ENOTDIR: "its path treats a file as a folder",
    errno.ELOOP: "its links lead in a circle",
    errno.ENAMETOOLONG: "its name is too long",
    errno.EACCES: "you do not have permission",
    errno.EPERM: "you do not have permission",
    errno.EROFS: "its disk is read-only",
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "your disk quota is used up",
    errno.EFBIG: "it would be larger than this disk or `ulimit -f` allows",
    errno.EIO: "the disk or its connection failed",
    errno.EBADF: "it is not open for that",
    errno.EMFILE: "more files are open than `ulimit -n` allows",
    errno.EAGAIN: "no more processes can be started; use fewer --jobs",
}


class InputError(Exception):
    """Input that cannot be simulated. It names the file, the key, what is wrong and what would work."""

    def __init__(self, key: str, problem: str, source: str = "") -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem
        self.source = source

    def __str__(self) -> str:
        return ": ".join(part for part in (self.source, self.key, self.problem) if part)


class UnusedSettingError(InputError):
    """A setting that would do nothing, because what it `needs` is missing."""

    def __init__(self, key: str, problem: str, needs: str = "") -> None:
        super().__init__(key, problem)
        self.needs = needs


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Name `source` in any InputError that does not yet name a file."""
    try:
        yield
    except InputError as error:
        error.source = error.source or source
        raise


def reason_for(failure: OSError) -> str:
    return _REASONS.get(failure.errno or 0) or str(failure.strerror or failure).lower()


@contextmanager
def explaining_write_failure(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise InputError(str(path), f"cannot be written: {reason_for(failure)}") from None


def require(rule_holds: object, key: str, problem: str) -> None:
    if not rule_holds:
        raise InputError(key, problem)


def check_seed(seed: int) -> None:
    require(seed >= 0, "seed", "must not be negative; try 0")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A hint that names the closest known words, or all of them if none is close."""
    choices = list(known)
    if close := get_close_matches(word[:100], choices, n=2):
        return f"did you mean {' or '.join(close)}?"
    return f"use one of {', '.join(choices)}"
