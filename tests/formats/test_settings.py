import pytest

from clustersim.formats import load_topology, load_workload
from clustersim.formats.settings import value_at
from clustersim.spec.errors import InputError

CONTEXT = {"model.moe.experts": 8, "recompute.mode": "selective", "batch.total": 64}


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("batch.micro", "010", 10),
        ("batch.micro", 4, 4),
        ("batch.total", "null", None),
        ("model.qk_norm", "true", True),
        ("fusion.rope", "off", False),
        ("model.hidden_dropout", "1e-1", 0.1),
        ("recompute.modules", "[moe, mlp]", ("moe", "mlp")),
        ("recompute.modules", "moe,mlp", ("moe", "mlp")),
        ("model.moe.layers", "[0]*1+[1]*3", "[0]*1+[1]*3"),
        ("pipeline.layout", "Et*4,L", "Et*4,L"),
        ("name", "1.10", "1.10"),
        ("name", "null", "null"),
        ("description", "[draft] a: b # c", "[draft] a: b # c"),
    ],
)
def test_an_override_is_read_as_its_field_needs(key, text, value, small):
    assert value_at(load_workload(small, CONTEXT | {key: text}).model_dump(), key) == value


def test_a_section_given_as_an_override_is_merged(small):
    model = load_workload(small, {"model": "{layers: 6, moe: {experts: 4}}"}).model
    assert (model.layers, model.hidden, model.moe.experts) == (6, 1024, 4)


def test_an_override_can_mend_an_illegal_file(small, write):
    illegal = write("illegal.yaml", "base: small.yaml\nparallel: {tensor: 3}")
    assert load_workload(illegal, {"parallel.tensor": 2}).parallel.tensor == 2


def test_an_override_leaves_the_other_uses_of_an_alias_alone(write):
    path = write("t.yaml", "base: dgx-h100\nnode: {nic: &link {bandwidth: 1 GB/s}, scale_up: *link}")
    node = load_topology(path, {"node.nic.bandwidth": "2 GB/s"}).node
    assert (node.nic.bandwidth, node.scale_up.bandwidth) == (2e9, 1e9)


def test_an_error_says_when_the_value_is_not_the_files(small):
    with pytest.raises(InputError, match=r"small.yaml \(overridden\): parallel.tensor"):
        load_workload(small, {"parallel.tensor": 3})


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("--tensor-model-parallel-size", "use parallel.tensor"),
        ("tensor_model_parallel_size", "use parallel.tensor"),
        ("model.num_layers", "use model.layers"),
        ("batch-size", "use batch.micro"),
        ("parallel.tensr", "did you mean tensor"),
        ("paralel.tensor", "did you mean parallel.tensor"),
        ("micro", "did you mean batch.micro"),
        ("batch.micro.size", "batch.micro takes a value"),
    ],
)
def test_an_unknown_key_is_pointed_to_ours(key, hint, small):
    with pytest.raises(InputError, match=hint) as refusal:
        load_workload(small, {key: 2})
    assert refusal.value.key == key
