"""What each dispatcher sends, and the copies that quantised experts need."""

import pytest

from clustersim.ops.kernels import Elementwise
from clustersim.plan.memory import registered_bytes
from tests.model.test_sublayers import MOE, H, T, job, layer, steps, transfers

EP = MOE | {"parallel.expert": 4}
HYBRID = {"experts.dispatcher": "hybridep"}


def test_all_to_all_sends_a_copy_and_a_weight_for_each_chosen_expert():
    tokens, weights = ("all_to_all", 2 * T * 2 * H), ("all_to_all", 2 * T * 4)
    assert transfers(layer(EP), "ep") == [tokens, weights, tokens]


def test_hybridep_gathers_the_routing_and_has_room_for_every_token():
    once = ("all_to_all", T * 2 * H)
    assert transfers(layer(EP, HYBRID), "expert_tp_ep") == [("all_gather", 4 * T * 4), once, once]
    assert registered_bytes(job(EP, HYBRID)) == 4 * T * (2 * H + 4 * 4)
    assert registered_bytes(job(EP)) == 0


@pytest.mark.parametrize(
    ("changes", "copies"),
    [({}, 2), ({"experts.pad_routing": True}, 0), (HYBRID, 0), ({"precision.fp8": "none"}, 0)],
)
def test_quantised_experts_are_padded_by_two_copies_unless_something_else_pads(changes, copies):
    kernels = steps(layer(EP, {"precision.fp8": "blockwise"}, changes), Elementwise, ["forward"])
    assert [each.bytes for each in kernels if "padding" in each.name] == [2 * (2 * T) * 2 * H] * copies
