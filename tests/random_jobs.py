"""Seeded random small jobs, clusters and faults, over every setting that changes the simulation."""

import os
import random

import networkx as nx

from clustersim import Faults, InputError, load_topology, simulate
from clustersim.plan.plan import make_plan
from clustersim.spec.job import Job, fewest_gpus
from clustersim.spec.workload import Workload


def seeds(first, count):
    """For the costly property tests. `make sweep` runs several times as many."""
    return range(first, first + count * int(os.environ.get("SWEEP", 1)))


def random_case(seed, **options):
    """The keyword arguments of a `simulate` call that is accepted, and its folded result."""
    rng = random.Random(seed)
    while True:
        try:
            case = _draw(rng)
            return case, simulate(**case, **options)
        except InputError:
            continue


def random_job(seed):
    """A workload and a GPU count that can be planned, with nothing simulated."""
    rng = random.Random(seed)
    while True:
        try:
            workload, gpus = _job(rng)
            make_plan(Job(workload, gpus))
            return workload, gpus
        except InputError:
            continue


def _job(rng):
    settings = _layout(rng)
    workload = Workload.from_dict(settings)
    gpus = fewest_gpus(workload) * rng.choice([1, 1, 2, 3])
    if gpus > 32:
        raise InputError("gpus", "too slow for a test")
    parallel = workload.parallel
    replicas = gpus // (parallel.tensor * parallel.context * parallel.pipeline)
    rounds = 2 if "dualpipe" in workload.pipeline.schedule else rng.choice([1, 2])
    microbatches = parallel.pipeline * rounds if parallel.pipeline > 1 else rng.choice([1, 3])
    settings["batch"]["total"] = settings["batch"]["micro"] * replicas * microbatches

    # Each option stays only if the rules allow it with those before it, so that most cases have many.
    chosen = rng.sample(options := _options(rng), len(options) // 3)
    for changes in chosen + _variants(settings) + _packing_and_muon(settings) + _todays_stack(settings):
        trial = {section: dict(values) for section, values in settings.items()}
        for key, value in changes.items():
            section, name = key.split(".")
            trial.setdefault(section, {})[name] = value
        try:
            Workload.from_dict(trial)
            settings = trial
        except InputError:
            continue
    return Workload.from_dict(settings), gpus


def _draw(rng):
    workload, gpus = _job(rng)
    slow = {rng.randrange(gpus): rng.uniform(0.5, 1) for _ in range(rng.choice([0, 1, 1, 3]))}
    slow_nics = {rng.randrange(gpus): 0.4} if rng.random() < 0.15 else {}
    return {
        "workload": workload,
        "topology": random_topology(rng, gpus),
        "gpus": gpus,
        "faults": Faults(slow_gpus=slow, slow_nics=slow_nics, **random_faults(rng, gpus)),
        "seed": rng.randrange(100),
    }


def random_faults(rng, gpus):
    def window():
        start, rank = rng.uniform(0, 0.02), rng.randrange(gpus)
        faults = [
            {"slow_gpus": {rank: 0.3}},
            {"slow_nodes": {0: 0.5}},
            {"slow_nics": {rank: 0.1}},
            {"slow_switches": {"leaf0": 0.2}},
            {"dead_links": [rng.choice(["gpu0-nic0", "gpu1-switch0", "gpu0-gpu1"])]},
            {"paused_hosts": [rank]},
        ]
        return {"start": start, "end": start + rng.uniform(0.001, 0.02), **rng.choice(faults)}

    return rng.choice(
        [{}, {}, {}, {"jitter": 0.03}, {"windows": [window()]}, {"windows": [window(), window()]}]
    )


def _layout(rng):
    ranks = rng.choice([1, 2, 2, 3, 4])
    schedules = ["1f1b", "1f1b", "interleaved", "interleaved", "gpipe", "zb_h1", "zb_interleaved", "zbv"]
    schedule = rng.choice([*schedules, "dualpipe", "dualpipev"]) if ranks > 1 else "1f1b"
    chunks = 2 if schedule in ("interleaved", "zb_interleaved", "zbv", "dualpipev") else 1
    layers = ranks * chunks * rng.choice([1, 1, 2] if ranks > 1 else [2, 3])
    model = {"layers": layers, "hidden": rng.choice([256, 2048]), "heads": 16, "vocab": 5000}
    parallel = {"pipeline": ranks, "tensor": rng.choice([1, 2, 2, 4]), "context": rng.choice([1, 1, 2, 3])}
    parallel["sequence"] = rng.random() < 0.7
    if rng.random() < 0.5:
        model["moe"] = {
            "experts": 8,
            "top_k": rng.choice([1, 2, 3]),
            "ffn_hidden": 1024,
            "shared_ffn_hidden": rng.choice([None, 512]),
            "layers": rng.choice(["1", "1", "2"]),
            "aux_loss": rng.random() < 0.5,
            "expert_bias": rng.random() < 0.5,
            **rng.choice([{}, {"groups": 4, "group_top_k": 2}]),
        }
        parallel |= {
            "sequence": True,
            "expert": rng.choice([1, 2, 4, 4, 8]),
            "expert_tensor": rng.choice([1, 1, 2]),
        }
    return {
        "model": model,
        "batch": {"sequence": rng.choice([384, 3072]), "micro": rng.choice([1, 2])},
        "parallel": parallel,
        "pipeline": {"schedule": schedule, "chunks": chunks},
    }


def _variants(settings):
    """Half of the jobs get some of the newer layers. These are drawn apart, so that the others stay plain."""
    rng, model = random.Random(repr(settings)), settings["model"]
    moe = model.get("moe")
    hybrid = "".join(["M", *rng.choices("M*-" + "EE" * bool(moe), k=model["layers"] - 1)][::-1])
    variants = [
        {"model.pattern": hybrid, "model.mamba": {"head_dim": 16, "groups": 4, "state_dim": 32}},
        {"model.pattern": hybrid, "model.mtp_layers": 1, "model.mtp_pattern": rng.choice(["M", "*-", "M*E"])},
        {"model.delta_net": {"layers": "2", "key_heads": 12, "value_heads": rng.choice([12, 24])}},
        {"recompute.mode": "selective", "recompute.modules": ["gdn_norm_out"]},
        {
            "model.mla": {"q_rank": rng.choice([None, 128]), "kv_rank": 64},
            "model.sparse_attention": {
                "heads": 4,
                "top_k": 256,
                "loss": rng.choice(["none", "dense", "sparse"]),
                "every": rng.choice([1, 2]),
            },
            "parallel.context_exchange": "all_gather",
        },
        {
            f"model.{name}": True
            for name in rng.sample(["attention_gate", "attention_sinks", "attention_softcap"], 2)
        },
        {"model.attention_chunk": 160, "model.window_layers": "2", "model.rope_layers": "2"},
        {"model.qk_norm": True, "model.qk_norm_kind": rng.choice(["across_heads", "l2"])},
        {"model.norm_position": rng.choice(["post", "sandwich"])},
        {"model.activation": "geglu", "model.logit_softcap": True},
        {"model.mtp_layers": 2, "model.mtp_repeated": True},
        *([{"model.moe": moe | {"latent": 128}}, {"model.moe": moe | {"shared_gate": True}}] if moe else []),
    ]
    return [each for each in variants if rng.random() < 0.35] if rng.random() < 0.5 else []


def _packing_and_muon(settings):
    """Drawn apart too, so that each seed keeps its other options."""
    rng, sharded = random.Random(f"packing {settings!r}"), {"data_parallel.zero": 1}
    packed = {"batch.lengths": [40, 200, 700, 5000], "batch.balance": rng.random() < 0.5}
    muon = {
        "optimizer.kind": "muon",
        "optimizer.muon_tensor_mode": rng.choice(["blockwise", "duplicated", "distributed"]),
        **rng.choice([{}, sharded, sharded | {"optimizer.muon_layout": "compact"}]),
    }
    return [each for each in (packed, muon) if rng.random() < 0.3]


def _todays_stack(settings):
    rng, sharded = random.Random(f"stack {settings!r}"), {"data_parallel.zero": 1}
    parts = ["attn", "mlp", "mamba", "moe", "moe_router"]
    scopes = [["full"], ["full_iteration"], rng.sample(parts, 2), ["attn", "moe_router", "moe_preprocess"]]
    modules = ["attn_norm", "qkv_linear", "core_attn", "mlp_norm", "expert_fc1", "moe_act"]
    overlaps = {"data_parallel.overlap_grad_reduce": True, "data_parallel.overlap_param_gather": True}
    reuse = {"precision.fp8": "mxfp8", "precision.fp8_params": True, "data_parallel.reuse_grad_buffer": True}
    options = [
        {"framework.cuda_graphs": rng.choice(scopes)},
        {"offload.modules": [*rng.sample(modules, 3), *rng.choice([[], ["core_attn", "attn_proj"]])]},
        {"precision.fp4": "nvfp4", **rng.choice([{}, sharded | {"precision.fp4_params": True}])},
        sharded | reuse,
        overlaps | {"data_parallel.zero": 3, "data_parallel.prefetch": rng.choice([10**6, 10**8])},
        {"experts.dispatcher": "hybridep", "experts.hybridep_sms": rng.choice([8, 32])},
        {"experts.force_balance": True},
        {"experts.pad_routing": True},
        {"model.activation_clamp": True},
    ]
    return [each for each in options if rng.random() < 0.4] if rng.random() < 0.5 else []


def _options(rng):
    def some(*names):
        return rng.sample(names, rng.randint(1, min(3, len(names))))

    overlapped = {"data_parallel.overlap_grad_reduce": True}
    selective = {"recompute.mode": "selective"}
    fusions = (
        "softmax",
        "activation",
        "norm",
        "rope",
        "bias_dropout",
        "grad_accumulation",
        "permute",
        "router",
    )
    return [
        {"model.kv_heads": 4},
        {"model.kv_heads": rng.choice([1, 2])},  # often fewer than the tensor size
        {"model.activation": rng.choice(["gelu", "squared_relu"]), "model.norm": "layernorm"},
        {"model.positions": rng.choice(["learned", "none"])},
        {"model.bias": True},
        {"model.bias": True, "parallel.expert_tensor": 1},  # which experts with biases need
        {"model.tied_embeddings": True},
        {"model.qk_norm": True},
        {"model.attention_dropout": 0.1, "model.hidden_dropout": 0.1},
        {"model.sliding_window": 128, "model.window_layers": "2"},
        {"model.mtp_layers": rng.choice([1, 2])},
        {"model.mla": {"q_rank": rng.choice([None, 128]), "kv_rank": 64}},
        {"parallel.context_exchange": rng.choice(["all_to_all", "all_gather"])},
        {"parallel.order": "tp-cp-ep-pp-dp"},
        {"pipeline.overlap": rng.random() < 0.5},
        {"pipeline.overlap_warmup": True},
        {"data_parallel.zero": rng.randint(1, 3)},
        {"data_parallel.zero": 1, "data_parallel.optimizer_instances": 2},
        {**overlapped, "data_parallel.bucket_size": 3_000_000},
        {**overlapped, "data_parallel.zero": rng.randint(1, 3), "data_parallel.overlap_param_gather": True},
        {**overlapped, "data_parallel.zero": 1, "data_parallel.overlap_param_gather": True},
        {"data_parallel.align_grad_reduce": False, "data_parallel.align_param_gather": False},
        {"precision.dtype": rng.choice(["fp16", "fp32"])},
        {"precision.fp8": rng.choice(["delayed", "tensorwise", "blockwise", "mxfp8"])},
        {"precision.fp8": "blockwise", "precision.fp8_dispatch": True, "precision.first_layers_bf16": 1},
        {"precision.fp8": "delayed", "precision.fp8_params": True, "data_parallel.zero": 1},
        {"precision.fp8": "tensorwise", "precision.fp8_activation_input": True},
        {"precision.router": "fp32"},
        {"optimizer.precision_aware": True, "optimizer.first_moment_dtype": "bf16", "data_parallel.zero": 1},
        {"optimizer.kind": "sgd", "optimizer.clip": False},
        {"recompute.mode": "full", "recompute.method": rng.choice(["uniform", "block"])},
        {"recompute.mode": "full", "recompute.layers": 2, "recompute.distribute_saved": rng.random() < 0.5},
        {
            **selective,
            "recompute.modules": some("core_attn", "mlp", "layernorm"),
            "recompute.only_ranks": [0],
        },
        {**selective, "recompute.modules": some("core_attn", "mla_up_proj", "layernorm", "shared_experts")},
        {**selective, "recompute.modules": some("moe", "moe_act", "experts", "layernorm")},
        {
            **selective,
            "recompute.modules": some("moe", "moe_act", "experts"),
            "recompute.token_threshold": 3100,
        },
        {f"fusion.{name}": name in ("permute", "router") for name in some(*fusions)},
        {"fusion.attention": rng.choice(["flash", "unfused"])},
        {"fusion.cross_entropy": rng.choice(["native", "te"])},
        {"experts.dispatcher": "allgather", "experts.grouped_gemm": False},
        {"experts.dispatcher": "deepep"},
        {"experts.capacity_factor": 1.1, "experts.pad_to_capacity": rng.random() < 0.5},
        {"routing.imbalance": 1.5, "experts.replicas": rng.choice([0, 1])},
        {"routing.imbalance": 1.3},
        {"routing.skew": 0.7},
        {"overlap.tensor": True},
        {"overlap.shared_experts": True},
        {"overlap.experts": True, "overlap.delay_wgrad": rng.random() < 0.5},
        {"overlap.delay_wgrad": True},
        {"overlap.defer_embedding_wgrad": True, "overlap.deferral_limit": rng.choice([None, 1])},
        {"overlap.copy_engine": some("tensor", "context", "expert", "pipeline", "data")},
        {"offload.activation_layers": rng.choice([1, 2])},
        {"offload.weight_layers": rng.choice([1, 2])},
        {"offload.optimizer": 0.5},
        {"framework.layers": "local", "framework.attention_mask": True},
        {"framework.nan_check": False},
        {"framework.name": "torchtitan", "data_parallel.zero": 3, "parallel.loss": rng.random() < 0.5},
        {"data_parallel.zero": 3, "data_parallel.fsdp2": True, "data_parallel.optimizer_instances": 2},
        {
            "framework.name": "torchtitan",
            "data_parallel.zero": 3,
            "data_parallel.reshard_after_forward": "never",
        },
        {**selective, "recompute.modules": ["ops"], "recompute.early_stop": rng.random() < 0.5},
        {"recompute.mode": "full", "recompute.method": "interval", "recompute.layers": 2},
        {"precision.fp8": "rowwise", "precision.fp8_head": True},
    ]


def random_topology(rng, ranks):
    settings = {
        "node.host.launch": rng.choice([0, 2e-6, 2e-5]),
        "node.host.library_call": rng.choice([0, 1e-5, 1e-4]),
        "fabric.routing": rng.choice(["spread", "spread", "minimal", "ecmp"]),
        "collectives.algorithm": rng.choice(
            ["auto", "auto", "auto", "ring", "tree", "hierarchical", "direct"]
        ),
    }
    aside = random.Random(hash(rng.getstate()[1]))  # leaves each seed's other draws as they are
    settings |= {"device.fp4": "3958 TFLOP/s", "device.kernels.fp8_any_layout": ranks % 4 == 0}
    if aside.random() < 0.25:
        settings["collectives.algorithm"] = aside.choice(["nvls_tree", "collnet", "pat"])
    placements = [
        {},
        {},
        {"order": "dp-tp-cp-pp"},
        {"scatter": "gpus"},
        {"gpus": rng.sample(range(ranks + 2), ranks)},
    ]
    if rng.random() < 0.15:
        return load_topology(
            "dgx-h100", settings | {"graph": _graph(rng, ranks + 2), "placement": rng.choice(placements)}
        )

    gpus = rng.choice([2, 4, 4, 8])
    settings["placement"] = rng.choice([*placements, {"scatter": "nodes"}, {"gpus_per_node": gpus - 1}])
    settings["node"] = {"gpus": gpus, "nics": rng.choice([gpus, gpus // 2, 1])}
    settings["node.nic.bandwidth"] = rng.choice(["40 Gb/s", "400 Gb/s"])
    if kind := rng.choice([None, None, "mesh", "pcie_tree", "torus"]):
        settings |= {"node.scale_up.kind": kind, "collectives.in_switch_efficiency": None}
    tree = {
        "nodes_per_pod": rng.choice([2, 4, 64]),
        "leaf_oversubscription": rng.choice([1, 4]),
        "pod_oversubscription": rng.choice([1, 2]),
    }
    sites = {"nodes_per_site": aside.choice([1, 2, 3]), "site_bandwidth": 1e10, "site_latency": 3e-4}
    tree |= aside.choice([{}, {}, {"sharp_efficiency": 0.9}, sites, sites | {"sharp_efficiency": 1}])
    wiring = {"wiring": rng.choice(["rail", "top_of_rack"])}
    dragonfly = {
        "kind": "dragonfly",
        "nodes_per_pod": None,
        "leaves_per_group": 3,
        "local_links": 2,
        "global_links": 1,
    }
    fabrics = [tree | wiring, tree | wiring, tree | {"kind": "rail_only"}, dragonfly | wiring]
    fabric = rng.choice(fabrics) | {"nodes_per_leaf": rng.choice([1, 2])}
    if aside.random() < 0.15:
        fabric = wiring | {"tree": _switches(aside, ranks + 2), "leaf_oversubscription": aside.choice([1, 3])}
    return load_topology("dgx-h100", settings | {"fabric": fabric})


def _switches(rng, hosts):
    """Unequal leaves. The first hangs from the top, and the others from one spine or two."""
    leaves = [{"name": "l0", "hosts": ["h"]}]
    for host in range(hosts):
        if host == 0 or rng.random() < 0.5:
            leaves.append({"name": f"l{len(leaves)}", "hosts": []})
        leaves[-1]["hosts"].append(f"h{host}")
    spines = [
        {"name": f"s{n}", "switches": [each["name"] for each in leaves[1:]]}
        for n in range(rng.choice([1, 2]))
    ]
    return [*leaves, *spines, {"name": "top", "switches": ["l0", *(each["name"] for each in spines)]}]


def _graph(rng, gpus):
    """Unequal nodes of mixed devices, on a ring of switches."""
    graph = nx.MultiGraph()
    graph.add_nodes_from(range(gpus), kind="gpu")
    graph.nodes[rng.randrange(gpus)]["device"] = "dgx-b200"
    node = 0
    for gpu in range(gpus):
        node += rng.random() < 0.3
        graph.add_edge(gpu, f"node{node}", bandwidth="200 GB/s", tier="scale_up")
        graph.add_edge(gpu, f"switch{node % 4}", bandwidth="25 GB/s")
    ring = {"bandwidth": "25 GB/s", "cables": 2, "tier": "ring", "latency": 2e-4 if node % 2 else 1e-6}
    nx.add_cycle(graph, [f"switch{number}" for number in range(4)], **ring)
    return graph
