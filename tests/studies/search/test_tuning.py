"""A search of a bare model."""

import json
import pickle
from pathlib import Path

import pytest

from clustersim import load_topology, load_workload, search, simulate
from clustersim.formats.loading import overridden_workload
from clustersim.studies.search.layout import Layout, Shape, Template
from clustersim.studies.search.space import Space, read_limits
from clustersim.studies.search.tuning import tuned
from tests.studies.search.spaces import FEW, JOB

LLAMA_70B = Path(__file__).parents[3] / "benchmarks" / "data" / "70b-config.json"
DENSE = json.loads(LLAMA_70B.read_text()) | {"num_hidden_layers": 4, "vocab_size": 4096}
MOE = DENSE | {"model_type": "mixtral", "num_local_experts": 16, "num_experts_per_tok": 2}
MOE |= {"hidden_size": 2048, "intermediate_size": 2048, "num_attention_heads": 16}
ONE = FEW | {"parallel.tensor": 2, "parallel.pipeline": 1, "recompute.mode": "none", "data_parallel.zero": 1}
LOCAL = {"framework.layers": "local", "fusion.attention": "unfused"}
DATA_OVERLAPS = ["data_parallel.overlap_grad_reduce", "data_parallel.overlap_param_gather"]


@pytest.fixture
def config(tmp_path):
    def write(keys=DENSE):
        (tmp_path / "config.json").write_text(json.dumps(keys))
        return tmp_path / "config.json"

    return write


def options(workload, shape, topology="dgx-h100"):
    return [dict(each.options) for each in tuned(workload, load_topology(topology), 32, shape)]


def test_from_its_config_alone_a_70b_model_is_as_fast_as_the_preset():
    """In a part of the space, to be quick. The best of the whole can only be faster."""
    same = {"batch.sequence": 8192, "batch.total": 128, "precision.gradients": "bf16"}
    part = ONE | {"parallel.tensor": 4, "parallel.context": 2, "parallel.pipeline": 4, "pipeline.chunks": 5}
    preset = simulate(load_workload("llama3-70b"))
    (best,) = search(load_workload(LLAMA_70B, same), gpus=64, only=part, top=1, jobs=1).layouts
    assert best.step_time_s <= preset.step_time_s and not best.tight
    assert (best.workload.precision, best.run["parameters"]) == (preset.workload.precision, preset.parameters)


def test_what_is_switched_on_is_named_and_is_in_the_arguments(config, tmp_path):
    found = search(load_workload(config()), gpus=8, only=ONE, jobs=1)
    (row,) = found.to_dict()["layouts"]
    switches = ["parallel.sequence", "overlap.tensor", *DATA_OVERLAPS]
    assert row["assumed"] == [*(f"{key}=true" for key in switches), "fusion.cross_entropy=te"]
    assert any(", ".join(row["assumed"]) in warning for warning in found.warnings)
    assert "no global batch was given, so batch.total is 8" in found.warnings
    (tmp_path / "again.args").write_text(row["megatron_args"])
    assert simulate(load_workload(tmp_path / "again.args"), gpus=8).step_time_s == row["step_time_s"]


@pytest.mark.parametrize(
    ("given", "missing"),
    [
        ({"overlap.tensor": False}, ["overlap.tensor"]),
        ({"parallel.sequence": False}, ["parallel.sequence", "overlap.tensor"]),
        ({"data_parallel.overlap_grad_reduce": False}, DATA_OVERLAPS),
        ({"fusion.cross_entropy": "none"}, ["fusion.cross_entropy"]),
        (LOCAL, ["parallel.sequence", "overlap.tensor"]),  # which Megatron would refuse there
        ({"parallel.tensor": 2}, []),
    ],
)
def test_what_the_user_set_stays_even_at_its_default(config, given, missing):
    workload = overridden_workload(load_workload(config()), given)
    (best,) = search(workload, gpus=8, only=ONE, jobs=1).layouts
    usual = {"parallel.sequence", "overlap.tensor", *DATA_OVERLAPS, "fusion.cross_entropy"}
    assert {each.partition("=")[0] for each in best.assumed} == usual - set(missing)
    assert overridden_workload(best.workload, given) == best.workload
    assert best.megatron_args


@pytest.mark.parametrize(
    ("version", "topology", "loss", "dispatcher"),
    [
        (None, "dgx-h100", "te", "deepep"),
        ("0.16", "dgx-h100", "te", "hybridep"),
        ("0.19", "dgx-b200", "native", "hybridep"),
        (None, "dgx-a100", "te", None),
        (None, "mi300x", "te", None),
    ],
)
def test_only_what_the_release_and_the_device_run_is_tried(config, version, topology, loss, dispatcher):
    workload = load_workload(config(MOE), {"framework.version": version})
    plain, combined = options(workload, Shape(1, 1, 16, 1, 1), topology)
    assert (plain["fusion.cross_entropy"], plain.get("experts.dispatcher")) == (loss, dispatcher)
    assert ("fusion.permute" in plain) == (dispatcher != "hybridep")
    assert combined == plain | {"overlap.experts": True, "overlap.delay_wgrad": True}


def test_within_a_node_both_dispatchers_are_tried(config):
    tried = options(load_workload(config(MOE)), Shape(1, 1, 8, 1, 1))
    assert [each.get("experts.dispatcher") for each in tried] == ["deepep", None]


def test_pruning_finds_what_simulating_every_set_of_options_does(config):
    workload = load_workload(config(MOE), {"batch.total": 32})
    only = ONE | {"parallel.tensor": 1, "parallel.expert": [2, 4], "parallel.pipeline": 2}
    only |= {"pipeline.chunks": [1, 2], "pipeline.layout": [None], "recompute.mode": ["none", "full"]}
    topology, space = load_topology("dgx-h100", {"node.gpus": 2, "node.nics": 2}), read_limits(only)
    space = Space(workload, 8, space, False)
    jobs = {
        Template(workload, 8).fit(Layout(shape, split, recompute, 1)).job.workload
        for shape in space.tuned_shapes(topology)
        for split in space.splits()
        for recompute in space.recomputes(split)
    }
    jobs = [job for job in jobs if job.recompute.mode == "none" or job.recompute.method == "uniform"]
    assert any(job.overlap.experts for job in jobs)
    found = search(workload, topology, gpus=8, only=only | {"recompute.method": "uniform"}, top=99, jobs=1)
    assert {each.workload for each in found.layouts} == set(jobs) and len(found.layouts) == len(jobs)
    (best,) = search(workload, topology, gpus=8, only=only, top=1, jobs=1).layouts
    assert best.workload == found.layouts[0].workload


def test_a_file_that_states_a_layout_is_not_tuned(config, tmp_path):
    files = {
        "based.yaml": ("base: config.json\nbatch: {total: 8}\noverlap: {tensor: false}", True),
        "laid_out.yaml": ("base: config.json\nparallel: {tensor: 2}", False),
        "own.yaml": ("model: {layers: 2, hidden: 64, heads: 4, vocab: 128}\nbatch: {sequence: 64}", False),
        "job.args": ("--seq-length 64 --micro-batch-size 1 --bf16", False),
    }
    for name, (text, is_bare) in files.items():
        (path := tmp_path / name).write_text(text)
        sources = [config(), path] if name.endswith(".args") else config() and path
        assert pickle.loads(pickle.dumps(load_workload(sources))).is_bare == is_bare, name
    (best,) = search(JOB, only=ONE, jobs=1).layouts
    assert (best.assumed, best.workload.overlap, best.workload.fusion) == ((), JOB.overlap, JOB.fusion)
