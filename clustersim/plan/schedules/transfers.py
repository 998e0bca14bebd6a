"""Adds p2p transfers to orders: blocking ones for one stage per rank, or overlapped ones for any orders.

A send is posted as soon as its tensor exists, and a receive one pass before its tensor is needed. A send is
awaited, which frees its buffer, only once it is known to have arrived. So a pass waits for nothing but its
own input, and orders that can run at all do not deadlock here.
"""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from clustersim.plan.schedules.entries import Await, Entry, Post, Transfer
from clustersim.plan.schedules.orders import Order, microbatch_chains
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


class _Message(NamedTuple):
    """Both ends of a transfer, with the positions of its producer and consumer in their ranks' orders."""

    made_at: int
    used_at: int
    send: Transfer
    recv: Transfer


def add_overlapped_transfers(orders: Sequence[Order], stages: int, microbatches: int) -> list[list[Entry]]:
    outgoing: list[list[_Message]] = [[] for _ in orders]
    incoming: list[list[_Message]] = [[] for _ in orders]
    activations = [f"activation {stage}>{stage + 1}" for stage in range(stages)]
    gradients = [f"gradient {stage}>{stage - 1}" for stage in range(stages)]
    for chain in microbatch_chains(orders, stages, microbatches):
        for (producer, sender, made_at), (_, receiver, used_at) in pairwise(chain):
            if sender != receiver:
                channel = (activations if producer.kind == "F" else gradients)[producer.stage]
                send = Transfer("send", producer, receiver, channel)
                message = _Message(made_at, used_at, send, Transfer("recv", producer, sender, channel))
                outgoing[sender].append(message)
                incoming[receiver].append(message)
    return [_weave(*of_rank) for of_rank in zip(orders, outgoing, incoming, strict=True)]


def _weave(order: Order, outgoing: list[_Message], incoming: list[_Message]) -> list[Entry]:
    outputs: defaultdict[int, list[_Message]] = defaultdict(list)
    inputs: defaultdict[int, list[_Message]] = defaultdict(list)
    for message in outgoing:
        outputs[message.made_at].append(message)
    for message in incoming:
        inputs[message.used_at].append(message)
    prefetches = _prefetches(incoming)

    entries: list[Entry] = []
    sends = _SendsInFlight(entries)
    for position, entry in enumerate(order):
        if position in prefetches:
            entries.append(Post(prefetches[position], False))
        for message in inputs.get(position, ()):
            entries.append(Await(message.recv))
            sends.await_those_implied_by(message)
        entries.append(entry)
        if position in outputs:
            sends.post(outputs[position])
    sends.await_all()
    return entries


def _prefetches(incoming: list[_Message]) -> dict[int, tuple[Transfer, ...]]:
    """The receives to post before each position.

    A channel pairs its transfers up in order. So when a rank uses tensors in another order than they were
    sent, it posts the receives of those that were overtaken early too.
    """
    posts: dict[int, tuple[Transfer, ...]] = {}
    deadlines: dict[tuple[int, str], int] = {}
    for _, used_at, _, recv in sorted(incoming, reverse=True):
        stream = recv.peer, recv.channel
        position = deadlines[stream] = min(max(used_at - 1, 0), deadlines.get(stream, used_at))
        posts[position] = (recv, *posts.get(position, ()))
    return posts


class _SendsInFlight:
    """A rank's sends from their posts until something that it receives proves that they arrived."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self._by_peer: defaultdict[int, list[tuple[int, Transfer]]] = defaultdict(list)  # heaps, by used_at
        self._by_microbatch: dict[int, _Message] = {}

    def post(self, messages: list[_Message]) -> None:
        self._entries.append(Post(tuple([message.send for message in messages]), False))
        for message in messages:
            send = message.send
            heappush(self._by_peer[send.peer], (message.used_at, send))
            self._by_microbatch[send.producer.microbatch] = message

    def await_those_implied_by(self, received: _Message) -> None:
        # Its sender has got as far as making it.
        self._await_used(received.recv.peer, received.made_at)
        # And if its microbatch was here before, the rank that we passed it to has got as far as using it.
        if earlier := self._by_microbatch.pop(received.recv.producer.microbatch, None):
            self._await_used(earlier.send.peer, earlier.used_at)

    def await_all(self) -> None:
        self._entries += [Await(send) for heap in self._by_peer.values() for _, send in sorted(heap)]

    def _await_used(self, peer: int, reached: int) -> None:
        heap = self._by_peer[peer]
        while heap and heap[0][0] <= reached:
            self._entries.append(Await(heappop(heap)[1]))
