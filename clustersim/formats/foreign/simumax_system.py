"""A SimuMax system file as a topology, with its tables of efficiency by shape turned back into times."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median

from clustersim.formats.foreign import Keys
from clustersim.formats.settings import Pending, Settings, value_at, with_keys
from clustersim.spec.topology import Topology
from clustersim.spec.units import GIB

_CAUSAL = 0.5  # SimuMax's attention efficiency counts the masked half of the scores; ours does not
# SimuMax has no SM count, which decides how much of the GPU a collective takes from the kernels beside it.
_SMS = {"a100": 108, "a800": 108, "h100": 132, "h800": 132, "h200": 132, "b200": 148}
_USUAL_SMS = 128
# Its efficiencies include every overhead and ignore the shape, so our own overheads are turned off.
_FLAT_GEMMS = {"tile_startup": 0, "small_tile_cost": 0, "partial_wave_cost": 0, "exposed_output": 0}
_FLAT_ATTENTION = {"wide_head_rate": 1, "startup_keys": 0}

_Shape = tuple[Settings, float]  # a row of `device.measured`, and the FLOPs that SimuMax counts for it

_DTYPES = ("bf16", "fp16", "fp32")
_BACKWARD_FLOPS = 2.5
_ROUND_TOKENS = 1024  # a microbatch is a multiple of this
# How the call was made, not what it computes. Rows that differ only in these are merged.
_OF_THE_CALL = ("dtype", "grad", "use_split_accumulator", "single_output", "qkv_contiguous")


def read_system(file: Keys) -> Settings:
    """SimuMax's "gbs" are GiB, and its "gbps" GiB/s."""
    name, accelerator = str(file.get("sys_name", "GPU")).strip(), file.section("accelerator")
    warnings: list[str] = []
    settings: Settings = {"device": _device(name, accelerator, warnings), "description": f"SimuMax's {name}"}
    settings = with_keys(settings, _links(file.section("networks"), file.count("num_per_node", 8)))
    if measured := _measured_kernels(accelerator.section("op"), warnings):
        hardware = Topology.from_dict(settings).hardware("gemm")
        settings = with_keys(settings, {"device.measured": measured | {"hardware": hardware}})
    if "b200" in name.lower():
        settings["b200 memory"] = Pending(_doubt_b200_memory)
    if file.flag("FC8"):
        warnings.append("FC8 is not modelled: a node's GPUs are joined by a switch; see node.scale_up.kind")
    return settings | {"warnings": warnings + file.warnings("the SimuMax system")}


def _doubt_b200_memory(settings: Settings) -> Settings:
    """SimuMax 1.2 ships this mistake. The file's value is kept until the user changes it."""
    warning = "mem_gbs is 80, but a B200 has about 178 GiB; set topology.device.memory=178GiB"
    return {"warnings": [warning]} if value_at(settings, "device.memory") == 80 * GIB else {}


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
        "memory": accelerator.positive("mem_gbs") * GIB,
        "memory_bandwidth": memory.positive("gbps") * GIB,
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
    return network.section("bandwidth").positive("gbps") * GIB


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


def _measured_kernels(ops: Keys, warnings: list[str]) -> Settings:
    times: dict[tuple[str, tuple[tuple[str, object], ...]], list[float]] = defaultdict(list)
    for name, (kind, read) in _TABLES.items():
        op = ops.section(name)
        table, unread = op.section("accurate_efficient_factor"), set[str]()
        for label in table.values:
            pairs = (word.partition("=") for word in label.lower().split(","))
            fields = {key.strip(): value for key, _, value in pairs}
            shape = Keys(fields, prefix=f"{table.prefix}{label[:200]}: ")
            row, flops = read(shape)
            rate = op.positive("tflops") * 1e12 * table.positive(label)
            times[kind, tuple(row.items())].append(flops / rate)
            shape.ignore(*_OF_THE_CALL)
            unread.update(shape.unread())
        if unread:
            warnings.append(f"in the table of {name}, these are not modelled: {', '.join(sorted(unread))}")

    measured = defaultdict(list)
    for (kind, items), seconds in times.items():
        measured[kind].append(dict(items, time=float(f"{median(seconds):.6g}")))
    return dict(measured)


def _gemm(dtype: str, shape: Keys) -> _Shape:
    batch, m, n, k = map(shape.count, "bmnk")
    row = {
        "m": m,
        "n": n,
        "k": k,
        "dtype": dtype,
        "out_dtype": shape.word("out_dtype", _DTYPES, "bf16"),
        "layout": shape.word("layout", ("tn", "nn", "nt")).upper(),
        "accumulate": shape.flag("accumulate"),
        "batch": batch,
    }
    return row, 2 * batch * m * n * k


def _grouped_gemm(dtype: str, shape: Keys) -> _Shape:
    """All three passes are labelled with the forward one's sizes and output type."""
    groups, padded, outputs, inputs = map(shape.count, ("ng", "m", "n", "k"))
    tokens = _before_rounding(padded, groups)
    out_dtype = shape.word("out_dtype", _DTYPES, "bf16")
    gradients = shape.word("main_grad_dtype", _DTYPES, "fp32")
    passes: dict[str, Settings] = {
        "fwd": {"m": tokens, "n": outputs, "k": inputs, "layout": "TN", "out_dtype": out_dtype},
        "bwd_grad_act": {"m": tokens, "n": inputs, "k": outputs, "layout": "NN", "out_dtype": out_dtype},
        "bwd_grad_w": {"m": outputs, "n": inputs, "k": tokens, "layout": "NT", "out_dtype": gradients},
    }
    row = passes[shape.word("stage", passes)]
    row |= {"dtype": dtype, "accumulate": shape.flag("accumulate"), "batch": groups, "grouped": True}
    return row, 2 * groups * padded * outputs * inputs


def _before_rounding(tokens: int, groups: int) -> int:
    """SimuMax rounds up what each rank sends an expert, and we round up the sum: its 616 is our 615."""
    excess = tokens * groups % _ROUND_TOKENS
    return tokens - excess // groups if excess < 0.005 * tokens * groups else tokens


def _attention(backward: bool, shape: Keys) -> _Shape:
    """The kernel was causal, but is counted as if it had no mask."""
    batch, length, heads, kv_heads, qk_dim, v_dim = map(
        shape.count, ("batch", "seq_len", "head_num", "kv_head_num", "qk_head_dim", "v_head_dim")
    )
    row = {"batch": batch, "queries": length, "keys": length, "heads": heads, "kv_heads": kv_heads}
    forward = 2 * batch * length**2 * heads * (qk_dim + v_dim)
    flops = forward * _BACKWARD_FLOPS if backward else forward
    return row | {"qk_dim": qk_dim, "v_dim": v_dim, "backward": backward}, flops


_TABLES: dict[str, tuple[str, Callable[[Keys], _Shape]]] = {
    "matmul": ("gemm", partial(_gemm, "bf16")),
    "fp8_matmul": ("gemm", partial(_gemm, "fp8")),
    "group_matmul": ("gemm", partial(_grouped_gemm, "bf16")),
    "fp8_group_matmul": ("gemm", partial(_grouped_gemm, "fp8")),
    "sdp_fwd": ("attention", partial(_attention, False)),
    "sdp_bwd": ("attention", partial(_attention, True)),
}
