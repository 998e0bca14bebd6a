from pathlib import Path

import pytest

from clustersim.formats import list_presets, load_topology, load_workload, show_preset
from clustersim.spec import limits
from clustersim.spec.errors import InputError
from clustersim.spec.job import Job

ARGS_70B = Path(__file__).parents[2] / "benchmarks/data/70b.args"


@pytest.mark.parametrize("name", list_presets()["workloads"])
def test_a_workload_preset_is_legal_on_its_own_cluster(name):
    workload = load_workload(name)
    assert workload.name == name
    assert workload.description == list_presets()["workloads"][name] != ""
    load_topology(workload.cluster.topology)
    Job(workload, workload.cluster.gpus)


@pytest.mark.parametrize("name", list_presets()["topologies"])
def test_a_shown_preset_can_be_saved_and_loaded(name, write):
    assert load_topology(write(f"{name}.yaml", show_preset(name))) == load_topology(name)


def test_the_name_defaults_to_the_stem(small):
    assert load_workload(small).name == "small"
    assert load_workload(ARGS_70B).name == "70b"


def test_a_byte_order_mark_and_windows_line_ends_change_nothing(small, write):
    saved = write("other/small.yaml", b"\xef\xbb\xbf" + small.read_bytes().replace(b"\n", b"\r\n"))
    assert load_workload(saved) == load_workload(small)


def test_a_base_is_merged_deeply_but_keeps_its_name_and_description(small, write):
    write("named.yaml", "base: small.yaml\nname: first\ndescription: the first\n")
    workload = load_workload(write("deeper/deep.yaml", "base: ../named.yaml\nmodel: {layers: 8}\n"))
    assert (workload.model.layers, workload.model.hidden) == (8, 1024)
    assert (workload.name, workload.description) == ("deep", "")


def test_a_base_may_be_a_preset(write):
    topology = load_topology(write("slow.yaml", "base: dgx-h100\nnode: {nic: {bandwidth: 200 Gb/s}}"))
    assert topology.node.nic.bandwidth == 25e9
    assert topology.device == load_topology("dgx-h100").device


def test_a_base_may_be_megatron_arguments(write):
    write("job.args", ARGS_70B.read_text())
    workload = load_workload(write("job.yaml", "base: job.args\npipeline: {schedule: zb_h1}"))
    assert (workload.model.layers, workload.pipeline.schedule) == (80, "zb_h1")
    assert workload.model == load_workload(ARGS_70B).model


def test_null_removes_an_inherited_section(small, write):
    write("moe.yaml", "base: small.yaml\nmodel: {moe: {experts: 8}}")
    assert load_workload(write("dense.yaml", "base: moe.yaml\nmodel: {moe: null}")).model.moe is None


def test_a_cycle_of_bases_is_refused(write):
    write("a.yaml", "base: b.yaml")
    with pytest.raises(InputError, match=r"base: makes a cycle \(b.yaml -> a.yaml -> b.yaml\)"):
        load_workload(write("b.yaml", "base: a.yaml"))


def test_a_topology_file_is_found_beside_the_workload(small, write):
    write("site/ours.yaml", "base: dgx-h100")
    job = write("site/job.yaml", "base: ../small.yaml\ncluster: {topology: ours.yaml}")
    assert load_topology(load_workload(job).cluster.topology).name == "ours"


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("model: {layers: 4}".encode("utf-16"), "not UTF-8"),
        ("", "must be a YAML mapping"),
        ("- model\n- batch\n", "must be a YAML mapping"),
        ("model:\n  layers: 4\n hidden: 8\n", "line 1 to 3: is not valid YAML"),
        ("model:\n  layers: 4\n  layers: 8\n", r"model.layers: is given twice; keep one \(line 3\)"),
        ("version: 2\nsomething_new: 1\n", "version: this clustersim reads version 1, not 2"),
        ("device: {sms: 132}\n", "is a topology, but a workload is needed"),
        ("base: dgx-h100\n", "base: dgx-h100: is a topology"),
        ("base: absent.yaml\n", "base: absent.yaml: no such file"),
        ("base: [a, b]\n", "base: must be one preset"),
        ("--num-layers 4\n", "ends in .args"),
        ("base: small.yaml\nparallel.tensor: 2\n", "nests its sections"),
    ],
)
def test_a_bad_file_is_refused_by_name(content, problem, small, write):
    path = write("bad.yaml", content)
    with pytest.raises(InputError, match=problem) as refusal:
        load_workload(path)
    assert refusal.value.source == str(path)


def test_a_file_past_the_size_limit_is_refused(write):
    with pytest.raises(InputError, match="larger than the limit"):
        load_workload(write("big.yaml", b"#" * (limits.FILE_BYTES + 1)))


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        load_workload(tmp_path)


@pytest.mark.parametrize("name", ["", "x" * 5000, "a\0b", "~nobody-at-all/job.yaml"], ids=range(4))
def test_an_impossible_name_is_just_missing(name):
    with pytest.raises(InputError, match="no such file"):
        load_workload(name)


@pytest.mark.parametrize("read", [load_topology, show_preset])
def test_a_misspelt_preset_gets_a_suggestion(read):
    with pytest.raises(InputError, match="did you mean dgx-h100"):
        read("dgx_h100")


def test_a_workload_is_not_a_topology(small):
    for source in (small, ARGS_70B):
        with pytest.raises(InputError, match="is a workload, but a topology is needed"):
            load_topology(source)
