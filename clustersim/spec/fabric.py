"""How GPUs are wired (in a node, between nodes, or as a graph), where ranks go, and what parts cost."""

import re
from collections import Counter
from typing import Annotated, Literal, Self

import networkx as nx
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from clustersim.spec import limits
from clustersim.spec.errors import did_you_mean, require
from clustersim.spec.fields import (
    AnyCase,
    Bandwidth,
    Bytes,
    Count,
    Efficiency,
    Fraction,
    Number,
    OneOrMore,
    Seconds,
    Spec,
    Whole,
)
from clustersim.spec.tree import Tree

SCALE_UP = "scale_up"
HOST = "host"  # the tier of copies to and from host memory
PARTS = ("gpu", "nic", "switch", "cable")

Amount = Annotated[Number, Field(ge=0, le=1e15)]
Ratio = Annotated[Number, Field(ge=1, le=1024)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
]


class Link(Spec):
    bandwidth: Bandwidth = Field(description="Nominal rate of one link in each direction, such as 400 Gb/s")
    efficiency: Efficiency = Field(0.9, description="Share of that rate left for payload")
    latency: Seconds = Field(1e-6, description="Time to cross one such link")

    @property
    def payload(self) -> float:
        return self.bandwidth * self.efficiency


class ScaleUp(Link):
    """A GPU has one link to a switch, one to each peer of a mesh, or one to each neighbour in a torus."""

    kind: Annotated[Literal["switch", "mesh", "pcie_tree", "torus"], AnyCase] = Field(
        "switch", description="How a node's GPUs are joined"
    )
    gpus_per_switch: Count = Field(2, description="GPUs under each PCIe switch, whose uplink they share")
    uplink_share: Efficiency = Field(1.0, description="Rate of that uplink, over a GPU's own link")
    dimensions: Count = Field(3, le=3, description="Dimensions of a torus, which is as near a cube as fits")
    shape: Annotated[tuple[Count, ...], OneOrMore] | None = Field(
        None, min_length=1, max_length=3, description="A torus's sides, fastest first, instead of dimensions"
    )
    wrap_multiple: Count = Field(
        1, description="A torus wraps around only if its sides are multiples of this"
    )


class Fabric(Spec):
    kind: Annotated[Literal["fat_tree", "rail_only", "multi_plane", "dragonfly"], AnyCase] = Field(
        "fat_tree", description="rail_only and multi_plane both give each rail a fat tree of its own"
    )
    wiring: Annotated[Literal["rail", "top_of_rack"], AnyCase] = Field(
        "rail", description="A leaf switch takes one NIC from each of its nodes, or all of them"
    )
    nodes_per_leaf: Count = Field(32, le=limits.GPUS, description="Nodes under one leaf switch")
    nodes_per_pod: Count | None = Field(None, description="Nodes under one set of spines. Unset: two tiers")
    leaf_oversubscription: Ratio = Field(1.0, description="A leaf's downlinks over its uplinks")
    pod_oversubscription: Ratio = Field(1.0, description="The same for a pod's spines")
    leaves_per_group: Count = Field(
        8, le=256, description="Switches in a dragonfly group, doubled until there are ports for all groups"
    )
    local_links: Count = Field(32, description="Cables from a dragonfly switch to the rest of its group")
    global_links: Count = Field(16, description="Cables from a dragonfly switch to other groups")
    routing: Annotated[Literal["spread", "minimal", "ecmp"], AnyCase] = Field(
        "spread", description="By capacity; the same without a dragonfly's detours; or by a hash of each flow"
    )
    flows_per_pair: Count = Field(1, le=64, description="Flows that ECMP hashes for each pair of GPUs")
    switch_ports: Count = Field(64, description="Ports of a switch, for counting switches")
    sharp_efficiency: Efficiency | None = Field(
        None, description="Rate of reduction in the fabric's switches, over a ring's on a NIC. Unset: none"
    )
    nodes_per_site: Count | None = Field(
        None, description="Nodes in a site, which has a fabric of its own. Unset: one site"
    )
    site_bandwidth: Bandwidth | None = Field(
        None, description="Payload rate of the link between each two sites, each way"
    )
    site_latency: Seconds | None = Field(None, description="Its delay one way: 5 us for each km of fibre")
    tree: Tree = ()


