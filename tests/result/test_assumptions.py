import ast
import re
from pathlib import Path

import pytest

import clustersim
from clustersim import Program, list_presets, load_topology, run_program
from clustersim.formats.conversion import spelled
from clustersim.model.transformer import Transformer
from clustersim.result.assumptions import describe_trust, name_assumptions
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.fitting import value_of, with_values
from tests.jobs import run, workload

PACKAGE = Path(clustersim.__file__).parent
DENSE = [Transformer(workload())]
LEFT_OUT = (
    "fabric.tree",
    "version",
    "costs.",
    "other_devices.",
    "placement.",
    "graph.",
    "calibration.",
    "device.measured.",
    "fabric.switch_ports",
)


def source_of(key, topology):
    section, _, name = key.rpartition(".")
    (line,) = (
        each for each in name_assumptions(topology, DENSE) if re.match(rf"{section}:( .*,)? {name} ", each)
    )
    return line.rpartition(" (")[2].removesuffix(")")


def undeclared(source):
    """The module's constants that hold a number, and are neither listed nor marked."""
    statements, lines = ast.parse(source).body, source.splitlines()
    declared = {
        ast.unparse(call.args[1])
        for statement in statements
        for call in ast.walk(statement)
        if isinstance(call, ast.Call) and ast.unparse(call.func) == "constant"
    }
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            name = re.match(r"\w+", text := ast.unparse(statement))[0]
            has_number = any(
                type(getattr(node, "value", None)) in (int, float) for node in ast.walk(statement)
            )
            is_marked = re.search("# (moves no result|listed by)", lines[statement.end_lineno - 1])
            if has_number and not (is_marked or name in declared or "constant(" in text):
                yield name


def test_no_constant_of_the_model_the_plan_or_the_hardware_is_forgotten():
    assert list(undeclared("_A = 3\n_B = constant('host', 3, '')\n_C = (1, 2)  # moves no result")) == ["_A"]
    files = [file for folder in ("model", "plan", "hardware") for file in (PACKAGE / folder).rglob("*.py")]
    assert len(files) > 20
    assert [(file.name, name) for file in files for name in undeclared(file.read_text())] == []


def test_every_number_of_a_topology_is_listed():
    presets = [load_topology(name) for name in ("dgx-h100", "h100-dragonfly", "a100-pcie", "tpu-v5p")]
    presets.append(load_topology("dgx-h100", {"device.fp32": "60 TFLOP/s"}))
    for key, _ in Topology.keys_and_fields():
        if key.startswith(LEFT_OUT):
            continue
        holders = [each for each in presets if isinstance(value_of(each, key), int | float)]
        assert not holders or any(
            list(name_assumptions(each, DENSE)) != list(name_assumptions(with_values(each, {key: 7}), DENSE))
            for each in holders
        ), key


@pytest.mark.parametrize(
    ("preset", "changes", "key", "source"),
    [
        ("dgx-h100", {}, "device.bf16", "H100 data sheet, in stas00/ml-engineering"),
        ("dgx-h100", {}, "device.kernels.gemm_efficiency", "calibrated: gemm"),
        ("dgx-h100", {}, "device.kernels.sustained_share", "calibrated: steps"),
        ("dgx-h100", {}, "device.kernels.unaligned_efficiency", "assumed"),
        ("dgx-h100", {"device.bf16": "1500 TFLOP/s"}, "device.bf16", "assumed"),
        ("dgx-h100", {"device.kernels.gemm_efficiency": 0.5}, "device.kernels.gemm_efficiency", "assumed"),
        ("dgx-h200", {}, "device.kernels.gemm_efficiency", "assumed, as calibrated on other hardware"),
        ("azure-ndv4", {}, "node.nic.efficiency", "calibrated: collectives"),
        ("azure-ndv4", {}, "collectives.ll_bandwidth", "assumed"),
        (
            "dgx-h100",
            {"calibration.gemm.fitted": []},
            "device.kernels.latency",
            "assumed, or calibrated without a record",
        ),
    ],
)
def test_a_source_holds_only_for_its_own_value_and_hardware(preset, changes, key, source):
    assert source_of(key, load_topology(preset, changes)) == source


