"""Our own CSV of kernel timings: a row per kernel, with a column for each field of its shape."""

import csv
import io
from collections.abc import Iterable

from clustersim.formats.timings.kinds import KernelTiming
from clustersim.formats.timings.records import Record
from clustersim.ops.kernels import Attention, Elementwise, Gemm, Kernel
from clustersim.spec.errors import InputError, did_you_mean
from clustersim.spec.measured import Timed, TimedAttention, TimedElementwise, TimedGemm

VERSION = 1

_KINDS: dict[str, tuple[type[Kernel], type[Timed]]] = {
    "gemm": (Gemm, TimedGemm),
    "attention": (Attention, TimedAttention),
    "elementwise": (Elementwise, TimedElementwise),
}
_SHAPE = tuple(dict.fromkeys(name for kind, _ in _KINDS.values() for name in kind._fields[1:-2]))
_COLUMNS = ("version", "device", "load", "kernel", "name", *_SHAPE, "calls", "time_us")


def kind_of(kernel: Kernel) -> str:
    return type(kernel).__name__.lower()


def kernel_csv(timings: Iterable[KernelTiming], device: str) -> str:
    """The text of a file that `calibrate` reads. Each timing is of one kernel, and covers all its calls."""
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for timing in timings:
        (kernel,) = timing.kernels
        load = "sustained" if timing.sustained else "burst"
        about = {"version": VERSION, "device": device, "load": load, "kernel": kind_of(kernel)}
        writer.writerow({**about, **kernel._asdict(), "time_us": f"{timing.seconds * 1e6:.6g}"})
    return text.getvalue()


def kernel_timing(record: Record) -> KernelTiming:
    if (version := record.count("version", VERSION)) != VERSION:
        raise record.error("version", f"this clustersim reads version {VERSION}, not {version}; upgrade it")
    kind = record.choice("kernel", _KINDS)
    make, row = _KINDS[kind]
    for column in _SHAPE:
        if column in record.cells and column not in row.model_fields:
            raise record.error(column, f"is not part of the shape of {kind}; leave it empty")
        # A forgotten dtype would be a silent factor of two.
        if column in row.model_fields and (column == "dtype" or row.model_fields[column].is_required()):
            record.text(column)
    shape = {column: record.cells[column] for column in _SHAPE if column in record.cells}
    if "layout" in shape:
        shape["layout"] = shape["layout"].upper()
    seconds = record.seconds()
    try:
        fields = row.from_dict({**shape, "time": seconds}).model_dump(exclude={"time"})
    except InputError as error:
        raise record.error(error.key, error.problem) from None
    kernel = make(name=record.cells.get("name", kind), calls=record.count("calls", 1), **fields)
    sustained = record.choice("load", ("sustained", "burst"), "sustained") == "sustained"
    return KernelTiming((kernel,), seconds, sustained, record.origin)


def unread_columns(columns: set[str]) -> list[str]:
    """A warning for each. A misspelt column would otherwise take its default without a word."""
    unknown = sorted(columns - {*_COLUMNS, "time_ms", "time_s", ""})
    return [f"the column {column} was not read; {did_you_mean(column, _COLUMNS)}" for column in unknown]
