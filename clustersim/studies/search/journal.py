"""Finished simulations, kept in a file of JSON lines so that a search can resume.

A heading names the search and the code that ran it, and each line below it is one simulation. Any change to
the code may change figures or add keys, so only lines under today's heading are reused. Other code's lines
stay where they are, and a new heading is appended below them.
"""

import hashlib
import json
import math
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from clustersim.formats import list_presets, show_preset
from clustersim.model.transformer import Transformer
from clustersim.spec.errors import InputError, explaining_write_failure, require
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload
from clustersim.studies.search.findings import Figures

_FORMAT, _VERSION = "clustersim search", 1
_START = json.dumps({"format": _FORMAT}).removesuffix("}").encode()  # of every heading
_CORRECTION = 0.01  # of the parameters, by which two releases may count one model differently
_REMEDY = "name a new file"


class Journal:
    """With no path, it only remembers."""

    def __init__(
        self, path: str | Path | None, own: Workload, topology: Topology, gpus: int, seed: int
    ) -> None:
        self._path, self._runs = None if path is None else Path(path), dict[str, Figures]()
        self._unwritten = ""  # what must precede the next line
        if self._path is not None:
            heading = {
                "format": _FORMAT,
                "version": _VERSION,
                "clustersim": version("clustersim"),
                "source": _source_digest(),
                "search": _digest(own.model_dump_json(), topology.model_dump_json(), f"{gpus} {seed}"),
                "job": {
                    "workload": own.name,
                    "topology": topology.name,
                    "gpus": gpus,
                    "global_batch": own.batch.total,
                    "sequence": own.batch.sequence,
                    "parameters": Transformer(own).count_parameters()[0],
                    "seed": seed,
                },
            }
            with explaining_write_failure(self._path):
                self._open(self._path, heading)

    def get(self, workload: Workload) -> Figures | None:
        return self._runs.get(_digest(workload.model_dump_json()))

    def add(self, workload: Workload, run: Figures) -> None:
        key = _digest(workload.model_dump_json())
        self._runs[key] = run
        if self._path is not None:
            with explaining_write_failure(self._path), self._path.open("a") as file:
                file.write(self._unwritten + json.dumps({"layout": key, "run": run}) + "\n")
            self._unwritten = ""

    def _open(self, path: Path, heading: dict[str, Any]) -> None:
        name = str(path)
        require(path.is_file() or not path.exists(), name, f"is not a regular file; {_REMEDY}")
        text = path.read_bytes() if path.exists() else b""
        *lines, last = text.split(b"\n")
        if _parse(last) or last[:1] not in (b"", b"{"):  # not cut off, but saved with no final newline
            lines, last, self._unwritten = [*lines, last], b"", "\n"
        entries = {number: _parse(line) for number, line in enumerate(lines, 1) if line.strip()}
        first = next(iter(entries.values()), None)
        is_ours = _START.startswith(last[: len(_START)]) if first is None else first.get("format") == _FORMAT
        require(is_ours, name, f"was not written by a search; {_REMEDY}")

        above: dict[str, Any] = {}
        for number, entry in entries.items():
            try:
                if "format" in entry:
                    above = entry
                    _check_heading(name, above, heading)
                    continue
                key, run = entry["layout"], entry["run"]
                float(run["step_time_s"])
                if "job" not in above:  # the first release's heading has only the digest
                    above["job"] = _job_of(run)
                    _check_heading(name, above, heading)
                if above == heading:
                    self._runs[key] = run
            except (AttributeError, ArithmeticError, KeyError, TypeError, ValueError):
                raise InputError(name, f"line {number} is damaged; remove it, or {_REMEDY}") from None
        if above != heading:
            self._unwritten += json.dumps(heading) + "\n"
        with path.open("ab") as file:
            file.truncate(len(text) - len(last))  # a line that an interruption cut off


def _check_heading(name: str, found: dict[str, Any], heading: dict[str, Any]) -> None:
    """Refuse another search's journal.

    The digest of all settings compares only under the same code: a release may add a setting, refit a preset
    or correct a reader. Across releases the job decides. That is enough, as no figure is reused then.
    """
    require(found["version"] == _VERSION, name, f"is in the format of another release; {_REMEDY}")
    is_same_code = all(found.get(key) == heading[key] for key in ("clustersim", "source"))
    is_same_job = all(
        math.isclose(value, heading["job"][key], rel_tol=_CORRECTION)
        if key == "parameters"
        else value == heading["job"].get(key, value)
        for key, value in found.get("job", {}).items()
    )
    require(
        is_same_job and (found["search"] == heading["search"] or not is_same_code),
        name,
        f"is of another workload, topology, GPU count or seed; {_REMEDY}",
    )


def _job_of(run: Figures) -> dict[str, Any]:
    """What a simulation's figures tell of its job: all but the seed."""
    job = {key: run[key] for key in ("workload", "topology", "gpus", "global_batch", "parameters")}
    return job | {"sequence": round(run["tokens_per_s"] * run["step_time_s"] / run["global_batch"])}


@cache
def _source_digest() -> str:
    """Of the code, the presets and the libraries' versions: ours does not change with every correction."""
    code = (file.read_text(encoding="utf-8") for file in sorted(Path(__file__).parents[2].rglob("*.py")))
    presets = (show_preset(name) for names in list_presets().values() for name in names)
    return _digest(*code, *presets, version("numpy"), version("pydantic"))


def _digest(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:32]


def _parse(line: bytes) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}
