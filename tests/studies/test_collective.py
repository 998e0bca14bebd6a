import pytest

from clustersim import InputError, load_topology
from clustersim.studies.collective import time_collective

GIB = 2**30
IDEAL = {
    "node.scale_up": {"bandwidth": "50 GiB/s", "efficiency": 1, "latency": 0},
    "node.nic": {"bandwidth": "5 GiB/s", "efficiency": 1, "latency": 0},
    "collectives": {"latency": 0, "local_step": 0, "pipeline_fill": 0, "send_efficiency": 1},
}


def row(op, gpus, size=GIB, nodes=None, **changes):
    topology = load_topology("dgx-a100", IDEAL | {key.replace("__", "."): v for key, v in changes.items()})
    return time_collective(op, topology, gpus, [size], nodes=nodes).rows[0]


@pytest.mark.parametrize(
    ("op", "milliseconds"),
    [("all_reduce", 35), ("all_gather", 17.5), ("all_to_all", 17.5), ("send_recv", 20), ("broadcast", 20)],
)
def test_in_a_node_the_bus_bandwidth_is_the_links(op, milliseconds):
    found = row(op, 8)
    assert found.time_s * 1e3 == pytest.approx(milliseconds)
    assert found.busbw_gb_per_s == pytest.approx(50 * GIB / 1e9)


def test_a_ring_uses_a_nic_for_each_of_its_gpus_in_a_node():
    assert row("all_gather", 16).time_s == pytest.approx(15 / 16 / 40)
    assert row("all_gather", 4, nodes=4).time_s == pytest.approx(3 / 4 / 5)


def test_a_ranks_own_slice_and_the_pipelines_fill_add_to_the_links_time():
    found = row("all_gather", 2, collectives__local_step=0.5, collectives__pipeline_fill=GIB / 64)
    assert found.time_s == pytest.approx((1 / 2 + 1 / 4 + 1 / 64) / 50)


def test_a_small_all_reduce_is_all_hops():
    found = row("all_reduce", 8, 8, collectives__latency=5e-6, node__scale_up__latency=1e-6)
    assert found.time_s == pytest.approx(5e-6 + 14 * 2e-6, rel=1e-3)


def test_algorithms_are_chosen_as_nccl_does():
    def chosen(name, op, gpus, size):
        return time_collective(op, load_topology(name), gpus, [size]).rows[0].algorithm

    assert chosen("dgx-h100", "all_reduce", 8, 1024) == "ring LL"
    assert chosen("dgx-h100", "all_reduce", 4, GIB) != "in_switch" == chosen("dgx-h100", "all_reduce", 8, GIB)
    assert chosen("dgx-a100", "all_reduce", 8, 4 * GIB) == "ring Simple"
    assert chosen("dgx-h100", "all_reduce", 512, 2**20).startswith("tree")
    assert chosen("dgx-h100", "all_gather", 512, 2**20).startswith("ring")


# Measured on 8 H200, which have the H100's links, at 8 to 16 GiB, in stas00/ml-engineering.
# No preset was fitted to these.
@pytest.mark.parametrize(("op", "busbw"), [("all_reduce", 478), ("all_gather", 361), ("reduce_scatter", 363)])
def test_hopper_comes_near_its_published_bus_bandwidths(op, busbw):
    (found,) = time_collective(op, load_topology("dgx-h100"), 8, [8 * GIB]).rows
    assert found.busbw_gb_per_s == pytest.approx(busbw, rel=0.15 if op == "all_reduce" else 0.06)


@pytest.mark.parametrize(
    ("op", "gpus", "nodes"), [("allreduce", 8, None), ("all_reduce", 1, None), ("all_reduce", 16, 1)]
)
def test_impossible_collectives_are_refused(op, gpus, nodes):
    with pytest.raises(InputError):
        row(op, gpus, nodes=nodes)
