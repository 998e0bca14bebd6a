"""A model small enough to simulate in milliseconds."""

import clustersim

SMALL = {
    "name": "small",
    "model": {"layers": 8, "hidden": 1024, "heads": 8, "vocab": 4096},
    "batch": {"sequence": 1024, "micro": 1, "total": 8},
    "parallel": {"tensor": 2, "pipeline": 2},
    "cluster": {"topology": "dgx-h100", "gpus": 8},
}


def simulate_small(*, slow=None, fold=True, **changes):
    """By default tp2 pp2 dp2 with 4 microbatches: ranks 0-3 are stage 0, and rank r sends to r + 4."""
    merged = {key: SMALL.get(key, {}) | new if isinstance(new, dict) else new for key, new in changes.items()}
    workload = clustersim.Workload.from_dict(SMALL | merged)
    return clustersim.simulate(workload, faults=clustersim.Faults(slow_gpus=slow or {}), fold=fold)


def simulate_pipeline(stages, microbatches, layers=8, **changes):
    """One GPU per stage."""
    return simulate_small(
        model={"layers": layers},
        parallel={"tensor": 1, "pipeline": stages},
        cluster={"gpus": stages},
        batch={"total": microbatches},
        **changes,
    )
