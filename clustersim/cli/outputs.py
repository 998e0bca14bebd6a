"""What a command puts out: files, checked before any work is done, and JSON for scripts."""

import json
import os.path
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from clustersim.result.result import SCHEMA_VERSION
from clustersim.spec.errors import blaming, require


def check_output(
    option: str, path: str | None, check: Callable[[str], object], inputs: Iterable[str | None]
) -> None:
    """Refuse a path that cannot be written, or that names one of the command's own input files."""
    if path is None:
        return
    with blaming(option):
        require(path, "", "is empty; give it a file name")
        check(path)
        read = {os.path.realpath(name) for name in inputs if name and Path(name).suffix}
        require(os.path.realpath(path) not in read, path, "is also an input; choose another name")


def print_json(answer: Mapping[str, object]) -> None:
    """Every object has a schema version and a list of warnings."""
    whole = {"schema_version": SCHEMA_VERSION, **answer, "warnings": answer.get("warnings", [])}
    print(json.dumps(whole, indent=2, allow_nan=False))
