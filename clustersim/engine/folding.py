"""Folding: colour refinement finds the ranks, groups and links that must behave alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clustersim.ops.hashing import mix

Indices = NDArray[np.int64]
Colours = NDArray[np.uint64]
ClassLoads = list[tuple[float, NDArray[np.float64]]]

_LOAD_BITS = 40  # loads that agree this far are the same sum in another order


class LinkLoads(NamedTuple):
    """One way in which a communicator's groups load links: an entry for each group and link that it uses."""

    group: Indices
    link: Indices
    load: NDArray[np.float64]


class Groups(NamedTuple):
    """Disjoint groups that run the same collectives. Groups of different `kind` are never folded together."""

    groups: Indices  # a row of ranks per group
    kind: Indices
    patterns: Sequence[LinkLoads]


@dataclass(frozen=True)
class Classes:
    of: Indices  # each thing's class; classes are numbered in order of their first member
    first: Indices
    size: Indices

    @classmethod
    def from_colours(cls, colours: Colours | Indices) -> "Classes":
        _, first, inverse, size = np.unique(
            colours, return_index=True, return_inverse=True, return_counts=True
        )
        order = np.argsort(first)
        return cls(np.argsort(order)[inverse], first[order], size[order])


@dataclass(frozen=True)
class Folding:
    ranks: Classes
    links: Classes
    groups: list[Classes]  # by communicator

    def class_loads(self, communicator: int, pattern: LinkLoads) -> ClassLoads:
        """For each class of group: one group's largest load, and rows of a class of link and what the whole
        class of groups puts on one link of it."""
        groups = self.groups[communicator]
        chosen = groups.first[groups.of[pattern.group]] == pattern.group
        classes, links = groups.of[pattern.group[chosen]], self.links.of[pattern.link[chosen]]
        own = pattern.load[chosen]
        spread = own * groups.size[classes] / self.links.size[links]
        largest = np.zeros(len(groups.first))
        np.maximum.at(largest, classes, own)
        pairs, entry = np.unique(classes * len(self.links.first) + links, return_inverse=True)
        rows = np.column_stack([pairs % len(self.links.first), np.bincount(entry, spread, len(pairs))])
        bounds = np.searchsorted(pairs // len(self.links.first), np.arange(len(largest) + 1)).tolist()
        return [(most, rows[a:b]) for most, (a, b) in zip(largest.tolist(), pairwise(bounds), strict=True)]


def unfolded(ranks: int, links: int, communicators: Sequence[Groups]) -> Folding:
    """Everything in a class of its own."""
    alone = [
        Classes.from_colours(np.arange(n)) for n in (ranks, links, *(len(f.groups) for f in communicators))
    ]
    return Folding(alone[0], alone[1], alone[2:])


def fold(rank_kinds: Indices, links: int, communicators: Sequence[Groups]) -> Folding:
    """Refine until like ranks are in like groups, which put like loads on like links.

    A colour is a 64-bit hash, and a multiset of colours is the sum of their hashes. Loads are relative to a
    link's capacity, so links need no colour to start from.
    """
    ranks = mix(rank_kinds.astype(np.uint64))
    link_colours = np.zeros(links, np.uint64)
    groups = [
        mix(mix(communicator.kind.astype(np.uint64)) + np.uint64(n))
        for n, communicator in enumerate(communicators)
    ]
    labels = [
        [_label(p.load, n) for n, p in enumerate(communicator.patterns)] for communicator in communicators
    ]
    distinct = 0
    while True:
        ranks, new_links = mix(ranks), mix(link_colours)
        for number, communicator in enumerate(communicators):
            colours = mix(groups[number]) + mix(ranks[communicator.groups]).sum(axis=1, dtype=np.uint64)
            for pattern, label in zip(communicator.patterns, labels[number], strict=True):
                np.add.at(colours, pattern.group, mix(link_colours[pattern.link] ^ label))
            for pattern, label in zip(communicator.patterns, labels[number], strict=True):
                np.add.at(new_links, pattern.link, mix(colours[pattern.group] ^ label))
            ranks[communicator.groups] += mix(colours)[:, None]
            groups[number] = colours
        link_colours = new_links
        before, distinct = distinct, sum(_count(colours) for colours in (ranks, link_colours, *groups))
        if distinct == before:
            classes = [Classes.from_colours(colours) for colours in (ranks, link_colours, *groups)]
            return Folding(classes[0], classes[1], classes[2:])


def _count(colours: Colours) -> int:
    return int(np.count_nonzero(np.diff(np.sort(colours)))) + 1


def _label(loads: NDArray[np.float64], pattern: int) -> Colours:
    dropped = np.uint64(52 - _LOAD_BITS)
    rounded = (loads.view(np.uint64) + (np.uint64(1) << dropped - np.uint64(1))) >> dropped
    return mix(mix(rounded) + np.uint64(pattern))
