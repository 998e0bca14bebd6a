"""Best-first branch and bound over a space. A bound is refined only when its turn comes.

Layouts are bounded by split, then one by one, and last from their whole plan.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from heapq import heappop, heappush
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from clustersim.formats.frameworks import LayoutError, check_runs
from clustersim.hardware.network import Floats
from clustersim.plan.grid import Grid
from clustersim.plan.packing import packing_for
from clustersim.simulation.run import collector_paused
from clustersim.spec.errors import InputError
from clustersim.spec.workload import Workload
from clustersim.studies.search.bounds import Family, Need, Outline, Outlines, Work
from clustersim.studies.search.findings import Point, Refusal, Room
from clustersim.studies.search.layout import Layout, Recompute, Shape, Split, Template, Variant
from clustersim.studies.search.space import Space, nearly_even
from clustersim.studies.search.tuning import check_distinct
from clustersim.studies.search.uncontended import Prices, Timer
from clustersim.studies.workers import Progress

_ROUNDING = 1 - 1e-9  # the engine counts whole ticks, and sums in another order
_NOTHING = Need()
_NONE = np.zeros(1)  # the paths of an illegal split
_FAMILIES_KEPT, _VARIANTS_KEPT = 128, 512
# Megatron's refusals that a choice of the search can cause, and the key by which the user overrules each.
_OVERRULED_BY = {
    "recompute.modules": "recompute.modules",
    "precision.dtype": "parallel.expert",
    "parallel.tensor": "parallel.tensor",
    "data_parallel.zero": "data_parallel.zero",
}

Refinement = Callable[["Node"], Iterable["Node"]]


class Node(NamedTuple):
    """Some layouts, none of which takes less time or memory than this."""

    seconds: float
    gib: float
    place: tuple[int, ...]  # in the tree, which settles ties
    layouts: int
    layout: Layout  # the only one, or else one that is legal if any of them is
    refine: Refinement | None  # None once only a simulation can tell more
    depth: int = 0  # how often its bounds have been refined
    safe_gib: float = 0.0  # the memory with our error added

    def then(self, refine: Refinement | None, seconds: float = 0, need: Need = _NOTHING) -> "Node":
        return self._replace(
            seconds=max(self.seconds, float(seconds) * _ROUNDING),
            gib=max(self.gib, need.gib * _ROUNDING),
            safe_gib=max(self.safe_gib, need.safe_gib * _ROUNDING),
            refine=refine,
            depth=self.depth + 1,
        )


class Census(NamedTuple):
    illegal: tuple[Refusal, ...]
    considered: int
    fitting: int
    bounds: tuple[Point, ...]


class Tree:
    def __init__(self, space: Space, prices: Prices, room: Room | None) -> None:
        """With no `room`, memory rules nothing out."""
        self._space, self._prices, self._room = space, prices, room
        self._template, self._outlines = Template(space.own, space.gpus), Outlines()
        self._splits: dict[int, list[Split]] = {}
        for split in space.splits():
            self._splits.setdefault(split.ranks, []).append(split)
        self._recomputes = cache(space.recomputes)
        self._family = lru_cache(_FAMILIES_KEPT)(self._new_family)
        self._stages, self._paths_s = cache(self._template.stages), cache(self._find_paths_s)
        self._state = cache(lambda root: self._family(self._roots[root].layout).mean_state())
        self._try = lru_cache(_VARIANTS_KEPT)(self._try_once)
        # Each refinement: the bound that led to it, and what it gave or why the layouts are illegal.
        self._log: list[tuple[float, Node, InputError | None]] = []

        self._roots: list[Node] = []
        counts = {
            nearly_even(space.own.model, ranks): sum(len(self._recomputes(each)) for each in splits)
            for ranks, splits in self._splits.items()
        }
        for shape, (plain, count) in product(space.tuned_shapes(prices.topology), counts.items()):
            for zero in space.zeros(plain):
                layout = Layout(shape, plain, Recompute(), zero)
                self._roots.append(Node(0, 0, (len(self._roots),), count, layout, self._into_splits))
        self.size = sum(root.layouts for root in self._roots)

    def candidates(
        self,
        tick: Progress,
        to_beat_s: Callable[[], float] = lambda: math.inf,
        order: Callable[[Node], float] = attrgetter("seconds"),
        first: Shape | None = None,
    ) -> Iterator[tuple[Node, Workload] | None]:
        """The layouts that fit and might beat that time, with a None after each refinement.

        `tick` hears how many are settled. Any `order` gives all that matter.
        Other shapes wait until the `first` has given a time to beat, or has no more layouts.
        """
        waiting: list[tuple[float, tuple[int, ...], Node]] = []
        later = [root for root in self._roots if root.layout.shape != first]
        settled, limit_s = 0, math.inf

        def queue(nodes: Iterable[Node]) -> None:
            nonlocal settled
            for node in nodes:
                if self._may_fit(node) and node.seconds <= limit_s:
                    heappush(waiting, (order(node), node.place, node))
                else:
                    settled += node.layouts

        queue(root for root in self._roots if root.layout.shape == first)
        while waiting or later:
            tick(settled, self.size)
            if to_beat_s() < limit_s or not waiting:
                nodes, later, limit_s = [*later, *(node for _, _, node in waiting)], [], to_beat_s()
                waiting.clear()
                queue(nodes)
                continue
            node = heappop(waiting)[-1]
            if node.refine is None:
                yield node, self._fit(node.layout).job.workload
                settled += 1
            elif children := self._refined(node):
                self._log += [(node.seconds, child, None) for child in children]
                queue(children)
                yield None
            else:
                settled += node.layouts
        tick(settled, self.size)

    def census(self, to_beat_s: float) -> Census:
        """What the refinements up to that time showed. Every search makes those, whatever its workers did."""
        illegal, examples, too_large = Counter[str](), dict[str, str](), 0
        bounds: dict[tuple[int, ...], Point] = {}
        for seconds, node, error in sorted(self._log, key=lambda entry: entry[1].place):
            if seconds > to_beat_s:
                continue
            bounds.pop(node.place, None)
            if error:
                illegal[error.key] += node.layouts
                examples.setdefault(error.key, error.problem.partition(";")[0])
            elif not self._may_fit(node):
                too_large += node.layouts
            elif node.refine in (self._by_plan, None):
                bounds[node.place] = Point(node.seconds, node.gib)
        refusals = tuple(Refusal(key, count, examples[key]) for key, count in illegal.most_common())
        considered = self.size - illegal.total()
        return Census(refusals, considered, considered - too_large, tuple(bounds.values()))

    def _may_fit(self, node: Node) -> bool:
        if (room := self._room) is None:
            return True
        needs_gib = max(node.gib + room.margin_gib, 0 if room.allows_tight else node.safe_gib)
        return needs_gib <= self._prices.capacity_gib

    @collector_paused()
    def _refined(self, node: Node) -> Sequence[Node]:
        try:
            return list(node.refine(node) if node.refine else ())
        except InputError as error:
            self._log.append((node.seconds, node, InputError(error.key, error.problem)))  # less its traceback
            return ()

    def _into_splits(self, node: Node) -> Iterator[Node]:
        self._fit(node.layout)
        shape, ranks = node.layout.shape, node.layout.split.ranks
        for number, split in enumerate(self._splits[ranks]):
            child = node.then(
                partial(self._by_state, paths := self._paths_s(shape).get(split, _NONE)), paths.max()
            )
            count, layout = len(self._recomputes(split)), node.layout._replace(split=split)
            yield child._replace(place=(*node.place, number), layouts=count, layout=layout)

    def _find_paths_s(self, shape: Shape) -> dict[Split, Floats]:
        """Of its legal splits. Those that differ only in their stages' layers share an outline."""
        plain = [each for ranks in sorted(self._splits) if (each := self._least_sharded(shape, ranks))]
        packing = packing_for(plain[0].job, self._prices.seed) if plain else None
        timer = Timer(self._prices, *(Grid(each.job) for each in plain), packing=packing)
        works: dict[frozenset[str], Work] = {}
        alike: dict[Hashable, tuple[Work, Outline]] = {}
        paths = {}
        for layout, split in (
            (each.layout, split) for each in plain for split in self._splits[each.layout.split.ranks]
        ):
            with suppress(InputError):
                stages = self._stages(split)
                if (key := (split.ranks, split.schedule, split.chunks, len(stages))) not in alike:
                    variant = self._fit(layout._replace(split=split))
                    if variant.dropped not in works:
                        works[variant.dropped] = Work(variant.job, timer, self._prices)
                    alike[key] = works[variant.dropped], self._outlines.of(variant)
                work, outline = alike[key]
                paths[split] = work.paths_s(outline, stages)
        return paths

    def _least_sharded(self, shape: Shape, ranks: int) -> Variant | None:
        """With no recompute, at the lowest legal ZeRO level."""
        split = nearly_even(self._space.own.model, ranks)
        for zero in sorted(self._space.zeros(split)):
            with suppress(InputError):
                return self._fit(Layout(shape, split, Recompute(), zero))
        return None

    def _by_state(self, paths: Floats, node: Node) -> Iterator[Node]:
        if paths is _NONE:  # say why it is illegal, before any work is spent on it
            self._outlines.of(self._fit(node.layout))
        yield node.then(partial(self._into_layouts, paths), need=self._state(node.place[0]))

    def _into_layouts(self, paths: Floats, node: Node) -> Iterator[Node]:
        check_distinct(variant := self._fit(node.layout))
        finishes = self._family_of(node).finishes_s(variant, self._outlines.of(variant))
        # The first rank holds the most microbatches, so it alone rules out most that are too large.
        refine = partial(self._by_memory, 1, partial(self._by_passes, finishes))
        node = node.then(refine, (paths + finishes).max())
        for number, recompute in enumerate(self._recomputes(node.layout.split)):
            layout = node.layout._replace(recompute=recompute)
            yield node._replace(place=(*node.place, number), layouts=1, layout=layout)

    def _by_memory(self, ranks: int, then: Refinement, node: Node) -> Iterator[Node]:
        check_distinct(variant := self._fit(node.layout))
        yield node.then(
            then, need=self._family_of(node).of_passes(variant, self._outlines.of(variant), ranks)
        )

    def _by_passes(self, finishes: Floats, node: Node) -> Iterator[Node]:
        variant, ranks = self._fit(node.layout), node.layout.split.ranks
        paths = self._family_of(node).paths_s(variant, self._outlines.of(variant))
        yield node.then(partial(self._by_memory, ranks, self._by_plan), (paths + finishes).max())

    def _by_plan(self, node: Node) -> Iterator[Node]:
        yield node.then(None, *self._family_of(node).of_plan(self._fit(node.layout).job))

    def _family_of(self, node: Node) -> Family:
        return self._family(self._roots[node.place[0]].layout)

    def _new_family(self, plain: Layout) -> Family:
        return Family(self._fit(plain), self._prices)

    def _fit(self, layout: Layout) -> Variant:
        """Raises InputError if the layout is illegal."""
        if isinstance(tried := self._try(layout), InputError):
            raise tried.with_traceback(None)
        return tried

    def _try_once(self, layout: Layout) -> Variant | InputError:
        try:
            variant = self._template.fit(layout)
        except InputError as error:
            return error
        try:
            check_runs(variant.job)
        except InputError as error:
            is_ours = error.key in _OVERRULED_BY and _OVERRULED_BY[error.key] not in self._space.limits
            is_assumed = error.key in dict(layout.shape.options)
            if (is_ours and not self._space.all_schedules) or is_assumed or isinstance(error, LayoutError):
                return error
        return variant
