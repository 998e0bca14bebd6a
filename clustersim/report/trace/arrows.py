"""Pairs each traced sender with a traced receiver. The n-th transfer at one end is the n-th at the other."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from clustersim.ops.collectives import Collective
from clustersim.plan.grid import Grid
from clustersim.result.result import Result
from clustersim.spec.job import Job


class Arrows(NamedTuple):
    """One end of the arrows of a hand-over. Both ends number them upward from `first_id`."""

    sends: bool
    first_id: int


def find_arrows(result: Result, ranks: Sequence[int]) -> dict[int, dict[Collective, Arrows]]:
    ends: dict[int, dict[Collective, Arrows]] = {rank: {} for rank in ranks}
    senders: dict[Collective, list[int]] = defaultdict(list)
    for rank in ranks:
        for hand_over in _sends(result, rank):
            senders[hand_over].append(rank)

    grid, next_id = Grid(Job(result.workload, result.gpus)), 1
    for hand_over, its_senders in senders.items():
        peer_of = dict(grid.groups(hand_over.group, hand_over.peers).tolist())
        for sender, receiver in _pair(result, {rank: peer_of[rank] for rank in its_senders}, ranks).items():
            ends[sender][hand_over], ends[receiver][hand_over] = Arrows(True, next_id), Arrows(False, next_id)
            next_id += _sends(result, sender)[hand_over]
    return ends


def _sends(result: Result, rank: int) -> dict[Collective, int]:
    """How many times the rank sends each hand-over."""
    timeline = result.rank(rank)
    counts: dict[Collective, int] = defaultdict(int)
    for state, op, _, spans, _ in timeline.totals:
        if state == "transfer" and isinstance(op, Collective) and op.kind == "send_recv":
            counts[op] += spans
    return {op: count for op, count in counts.items() if op.peers[0] == timeline.pipeline_rank}


def _pair(result: Result, peer_of: dict[int, int], ranks: Sequence[int]) -> dict[int, int]:
    """A sender's real peer if that is traced, or else a rank that has the very same timeline."""
    traced = set(ranks)
    pairs = {sender: peer for sender, peer in peer_of.items() if peer in traced}
    stand_ins = defaultdict(list)
    for rank in sorted(traced - set(pairs.values()), reverse=True):
        stand_ins[result.rank(rank)].append(rank)
    for sender, peer in peer_of.items():
        if sender not in pairs and (alike := stand_ins[result.rank(peer)]):
            pairs[sender] = alike.pop()
    return pairs
