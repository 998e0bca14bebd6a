"""The workloads and topologies that ship with clustersim."""

from pathlib import Path
from typing import Literal

from clustersim.formats.text import read_text
from clustersim.formats.yaml_reader import parse_yaml
from clustersim.spec.errors import InputError, blaming, did_you_mean

Kind = Literal["workloads", "topologies"]
KINDS: tuple[Kind, ...] = ("workloads", "topologies")

_PACKAGE = Path(__file__).resolve().parents[1]


def preset_files(kind: Kind) -> dict[str, Path]:
    """A wheel carries the presets inside the package. A checkout has them beside it."""
    packaged = _PACKAGE / "presets" / kind
    folder = packaged if packaged.is_dir() else _PACKAGE.parent / kind
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def list_presets() -> dict[str, dict[str, str]]:
    """Each preset's description by name, under "workloads" and "topologies"."""
    return {kind: {name: _description(path) for name, path in preset_files(kind).items()} for kind in KINDS}


def show_preset(name: str) -> str:
    """A preset's YAML, comments included."""
    files = preset_files("workloads") | preset_files("topologies")
    if name not in files:
        raise InputError("", f"no such preset; {did_you_mean(name, files)}", name)
    return read_text(files[name])


def _description(path: Path) -> str:
    with blaming(str(path)):
        return str(parse_yaml(read_text(path)).get("description", ""))
