"""A folder of per-rank traces from PyTorch's profiler, reduced to the kernels that each GPU ran."""

import gzip
import json
import math
import os
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from clustersim.formats.cells import title_of
from clustersim.formats.text import note_input, user_path
from clustersim.spec.errors import InputError, blaming, reason_for, require
from clustersim.spec.fields import whole_number

# Real profiles of a few steps are tens of megabytes a rank. Sizes count after decompression.
FILE_BYTES = 2**30
FOLDER_BYTES = 16 * 2**30
FILES = 16_384

_GZIP_MAGIC = b"\x1f\x8b"
_ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "BFloat16": 2, "Half": 2, "Short": 2}
_EXPORT_AGAIN = "export it again with torch.profiler"


class Message(NamedTuple):
    """What PyTorch 2 records on a NCCL kernel."""

    kind: str
    bytes: int  # of the larger of its input and output
    group: str
    peer: int | None  # the other end of a send or receive


class ProfiledKernel(NamedTuple):
    start: float  # seconds, on its own host's clock
    seconds: float
    name: str
    grid: str
    stream: str
    message: Message | None


class Profile(NamedTuple):
    rank: int
    world_size: int | None
    host: str | None
    device: int  # the GPU's number on its host
    model: str  # of the GPU, or empty
    groups: dict[str, tuple[int, ...]]  # each process group's ranks, by name
    kernels: list[ProfiledKernel]  # in order of their start


def find_profiles(folder: str | Path) -> tuple[list[Path], list[Path]]:
    """The files that are named or begin like traces, and the others. An oversized folder is refused here."""
    require(str(folder), "folder", "is empty; name a folder of traces")
    with blaming(str(folder)):
        try:
            files = sorted(
                each for each in user_path(folder).iterdir() if each.is_file() and each.name[0] != "."
            )
            require(len(files) <= FILES, "", f"holds more than the limit of {FILES:,} files")
            sizes = {file: _unpacked_size(file) for file in files if _may_be_trace(file)}
        except NotADirectoryError:
            raise InputError("", "is not a folder; name one that holds a trace for each rank") from None
        except OSError as failure:
            raise InputError("", f"cannot be read: {reason_for(failure)}", str(failure.filename)) from None
        require(sizes, "", "holds no traces; it needs a .json or .json.gz file for each rank")
        for file, size in sizes.items():
            # The last bytes of a cut-off gzip file are no size, so either may be the cause.
            with blaming(str(file)):
                require(size <= FILE_BYTES, "", f"is cut off, or {_too_large()}")
        limit = f"the limit of {FOLDER_BYTES >> 30} GiB"
        require(sum(sizes.values()) <= FOLDER_BYTES, "", f"holds more than {limit}; profile fewer steps")
    return list(sizes), [file for file in files if file not in sizes]


def read_profile(file: Path) -> Profile:
    note_input(file)
    with blaming(str(file)):
        try:
            with gzip.open(file) if _is_zipped(file) else file.open("rb") as stream:
                content = stream.read(FILE_BYTES + 1)
            require(len(content) <= FILE_BYTES, "", f"is {_too_large()}")
            # Kineto leaves control characters in names unescaped.
            return _profile(json.loads(content, object_hook=_kernel_or_nothing, strict=False))
        except (EOFError, zlib.error, gzip.BadGzipFile):
            problem = f"is a cut-off or damaged gzip file; {_EXPORT_AGAIN}"
        except json.JSONDecodeError as failure:
            problem = f"is cut off or is not JSON (line {failure.lineno:,}); {_EXPORT_AGAIN}"
        except OSError as failure:
            problem = f"cannot be read: {reason_for(failure)}"
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            problem = f"is not laid out as a profiler's trace; {_EXPORT_AGAIN}"
        raise InputError("", problem)


def _may_be_trace(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix.lower() in (".json", ".gz") or stream.read(2).startswith((b"{", _GZIP_MAGIC))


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


def _kernel_or_nothing(item: dict[str, Any]) -> Any:
    """Most events are the host's. Dropping them as they are parsed keeps memory near the size of the file."""
    if "ph" not in item:
        return item
    if item["ph"] != "X" or not _is_kernel(item.get("cat")):
        return None
    start, seconds, arguments = float(item["ts"]) * 1e-6, float(item["dur"]) * 1e-6, item.get("args", {})
    require(math.isfinite(start + seconds) and seconds >= 0, "dur", f"is not a time; {_EXPORT_AGAIN}")
    grid, stream = _label(arguments.get("grid")), _label(arguments.get("stream", item.get("tid")))
    kernel = ProfiledKernel(start, seconds, str(item["name"]), grid, stream, _message(arguments))
    return kernel, arguments.get("device", 0)


@lru_cache
def _is_kernel(category: object) -> bool:
    return title_of(str(category)) == "kernel"


def _label(value: object) -> str:
    """The same for 7, 7.0 and "7", which tools that rewrite a trace turn into one another."""
    if isinstance(value, list):
        return f"[{', '.join(map(_label, value))}]"
    return str(value).removesuffix(".0")


def _message(arguments: dict[str, Any]) -> Message | None:
    if not {"Collective name", "In msg nelems", "Process Group Name"} <= arguments.keys():
        return None
    elements = max(int(arguments["In msg nelems"]), int(arguments.get("Out msg nelems", 0)))
    peer = arguments.get("Dst Rank", arguments.get("Src Rank"))
    return Message(
        str(arguments["Collective name"]),
        min(elements, 2**60) * _ELEMENT_BYTES.get(arguments.get("dtype", ""), 1),
        str(arguments["Process Group Name"]),
        None if peer is None else int(peer),
    )


def _profile(trace: Any) -> Profile:
    is_trace = isinstance(trace, dict) and isinstance(trace.get("traceEvents"), list)
    require(is_trace, "traceEvents", "is missing, so this is not a trace; move it out of the folder")
    info = trace.get("distributedInfo", {})
    require(
        info.get("rank") is not None and whole_number(info["rank"]) >= 0,
        "distributedInfo.rank",
        "must give the rank; the profiler writes it once torch.distributed is initialised",
    )
    found = [event for event in trace["traceEvents"] if isinstance(event, tuple)]
    require(found, "traceEvents", "has no GPU kernels; profile with ProfilerActivity.CUDA")
    device = int(found[0][1])
    models = {_label(each.get("id")): str(each.get("name")) for each in trace.get("deviceProperties", [])}
    return Profile(
        whole_number(info["rank"]),
        int(info["world_size"]) if "world_size" in info else None,
        str(trace["host_name"]) if trace.get("host_name") else None,
        device,
        models.get(str(device), ""),
        {
            str(each["pg_name"]): tuple(map(int, each.get("ranks") or ()))
            for each in info.get("pg_config", [])
        },
        sorted((kernel for kernel, _ in found), key=lambda kernel: kernel.start),
    )
