import pytest

from clustersim.formats import workload_from_args
from clustersim.model.transformer import Transformer
from clustersim.ops.steps import flatten
from tests.jobs import layer, oracle, workload

CASES = {case["model"]: case for case in oracle("flops")["cases"]}
COUNTS = {case["model"]: case for case in oracle("params")["models"]}


def flops_per_token(workload):
    return Transformer(workload).flops_per_token()


def load(name, **overrides):
    return workload_from_args(
        CASES[name]["command_line"].replace("([", "'([").replace("6)", "6)'").replace("8)", "8)'"), overrides
    )


@pytest.mark.parametrize("name", CASES)
def test_flops_equal_megatrons(name):
    assert flops_per_token(load(name)) == pytest.approx(CASES[name]["flops_per_token"], rel=1e-12)


@pytest.mark.parametrize("name", sorted(CASES.keys() & COUNTS.keys()))
@pytest.mark.parametrize("tensor", [1, 4])
def test_parameters_equal_transformers_at_any_layout(name, tensor):
    counted = Transformer.count_parameters(
        Transformer(load(name, **{"parallel.tensor": tensor, "parallel.sequence": True}))
    )
    assert counted == (COUNTS[name]["total"], COUNTS[name]["active_per_token"])


def test_a_padded_vocabulary_counts_when_it_is_given_as_the_vocabulary():
    total, _ = Transformer.count_parameters(Transformer(load("GPT-3-175B", **{"model.vocab": 51200})))
    assert total == COUNTS["GPT-3-175B (vocab padded to 51200)"]["total"]


@pytest.mark.parametrize("preset", ["llama3-8b", "mixtral-8x7b"])
def test_a_layers_kernels_do_the_flops_that_megatron_counts_going_forward(preset):
    per_layer = flops_per_token(workload(preset, model__layers=3)) - flops_per_token(workload(preset))
    kernels = [step for step in flatten(layer(preset).steps("forward")) if isinstance(step, tuple)]
    assert sum(k.flops for k in kernels if k.name != "router") == pytest.approx(4096 * per_layer / 3)
