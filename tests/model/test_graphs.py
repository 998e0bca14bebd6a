"""CUDA graphs: what the host no longer issues, and what no graph can hold."""

import pytest

from clustersim import load_topology, simulate
from clustersim.ops.kernels import Elementwise, Gemm
from clustersim.ops.steps import Sync
from tests.model.test_sublayers import MOE, H, T, job, layer, steps


def graphs(*scopes):
    return {"framework.cuda_graphs": scopes}


def issued(unit):
    return {each.name for each in steps(unit, Gemm, ["forward"]) if each.issued_by != "nobody"}


def replays(unit, phase):
    return [each for each in steps(unit, Elementwise, [phase]) if each.name == "graph replay"]


def test_a_scope_takes_only_its_own_kernels_from_the_host():
    everything, without_attention, without_mlp = (
        issued(layer(graphs(*scopes))) for scopes in ((), ("attn",), ("mlp",))
    )
    assert len(everything) == 4 and len(without_attention) == len(without_mlp) == 2
    assert without_attention | without_mlp == everything
    assert issued(layer(graphs("full"))) == set()


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_adjacent_parts_are_one_graph_which_copies_its_input(phase):
    (replay,) = replays(layer(graphs("attn", "mlp")), phase)
    assert (replay.bytes, replay.issued_by) == (2 * 2 * T * H, "library")
    assert replays(layer(graphs("full_iteration")), phase) == []


def test_experts_stay_outside_while_the_host_waits_for_their_counts():
    dropless = layer(MOE, graphs("full"))
    assert issued(dropless) == {"expert fc1", "expert fc2"} and len(steps(dropless, Sync)) == 1
    padded = layer(MOE, graphs("full"), {"experts.capacity_factor": 1, "experts.pad_to_capacity": True})
    assert issued(padded) == set() and steps(padded, Sync) == []


def test_a_slow_host_delays_a_graphed_layer_by_one_call_a_pass():
    def per_layer(scopes):
        host = load_topology("dgx-h100", {"node.host.library_call": "100 ms", "node.host.launch": 0})
        two, three = (simulate(job({"model.layers": n}, graphs(*scopes)), host, gpus=1) for n in (2, 3))
        return three.step_time_s - two.step_time_s

    assert per_layer(["full"]) == pytest.approx(2 * 0.1, rel=0.01)
    assert per_layer([]) > 12 * 0.1  # four GEMMs, and their two gradients each