class GraphLink(Link):
    connect: Names = Field(
        min_length=1, description="One or more GPUs or switches, each of which gets a link"
    )
    to: str = Field(description="The GPU or switch at the other end")
    cables: Count = Field(1, le=4096, description="Parallel links of this bandwidth")
    tier: str = Field("fabric", description="A label for reports. GPUs joined by scale_up links are a node")

    @model_validator(mode="before")
    @classmethod
    def _is_complete(cls, link: object) -> object:
        for name in ("connect", "to", "bandwidth"):
            if not isinstance(link, GraphLink) and not (isinstance(link, dict) and name in link):
                raise ValueError(f"has no {name}; write {{connect: gpu0, to: gpu1, bandwidth: 400 Gb/s}}")
        return link


def _numbered(value: object) -> object:
    if not isinstance(value, int):
        return value
    if not 0 < value <= limits.GRAPH_VERTICES:
        raise ValueError(f"must be a list of names or a count from 1 to {limits.GRAPH_VERTICES}, not {value}")
    return [f"gpu{number}" for number in range(value)]


def _whole_list(value: object) -> object:
    if not isinstance(value, list | tuple):
        raise ValueError(
            "must be a list, given whole, as in [{connect: gpu0, to: gpu1, bandwidth: 400 Gb/s}]"
        )
    return value


class Graph(Spec):
    gpus: Annotated[tuple[str, ...], BeforeValidator(_numbered)] = Field(
        min_length=1, description="The GPUs' names in rank order, or a count for gpu0, gpu1..."
    )
    switches: Names = Field((), description="The names of everything else that links join")
    links: Annotated[tuple[GraphLink, ...], BeforeValidator(_whole_list)] = ()

    @model_validator(mode="after")
    def _is_one_network(self) -> Self:
        names = Counter(self.gpus + self.switches)
        most = limits.GRAPH_VERTICES
        require(len(names) <= most, "graph.gpus", f"with the switches, is past the limit of {most}")
        repeated, times = names.most_common(1)[0]
        require(times == 1, "graph.gpus", f"{repeated!r} is named {times} times; give each its own name")
        graph: nx.Graph[str] = nx.empty_graph(names)
        for number, link in enumerate(self.links):
            key = f"graph.links.{number}"
            for name in (*link.connect, link.to):
                if name not in names:
                    hint = did_you_mean(name, list(names)[:200])
                    require(False, key, f"{name!r} is in neither graph.gpus nor graph.switches; {hint}")
            require(link.to not in link.connect, key, f"joins {link.to!r} to itself; remove it from connect")
            require(
                link.tier != HOST, f"{key}.tier", "host means copies to host memory; choose another label"
            )
            for name in link.connect:
                tier = graph.get_edge_data(name, link.to, {}).get("tier", link.tier)
                problem = f"{name!r} and {link.to!r} are already joined in the tier {tier!r}; use that"
                require(tier == link.tier, f"{key}.tier", problem)
                graph.add_edge(name, link.to, tier=tier)
        reached = nx.node_connected_component(graph, self.gpus[0])
        apart = [name for name in names if name not in reached]
        require(
            not apart,
            "graph.links",
            f"the graph is disconnected: nothing leads from {self.gpus[0]!r} "
            f"to {', '.join(apart[:5])}; add a link",
        )
        return self


def _axes(order: str) -> str:
    """Expert parallelism is the fastest part of dp, so in that place it may be named too."""
    axes = re.sub(r"[\s,_>-]+", "-", order.strip().lower())
    if "ep" in axes.split("-"):
        if not re.match(r"(tp-cp|cp-tp)-ep-dp", axes):
            raise ValueError(
                "cannot place ep by itself: expert parallelism divides the ranks of tp, cp and dp, and goes "
                "where they do. Leave it out, or set the workload's parallel.order"
            )
        axes = axes.replace("-ep", "", 1)
    if sorted(axes.split("-")) != ["cp", "dp", "pp", "tp"]:
        raise ValueError("must name tp, cp, dp and pp once each, as in tp-cp-pp-dp")
    return axes


