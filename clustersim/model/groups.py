"""Megatron's process groups, and a collective on one of them."""

from typing import Any, Literal

from clustersim.ops.collectives import Collective, Kind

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

_AXES = {"tp": "tensor", "cp": "context", "pp": "pipeline", "self": "host"}
_AXES |= dict.fromkeys(("tp_cp", "ep", "expert_tp", "expert_tp_ep"), "expert")


def axis_of(group: str) -> str:
    """The kind of parallelism that a group serves."""
    return _AXES.get(group, "data")


def on_group(
    name: str, kind: Kind, group: Group, size: float, peers: tuple[int, ...] = (), **fields: Any
) -> Collective:
    """Each group has a stream, and so has each direction of a copy between a GPU and its host."""
    whole = group.removesuffix("_shard").removesuffix("_across")
    fields.setdefault("stream", kind if group == "self" else " ".join([whole, *map(str, peers)]))
    joins_stages = group in ("pp", "model", "world")
    return Collective(
        name, kind, group, size, peers, axis=axis_of(group), joins_stages=joins_stages, **fields
    )
