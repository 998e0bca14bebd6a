"""A fabric given switch by switch, as Slurm's topology.conf gives it."""

from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated

from pydantic import AfterValidator, Field

from clustersim.spec import limits
from clustersim.spec.errors import InputError, did_you_mean, require
from clustersim.spec.fields import OneOrMore, Spec

_KEY = "fabric.tree"


class Switch(Spec):
    name: str = Field(description="A switch. In place of this list, fabric.tree may name a topology.conf")
    hosts: Annotated[tuple[str, ...], OneOrMore] = Field((), description="The hosts under a leaf switch")
    switches: Annotated[tuple[str, ...], OneOrMore] = Field((), description="The switches under any other")


def hosts_of(tree: Sequence[Switch]) -> dict[str, list[str]]:
    """Each host's leaves, with the hosts in the order in which jobs fill them."""
    leaves: dict[str, list[str]] = {}
    for switch in tree:
        for host in switch.hosts:
            leaves.setdefault(host, []).append(switch.name)
    return leaves


def levels_of(tree: Sequence[Switch]) -> dict[str, int]:
    """A leaf is at level 0, and any other switch is one above its highest child. Children come first."""
    children = {switch.name: switch.switches for switch in tree}
    levels: dict[str, int] = {}
    try:
        for name in TopologicalSorter(children).static_order():
            levels[name] = max((levels[child] + 1 for child in children[name]), default=0)
    except CycleError as error:
        raise InputError(_KEY, f"has a cycle ({' > '.join(error.args[1][:8])}); remove a child") from None
    return levels


def _checked(tree: tuple[Switch, ...]) -> tuple[Switch, ...]:
    most, names = limits.GRAPH_VERTICES, Counter(switch.name for switch in tree)
    require(len(tree) <= most, _KEY, f"is past the limit of {most:,} switches")
    for switch in tree:
        require(names[switch.name] == 1, _KEY, f"has two named {switch.name!r}; give each its own name")
        require(
            bool(switch.hosts) != bool(switch.switches),
            _KEY,
            f"{switch.name!r} needs either hosts or switches",
        )
        for child in switch.switches:
            if child not in names:
                hint = did_you_mean(child, list(names)[:200])
                raise InputError(_KEY, f"{switch.name!r} has a child {child!r} that is not defined; {hint}")
    deepest = max(levels_of(tree).values(), default=0)
    require(deepest < limits.YAML_DEPTH, _KEY, f"is past the limit of {limits.YAML_DEPTH} levels")
    return tree


Tree = Annotated[tuple[Switch, ...], AfterValidator(_checked)]
