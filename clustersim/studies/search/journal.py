"""Finished simulations, kept in a file so that a search can resume: a heading, then a JSON line for each."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from clustersim.spec.errors import InputError, require
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.search.findings import Figures

_FORMAT, _VERSION = "clustersim search", 1


class Journal:
    """With no path, it only remembers."""

    def __init__(
        self, path: str | Path | None, own: Workload, topology: Topology, gpus: int, seed: int
    ) -> None:
        self._path, self._runs = None if path is None else Path(path), dict[str, Figures]()
        if self._path is not None:
            search = _digest(own.model_dump_json(), topology.model_dump_json(), f"{gpus} {seed}")
            self._open(
                self._path,
                {
                    "format": _FORMAT,
                    "version": _VERSION,
                    "clustersim": version("clustersim"),
                    "search": search,
                },
            )

    def get(self, workload: Workload) -> Figures | None:
        return self._runs.get(_digest(workload.model_dump_json()))

    def add(self, workload: Workload, run: Figures) -> None:
        key = _digest(workload.model_dump_json())
        self._runs[key] = run
        if self._path is not None:
            with _explaining_failure(self._path), self._path.open("a") as file:
                file.write(json.dumps({"layout": key, "run": run}) + "\n")

    def _open(self, path: Path, heading: dict[str, object]) -> None:
        name, remedy = str(path), "name a new file"
        with _explaining_failure(path):
            require(path.is_file() or not path.exists(), name, f"is not a regular file; {remedy}")
            text = path.read_bytes() if path.exists() else b""
            first_line = json.dumps(heading).encode() + b"\n"
            if first_line.startswith(text):
                path.write_bytes(first_line)
                return
            *lines, cut_off = text.split(b"\n")
            found = _parse(lines[0]) if lines else {}
            require(found.get("format") == _FORMAT, name, f"was not written by a search; {remedy}")
            is_current = all(found.get(key) == heading[key] for key in ("version", "clustersim"))
            require(is_current, name, f"was written by another release; {remedy}")
            require(found == heading, name, f"is of another workload, topology, GPU count or seed; {remedy}")
            for number, record in enumerate(map(_parse, lines[1:]), 2):
                key, run = record.get("layout"), record.get("run")
                if not (isinstance(key, str) and isinstance(run, dict) and "step_time_s" in run):
                    raise InputError(name, f"line {number} is damaged; remove it, or {remedy}")
                self._runs[key] = run
            with path.open("r+b") as file:
                file.truncate(len(text) - len(cut_off))


def _digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:32]


def _parse(line: bytes) -> dict[str, object]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        raise InputError(str(path), f"cannot be used: {failure.strerror or failure}") from None
