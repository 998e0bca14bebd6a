"""Every bound against the engine. One tree serves many layouts, so a part that is wrongly shared shows."""

import os
import random

import pytest

from clustersim import load_topology
from clustersim.formats.loading import overridden_workload
from clustersim.spec.job import Job
from clustersim.studies.search import bounds
from clustersim.studies.search.layout import Variant
from clustersim.studies.search.space import Space, read_limits
from clustersim.studies.search.tree import Tree
from clustersim.studies.search.uncontended import Prices
from tests.random_jobs import random_case
from tests.studies.search.spaces import JOB, simulated

# Seed 40 offloads the weights of layers that are recomputed together.
SEEDS = {40, *range(int(os.environ.get("CLUSTERSIM_SEARCH_SEEDS", 8)))}


def descents(workload, topology, gpus, only, rng, seed=0):
    """Random ways from a root down to a legal layout: the nodes on the way, and the simulation's result."""
    tree = Tree(Space(workload, gpus, read_limits(only), True), Prices(topology, gpus, seed), None)
    roots = rng.sample(tree._roots, len(tree._roots))
    for root in (root for root in roots for _ in range(2)):
        nodes = [root]
        while nodes[-1].refine and (children := tree._refined(nodes[-1])):
            nodes.append(rng.choice(children))
        result = simulated(workload, topology, gpus, nodes[-1].layout, seed)
        assert (result is None) == bool(nodes[-1].refine), nodes[-1].layout
        if result:
            yield nodes, result


@pytest.mark.parametrize("seed", sorted(SEEDS))
def test_no_bound_exceeds_the_simulated_time_or_memory(seed):
    """A node inherits the bounds of those above it, so the last has the highest of all."""
    case, _ = random_case(seed)
    own, topology, gpus, rng = case["workload"], case["topology"], case["gpus"], random.Random(seed)
    workload = overridden_workload(own, {"batch.total": own.batch.total * rng.choice([1, 4])})
    capacity = Prices(topology, gpus, 0).capacity_gib
    found = descents(workload, topology, gpus, {"batch.micro": [1, 2]}, rng, case["seed"])
    for _, ((*_, last), result) in zip(range(4), found, strict=False):
        assert last.seconds <= result.step_time_s, last.layout
        assert capacity - last.gib >= result.capacity_gib - result.required_gib - 1e-9, last.layout


@pytest.mark.parametrize(
    "settings",
    [
        {"batch.lengths": [300], "batch.sequence": 65536},
        {"batch.lengths": [300] * 50 + [60000], "batch.sequence": 65536, "batch.balance": True},
        {"optimizer.kind": "muon", "optimizer.muon_tensor_mode": "duplicated"},
    ],
)
def test_the_bounds_hold_with_packed_sequences_and_with_muon(settings):
    """At this length attention is most of an unpacked step, so a bound that counted all of it would fail."""
    workload, topology = (
        overridden_workload(JOB, settings),
        load_topology("dgx-h100", {"device.memory": "1 TB"}),
    )
    found = descents(workload, topology, 8, {"batch.micro": [1, 2]}, random.Random(0))
    checked = [(nodes[-1], result) for _, (nodes, result) in zip(range(5), found, strict=False)]
    assert len(checked) == 5
    for last, result in checked:
        assert 0.3 * result.step_time_s < last.seconds <= result.step_time_s, last.layout
        assert last.gib <= result.required_gib + 1e-9, last.layout


def test_the_bounds_are_close_where_nothing_contends():
    """With enough microbatches that the schedules are built short and extended."""
    workload, topology = overridden_workload(JOB, {"batch.total": 32}), load_topology("dgx-h100")
    only = {"parallel.tensor": [1, 2], "parallel.context": 1, "batch.micro": 1, "data_parallel.zero": [0, 1]}
    found = descents(workload, topology, 8, only | {"pipeline.schedule": "1f1b"}, random.Random(0))
    for _, ((*_, by_passes, by_plan), result) in zip(range(10), found, strict=False):
        assert by_plan.gib == pytest.approx(result.required_gib), by_plan.layout
        peak_gib = max(stage.peak_allocated_gib for stage in result.stages)
        assert by_plan.safe_gib == pytest.approx(result.required_gib + 0.08 * peak_gib, rel=0.01)
        assert by_passes.gib > 0.9 * result.required_gib, by_plan.layout
        assert 0.97 * result.step_time_s < by_plan.seconds <= result.step_time_s, by_plan.layout
        assert by_passes.seconds > 0.75 * result.step_time_s, by_plan.layout


@pytest.mark.parametrize(
    "settings",
    [
        {"pipeline.chunks": 2, "overlap.experts": True},
        {"pipeline.chunks": 2, "overlap.experts": True, "pipeline.group_size": 8},
        {"pipeline.schedule": "dualpipe"},
        {"pipeline.schedule": "dualpipev"},
    ],
)
def test_merged_passes_are_counted_rightly_from_short_schedules(settings):
    moe = {"model.moe.experts": 4, "model.moe.top_k": 2, "model.moe.ffn_hidden": 64, "parallel.expert": 2}
    sizes = {"parallel.tensor": 1, "parallel.pipeline": 4, "batch.total": 128}
    job = Job(overridden_workload(JOB, moe | sizes | settings), 8)
    short, whole = bounds.Outlines().of(Variant(None, job, frozenset())), bounds._outline(job)
    assert short.orders.size < whole.orders.size
    assert short.names == whole.names
    assert (short.own == whole.own).all() and (short.bubble == whole.bubble).all()
