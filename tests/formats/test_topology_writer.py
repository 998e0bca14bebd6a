import json

import pytest

from clustersim import list_presets, load_topology, write_topology

ROW = {"m": 8, "n": 8, "k": 8, "layout": "NT", "accumulate": True, "time": "12.5 us"}


def rounded(topology):
    """15 us and 15e-6 differ in their last bit."""
    return json.loads(topology.model_dump_json(), parse_float=lambda text: f"{float(text):.12g}")


@pytest.mark.parametrize("name", list_presets()["topologies"])
def test_a_saved_topology_loads_as_it_was(tmp_path, name):
    topology = load_topology(name, {"device.measured": {"gemm": [ROW]}, "description": "no: 010"})
    write_topology(topology, tmp_path / f"{name}.yaml")
    assert rounded(load_topology(tmp_path / f"{name}.yaml")) == rounded(topology)


def test_quantities_are_saved_with_units(tmp_path):
    write_topology(load_topology("dgx-h100"), tmp_path / "t.yaml")
    lines = [line.strip() for line in (tmp_path / "t.yaml").read_text().splitlines()]
    assert {"fp8: 1979 TFLOP/s", "memory: 79.1 GiB", "memory_bandwidth: 3.35 TB/s"} <= set(lines)
