import numpy as np
import pytest

from clustersim.model.routing import route_tokens
from tests.jobs import workload


def routed(seed=0, **changes):
    built = workload("mixtral-8x7b", model__layers=12, model__moe__experts=32, parallel__expert=8, **changes)
    return list(route_tokens(built, seed).values())


def imbalance(layer):
    return max(layer.shares or [1 / 8]) * 8


@pytest.mark.parametrize("ratio", [1.5, 7.5])
def test_the_busiest_rank_gets_the_stated_multiple_of_the_mean(ratio):
    layers = routed(routing__imbalance=ratio)
    assert [imbalance(layer) for layer in layers] == pytest.approx([ratio] * 12)
    assert {layer.sent for layer in layers} == {4096 * 2}


def test_which_rank_is_hot_is_seeded_per_layer():
    def hot(seed):
        return [int(np.argmax(layer.shares)) for layer in routed(seed, routing__imbalance=1.5)]

    assert hot(1) == hot(1) != hot(2)
    assert len(set(hot(1))) > 1


def test_skew_never_gives_an_expert_more_than_every_token():
    built = workload("mixtral-8x7b", model__layers=12, parallel__expert=8, routing__skew=4)
    assert max(max(layer.shares) for layer in route_tokens(built, 0).values()) == pytest.approx(1 / 2)


def test_measured_counts_set_the_load():
    (layer, *_) = routed(routing__counts=[[9] * 4 + [1] * 28])
    assert layer.received(0) == 8 * 4096 * 2 * 36 / 64


def test_capacity_drops_the_excess_and_padding_fills_the_rest():
    counts = {"routing__counts": [[31] + [1] * 31], "experts__capacity_factor": 2}
    dropping, padding = routed(**counts)[0], routed(**counts, experts__pad_to_capacity=True)[0]
    assert dropping.dropped == padding.dropped == pytest.approx(31 / 62 - 2 / 32)
    assert dropping.sent == 4096 * 2 * (1 - dropping.dropped)
    assert (padding.sent, padding.shares) == (2 * 4096 * 2, None)


def test_replicas_spread_a_hot_expert_within_their_slots():
    for layer in routed(routing__imbalance=2, experts__replicas=1):
        assert imbalance(layer) < 1.5
        assert max(layer.copies_held) == 1
        assert sum(layer.copies_held) == sum(layer.copies_lent)
