"""From a preset's name or a file, with overrides, to a validated spec."""

import os.path
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from clustersim.formats.documents import parse_document, parse_yaml, without_version
from clustersim.formats.foreign import translated
from clustersim.formats.graphs import with_networkx_read, without_wiring
from clustersim.formats.megatron import READING_KEYS, read_workload_overrides
from clustersim.formats.megatron.files import (
    is_log,
    is_megatron_file,
    is_script,
    takes_variables,
    workload_from_file,
)
from clustersim.formats.settings import (
    CHANGES,
    LAYOUT,
    Settings,
    also_to_set,
    followed_by,
    gives_no_layout,
    is_only_model,
    merged,
    read_overrides,
    resolved,
    value_at,
    whole_model,
    with_doubts,
    with_keys,
)
from clustersim.formats.slurm import (
    is_slurm_topology,
    on_default_devices,
    with_slurm_read,
    with_wiring_applied,
    without_leaves,
)
from clustersim.formats.tables import with_tables_located, with_tables_read
from clustersim.formats.text import has_outputs, read_text, user_path
from clustersim.formats.torchtitan import is_torchtitan_file
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, did_you_mean, require
from clustersim.spec.faults import Faults
from clustersim.spec.fields import Spec, section_of
from clustersim.spec.topology import Topology
from clustersim.spec.workload import Workload, as_bare

if TYPE_CHECKING:
    from clustersim.spec.campaign import CampaignSettings

Kind = Literal["workloads", "topologies"]

TOPOLOGY_PREFIX = "topology."

_PACKAGE = Path(__file__).resolve().parents[1]
_Value = TypeVar("_Value")
_Spec = TypeVar("_Spec", Workload, Topology)

_NOT_INHERITED = ("name", "description")
_NOUN: dict[Kind, str] = {"workloads": "workload", "topologies": "topology"}
_OTHER: dict[Kind, Kind] = {"workloads": "topologies", "topologies": "workloads"}
_SPEC: dict[Kind, type[Spec]] = {"workloads": Workload, "topologies": Topology}
_NEEDS: dict[Kind, str] = {
    "workloads": "the sections model: and batch: or a base:",
    "topologies": "the sections device: and node: or a base:",
}
_MEGATRON_FLAG = re.compile(r"^[^#:\n]*--(num-layers|hidden-size|tensor-model-parallel-size)\b", re.MULTILINE)


def preset_files(kind: Kind) -> dict[str, Path]:
    """A wheel carries the presets inside the package. A checkout has them beside it."""
    packaged = _PACKAGE / "presets" / kind
    folder = packaged if packaged.is_dir() else _PACKAGE.parent / kind
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def list_presets() -> dict[str, dict[str, str]]:
    """Each preset's description by name, under "workloads" and "topologies"."""
    return {kind: {name: _description(path) for name, path in preset_files(kind).items()} for kind in _NOUN}


def show_preset(name: str) -> str:
    """A preset's YAML, comments included."""
    files = preset_files("workloads") | preset_files("topologies")
    if name not in files:
        raise InputError("", f"no such preset; {did_you_mean(name, files)}", name)
    return read_text(files[name])


def _description(path: Path) -> str:
    with blaming(str(path)):
        return str(parse_yaml(read_text(path)).get("description", ""))


class _WrongKindError(InputError):
    """A topology where a workload is needed, or the reverse."""


def load_workload(
    source: str | Path | Sequence[str | Path],
    overrides: Mapping[str, object] | None = None,
    *,
    variables: Mapping[str, object] | None = None,
) -> Workload:
    """A workload from a preset's name, a YAML file, or Megatron-LM's arguments, launch script or log.

    torchtitan's TOML and flags, a Hugging Face config.json, a Megatron-Bridge run config, MODEL_ARGS YAML and
    SimuMax's files are read too. Of several sources, the first model and the last layout are taken whole, and
    a DeepSpeed JSON or a YAML file with only some keys changes those.

    `overrides` replaces settings by dotted key before they are checked, as in `{"parallel.tensor": 4}`.
    `variables` are values that a launch script takes from outside, as in `{"NNODES": 4, "1": "70b"}`.
    """
    sources = [source] if isinstance(source, str | Path) else source
    if len(sources) == 1:
        workload = _one_workload(sources[0], overrides, variables)
    else:
        workload = _combine(sources, overrides or {}, variables)
    _protect_topology(workload.cluster.topology)
    return workload