class Placement(Spec):
    order: Annotated[str, AfterValidator(_axes)] | None = Field(
        None, description="Axes that fill GPUs, fastest first, such as tp-cp-pp-dp. Unset: by rank"
    )
    scatter: Annotated[Literal["none", "nodes", "gpus"], AnyCase] = Field(
        "none", description="Then shuffle whole nodes, or single GPUs, as the seed decides"
    )
    gpus_per_node: Count | None = Field(None, description="GPUs used in each node. Unset: all")
    gpus: Annotated[tuple[Annotated[Whole, Field(lt=limits.GPUS)], ...], OneOrMore] | None = Field(
        None, description="Each rank's GPU, instead of all the above"
    )

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.gpus:
            gpu, times = Counter(self.gpus).most_common(1)[0]
            require(times == 1, "placement.gpus", f"puts {times} ranks on GPU {gpu}; list each GPU once")
        return self


class Costs(Spec):
    """In any one currency; no preset has any. A GPU's figures include its share of the node."""

    gpu_price: Amount | None = Field(None, description="Of a GPU with its share of the node, in any currency")
    nic_price: Amount | None = Field(None, description="Of a NIC")
    switch_price: Amount | None = Field(None, description="Of a switch of the fabric")
    cable_price: Amount | None = Field(None, description="Of a cable of the fabric, with its optics")
    years: Number | None = Field(None, ge=0.01, description="Years over which those prices are amortised")
    gpu_watts: Amount | None = Field(None, description="Mean draw of a GPU with its share of the node")
    nic_watts: Amount | None = Field(None, description="Mean draw of a NIC")
    switch_watts: Amount | None = Field(None, description="Mean draw of a switch")
    cable_watts: Amount | None = Field(None, description="Mean draw of a cable's optics")
    electricity_price: Amount | None = Field(None, description="Of a kWh")

    @property
    def prices(self) -> dict[str, float]:
        """Of the parts that have one."""
        return self._given("price")

    @property
    def watts(self) -> dict[str, float]:
        return self._given("watts")

    def _given(self, figure: str) -> dict[str, float]:
        return {part: value for part in PARTS if (value := getattr(self, f"{part}_{figure}")) is not None}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        require(self.years or not self.prices, "costs.years", "is needed to amortise the prices; try 4")
        require(self.prices or not self.years, "costs.years", "needs a price, such as costs.gpu_price")
        require(
            self.watts or self.electricity_price is None,
            "costs.electricity_price",
            "needs a power draw, such as costs.gpu_watts",
        )
        return self


_Algorithm = Literal[
    "auto",
    "ring",
    "tree",
    "hierarchical",
    "in_switch",
    "direct",
    "by_dimension",
    "nvls_tree",
    "collnet",
    "pat",
]


class Collectives(Spec):
    """The collective library."""

    algorithm: Annotated[_Algorithm, AnyCase] = Field(
        "auto", description="Used wherever it applies; elsewhere, and with auto, the fastest that suits"
    )
    latency: Seconds = Field(7e-6, description="Time of a collective that crosses no link")
    local_step: Fraction = Field(
        0.0, description="Time of the copy of a rank's own slice, over that of sending one to a neighbour"
    )
    pipeline_fill: Bytes = Field(0, description="Bytes staged in buffers before the links are full")
    buffer: Bytes = Field(
        4 * 2**20, gt=0, description="Most that a connection has in flight on a long link (NCCL_BUFFSIZE)"
    )
    ll_bandwidth: Bandwidth = Field(100e9, description="Most that a GPU's SMs move with the LL protocol")
    send_efficiency: Efficiency = Field(
        1.0, description="Rate of sends and all-to-alls within a node, over a ring's"
    )
    tree_efficiency: Efficiency = Field(0.85, description="A tree's rate on each link over a ring's")
    sms: Count = Field(16, description="SMs that a large collective holds")
    send_sms: Count = Field(2, description="SMs that a send or a receive holds")
    max_sms: Count = Field(32, description="Most SMs that all communication kernels hold together")
    in_switch_efficiency: Efficiency | None = Field(
        None, description="Share of the link rate reached by reduction in the scale-up switch. Unset: none"
    )
    memory_per_communicator: Bytes = Field(400 * 2**20, description="Buffers outside PyTorch's allocator")
