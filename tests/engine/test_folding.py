import numpy as np
from pytest import approx

from clustersim.engine.folding import Groups, LinkLoads, fold


def family(groups, *loads):
    group, link, load = (np.array(column) for column in zip(*loads, strict=True)) if loads else ([], [], [])
    return Groups(
        np.array(groups), np.zeros(len(groups), int), [LinkLoads(group, link, load)] if loads else []
    )


def test_like_ranks_fold_into_one():
    folded = fold(np.zeros(8, int), 1, [family([[0, 1], [2, 3], [4, 5], [6, 7]])])
    assert folded.ranks.size.tolist() == [8]


def test_a_slow_rank_sets_apart_its_peers_and_theirs():
    rows, columns = family([[0, 1, 2], [3, 4, 5], [6, 7, 8]]), family([[0, 3, 6], [1, 4, 7], [2, 5, 8]])
    folded = fold(np.array([1, 0, 0, 0, 0, 0, 0, 0, 0]), 1, [rows, columns])
    assert folded.ranks.of.tolist() == [0, 1, 1, 2, 3, 3, 2, 3, 3]


def test_groups_that_share_a_link_differ_from_one_that_has_its_own():
    pairs = family([[0, 1], [2, 3], [4, 5]], (0, 0, 1.0), (1, 0, 1.0), (2, 1, 1.0))
    folded = fold(np.zeros(6, int), 2, [pairs])
    assert folded.ranks.of.tolist() == [0, 0, 0, 0, 1, 1]
    loads = [(largest, rows.tolist()) for largest, rows in folded.class_loads(0, pairs.patterns[0])]
    assert loads == [(1.0, [[0, approx(2.0)]]), (1.0, [[1, approx(1.0)]])]
