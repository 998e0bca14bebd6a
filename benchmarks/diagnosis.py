"""Hides a fault in seeded jobs, and fails unless `diagnose` finds it from their trace folders alone.

Each job is also run without its fault, when nobody may be accused.

    python benchmarks/diagnosis.py [--cases N] [--first SEED]
"""

import argparse
import random
import sys
import tempfile
from collections import defaultdict
from typing import NamedTuple

import clustersim
from clustersim import Faults, Result, Workload

TARGET = 0.95
JITTER = 0.01
TOPOLOGIES = ("dgx-h100", "dgx-a100", "dgx-b200")


class Outcome(NamedTuple):
    kind: str
    found: bool
    speed_error: float
    set_size: int
    false_alarm: bool


def draw_job(draw: random.Random) -> Workload:
    gpus, sparse = draw.choice([16, 16, 32, 32, 64]), draw.random() < 0.35
    tensor = draw.choice([1, 2] if sparse else [1, 2, 4, 8])
    # Never plain data parallelism: its ranks are one group, which has no other to be compared with.
    pipeline = draw.choice([p for p in (1, 2, 4) if 1 < tensor * p <= gpus // (1 + sparse)])
    replicas, overlap = gpus // (tensor * pipeline), draw.random() < 0.5
    job = {
        "model": {"layers": 2 * pipeline, "hidden": draw.choice([2048, 4096]), "heads": 16, "vocab": 32_768},
        "batch": {"sequence": draw.choice([2048, 4096]), "micro": 1, "total": replicas * max(pipeline, 2)},
        "parallel": {"tensor": tensor, "pipeline": pipeline, "sequence": tensor > 1},
        "data_parallel": {"zero": 1, "overlap_grad_reduce": overlap, "overlap_param_gather": overlap},
        "overlap": {"tensor": overlap and tensor > 1},
        "cluster": {"topology": draw.choice(TOPOLOGIES), "gpus": gpus},
    }
    if pipeline > 1:
        job["pipeline"] = draw.choice([{}, {"chunks": 2}, {"last_rank_layers": 1}])
        job["model"]["layers"] += (pipeline - 2) * ("last_rank_layers" in job["pipeline"])
    if sparse:
        job["model"]["moe"] = {"experts": 16, "top_k": 2, "ffn_hidden": 2048}
        job["parallel"]["expert"] = draw.choice([e for e in (2, 4, 8, 16) if e <= replicas])
        job["routing"] = {"imbalance": draw.choice([1, 1.3, 1.8])}
    return Workload.from_dict(job)


def indistinguishable(result: Result, culprit: int) -> set[int]:
    """The ranks whose NICs carry just the same large transfers, by the simulator's own routes."""
    use = result.internals.network_use
    network, carried = use.network, defaultdict(set)
    for number, routed in enumerate(use.routed):
        large = {a.pattern for own in routed.runs for op, a, _ in own if op.bytes >= 2**20}
        for pattern in large & routed.traffic.keys():
            groups, links, _ = routed.traffic[pattern]
            for group, ends in zip(groups, network.ends[network.edge_of_link[links]], strict=True):
                for end in ends:
                    carried[network.vertices[end]].add((number, pattern, group))
    return {rank for rank in range(result.gpus) if carried[f"nic{rank}"] == carried[f"nic{culprit}"]}


def diagnosed(result: Result):
    with tempfile.TemporaryDirectory() as folder:
        clustersim.write_trace(result, f"{folder}/")
        return clustersim.diagnose(folder)


def run_case(seed: int) -> Outcome:
    draw = random.Random(seed)
    workload, kind = draw_job(draw), ("gpu", "nic")[seed % 2]
    culprit = draw.randrange(workload.cluster.gpus)
    speed = draw.choice([0.9, 0.9, 0.8, 0.5] if kind == "gpu" else [0.5, 0.5, 0.25, 0.1])
    fault = {f"slow_{kind}s": {culprit: speed}}
    faulty = clustersim.simulate(workload, faults=Faults(jitter=JITTER, **fault), seed=seed)
    healthy = clustersim.simulate(workload, faults=Faults(jitter=JITTER), seed=seed)
    sound, sick = diagnosed(healthy), diagnosed(faulty)
    false_alarm = bool(sound.suspects) or sound.cause in ("late-host", "uneven-sequences")
    false_alarm |= sound.cause == "uneven-routing" and workload.routing.imbalance == 1
    allowed = {culprit} if kind == "gpu" else indistinguishable(faulty, culprit)
    for first in sick.suspects[:1]:
        if first.kind == kind and culprit in first.ranks and set(first.ranks) <= allowed:
            return Outcome(kind, True, abs(first.speed - speed), len(first.ranks), false_alarm)
    return Outcome(kind, False, 0, 0, false_alarm)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=60)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    options = parser.parse_args()
    outcomes = []
    for seed in range(options.first, options.first + options.cases):
        outcomes.append(outcome := run_case(seed))
        if outcome.false_alarm or not outcome.found:
            print(f"seed {seed}: {outcome}", flush=True)

    for kind in "gpu", "nic":
        cases = [each for each in outcomes if each.kind == kind]
        if found := [each for each in cases if each.found]:
            errors, alone = [each.speed_error for each in found], sum(each.set_size == 1 for each in found)
            print(
                f"{kind}: found {len(found)} of {len(cases)}, {alone} of them alone; "
                f"speed off by {sum(errors) / len(errors):.3f} on average and {max(errors):.3f} at most"
            )
    cleared = sum(not each.false_alarm for each in outcomes)
    print(f"healthy: nobody accused in {cleared} of {len(outcomes)}")
    return int(min(cleared, sum(each.found for each in outcomes)) < TARGET * len(outcomes))


if __name__ == "__main__":
    sys.exit(main())
