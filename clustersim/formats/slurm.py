"""Slurm's topology.conf, tree or block, as a topology's `fabric.tree`. The syntax is that of its man page."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from clustersim.formats.hostlists import expand_hostlist
from clustersim.formats.settings import Settings, keeping_warnings, value_at, with_keys, without_key
from clustersim.formats.text import read_text, user_path
from clustersim.spec import limits
from clustersim.spec.errors import InputError, blaming, did_you_mean, require
from clustersim.spec.fabric import Fabric
from clustersim.spec.topology import Topology
from clustersim.spec.topology_rules import REPLACED_BY_TREE

KEY = "fabric.tree"

_DEFAULT_BASE = "dgx-h100"
_KEYS = {"SwitchName": ("Nodes", "Switches", "LinkSpeed"), "BlockName": ("Nodes",), "BlockSizes": ()}
_SPELLING = {key.lower(): key for first, others in _KEYS.items() for key in (first, *others)}
_OPENING = re.compile(r"(?:[ \t]*(?:switchname|blockname|blocksizes)[ \t]*=|include[ \t]+[^\s:])", re.I)
_PAIR = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|((?!\w+=)\S+)|)')


@dataclass
class Wiring:
    """What a file says, until the node that it wires is known."""

    source: Path
    switches: list[Settings] = field(default_factory=list)
    blocks: list[Settings] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def is_slurm_topology(text: str) -> bool:
    return any(map(_OPENING.match, text.splitlines()))


def on_default_devices(path: Path, text: str) -> Settings:
    """The settings of a topology.conf that is given as a whole topology."""
    wiring = _parse(path, text)
    wiring.warnings.insert(
        0,
        f"it names no hardware, so its hosts and link rates are those of {_DEFAULT_BASE}; for others, "
        f"use --topology PRESET --set topology.{KEY}={path.name}",
    )
    return {"base": _DEFAULT_BASE, "fabric": {"tree": wiring}}


def with_slurm_read(settings: Settings, folder: Path) -> Settings:
    if not isinstance(name := value_at(settings, KEY), str | Path):
        return settings
    path = folder / user_path(name)
    return with_keys(settings, {KEY: _parse(path, read_text(path))})


def without_leaves(inherited: Settings) -> Settings:
    """What a tree inherits from a base: all but the shape of its fabric."""
    for key in REPLACED_BY_TREE:
        inherited = without_key(inherited, key)
    return inherited


def with_wiring_applied(settings: Settings) -> Settings:
    if not isinstance(wiring := value_at(settings, KEY), Wiring):
        return settings
    with blaming(str(wiring.source)):  # here, so that its errors name the file
        tree = Fabric.from_dict({"tree": wiring.switches or wiring.blocks}).tree
    topology = Topology.from_dict(with_keys(settings, {KEY: tree}))
    hosts = topology.node.gpus // topology.node.gpus_per_host
    changes: Settings = {KEY: tree}
    warnings = list(wiring.warnings)
    if wiring.blocks:
        changes = _of_blocks(wiring.blocks, topology, hosts, warnings)
    elif hosts > 1:
        warnings.append(
            f"a tree does not say which hosts share NVLink, so each {hosts} in its order are taken to"
        )
    named = [f"{wiring.source.name}: {warning}" for warning in warnings]
    return keeping_warnings(with_keys(settings, changes), {"warnings": named})


def _of_blocks(blocks: list[Settings], topology: Topology, most: int, warnings: list[str]) -> Settings:
    """Each block is a leaf. Where a scale-up domain spans up to `most` hosts, it is also such a domain."""
    usual = max(Counter(len(block["hosts"]) for block in blocks).items(), key=lambda item: item[::-1])[0]
    hosts, node, changes = min(usual, most), topology.node, Settings()
    if hosts < most:
        gpus = hosts * node.gpus_per_host
        changes = {
            "node.gpus": gpus,
            "node.nics": max(node.nics * hosts // most, 1),
            "node.host.memory_bandwidth": node.host.memory_bandwidth * hosts / most,
            "placement.gpus_per_node": min(topology.placement.gpus_per_node or gpus, gpus),
        }
        warnings.append(
            f"its blocks have {hosts} hosts, so a scale-up domain has {gpus} GPUs and not {node.gpus}"
        )
    leaves = [block | {"hosts": block["hosts"][: len(block["hosts"]) // hosts * hosts]} for block in blocks]
    if left := sum(len(block["hosts"]) % hosts for block in blocks):
        warnings.append(
            f"scale-up domains must be alike, so {left} hosts that fill no domain of {hosts} are left out"
        )
    leaves = [leaf for leaf in leaves if leaf["hosts"]]
    names = [leaf["name"] for leaf in leaves]
    spine = next(f"spine{n}" for n in range(len(names) + 1) if f"spine{n}" not in names)
    return changes | {KEY: [*leaves, {"name": spine, "switches": names}]}


def _parse(path: Path, text: str) -> Wiring:
    wiring, room, doubts = Wiring(path), limits.GPUS, dict[str, None]()
    for source, number, line in _lines(path, text, ()):
        try:
            (kind, name), *rest = _pairs(line)
            if kind == "BlockSizes":
                if len(_block_sizes(name)) > 1:
                    doubts["BlockSizes only steer Slurm's choice of hosts, so one spine joins all blocks"] = (
                        None
                    )
                continue
            given, lists = dict(rest), {}
            for key, ours in (("Nodes", "hosts"), ("Switches", "switches")):
                if names := _expanded(key, given.get(key, ""), room):
                    lists[ours], room = list(dict.fromkeys(names)), room - len(names)
            if kind == "SwitchName":
                require(
                    len(lists) == 1, kind, f"{name} must have either Nodes or Switches, as in Nodes=tux[0-3]"
                )
            if "LinkSpeed" in given:
                doubts["LinkSpeed has no unit and Slurm ignores it, so links have the rate of the NICs"] = (
                    None
                )
            if not lists:
                doubts[f"the block {name} has no hosts"] = None
            else:
                (wiring.switches if kind == "SwitchName" else wiring.blocks).append({"name": name, **lists})
        except InputError as error:
            raise InputError(f"line {number}", str(error), str(source)) from None
    with blaming(str(path)):
        require(wiring.switches or wiring.blocks, "", "has no hosts; write SwitchName=s0 Nodes=tux[0-3]")
        require(
            not (wiring.switches and wiring.blocks),
            "",
            "has both switches and blocks, but Slurm takes one kind",
        )
        owner: dict[str, str] = {}
        for block in wiring.blocks:
            for host in block["hosts"]:
                if (first := owner.setdefault(host, block["name"])) != block["name"]:
                    raise InputError("", f"{host} is in the blocks {first} and {block['name']}; keep one")
    wiring.warnings += doubts
    return wiring


def _lines(path: Path, text: str, including: tuple[Path, ...]) -> Iterator[tuple[Path, int, str]]:
    """Without comments, with those that end in a backslash joined to the next, and with included files."""
    held, first = "", 0
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        line = re.sub(r"(?<!\\)#.*", "", raw).replace("\\#", "#").rstrip()
        first = first if held else number
        if line.endswith("\\"):
            held += line[:-1]
            continue
        line, held = (held + line).strip(), ""
        if include := re.fullmatch(r"include\s+(.+)", line, re.I):
            other, chain = path.parent / include[1], (*including, path.resolve())
            if other.resolve() in chain or len(chain) >= limits.YAML_DEPTH:
                problem = f"includes files in a cycle, or more than {limits.YAML_DEPTH} deep"
                raise InputError(f"line {first}", problem, str(path))
            yield from _lines(other, read_text(other), chain)
        elif line:
            yield path, first, line


def _pairs(line: str) -> list[tuple[str, str]]:
    pairs: dict[str, str] = {}
    at = 0
    while at < len(line):
        if not (match := _PAIR.match(line, at)):
            raise InputError(
                "", f"cannot read {line[at:].strip()[:40]!r}; write KEY=VALUE, with no space in a list"
            )
        key, known = _SPELLING.get(match[1].lower(), match[1]), _KEYS[next(iter(pairs))] if pairs else _KEYS
        require(key in known, key, f"does not belong here; {did_you_mean(key, known or _KEYS)}")
        require(key not in pairs, key, "is given twice; keep one")
        pairs[key], at = match[2] or match[3] or "", match.end()
        require(pairs[key] or key not in _KEYS, key, "has no value")
    return list(pairs.items())


def _expanded(key: str, hostlist: str, room: int) -> list[str]:
    try:
        return expand_hostlist(hostlist, room)
    except ValueError as error:
        raise InputError(key, str(error)) from None
    except OverflowError:
        raise InputError(key, f"takes the file past the limit of {limits.GPUS:,} names") from None


def _block_sizes(text: str) -> list[int]:
    require(
        re.fullmatch(r"[1-9][0-9]{0,8}(,[1-9][0-9]{0,8})*", text), "BlockSizes", "must be counts, as in 18,36"
    )
    sizes = list(map(int, text.split(",")))
    for small, large in pairwise(sizes):
        is_doubled = large > small and large % small == 0 and (large // small).bit_count() == 1
        require(
            is_doubled, "BlockSizes", f"{large} must be {small} times a power of two, such as {2 * small}"
        )
    return sizes
