"""Finds a job's traces among whatever else its folder holds, and opens them, plain or gzipped."""

import gzip
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clustersim.formats.text import reading, user_path
from clustersim.spec.errors import InputError, blaming, require

# Real profiles of a few steps are tens of megabytes a rank. Sizes count after decompression.
FILE_BYTES = 2**30
FOLDER_BYTES = 16 * 2**30
FILES = 16_384

EXPORT_AGAIN = "export it again with torch.profiler"

_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 2**21  # the process groups of a very large job come before its events
_PROFILE_KEYS = (b'"traceEvents"', b'"distributedInfo"', b'"deviceProperties"')


class TraceFiles(NamedTuple):
    """There are profiles or a table of operations, never both."""

    profiles: list[Path]
    table: Path | None
    skipped: list[str]  # named from the folder


def find_traces(traces: str | Path) -> TraceFiles:
    """In a file, or in a folder and its subfolders. What is past a limit is refused here."""
    require(str(traces), "traces", "is empty; name a folder of traces, or one")
    root = user_path(traces)
    with blaming(str(traces)):
        files = sorted(_walk(root)) if os.path.isdir(root) else [root]  # noqa: PTH112 (never raises)
        kinds = {file: _kind(file) for file in files}
        profiles, tables = ([file for file in files if kinds[file] == kind] for kind in ("profile", "table"))
        if not (profiles or tables):  # reading what is named like a trace will say what is wrong with it
            tables = [file for file in files if file == root and ".csv" in file.name.lower()]
            named = [file for file in files if file == root or ".json" in file.name.lower()]
            profiles = [] if tables else named[:1]
        require(profiles or tables, "", "holds no traces; it needs a .json or .json.gz file for each rank")
        if not profiles and len(tables) > 1:
            raise InputError(
                "", f"holds several tables, such as {tables[0].name} and {tables[1].name}; name one"
            )
        sizes = {file: _unpacked_size(file) for file in profiles or tables}
        for file, size in sizes.items():
            # The last bytes of a cut-off gzip file are no size, so either may be the cause.
            with blaming(str(file)):
                require(size <= FILE_BYTES, "", f"is cut off, or {_too_large()}")
        limit = f"the limit of {FOLDER_BYTES >> 30} GiB"
        require(sum(sizes.values()) <= FOLDER_BYTES, "", f"holds more than {limit}; profile fewer steps")
    skipped = [str(file.relative_to(root)) for file in files if file not in sizes]
    return TraceFiles(profiles, None if profiles else tables[0], skipped)


def is_trace(path: Path) -> bool:
    """Whether it is a folder, or a file that begins as a trace does. A pipe is not looked into."""
    return os.path.isdir(path) or (os.path.isfile(path) and _kind(path) != "")  # noqa: PTH112, PTH113


def read_trace(file: Path) -> bytes:
    """As UTF-8."""
    with blaming(str(file)), reading(file):
        try:
            content = _first_bytes(file, FILE_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError("", f"is a cut-off or damaged gzip file; {EXPORT_AGAIN}") from None
        require(len(content) <= FILE_BYTES, "", f"is {_too_large()}")
    return _as_utf8(content)


def _as_utf8(content: bytes) -> bytes:
    """Kineto copies whatever bytes a name has."""
    return content.decode(json.detect_encoding(content), "replace").encode()


def _walk(root: Path) -> Iterator[Path]:
    def refuse(failure: OSError) -> None:
        with reading(Path(failure.filename)):
            raise failure

    count, seen = 0, set[str]()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(folder))
        folders[:] = [
            name for name in folders if name[0] != "." and os.path.realpath(Path(folder, name)) not in seen
        ]
        files = [file for name in names if name[0] != "." and (file := Path(folder, name)).is_file()]
        require((count := count + len(files)) <= FILES, "", f"holds more than the limit of {FILES:,} files")
        yield from files


def _kind(file: Path) -> str:
    with reading(file), suppress(EOFError, zlib.error, gzip.BadGzipFile):
        head = _as_utf8(_first_bytes(file, _HEAD_BYTES))
        if head.lstrip().startswith(b"{") and any(key in head for key in _PROFILE_KEYS):
            return "profile"
        return "table" if b"optype" in head[:4096].lower() else ""
    return "profile" if ".json" in file.name.lower() else ""


def _first_bytes(file: Path, count: int) -> bytes:
    with gzip.open(file) if _is_zipped(file) else file.open("rb") as stream:
        return stream.read(count)


def _is_zipped(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(2) == _GZIP_MAGIC


def _unpacked_size(file: Path) -> int:
    """A gzip file ends with its size, modulo 4 GiB (RFC 1952). Reading it checks the size again."""
    size = file.stat().st_size
    if size < 4 or not _is_zipped(file):
        return size
    with file.open("rb") as stream:
        stream.seek(-4, os.SEEK_END)
        return max(size, int.from_bytes(stream.read(), "little"))


def _too_large() -> str:
    return f"larger than the limit of {FILE_BYTES >> 20:,} MiB uncompressed; profile fewer steps"