def _one_workload(
    source: str | Path, overrides: Mapping[str, object] | None, variables: Mapping[str, object] | None
) -> Workload:
    path = _locate(source, "workloads")
    require(not (variables and is_torchtitan_file(path)), "--var", "is only for Megatron's launch scripts")
    require(
        not variables or takes_variables(path), "--var", f"is for launch scripts, and {source} is not one"
    )
    if is_megatron_file(path):
        with blaming(str(source)):
            return workload_from_file(path, overrides, variables)
    changes = read_workload_overrides(overrides)
    settings = _read_settings(path, "workloads", (), changes)
    workload = _validated(Workload, {"name": path.stem} | settings, str(source), changes)
    return as_bare(workload) if gives_no_layout(settings) else workload


def _protect_topology(name: str | None) -> None:
    """A workload's own topology and its bases are inputs even to a command that does not need them."""
    if name and has_outputs():
        with suppress(InputError):
            if (path := _locate(name, "topologies")).is_file():  # a pipe could not be read again
                _read_settings(path, "topologies")


def load_topology(source: str | Path, overrides: Mapping[str, object] | None = None) -> Topology:
    """A cluster from a preset, or a YAML, SimuMax or Slurm file, with overrides such as `{"node.nics": 4}`.

    The override `graph` may be a NetworkX graph, which takes the place of the source's wiring.
    """
    path = _locate(source, "topologies")
    changes = read_overrides(with_networkx_read(overrides or {}), Topology)
    return _validated(
        Topology, {"name": path.stem} | _read_settings(path, "topologies"), str(source), changes
    )


def load_faults(path: str | Path) -> Faults:
    """Faults from a YAML file."""
    with blaming(str(path)):
        return Faults.from_dict(_read_plain(path, Faults, "keys such as slow_gpus: or windows:"))


def is_topology(source: str) -> bool:
    try:
        path = _locate(source, "workloads")
        if path.is_file():  # a pipe could not be read again
            if is_megatron_file(path):  # perhaps only by its name
                with suppress(InputError):
                    return "device" in _read_settings(path, "topologies")
            else:
                _read_settings(path, "workloads")
    except _WrongKindError:
        return True
    return False


def _combine(
    sources: Sequence[str | Path], overrides: Mapping[str, object], variables: Mapping[str, object] | None
) -> Workload:
    paths = {str(source): _locate(source, "workloads") for source in sources}
    require(paths, "source", "is empty; give a preset's name or a file")
    scripts = [label for label, path in paths.items() if takes_variables(path) and is_megatron_file(path)]
    require(scripts or not variables, "--var", "is for launch scripts, and none of these files is one")
    # Megatron's files may leave the model out, so they are read once it is known.
    plain = {label: path for label, path in paths.items() if not is_megatron_file(path)}
    read = {label: _read_settings(path, "workloads") for label, path in plain.items()}
    if len(titans := [label for label, path in paths.items() if is_torchtitan_file(path)]) > 1:
        # Flags change the TOML before them, as they do on torchtitan's command line.
        read |= {label: {} for label in titans}
        read[titans[0]] = _read_torchtitan([paths[label] for label in titans])
    labels = sorted(paths, key=lambda label: not is_only_model(read.get(label, {})))
    settings: Settings = {"name": paths[labels[0]].stem}
    for label in labels:
        if label not in read:
            with blaming(labels[0]):
                given = {**whole_model(settings), **overrides}
            job = load_workload(label, given, variables=variables if label in scripts else None)
            read[label] = job.model_dump(exclude_unset=True)
        if CHANGES in read[label]:
            so_far = resolved(with_keys(settings, read_workload_overrides(overrides)))
            read[label] = merged(read[label].pop(CHANGES).fill(so_far), read[label])
        with blaming(label):
            settings = followed_by(settings, read[label], label)
    workload = _validated(Workload, settings, " with ".join(paths), read_workload_overrides(overrides))
    return as_bare(workload) if gives_no_layout(settings) and len(plain) == len(paths) else workload


def _validated(spec: type[_Spec], settings: Settings, label: str, overrides: Settings) -> _Spec:
    changes = _with_devices_read(with_slurm_read(with_keys({}, overrides), Path()), Path(), ())

    def build(resets: Settings) -> _Spec:
        whole = with_wiring_applied(with_keys(_laid_over(settings, changes), resets))
        return with_doubts(spec.from_dict(resolved(with_tables_read(whole, Path()))), whole)

    try:
        return build({})
    except InputError as error:
        if spec is Workload and overrides and (options := also_to_set(error, overrides, build)):
            error.problem += f"\n  to keep your change, add {options}"
        error.source = error.source or (f"{label} (overridden)" if error.key in overrides else label)
        raise


def _locate(source: str | Path, kind: Kind, folder: Path = Path()) -> Path:
    name, presets = str(source), preset_files(kind)
    if name in presets:
        return presets[name]
    path = folder / user_path(name)
    if name and os.path.exists(path):  # noqa: PTH110 (pathlib raises on a name that is too long)
        return path
    if name in preset_files(_OTHER[kind]):
        raise _WrongKindError("", _wrong_kind(kind), name)
    raise InputError("", f"no such file or {_NOUN[kind]} preset; {did_you_mean(path.stem, presets)}", name)


