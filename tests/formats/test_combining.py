import pytest

from clustersim import InputError, convert, load_workload

CONFIG = """{"model_type": "llama", "num_hidden_layers": 8, "hidden_size": 1024, "intermediate_size": 4096,
"num_attention_heads": 8, "vocab_size": 32000}"""
LAYOUT = "--seq-length 512 --micro-batch-size 2 --pipeline-model-parallel-size 2 --bf16"


@pytest.fixture
def config(write):
    return write("config.json", CONFIG)


@pytest.mark.parametrize("order", [1, -1])
def test_a_model_file_gives_the_model_wherever_it_stands(order, config, write):
    args = write("job.args", f"{LAYOUT} --num-layers-per-virtual-pipeline-stage 2")
    workload = load_workload([config, args][::order])
    assert workload.model == load_workload(config).model
    assert (workload.name, workload.batch.micro, workload.pipeline.chunks) == ("config", 2, 2)


def test_the_first_model_and_the_last_layout_are_taken_whole(small):
    workload, preset = load_workload(["llama3-8b", small]), load_workload("llama3-8b")
    assert workload.model == preset.model
    assert workload.model_dump(exclude={"model", "name", "warnings"}) == load_workload(small).model_dump(
        exclude={"model", "name", "warnings"}
    )
    assert [warning.split()[1] for warning in workload.warnings] == ["gives", "replaces"]


def test_later_changes_win_and_overrides_last(small, write):
    first = write("a.yaml", "parallel: {tensor: 2, pipeline: 2, context: 2}")
    second = write("b.yaml", "parallel: {tensor: 4, context: 4}\nmodel: {qk_norm: true}")
    workload = load_workload([small, first, second], {"parallel.context": 1})
    assert (workload.parallel.tensor, workload.parallel.pipeline, workload.parallel.context) == (4, 2, 1)
    assert (workload.model.qk_norm, workload.warnings) == (True, ())


def test_two_model_files_are_refused(config, write):
    with pytest.raises(InputError, match=r"other\.json: is a second model"):
        load_workload([config, write("other.json", CONFIG)])


def test_a_topology_among_the_files_becomes_the_default_cluster(small):
    assert "topology: dgx-b200" in convert([small, "dgx-b200"]).text


def test_a_topology_has_no_megatron_flags(write):
    with pytest.raises(InputError, match="convert it to yaml"):
        convert(write("mine.yaml", "base: dgx-h100"), "megatron")


def test_a_loaded_workload_converts_as_its_file_does(small):
    assert convert(load_workload(small), "megatron") == convert(small, "megatron")
