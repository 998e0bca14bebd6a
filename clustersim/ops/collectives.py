"""The kinds of transfer, and the groups of ranks that take part in them."""

from typing import Literal, NamedTuple

Axis = Literal["tensor", "context", "expert", "pipeline", "data", "host"]
Group = Literal[
    "tp",
    "cp",
    "tp_cp",
    "ep",
    "expert_tp",
    "expert_tp_ep",
    "dp_cp",
    "dp_shard",  # the part of dp_cp that shares one copy of the optimizer state
    "dp_across",  # the holders of one shard, in every copy
    "expert_dp",
    "expert_dp_shard",
    "expert_dp_across",
    "pp",  # the pipeline ranks that `Collective.peers` names, in each pipeline
    "model",
    "world",
    "self",
]
Kind = Literal[
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "broadcast",
    "all_to_all",
    "shift",  # every member sends to the next
    "send_recv",
    "to_host",
    "from_host",
    "on_host",  # a pass of the CPU over host memory
]

_AXES: dict[Group, Axis] = {
    "tp": "tensor",
    "cp": "context",
    "tp_cp": "expert",
    "ep": "expert",
    "expert_tp": "expert",
    "expert_tp_ep": "expert",
    "pp": "pipeline",
    "self": "host",
}


class Fanout(NamedTuple):
    """An all-to-all whose items each go to several members, and cross to any one node or member only once."""

    choices: int  # destinations drawn per item
    zones: int  # the members form this many equal runs
    zones_per_item: int  # and an item's choices stay within this many of them
    width: int  # consecutive members that always receive the same items


class Collective(NamedTuple):
    """A transfer within each group of a family. `bytes` means what size means in nccl-tests."""

    name: str
    kind: Kind
    group: Group
    bytes: float
    peers: tuple[int, ...] = ()
    sms: int | None = None  # None: as many as the library uses
    shares: tuple[float, ...] | None = None  # of an uneven all-to-all, what each member receives
    fanout: Fanout | None = None
    homeward: bool = False  # an all-to-all that returns what `shares` and `fanout` sent out

    @property
    def axis(self) -> Axis:
        return _AXES.get(self.group, "data")

    @property
    def stream(self) -> str:
        """A communicator runs its transfers in order. Each direction of a hand-over or copy is separate."""
        if self.kind == "send_recv":
            return f"{self.name} {self.peers[0]}>{self.peers[1]}"
        if self.group == "self":
            return self.kind
        return " ".join([self.group.removesuffix("_shard").removesuffix("_across"), *map(str, self.peers)])

    @property
    def exchanges_tokens(self) -> bool:
        return self.kind == "all_to_all" and self.axis == "expert"

    @property
    def joins_stages(self) -> bool:
        return self.group in ("pp", "model", "world")


def bus_factor(kind: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests' doc/PERFORMANCE.md defines it."""
    laps = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1}.get(kind)
    return laps * (ranks - 1) / ranks if laps else 1.0
