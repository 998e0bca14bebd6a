"""One collective alone on a cluster, as nccl-tests would time it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from clustersim.hardware.communicators import Communicators
from clustersim.hardware.network import Indices, Network, routing_warnings
from clustersim.hardware.placement import place
from clustersim.hardware.traffic import Pattern
from clustersim.ops.collectives import Collective, Kind, bus_factor
from clustersim.result.result import SCHEMA_VERSION
from clustersim.spec import limits
from clustersim.spec.errors import check_seed, did_you_mean, require
from clustersim.spec.topology import Topology

# In nccl-tests' sendrecv, every rank sends to the next.
OPERATIONS: dict[str, Kind] = {
    "all_reduce": "all_reduce",
    "all_gather": "all_gather",
    "reduce_scatter": "reduce_scatter",
    "all_to_all": "all_to_all",
    "broadcast": "broadcast",
    "send_recv": "shift",
}
DEFAULT_SIZES = tuple(float(4**power) for power in range(5, 17))  # 1 KiB to 4 GiB
_LARGEST = 2**50
_DOMAINS_NAMED = 4


@dataclass(frozen=True)
class CollectiveRow:
    bytes: float
    time_s: float
    algbw_gb_per_s: float
    busbw_gb_per_s: float
    algorithm: str


@dataclass(frozen=True)
class CollectiveResult:
    """A collective's time at each size. `to_dict` gives what `clustersim collective --json` prints."""

    op: str
    topology: str
    gpus: int
    rows: tuple[CollectiveRow, ...]
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        listed = {"rows": [asdict(row) for row in self.rows], "warnings": list(self.warnings)}
        return {"schema_version": SCHEMA_VERSION, **asdict(self), **listed}


def time_collective(
    op: str,
    topology: Topology,
    gpus: int,
    sizes: Sequence[float] = DEFAULT_SIZES,
    *,
    nodes: int | None = None,
    seed: int = 0,
) -> CollectiveResult:
    """Time `op` at each size, which means what it means in nccl-tests.

    The GPUs are placed as the topology says, unless they are to be shared evenly among a number of `nodes`.
    """
    require(op in OPERATIONS, "op", f"{op!r} is not a collective; {did_you_mean(op, OPERATIONS)}")
    most = limits.ALL_TO_ALL_RANKS if op == "all_to_all" else limits.GPUS
    require(2 <= gpus <= most, "gpus", f"must be from 2 to {most} for {op}, not {gpus}")
    require(all(0 <= size <= _LARGEST for size in sizes), "bytes", "must be from 0 to 1 PiB; try 1GiB")
    check_seed(seed)
    members = _members(topology, gpus, nodes, seed)
    network = Network(topology, int(members.max()) + 1, seed)
    communicators = Communicators(network, members[np.newaxis])

    slowest_link: dict[Pattern | None, float] = {None: 0.0}
    rows = []
    for size in sizes:
        (algorithm,) = communicators.algorithms(Collective(op, OPERATIONS[op], "world", size))
        if (pattern := algorithm.pattern) and pattern not in slowest_link:
            _, link, share = communicators.traffic(pattern, np.zeros(1, np.int64))
            slowest_link[pattern] = float((share / network.bandwidth[link]).max())
        seconds = algorithm.seconds(slowest_link[pattern])
        rate = size / seconds / 1e9 if seconds else 0.0
        rows.append(CollectiveRow(size, seconds, rate, rate * bus_factor(op, gpus), algorithm.name))
    split = _split_domains(network, members) if nodes is None else ()
    warnings = (*topology.warnings, *split, *routing_warnings(network), *_idle_settings(topology, rows))
    return CollectiveResult(op, topology.name, gpus, tuple(rows), warnings)


def _split_domains(network: Network, members: Indices) -> Iterator[str]:
    """A warning if the placement takes more scale-up domains than the GPUs need."""
    placement, sizes = network.topology.placement, np.sort(np.bincount(network.node_of))[::-1]
    counts = np.bincount(network.node_of[members])
    used, needed = counts[counts > 0].tolist(), int(np.searchsorted(np.cumsum(sizes), len(members))) + 1
    if len(used) <= needed:
        return
    cause = "the order of graph.gpus"
    if placement.gpus:
        cause = "placement.gpus"
    elif placement.gpus_per_node:
        cause = f"placement.gpus_per_node {placement.gpus_per_node}; set it to null to fill each domain"
    listed = ", ".join(map(str, used[:_DOMAINS_NAMED])) + ", ..." * (len(used) > _DOMAINS_NAMED)
    yield (
        f"these {len(members):,} GPUs would fit in {needed:,} scale-up domain{'s' * (needed > 1)}, "
        f"but are split over {len(used):,} ({listed}) by {cause}"
    )


def _idle_settings(topology: Topology, rows: Sequence[CollectiveRow]) -> Iterator[str]:
    asked_for = topology.collectives.algorithm
    if asked_for != "auto" and not any(row.algorithm.startswith(asked_for) for row in rows):
        yield f"collectives.algorithm {asked_for} has no effect: it does not apply to this collective here"
    if topology.placement.order:
        yield "placement.order has no effect: a lone collective has no parallel axes"


def _members(topology: Topology, gpus: int, nodes: int | None, seed: int) -> Indices:
    ranks, width = np.arange(gpus), topology.node.gpus
    if nodes is None:
        return place(topology, ranks, seed)
    require(not topology.graph, "nodes", "cannot be chosen in a graph; list the GPUs in placement.gpus")
    require(
        nodes >= 1 and gpus % nodes == 0 and gpus // nodes <= width,
        "nodes",
        f"{gpus} GPUs cannot be shared evenly among {nodes} of {topology.name}'s nodes, which hold {width}",
    )
    used = gpus // nodes
    return ranks // used * width + ranks % used