def _wrong_kind(kind: Kind) -> str:
    presets = ", ".join(preset_files(kind))
    return f"is a {_NOUN[_OTHER[kind]]}, but a {_NOUN[kind]} is needed here, such as one of {presets}"


def _read_settings(
    path: Path, kind: Kind, derived: tuple[Path, ...] = (), over: Settings | None = None
) -> Settings:
    """A file's settings over those of its base. `derived` are the files that have it as their base."""
    with blaming(str(path)):
        if kind == "workloads" and is_megatron_file(path):
            return workload_from_file(path).model_dump(exclude_unset=True)
        if is_torchtitan_file(path):
            if kind == "topologies":
                raise _WrongKindError("", _wrong_kind(kind))
            return _read_torchtitan([path])
        settings = _checked_document(path, kind)
        if kind == "workloads":
            settings = _with_topology_located(with_tables_located(settings, path.parent), path.parent)
        chain = (*derived, path)
        settings = _with_devices_read(with_slurm_read(settings, path.parent), path.parent, chain)
        if (base := settings.pop("base", None)) is None:
            return settings
        base = _linked_file("base", base, kind, path.parent, chain)
        # These two keys decide how a Megatron file is read, so they cannot wait until it has been.
        reading = {key: (over or {}).get(key) or value_at(settings, key) for key in READING_KEYS}
        reading = {key: value for key, value in reading.items() if value}
        if kind == "workloads" and reading and is_megatron_file(base):
            with blaming(str(base)):
                inherited = workload_from_file(base, reading).model_dump(exclude_unset=True)
        else:
            inherited = _read_settings(base, kind, chain, reading)
        return _laid_over({key: inherited[key] for key in inherited if key not in _NOT_INHERITED}, settings)


def _read_torchtitan(paths: list[Path]) -> Settings:
    from clustersim.formats.torchtitan.reader import read_job  # few commands need it

    return read_job(paths)


def _laid_over(under: Settings, over: Settings) -> Settings:
    if value_at(over, "fabric.tree"):
        under = without_leaves(under)
    return merged(without_wiring(under) if over.get("graph") else under, over)


def _with_devices_read(settings: Settings, folder: Path, chain: tuple[Path, ...]) -> Settings:
    """Each of `other_devices` may name the topology whose device it is."""

    def read(other: object) -> object:
        if not (isinstance(other, dict) and isinstance(other.get("device"), str)):
            return other
        path = _linked_file("other_devices", other["device"], "topologies", folder, chain)
        return other | {"device": _read_settings(path, "topologies", chain).get("device")}

    others = settings.get("other_devices")
    return settings | {"other_devices": list(map(read, others))} if isinstance(others, list) else settings


def _checked_document(path: Path, kind: Kind) -> Settings:
    """A file is called the other kind only for what it holds, never for its name."""
    text = "" if (is_job := kind == "topologies" and is_log(path)) else read_text(path)
    if kind == "topologies" and (is_job or _MEGATRON_FLAG.search(text)):
        raise _WrongKindError("", _wrong_kind(kind))
    if is_slurm_topology(text):
        if kind == "workloads":
            raise _WrongKindError("", _wrong_kind(kind))
        return on_default_devices(path, text)
    if kind == "workloads" and re.match(r"\s*--[a-z]", text):
        raise InputError("", "holds Megatron arguments; give it a name that ends in .args")
    document = parse_document(text, _NEEDS[kind], path.suffix.lower() == ".json")
    settings = translated(document, str(path)) or _SPEC[kind].without_blanks(without_version(document))
    if not _has_sections(settings, kind):
        if _has_sections(settings, _OTHER[kind]) or (
            kind == "topologies" and settings.keys() & {LAYOUT, CHANGES}
        ):
            raise _WrongKindError("", _wrong_kind(kind))
        unknown = settings.keys() - {*_SPEC[kind].model_fields, "base"}
        if kind == "topologies" and "base" not in settings and len(unknown) > 1:
            raise InputError("", f"is not a topology, which has {_NEEDS[kind]}; see clustersim show dgx-h100")
    return settings


def _has_sections(settings: Settings, kind: Kind) -> bool:
    """Whether one of the kind's sections is there, with one of its own keys."""
    sections = (name for name, value in settings.items() if isinstance(value, dict))
    known = _SPEC[kind].model_fields
    return any(
        (section := section_of(known[name].annotation))
        and settings[name].keys() & section.model_fields.keys()
        for name in sections
        if name in known
    )


