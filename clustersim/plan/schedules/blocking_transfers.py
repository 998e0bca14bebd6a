"""Transfers for one stage per rank without overlap: receive, compute, send, and wait for each."""

from clustersim.plan.schedules.entries import Entry, Post, Transfer
from clustersim.plan.schedules.orders import Order
from clustersim.spec.actions import Action, parts


def add_blocking_transfers(order: Order, rank: int, ranks: int, *, fuse: bool) -> list[Entry]:
    """With `fuse`, a send shares a call with the next receive if both face the same neighbour.

    1F1B's steady phase needs that: neighbours send to each other at once, and would each wait for ever.
    """
    entries: list[Entry] = []
    send: Transfer | None = None
    for entry in order:
        action = parts(entry)[0]
        step, channel = (1, "activation") if action.kind == "F" else (-1, "gradient")
        source, target = rank - step, rank + step
        recv = None
        if 0 <= source < ranks:
            recv = Transfer("recv", Action(source, action.kind, action.microbatch), source, channel)
        if fuse and send and recv and send.peer == source:
            activation_first = (recv, send) if action.kind == "F" else (send, recv)
            entries.append(Post(activation_first, True))
        else:
            if send:
                entries.append(Post((send,), True))
            if recv:
                entries.append(Post((recv,), True))
        entries.append(entry)
        send = Transfer("send", action, target, channel) if 0 <= target < ranks else None
    if send:
        entries.append(Post((send,), True))
    return entries
