"""Where each microbatch's passes run, whatever the schedule."""

from collections.abc import Sequence
from typing import NamedTuple

from clustersim.plan.schedules.orders import Order
from clustersim.spec.actions import Action, parts


class Slot(NamedTuple):
    """An action and its place in the orders."""

    action: Action
    rank: int
    position: int


def microbatch_chains(orders: Sequence[Order], stages: int, microbatches: int) -> list[list[Slot]]:
    """Each microbatch's way up the stages and back down. Every pass in it consumes the one before's output.

    Weight gradients are left out, since no pass consumes them.
    """
    links = 2 * stages
    found: list[dict[int, Slot]] = [{} for _ in range(microbatches)]
    for rank, order in enumerate(orders):
        for position, entry in enumerate(order):
            for action in parts(entry):
                stage, kind, microbatch = action
                if kind != "W":
                    link = stage if kind == "F" else links - 1 - stage
                    found[microbatch][link] = Slot(action, rank, position)
    return [[chain[link] for link in range(links)] for chain in found]