def _linked_file(key: str, name: object, kind: Kind, folder: Path, chain: tuple[Path, ...]) -> Path:
    require(isinstance(name, str), key, "must be one preset's name, or one file")
    try:
        path = _locate(str(name), kind, folder)
    except InputError as error:
        raise type(error)(key, str(error)) from None
    if any(path.samefile(file) for file in chain):
        cycle = " -> ".join(file.name for file in (*chain, path))
        raise InputError(key, f"makes a cycle ({cycle}); remove one {key}")
    require(len(chain) < limits.YAML_DEPTH, key, f"is nested past the limit of {limits.YAML_DEPTH} files")
    return path


def _with_topology_located(settings: Settings, folder: Path) -> Settings:
    """Make `cluster.topology` absolute: it is relative to the workload's folder, and is opened later."""
    name = value_at(settings, "cluster.topology")
    if not isinstance(name, str) or name in preset_files("topologies") or name.startswith("~"):
        return settings
    _protect_topology(str(folder / name))  # here too, as an override may replace it
    return with_keys(settings, {"cluster.topology": str(folder.absolute() / name)})


def load_campaign(
    source: str | Path | None = None, overrides: Mapping[str, object] | None = None
) -> "CampaignSettings":
    """Settings from a YAML file, if one is given, with overrides such as `{"checkpoint.mode": "async"}`."""
    from clustersim.formats.failure_log import with_log_located, with_log_read  # no other command needs them
    from clustersim.spec.campaign import CampaignSettings

    changes = read_overrides(overrides, CampaignSettings)
    written = (
        {} if source is None else _read_plain(source, CampaignSettings, "keys such as days: and checkpoint:")
    )
    whole = with_keys(with_log_located(written, user_path(source or "").parent), changes)
    try:
        return with_doubts(CampaignSettings.from_dict(with_log_read(whole)), whole)
    except InputError as error:
        if source is not None and not any(f"{error.key}.".startswith(f"{key}.") for key in changes):
            error.source = error.source or str(source)
        raise


def _read_plain(source: str | Path, spec: type[Spec], expected: str) -> Settings:
    with blaming(str(source)):
        return spec.without_blanks(without_version(parse_document(read_text(user_path(source)), expected)))


def topology_overrides(settings: Mapping[str, _Value]) -> dict[str, _Value]:
    """Where there is no workload, the prefix is optional."""
    bare, prefixed = split_overrides(settings)
    for key in bare.keys() & prefixed.keys():
        require(
            bare[key] == prefixed[key],
            key,
            f"is given twice, as {bare[key]} and as {prefixed[key]}; keep one",
        )
    return bare | prefixed


def split_overrides(settings: Mapping[str, _Value]) -> tuple[dict[str, _Value], dict[str, _Value]]:
    """The workload's overrides, and the topology's."""
    of_workload = {key: value for key, value in settings.items() if not key.startswith(TOPOLOGY_PREFIX)}
    of_topology = {
        key.removeprefix(TOPOLOGY_PREFIX): value for key, value in settings.items() if key not in of_workload
    }
    return of_workload, of_topology


def overridden_workload(
    source: Workload | str | Path | Sequence[str | Path],
    overrides: Mapping[str, object],
    variables: Mapping[str, object] | None = None,
    gpus: int | None = None,
) -> Workload:
    """`gpus` is what the job will run on, which some files of other frameworks then need not say."""
    if not isinstance(source, Workload):
        files = map(user_path, [source] if isinstance(source, str | Path) else source)
        needs_size = any(is_script(path) or is_torchtitan_file(path) or _is_deepspeed(path) for path in files)
        size = {"cluster.gpus": gpus} if gpus and needs_size else {}
        return load_workload(source, {**size, **overrides}, variables=variables)
    settings = with_keys(source.model_dump(exclude_unset=True), read_workload_overrides(overrides))
    workload = Workload.from_dict(with_tables_read(settings, Path())) if overrides else source
    return as_bare(workload) if source.is_bare else workload


def _is_deepspeed(path: Path) -> bool:
    with suppress(InputError):  # which reading it in earnest reports
        if path.suffix.lower() == ".json" and os.path.isfile(path):  # noqa: PTH113 (pathlib may raise)
            return CHANGES in _checked_document(path, "workloads")
    return False


def overridden_topology(source: Topology | str | Path, overrides: Mapping[str, object]) -> Topology:
    if not isinstance(source, Topology):
        return load_topology(source, overrides)
    changes = read_overrides(overrides, Topology)
    wired = with_slurm_read(with_keys({}, changes), Path())
    settings = with_wiring_applied(_laid_over(source.model_dump(exclude_unset=True), wired))
    return with_doubts(Topology.from_dict(settings), changes) if overrides else source
