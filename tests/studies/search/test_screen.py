"""The quick figures against the engine's. One screen serves a whole space, so a wrongly shared part shows."""

import os
import random

import pytest

from clustersim import InputError, load_topology
from clustersim.studies.search.layout import Template
from clustersim.studies.search.screen import Screen
from tests.random_jobs import random_case
from tests.studies.search.spaces import JOB, every_layout, simulated

# Seed 40 offloads the weights of layers that are recomputed together.
SEEDS = {40, *range(int(os.environ.get("CLUSTERSIM_SEARCH_SEEDS", 6)))}


@pytest.mark.parametrize("seed", sorted(SEEDS))
def test_the_quick_figures_never_exceed_the_simulated_ones(seed):
    case, _ = random_case(seed)
    workload, topology, gpus, rng = case["workload"], case["topology"], case["gpus"], random.Random(seed)
    layouts = every_layout(workload, gpus, {"batch.micro": [1, 2]}, all_schedules=True)
    shapes = rng.sample(sorted({each.shape for each in layouts}), k=2 if gpus > 1 else 1)
    screen, legal = Screen(Template(workload, gpus), topology, case["seed"]), []
    for shape in shapes:
        alike = [each for each in layouts if each.shape == shape]
        for layout in rng.sample(alike, min(40, len(alike))):
            try:
                legal.append((layout, screen.estimate(layout)))
            except InputError:
                assert simulated(workload, topology, gpus, layout) is None

    for layout, estimate in rng.sample(legal, min(4, len(legal))):
        result = simulated(workload, topology, gpus, layout, case["seed"])
        assert estimate.passes_s <= screen.least_step_s(layout) <= result.step_time_s, layout
        spare = result.capacity_gib - result.required_gib
        assert screen.capacity_gib - estimate.required_gib >= spare - 1e-9, layout


def test_the_quick_figures_are_close_where_nothing_contends():
    """With enough microbatches that the schedules are drawn short and extended."""
    batch = JOB.batch.model_copy(update={"total": 32})
    workload, topology = JOB.model_copy(update={"batch": batch}), load_topology("dgx-h100")
    layouts = every_layout(workload, 8, {"parallel.tensor": [1, 2], "parallel.context": 1, "batch.micro": 1})
    screen = Screen(Template(workload, 8), topology, 0)
    for layout in random.Random(0).sample(layouts, 12):
        result = simulated(workload, topology, 8, layout)
        assert screen.estimate(layout).required_gib == pytest.approx(result.required_gib, rel=0.01), layout
        assert 0.85 * result.step_time_s < screen.least_step_s(layout) <= result.step_time_s, layout
