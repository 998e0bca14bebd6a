"""Small workloads for tests, and the outputs of the real Megatron-LM and PyTorch code."""

import json
from pathlib import Path

from clustersim import Workload, load_topology, load_workload, simulate
from clustersim.model.transformer import Transformer
from clustersim.spec.stages import split_layers

# Presets cut down to a few layers on one GPU, with every optimisation off.
_PLAIN = {
    "model.layers": 2,
    "batch.sequence": 4096,
    "batch.total": None,
    "cluster.gpus": None,
    "dormant": (),
    "parallel": {},
    "pipeline": {},
    "data_parallel": {},
    "precision": {},
    "fusion": {},
    "overlap": {},
}


def oracle(name):
    return json.loads((Path(__file__).parent / "oracles" / f"{name}.json").read_text())


def workload(preset="llama3-8b", **changes):
    """`parallel__tensor=2` sets parallel.tensor."""
    settings = load_workload(preset).model_dump()
    for key, value in (_PLAIN | {key.replace("__", "."): value for key, value in changes.items()}).items():
        *sections, name = key.split(".")
        section = settings
        for part in sections:
            section = section[part]
        section[name] = dict(value) if isinstance(value, dict) else value
    return Workload.from_dict(settings)


def run(preset="llama3-8b", gpus=None, topology="dgx-h100", **changes):
    return simulate(workload(preset, **changes), load_topology(topology), gpus=gpus)


def layer(preset="llama3-8b", **changes):
    """The last layer's unit."""
    built = workload(preset, **changes)
    return Transformer(built).layers(split_layers(built)[-1])[-1]


def operations(result, state, rank=0):
    return [interval.op for interval in result.rank(rank).intervals() if interval.state == state]
