"""Every figure that moves a result, of the topology or in the code, and what each rests on."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, get_args

from clustersim.formats.conversion import with_unit
from clustersim.model.transformer import Transformer
from clustersim.spec.constants import CONSTANTS
from clustersim.spec.faults import SLOWEST_DRAW, Faults, Window
from clustersim.spec.fields import Spec
from clustersim.spec.measured import Evidence, Part
from clustersim.spec.topology import Topology
from clustersim.spec.topology_rules import REPLACED_BY_GRAPH, REPLACED_BY_TREE

ESTIMATE = "data-sheet estimate"
ACROSS_NODES = "collectives across nodes"
_SLOW_PARTS_NAMED = 8
# The heading of a list of them, what goes before each in that list, and one alone.
_FAULTS = {
    "slow_gpus": ("slow GPUs", "rank ", "rank {}'s GPU"),
    "slow_nodes": ("slow nodes", "node ", "node {}"),
    "slow_nics": ("slow NICs", "rank ", "rank {}'s NIC"),
    "slow_links": ("slow links", "", "link {}"),
    "slow_switches": ("slow switches", "", "switch {}"),
    "dead_links": ("dead links", "", "dead link {}"),
    "paused_hosts": ("paused hosts", "rank ", "rank {}'s host pausing"),
}
_OF_TRAINING = ("device.kernels.", "device.bf16", "device.fp", "device.context", "device.allocator", "other_")


def name_assumptions(topology: Topology, models: Sequence[Transformer] = ()) -> Iterator[str]:
    """Of the training jobs with these models. With none, those of any program's transfers and launches."""
    workloads = [model.workload for model in models]
    yield from _name_parameters(topology, () if models else _OF_TRAINING)
    if models and (measured := topology.device.measured) and measured.seconds:
        yield f"device.measured: {len(measured.seconds)} kernel shapes take their measured time (measured)"
    for topic, statement, when in sorted(CONSTANTS, key=lambda each: each[:2]):
        if any(not when or when(each) for each in workloads) or topic in ("collectives", "host"):
            yield f"{topic}: {statement}"
    units = (unit for model in models for unit in model.built())
    costs = dict.fromkeys(each for unit in units for each in unit.costs.items() if each[1] != (1, 1))
    if listed := ", ".join(f"{name} {passes:g}/{calls}" for name, (passes, calls) in costs):
        yield f"layers: passes over memory/kernels are 1/1, except for {listed} (assumed)"
    for narrow in dict.fromkeys(filter(None, (model.quantised for model in models))):
        yield (
            f"layers: {narrow.label} casts take {narrow.reads} reads and {narrow.copies} writes in "
            f"{narrow.kernels + narrow.swizzles} kernels, and a dispatched value takes "
            f"{narrow.sent_bytes_per_element:.4g} bytes (assumed)"
        )


def _name_parameters(topology: Topology, unused: tuple[str, ...]) -> Iterator[str]:
    """A line for each section and source. A source holds only while its key has the value that it gave."""
    sources = {value: each.name for each in topology.calibration.sources for value in each.values}
    unknown = "assumed"
    for part in get_args(Part):
        if evidence := getattr(topology.calibration, part):
            basis = f"calibrated: {part}"
            if evidence.hardware != topology.hardware(part):
                basis = "assumed, as calibrated on other hardware"
            sources |= dict.fromkeys(evidence.fitted, basis)
            unknown = unknown if evidence.fitted else "assumed, or calibrated without a record"
    fabric, domain = topology.fabric, topology.node.scale_up.kind
    unused += ("version", "costs", "placement", "graph", "device.measured", "fabric.switch_ports")
    unused += ("node.host.gpus",)
    unused += ("fabric.leaves_per", "fabric.local_", "fabric.global_") * (fabric.kind != "dragonfly")
    unused += ("node.scale_up.gpus_per", "node.scale_up.uplink") * (domain != "pcie_tree")
    unused += ("node.scale_up.dimensions", "node.scale_up.wrap") * (domain != "torus")
    unused += REPLACED_BY_TREE * bool(fabric.tree)
    lines: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, value in _numbers(topology, "", unused + REPLACED_BY_GRAPH * bool(topology.graph)):
        section, _, name = key.rpartition(".")
        lines[section, sources.get(f"{key}={value}", unknown)].append(f"{name} {value}")
    yield from (f"{section}: {', '.join(values)} ({source})" for (section, source), values in lines.items())
    if fabric.tree:
        yield (
            f"fabric.tree: the job has its first hosts, of {topology.node.gpus_per_host} GPUs each, and a "
            "switch has as many cables up as down, over the oversubscription (assumed)"
        )
    if topology.graph:
        shares = sorted({f"{link.efficiency:g}" for link in topology.graph.links})
        yield f"graph.links: efficiency {' or '.join(shares)}, with the rates and latencies given (assumed)"


