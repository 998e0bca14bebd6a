"""A schedule's outline over a model's stages, with like stages and like ranks counted together."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from clustersim.plan.outline import Counts, Outline, Work
from clustersim.spec.stages import Stage
from clustersim.studies.search.costs import EMBEDDING, HEAD, Cost, Names

_SECONDS, _RISE, _CHANGE, _HIDDEN = (
    Cost._fields.index(name) for name in ("seconds", "rise", "change", "issuing")
)


class StageKind(NamedTuple):
    names: Names
    outputs: int  # hidden states that it hands on, of which each MTP layer so far adds one


class Stages:
    """Its methods take a row of `Cost` for each of `works` in each of `kinds`."""

    def __init__(self, outline: Outline, stages: Sequence[Stage], layer_names: Names) -> None:
        kinds, outputs = [], 1
        for stage in stages:
            layers = (layer_names[number] for number in (*stage.layers, *stage.mtp_layers))
            outputs += len(stage.mtp_layers)
            kinds.append(StageKind((*[EMBEDDING] * stage.embedding, *layers, *[HEAD] * stage.loss), outputs))
        self.held = outline.held
        self.chunks = [tuple(kinds[stage].names for stage in held) for held in outline.held]
        self.rank_kinds = list(dict.fromkeys(self.chunks))  # each as the names in its chunks
        self.merged_kinds = [(tuple(sorted(chain(*chunks))),) for chunks in self.rank_kinds]  # as one chunk
        kind_of_rank = np.array([self.rank_kinds.index(chunks) for chunks in self.chunks])

        distinct = list(dict.fromkeys(kinds))
        members = np.array([[kind == each for kind in kinds] for each in distinct], float)
        works = [work for work in Work if outline.paths[..., work].any()]
        self.kinds, self.works = distinct, tuple(works)

        def gathered(counts: Counts) -> Counts:
            by_kind: Counts = members @ counts
            return by_kind[..., works].reshape(len(counts), -1)

        self._own = _distinct(gathered(outline.own))
        paths = _distinct(np.column_stack([kind_of_rank[outline.path_ends], gathered(outline.paths)]))
        self._path_ends, self._paths = paths[:, 0].astype(int), paths[:, 1:]
        moments = _distinct(
            np.column_stack(
                [kind_of_rank[outline.moment_ranks], gathered(outline.running), gathered(outline.live)]
            )
        )
        moments = moments[np.argsort(moments[:, 0])]
        self._first_moments = np.searchsorted(moments[:, 0], np.arange(len(self.rank_kinds)))
        self._moments = moments[:, 1:].copy()

    def peaks(self, costs: Counts) -> Counts:
        """The most bytes that the passes add on each kind of rank."""
        levels = np.einsum("ij,j", self._moments, costs[:, _RISE : _CHANGE + 1].T.ravel())
        return np.maximum.reduceat(levels, self._first_moments)

    def longest_path(self, costs: Counts, endings: Counts | None = None) -> float:
        """`endings` is what each kind of rank still has to do after its passes."""
        paths = np.einsum("ij,j", self._paths, costs[:, _SECONDS])
        if endings is not None:
            paths += endings[self._path_ends]
        return float(max(paths.max(), (self._own @ costs[:, _HIDDEN:]).max()))


def _distinct(rows: Counts) -> Counts:
    return np.array(list({row.tobytes(): row for row in rows}.values()))