@pytest.mark.parametrize("name", list_presets()["topologies"])
def test_the_sources_in_a_presets_file_give_its_values(name):
    topology = load_topology(name)
    for key, value in re.findall(r"([\w.]+)=([^,\]]+)", clustersim.show_preset(name)):
        assert str(spelled(key, value_of(topology, key))).removesuffix(".0") == value


def test_a_job_lists_what_it_uses_and_every_line_ends_in_a_source():
    dense, sparse = run().assumptions, run("mixtral-8x7b", fusion__norm=False).assumptions
    assert all(re.search(r" \([^()]+\)$", line) for line in dense + sparse)
    assert "kernels: a memory-bound kernel needs 70% of the SMs (assumed)" in dense
    for words in ("a router runs 10 kernels", "attention norm 3.5/7"):
        assert words in " ".join(sparse) and words not in " ".join(dense)


def test_graphs_hybridep_and_ragged_experts_name_what_they_assume():
    settings = {"parallel__expert": 8, "experts__dispatcher": "hybridep", "framework__cuda_graphs": ["attn"]}
    models = [Transformer(workload("mixtral-8x7b", **settings))]
    used, plain = (" ".join(name_assumptions(load_topology("dgx-b200"), each)) for each in (models, DENSE))
    for words in ("replaying a layer's", "pools of CUDA graphs", "HybridEP registers", "50% of their last"):
        assert words in used and words not in plain


def test_a_program_lists_the_constants_of_collectives_and_none_of_training():
    program = Program(2)
    program.collective("all_reduce", [0, 1], 2**20)
    text = " ".join(run_program(program, load_topology("dgx-h100")).assumptions)
    assert "LL128 has 94% payload" in text and "efficiency 0.821" in text
    assert "GEMM" not in text and "gemm_efficiency" not in text


def calibrated(topology):
    return {part for part, trust in describe_trust(topology).items() if trust.startswith("calibrated on")}


def test_a_topology_without_a_record_is_an_estimate():
    bare = Topology.from_dict(load_topology("dgx-h100").model_dump(exclude={"calibration"}))
    assert set(describe_trust(bare).values()) == {"data-sheet estimate"}


def test_other_peaks_or_links_void_the_bases_calibration(tmp_path):
    (tmp_path / "next.yaml").write_text("base: dgx-h100\ndevice: {bf16: 1500 TFLOP/s}\n")
    assert calibrated(load_topology("dgx-h100")) >= {"gemm", "attention", "collectives"}
    assert calibrated(load_topology(tmp_path / "next.yaml")) == {"collectives"}
    assert calibrated(load_topology("dgx-h800")) == {"gemm", "attention"}


@pytest.mark.parametrize("name", ["dgx-b300", "gb300-nvl72"])
def test_the_b200s_timings_do_not_vouch_for_its_successors(name):
    assert calibrated(load_topology(name)) == {"steps"}  # its own


def test_timings_of_eight_gpus_on_a_switch_do_not_vouch_for_another_domain():
    assert calibrated(load_topology("gb200-nvl72")) == {"steps"}
    assert calibrated(load_topology("dgx-a100", {"node.scale_up.kind": "mesh"})) == {"gemm", "attention"}


def pair(bandwidth):
    return {"graph": {"gpus": 2, "links": [{"connect": "gpu0", "to": "gpu1", "bandwidth": bandwidth}]}}


def test_a_record_made_on_a_graph_holds_for_its_link_rates_only():
    hardware = load_topology("dgx-h100", pair(1e11)).hardware("collectives")
    record = {"calibration.collectives": {"data": ["a log"], "hardware": hardware}}
    assert "collectives" in calibrated(load_topology("dgx-h100", pair(1e11) | record))
    assert "collectives" not in calibrated(load_topology("dgx-h100", pair(2e11) | record))


def test_one_devices_record_does_not_vouch_for_another_beside_it():
    mixed = load_topology("dgx-h100", pair(1e11) | {"other_devices": [{"gpus": "gpu1", "device": "mi300x"}]})
    assert calibrated(mixed) == set()
    assert "MI300X" in describe_trust(mixed)["gemm"]
    assert source_of("other_devices.0.device.bf16", mixed) == "assumed"