def _numbers(section: Spec, prefix: str, unused: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    """Each dotted key that holds a number, and that number with its unit."""
    for name, field in type(section).model_fields.items():
        key, value = prefix + name, getattr(section, name)
        if key.startswith(unused):
            continue
        if isinstance(value, int | float) and not isinstance(value, bool):
            shown = with_unit(value, field)
            yield key, shown if isinstance(shown, str) else f"{shown:g}"
        elif isinstance(value, Spec):
            yield from _numbers(value, f"{key}.", unused)
        elif name == "other_devices":
            for number, other in enumerate(value):
                yield from _numbers(other, f"{key}.{number}.", unused)


def name_faults(faults: Faults) -> Iterator[str]:
    if faults.jitter:
        least = f"and is at least {SLOWEST_DRAW:g} (assumed)"
        yield f"slow GPUs: each one's speed is drawn with a standard deviation of {faults.jitter:g}, {least}"
    for (what, prefix, _), parts, when in _faulty_parts(faults):
        named = [
            f"{prefix}{part}" + (f" at {parts[part]:g}" if isinstance(parts, dict) else "") for part in parts
        ]
        more = ", ..." * (len(named) > _SLOW_PARTS_NAMED)
        yield f"{what}{when}: {', '.join(named[:_SLOW_PARTS_NAMED])}{more}"


def fault_phrases(faults: Faults) -> list[str]:
    """One for each part, as in "rank 17's GPU at 80% speed"."""
    phrases = [
        phrase.format(part) + (f" at {100 * parts[part]:g}% speed" if isinstance(parts, dict) else "") + when
        for (_, _, phrase), parts, when in _faulty_parts(faults)
        for part in parts
    ]
    return phrases + [f"jitter of {100 * faults.jitter:g}% in GPU speeds"] * bool(faults.jitter)


def summarise_faults(faults: Faults) -> str:
    """Of one fault or more, a phrase short enough for a headline."""
    first, *rest = fault_phrases(faults)
    return " and ".join([first, *rest] if len(rest) < 2 else [first, f"{len(rest):,} other faults"])


def _faulty_parts(faults: Faults) -> Iterator[tuple[tuple[str, str, str], Collection[Any], str]]:
    """For each kind of fault that is there: its words, its parts, and when it holds unless that is always."""
    for condition in (faults, *faults.windows):
        when = f" from {condition.start:g} to {condition.end:g} s" if isinstance(condition, Window) else ""
        for key, words in _FAULTS.items():
            if parts := getattr(condition, key, ()):
                yield words, parts, when


def describe_trust(topology: Topology, crosses_nodes: bool = False) -> dict[str, str]:
    """What each part's times rest on: gemm, attention, elementwise, collectives and (whole) steps."""
    trust = {part: _trust(topology, part) for part in get_args(Part)}
    if crosses_nodes:
        trust["fabric"] = trust["collectives"] if ACROSS_NODES in trust["collectives"] else ESTIMATE
    return trust


def describe_rooflines(model: Transformer) -> dict[str, str]:
    """The kernels that no calibration covers, if the model has any."""
    kernels = {each.name: each.published for unit in model.built() for each in unit.rooflines}
    bases = {True: "an efficiency from timings published for one GPU", False: "no published timing"}
    listed = [
        f"{basis} for {', '.join(names)}"
        for published, basis in bases.items()
        if (names := [name for name in kernels if kernels[name] == published])
    ]
    return {"rooflines": f"{ESTIMATE}, with {'; '.join(listed)}"} if listed else {}


def _trust(topology: Topology, part: Part) -> str:
    evidence: Evidence | None = getattr(topology.calibration, part)
    if evidence is None:
        return ESTIMATE
    if evidence.hardware != topology.hardware(part):
        return f"{ESTIMATE}, with efficiencies from other hardware ({evidence.hardware})"
    basis = f"calibrated on {'; '.join(evidence.data)}"
    others = dict.fromkeys(
        each.device.name for each in topology.other_devices if each.device != topology.device
    )
    if others and part != "collectives":  # a device comes without its own topology's record
        return f"{ESTIMATE} for {', '.join(others)}, which this topology has no record of; otherwise {basis}"
    return basis
