"""A doubtful value gets the right reading or a refusal that names its key, never a plausible wrong number."""

import pytest

from clustersim.formats import load_topology
from clustersim.spec.errors import InputError


@pytest.mark.parametrize("value", [-8, 0, 1.5, "1.5", True, "1:30", "1,024", "nan", "1e99", [8]])
def test_a_batch_is_a_positive_whole_number(value, workload):
    with pytest.raises(InputError) as refusal:
        workload({"batch.total": value})
    assert refusal.value.key == "batch.total"


@pytest.mark.parametrize("value", [1000, 1000.0, "1000", "1e3", "1_000", "01000"])
def test_a_whole_number_may_be_spelt_in_several_ways(value, workload):
    assert workload({"batch.total": value}).batch.total == 1000


@pytest.mark.parametrize("value", ["false", "False", "no", "off", 0])
def test_false_in_quotes_is_false(value, workload):
    assert workload({"fusion.rope": value}).fusion.rope is False


def test_a_choice_ignores_case_and_knows_pytorchs_names(workload):
    chosen = workload({"model.norm": "RMSNorm", "precision.dtype": "float16"})
    assert (chosen.model.norm, chosen.precision.dtype) == ("rmsnorm", "fp16")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.moe": {"experts": 256, "top_k": 300}}, "model.moe.top_k: .*300 of 256"),
        ({"parallel.pipeline": 2, "pipeline.layout": "Et*12|t*13L"}, "pipeline.layout: has 25"),
        ({"parallel.tensr": 2}, "parallel.tensr: unknown key; did you mean tensor"),
        ({"model.micro": 2}, "model.micro: unknown key; did you mean batch.micro"),
        ({"model.moe.top_k": 2}, "model.moe.experts: is required"),
        ({"parallel": 8}, "parallel: must be a section"),
        ({"model.hidden_dropout": True}, "model.hidden_dropout: must be a number"),
    ],
)
def test_a_workloads_refusal_names_the_key(changes, message, workload):
    with pytest.raises(InputError, match=message):
        workload(changes)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("node.nic.bandwidth", "-400 Gb/s"),
        ("node.nic.bandwidth", "400"),
        ("node.nic.efficiency", "60"),
        ("node.nic.efficiency", "60%"),
        ("device.memory", "1e308 PB"),
        ("node.nics", "3"),
    ],
)
def test_a_topologys_refusal_names_the_key(key, value):
    with pytest.raises(InputError) as refusal:
        load_topology("dgx-h100", {key: value})
    assert refusal.value.key == key
