"""A SimuMax system file as a topology."""

from clustersim.formats.foreign.keys import Keys
from clustersim.formats.foreign.simumax_tables import measured_kernels
from clustersim.formats.pending import Pending
from clustersim.formats.settings import Settings, value_at, with_keys
from clustersim.spec.topology import Topology

_GIB = 2**30  # SimuMax's "gbs" are GiB, and its "gbps" GiB/s
_CAUSAL = 0.5  # its attention efficiency counts the masked half of the scores too, and ours does not
# It has no SM count, which decides how much of the GPU a collective takes from the kernels beside it.
_SMS = {"a100": 108, "a800": 108, "h100": 132, "h800": 132, "h200": 132, "b200": 148}
_USUAL_SMS = 128
# Its efficiencies are whole and flat, so what our kernel models would add to them is turned off.
_FLAT_GEMMS = {"tile_startup": 0, "small_tile_cost": 0, "partial_wave_cost": 0, "exposed_output": 0}
_FLAT_ATTENTION = {"wide_head_rate": 1, "startup_keys": 0}


def read(file: Keys) -> Settings:
    name, accelerator = str(file.get("sys_name", "GPU")), file.section("accelerator")
    warnings: list[str] = []
    settings: Settings = {"device": _device(name, accelerator, warnings), "description": f"SimuMax's {name}"}
    settings = with_keys(settings, _links(file.section("networks"), file.count("num_per_node", 8)))
    if measured := measured_kernels(accelerator.section("op"), warnings):
        hardware = Topology.from_dict(settings).hardware("gemm")
        settings = with_keys(settings, {"device.measured": measured | {"hardware": hardware}})
    if "b200" in name.lower():
        settings["b200 memory"] = Pending(_doubt_b200_memory)
    if file.flag("FC8"):
        warnings.append("FC8 is not modelled: a node's GPUs are joined by a switch; see node.scale_up.kind")
    return settings | {"warnings": warnings + file.warnings("the SimuMax system")}


def _doubt_b200_memory(settings: Settings) -> Settings:
    """SimuMax 1.2 ships this mistake. It is the file's word, so it stands until the user changes it."""
    warning = "mem_gbs is 80, but a B200 has about 178 GiB; set topology.device.memory=178GiB"
    return {"warnings": [warning]} if value_at(settings, "device.memory") == 80 * _GIB else {}


def _device(name: str, accelerator: Keys, warnings: list[str]) -> Settings:
    accelerator.ignore("backend")
    if accelerator.values.get("mode") == "roofline":  # as our kernels always are
        accelerator.ignore("mode")
    ops, memory = accelerator.section("op"), accelerator.section("bandwidth").section("default")
    sms = next((count for chip, count in _SMS.items() if chip in name.lower()), None)
    if sms is None:
        warnings.append(f"a SimuMax system has no SM count, so device.sms is {_USUAL_SMS}")

    peak = _op(ops, "matmul").positive("tflops")
    gemm, forward = _rate(ops, "matmul"), _rate(ops, "sdp_fwd")
    attention = _FLAT_ATTENTION | {
        "efficiency": _share(_CAUSAL * forward, peak),
        "backward_rate": round(_rate(ops, "sdp_bwd") / forward, 6),
    }
    kernels = _FLAT_GEMMS | {
        "gemm_efficiency": _share(gemm, peak),
        "sustained_share": 1,
        "grouped_efficiency": _share(_rate(ops, "group_matmul"), gemm),
        "memory_efficiency": memory.positive("efficient_factor"),
        "flash": attention,
        "cudnn": attention,
    }
    device: Settings = {
        "name": name,
        "bf16": peak * 1e12,
        "sms": sms or _USUAL_SMS,
        "memory": accelerator.positive("mem_gbs") * _GIB,
        "memory_bandwidth": memory.positive("gbps") * _GIB,
        "kernels": kernels,
    }
    fp8 = ops.section("fp8_matmul")
    if efficiency := fp8.number("efficient_factor", 0):  # 0 stands for a kernel that was never measured
        device["fp8"] = fp8.positive("tflops") * 1e12
        kernels["fp8_efficiency"] = _share(efficiency, gemm / peak)
    else:
        for op in ("fp8_matmul", "fp8_group_matmul"):
            ops.section(op).ignore("tflops", "efficient_factor")
    return device


def _op(ops: Keys, name: str) -> Keys:
    return ops.section(name if name in ops.values else "default")


def _rate(ops: Keys, name: str) -> float:
    """In TFLOP/s, for shapes that are not in the op's table."""
    return _op(ops, name).positive("tflops") * _op(ops, name).positive("efficient_factor")


def _links(networks: Keys, gpus: int) -> Settings:
    """Between nodes, SimuMax's rate is for a whole node."""
    is_pcie = networks.flag("intra_with_pcie")
    inside = networks.section("intra_node_pcie_4x" if is_pcie else "high_intra_node")
    outside = networks.section("inter_node")
    ring = _achieved(inside, "all_gather")
    keys: Settings = {
        "node.gpus": gpus,
        "node.nics": gpus,
        "node.scale_up.bandwidth": _nominal(inside),
        "node.scale_up.efficiency": _share(ring, _nominal(inside)),
        "node.nic.bandwidth": _nominal(outside) / gpus,
        "node.nic.efficiency": _share(_achieved(outside, "all_gather"), _nominal(outside)),
        "collectives.send_efficiency": _share(_achieved(inside, "all2all"), ring),
    }
    if is_pcie:
        whole_node = _achieved(networks.section("intra_node_pcie_8x"), "all_gather")
        keys["node.scale_up"] = {
            "kind": "pcie_tree",
            "gpus_per_switch": 4,
            "uplink_share": _share(whole_node, ring),
        }
    return keys


def _nominal(network: Keys) -> float:
    return network.section("bandwidth").positive("gbps") * _GIB


def _achieved(network: Keys, collective: str) -> float:
    ops = network.section("op")
    for name in ops.values:
        ops.section(name).ignore("scale", "offset")  # a ring's volume, which we count ourselves
    if not network.values.get("processor_usage"):
        network.ignore("processor_usage")
    usual = network.section("bandwidth").positive("efficient_factor", 1)
    return _nominal(network) * ops.section(collective).positive("efficient_factor", usual)


def _share(part: float, whole: float) -> float:
    return min(1.0, round(part / whole, 6))
