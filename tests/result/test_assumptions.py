import pytest

from clustersim import Faults, load_topology
from clustersim.result.assumptions import describe_trust, name_assumptions
from clustersim.spec.topology import Topology

NOT_FACTORS = ("algorithm", "attention", "workspace", "sms", "send_sms", "max_sms", "memory_per_communicator")
FACTORS = [
    key
    for key, _ in Topology.keys_and_fields()
    if key.startswith(("device.kernels.", "collectives.")) and key.rpartition(".")[2] not in NOT_FACTORS
]


def calibrated(topology):
    return {part for part, trust in describe_trust(topology).items() if trust.startswith("calibrated on")}


@pytest.mark.parametrize("key", FACTORS)
def test_every_factor_is_named(key):
    value = 1e9 if key.endswith("bandwidth") else 0.123
    topologies = load_topology("dgx-h100"), load_topology("dgx-h100", {key: value})
    assert len({name_assumptions(each, Faults()) for each in topologies}) == 2


def test_a_topology_without_a_record_is_an_estimate():
    bare = Topology.from_dict(load_topology("dgx-h100").model_dump(exclude={"calibration"}))
    assert set(describe_trust(bare).values()) == {"data-sheet estimate"}


def test_other_peaks_or_links_void_the_bases_calibration(tmp_path):
    (tmp_path / "next.yaml").write_text("base: dgx-h100\ndevice: {bf16: 1500 TFLOP/s}\n")
    assert calibrated(load_topology("dgx-h100")) >= {"gemm", "attention", "collectives"}
    assert calibrated(load_topology(tmp_path / "next.yaml")) == {"collectives"}
    assert calibrated(load_topology("dgx-h800")) == {"gemm", "attention"}


def test_timings_of_eight_gpus_on_a_switch_do_not_vouch_for_another_domain():
    assert calibrated(load_topology("gb200-nvl72")) == set()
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
