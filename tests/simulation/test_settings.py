"""No setting is accepted and ignored.

`python -m tests.simulation.test_settings FIRST LAST` tries every key on the random jobs of those seeds.
"""

import random
import sys
from contextlib import suppress
from functools import cache
from typing import Literal, get_args, get_origin

import pytest

from clustersim import InputError, Topology, Workload, load_topology, simulate
from clustersim.formats.megatron.arguments import READING_KEYS
from clustersim.formats.settings import value_at, with_keys
from clustersim.model.attention import is_fused
from clustersim.model.sublayers import Site, sublayers_at
from clustersim.ops.steps import Block
from clustersim.plan.chunk import build_chunks
from clustersim.plan.idle import idle_in_plan
from clustersim.plan.muon import buckets_for
from clustersim.plan.plan import make_plan, stage_units
from clustersim.plan.schedules.custom import schedule_rows
from clustersim.plan.sharding import Sharding
from clustersim.simulation.pricing import as_run
from clustersim.spec.job import Job
from clustersim.spec.model import Model
from tests.random_jobs import random_job

TOPOLOGY = load_topology("dgx-h100", {"node.gpus": 4, "node.nics": 4, "device.fp4": "3958 TFLOP/s"})
LABELS = ("version", "name", "description", "warnings", "dormant", "cluster.topology", "cluster.gpus")
FIELDS = {key: field for key, field in Workload.keys_and_fields() if key not in LABELS + READING_KEYS}


def width(model):
    return model.head_size, model.kv_head_count, model.ffn_size, model.expert_ffn_size


def passes(plan):
    return schedule_rows(plan.schedule)


def recomputing(plan):
    held = enumerate(plan.schedule.stages_by_rank)
    if plan.job.workload.recompute.mode == "full":
        return set(plan.job.workload.recompute.only_ranks or range(plan.job.workload.parallel.pipeline))
    experts = range(plan.job.workload.parallel.expert)
    return [
        unit.recomputes
        for rank, stages in held
        for stage in stages
        for expert in experts
        for unit in plan.transformer.layers(plan.job.stages[stage], rank, expert)
    ]


def buckets(plan):
    job, stages = plan.job, plan.schedule.stages_by_rank[0]
    chunks = build_chunks(
        job.workload, 0, stages, [stage_units(plan.transformer, job.stages[each], 0, 0) for each in stages]
    )
    elements = sum(each.elements for chunk in chunks.values() for each in chunk.parameters)
    return buckets_for(chunks[0], Sharding(job.workload, plan.grid), elements).filled


def layers_ahead(plan):
    sizes = {sum(each.elements for each in unit.parameters) for unit in plan.transformer.built()}
    ahead = plan.job.workload.data_parallel.prefetch or 1
    return [min(-(-2 * ahead // size), len(plan.job.stages[0].layers) + 1) for size in sorted(sizes)]


# Two values may be two ways to say one thing, such as a layout that spells out the even split.
MEANINGS = {
    ("model.head_dim", "model.kv_heads"): lambda plan: width(plan.job.workload.model)[:2],
    ("model.ffn_hidden",): lambda plan: plan.job.workload.model.ffn_size,
    ("model.moe.ffn_hidden",): lambda plan: plan.job.workload.model.expert_ffn_size,
    ("model.vocab_multiple",): lambda plan: plan.job.workload.padded_vocab,
    ("model.moe.layers",): lambda plan: plan.job.workload.model.moe_layers(),
    ("model.window_layers",): lambda plan: plan.job.workload.model.windows(),
    # GeGLU moves the bytes that SwiGLU does.
    ("model.activation",): lambda plan: plan.job.workload.model.gated or plan.job.workload.model.activation,
    ("model.mtp_pattern",): lambda plan: plan.job.workload.model.blocks(),
    ("model.rope_layers", "model.delta_net.layers"): lambda plan: [
        sublayers_at(Site(plan.job.workload, layer, None, 0))
        for layer in range(len(plan.job.workload.model.blocks()))
    ],
    # Without learned positions it is a limit, which the sequence is checked against.
    ("model.max_positions",): lambda plan: plan.transformer.embedding.parameters,
    ("batch.total",): lambda plan: plan.job.global_batch,
    ("parallel.expert_tensor",): lambda plan: plan.job.workload.expert_tensor,
    (
        "pipeline.chunks",
        "pipeline.layout",
        "pipeline.first_rank_layers",
        "pipeline.last_rank_layers",
    ): lambda plan: plan.job.stages,
    ("pipeline.schedule", "pipeline.group_size"): passes,
    ("pipeline.overlap",): lambda plan: plan.schedule.synchronises,
    ("precision.gradients",): lambda plan: plan.job.workload.precision.gradient_dtype,
    ("fusion.attention",): lambda plan: is_fused(plan.job.workload) and plan.job.workload.fusion.attention,
    # A window is a whole number of layers, and at least one.
    ("data_parallel.prefetch",): layers_ahead,
    ("recompute.only_layers", "recompute.only_ranks"): recomputing,
    ("data_parallel.bucket_size", "data_parallel.buckets"): buckets,
}
MEANING = {key: meaning for keys, meaning in MEANINGS.items() for key in keys}


def words(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for inner in get_args(annotation) for word in words(inner)]


def other_values(key, settings):
    field, model = FIELDS[key], Model.from_dict(settings["model"])
    now, kind = value_at(settings, key), str(field.annotation)
    experts, ranks = model.moe.experts if model.moe else 8, value_at(settings, "parallel.pipeline") or 1
    stages = ["t" * (model.layers - ranks + 1), *"t" * (ranks - 1)]
    particular = {
        "model.moe.layers": ["2", "3", f"[0]*{model.layers}"],
        "model.window_layers": ["1", "2", "3"],
        "model.rope_layers": ["1", "2"],
        "model.delta_net.layers": ["1", "2", "3"],
        "model.pattern": ["M" * model.layers, ("*-" * model.layers)[: model.layers]],
        "model.mtp_pattern": ["M", "*"],
        "pipeline.layout": [f"E{'|'.join(stages)}{'m' * model.mtp_layers}L"],
        "pipeline.actions": [[["0F0", "0B0"]]],
        "routing.counts": [[[1] * experts], [[3] + [2] * (experts - 1)]],
        "batch.lengths": [[50, 300, 3000]],
        "recompute.only_layers": [[0], [model.layers - 1]],
        "recompute.only_ranks": [[0], [ranks - 1]],
    }
    if key in particular:
        return particular[key]
    if choices := words(field.annotation):
        return [[word] for word in choices] if "tuple" in kind else choices
    if "bool" in kind:
        return [True, False]
    if "float" in kind:
        return [0.1, 0.9, 1.25, 4.0]
    assert "int" in kind, f"say which values of {key} to try"
    return [2 * now, now // 2] if field.is_required() and now else [1, 2, 4, 64, 4096, 10**8]


def figures(result):
    """Sizes, times and memory, as a flat mapping."""
    found = {key: value for key, value in result.to_dict().items() if isinstance(value, int | float)}
    found |= {tier.tier: tier.bytes for tier in result.tiers}
    for number, stage in enumerate(result.stages):
        found |= {
            (number, key): getattr(stage, key) for key in ("compute_s", "exposed_comm_s", "required_gib")
        }
    return {key: value for key, value in found.items() if key != "simulated_ranks"}


def operations(plan):
    """A digest of all that the ranks hold and run, and with whom."""
    known = {}

    def digest(steps):
        if id(steps) not in known:
            known[id(steps)] = hash(
                tuple(digest(each.steps) if isinstance(each, Block) else each for each in steps)
            )
        return known[id(steps)]

    def of(program):
        peers = [program.communicators[each.communicator] for each in program.collectives]
        return (
            [digest(task.steps) for task in program.tasks],
            list(program.resident),
            [
                (as_run(each, own), own.groups.tobytes())
                for each, own in zip(program.collectives, peers, strict=True)
            ],
        )

    distinct = {id(each): of(each) for each in plan.programs.distinct}
    return [distinct[id(plan.programs.at(rank))] for rank in range(plan.job.gpus)]


def changes(seed, keys):
    """For each key of a random job that can be changed, plans with another value and with the usual one."""
    workload, gpus = random_job(seed)
    settings, rng = workload.model_dump(), random.Random(seed)
    planned = cache(lambda changed: make_plan(Job(changed, gpus)))
    for key in keys:
        if value_at(settings, key.rpartition(".")[0]) is None:
            continue
        now, field = value_at(settings, key), FIELDS[key]
        usual = now if field.is_required() else field.get_default(call_default_factory=True)
        value = (
            now
            if now != usual
            else rng.choice([each for each in other_values(key, settings) if each != usual])
        )
        with suppress(InputError):
            both = [Workload.from_dict(with_keys(settings, {key: each})) for each in (value, usual)]
            if both[0] != both[1]:
                yield key, value, *map(planned, both)


def outcome(plan):
    return figures(simulate(plan.job.workload, TOPOLOGY, gpus=plan.job.gpus))


def faults(seed, keys):
    """Settings that change nothing unsaid, and warnings of no effect that are untrue."""
    for key, value, after, before in changes(seed, keys):
        warnings = idle_in_plan(after)
        if any(each.startswith(f"{key} has no effect") for each in warnings):
            if operations(after) != operations(before) and outcome(after) != pytest.approx(outcome(before)):
                yield f"{key}={value} has an effect"
        elif any(key in each for each in warnings) or (
            key in MEANING and MEANING[key](after) == MEANING[key](before)
        ):
            continue
        elif operations(after) == operations(before) and outcome(after) == outcome(before):
            yield f"{key}={value} is ignored"


@pytest.mark.parametrize("seed", range(9))
def test_each_setting_of_a_random_job_changes_what_runs_or_is_named_or_refused(seed):
    assert list(faults(seed, list(FIELDS)[seed % 3 :: 3])) == []


@pytest.mark.parametrize(
    ("seed", "key"),
    [
        (46, "data_parallel.zero"),
        (93, "experts.grouped_gemm"),
        (208, "precision.fp8_dispatch"),
        (209, "recompute.token_threshold"),
        (276, "data_parallel.align_grad_reduce"),
        (292, "precision.fp8_dispatch"),
    ],
)
def test_the_rare_cases_of_a_wider_run(seed, key):
    assert list(faults(seed, [key])) == []


# A small job, and what else each key needs in order to act. A key that is not listed must act on it as it is.
SMALL = {
    "model": {"layers": 2, "hidden": 2048, "heads": 8, "vocab": 4000},
    "batch": {"sequence": 4096, "total": 2},
    "cluster": {"gpus": 2},
}
MOE = {"model.moe": {"experts": 8, "ffn_hidden": 1024}, "parallel.expert": 2, "batch.total": 4}
DEEPEP = MOE | {"experts.dispatcher": "deepep"}
TP = {"parallel.tensor": 2, "batch.total": 1}
PP = {"parallel.pipeline": 2, "batch.total": 4}
OVERLAPPED = {"data_parallel.overlap_grad_reduce": True, "data_parallel.zero": 1}
INTERLEAVED = PP | {"model.layers": 4, "pipeline.chunks": 2}
FP8 = {"precision.fp8": "tensorwise", "data_parallel.zero": 1}
NEEDS = {
    "model.max_positions": {"model.positions": "learned", "batch.sequence": 64},
    "batch.micro": {"batch.total": 4},
    "framework.attention_mask": TP,
    "framework.layers": {"recompute": {"mode": "selective", "modules": ["layernorm"]}},
    "model.attention_dropout fusion.softmax": {"fusion.attention": "unfused"},
    "model.window_layers": {"model.sliding_window": 64},
    "model.mamba.": {"model.pattern": "M-", "model.mamba": {"heads": 64}},
    "model.delta_net.": {"model.delta_net": {"key_heads": 16}},
    "model.sparse_attention.": {"model.mla": {"kv_rank": 256}, "model.sparse_attention": {"heads": 64}},
    "model.qk_norm_kind": {"model.qk_norm": True},
    "model.mtp_repeated": {"model.mtp_layers": 2},
    "model.mtp_pattern": {"model.pattern": "M-", "model.mtp_layers": 1},
    "model.moe.shared_gate": MOE | {"model.moe.shared_ffn_hidden": 1024},
    "model.mla.": {"model.mla": {"kv_rank": 256}},
    "model.moe. fusion.permute fusion.router experts. routing. precision.router overlap.experts": MOE,
    "parallel.expert": MOE | {"parallel.expert": 1},
    "model.moe.group experts.deepep_sms": DEEPEP | {"model.moe.groups": 2, "model.moe.group_top_k": 1},
    "experts.pad_to_capacity": MOE | {"experts.capacity_factor": 2},
    "precision.fp8_dispatch": MOE | FP8,
    "overlap.shared_experts": MOE | {"model.moe.shared_ffn_hidden": 1024},
    "overlap.delay_wgrad": MOE | {"overlap.experts": True, "batch.sequence": 16384},
    "recompute.token_threshold": MOE | {"recompute": {"mode": "selective", "modules": ["moe"]}},
    "parallel.sequence": TP,
    "overlap.tensor": TP | {"parallel.sequence": True},
    "overlap.copy_engine": TP | {"parallel.sequence": True, "overlap.tensor": True},
    "parallel.context_exchange": {"parallel.context": 2, "batch.total": 1},
    "parallel.order": PP | {"cluster.gpus": 8},
    "pipeline. overlap.defer_": PP | {"model.layers": 4},
    "pipeline.embedding_as_layer pipeline.loss_as_layer": PP | {"model.layers": 3},  # refused without one
    "pipeline.group_size pipeline.overlap_warmup": INTERLEAVED,
    "pipeline.actions": {
        "pipeline": {"schedule": "custom", "actions": [["0F0", "0I0", "0W0"]]},
        "batch.total": 2,
    },
    "overlap.deferral_limit": PP | {"overlap.defer_embedding_wgrad": True},
    "data_parallel.overlap_param data_parallel.bucket data_parallel.optimizer_": OVERLAPPED,
    "data_parallel.align_": INTERLEAVED
    | OVERLAPPED
    | {"data_parallel.overlap_param_gather": True, "cluster.gpus": 4},
    "precision.fp8_ precision.first_ precision.last_ optimizer.precision_aware": FP8,
    "optimizer.master_ optimizer.first_ optimizer.second_": FP8 | {"optimizer.precision_aware": True},
    "recompute.method recompute.layers": {"recompute.mode": "full"},
    "recompute.distribute_saved": TP | {"recompute.mode": "full"},
    "recompute.modules recompute.only_": PP | {"recompute.mode": "selective"},
    "data_parallel.prefetch": OVERLAPPED
    | {"data_parallel.zero": 3, "data_parallel.overlap_param_gather": True},
    "data_parallel.reuse_": FP8 | {"precision.fp8": "mxfp8", "precision.fp8_params": True},
    "precision.fp4_params": {"precision.fp4": "nvfp4", "data_parallel.zero": 1},
    "experts.hybridep_sms": MOE | {"experts.dispatcher": "hybridep"},
    "experts.pad_routing": MOE | FP8,
    "fusion.bias_dropout": {"model.bias": True},
    "batch.balance": {"batch.lengths": [100, 500, 6000], "batch.total": 8},
    "optimizer.muon_": {"optimizer.kind": "muon", "data_parallel.zero": 1},
    "optimizer.muon_tensor_mode": TP | {"optimizer.kind": "muon"},
    "parallel.loss": TP | {"framework.name": "torchtitan"},
    "data_parallel.fsdp2": {"data_parallel.zero": 3},
    "data_parallel.reshard_": {"data_parallel.zero": 3, "data_parallel.fsdp2": True},
    "recompute.early_stop": {"recompute.mode": "full"},
}


def needs_of(key, table):
    """The entry with the longest prefix of the key."""
    matches = {
        each: needs for prefixes, needs in table.items() for each in prefixes.split() if key.startswith(each)
    }
    return matches[max(matches, key=len)] if matches else {}


@cache
def answer(workload, topology=TOPOLOGY):
    return figures(simulate(workload, topology))


def accepted(build, key, values):
    for value in values:
        with suppress(InputError):
            yield build({key: value})


@pytest.mark.parametrize("key", FIELDS)
def test_each_key_of_a_workload_moves_some_figure(key):
    def build(change):
        return answer(Workload.from_dict(with_keys(settings, change)))

    settings = with_keys(SMALL, needs_of(key, NEEDS))
    usual = next(accepted(build, "name", ["workload"]), None)
    assert any(each != usual for each in accepted(build, key, other_values(key, settings)))


# A topology describes hardware, of which a job need not use all. So each key must move some job, or its bill.
ACROSS = {"cluster.gpus": 8, "batch.total": 8}
TREE = {"fabric.nodes_per_leaf": 1, "fabric.nodes_per_pod": 2}
NOT_FOR_A_STEP = (
    "version",
    "name",
    "description",
    "warnings",
    "device.name",
    "device.formats",
    "device.measured.",
)
NOT_FOR_A_STEP += (
    "graph.",
    "other_devices.",
    "costs.",
    "calibration.",
    "fabric.switch_ports",
    "fabric.tree.",
    "node.host.gpus",
)  # tested apart
DRAGONFLY = {
    "fabric": {
        "kind": "dragonfly",
        "nodes_per_leaf": 1,
        "nodes_per_pod": None,
        "leaves_per_group": 2,
        "local_links": 1,
        "global_links": 1,
    },
    "node.nics": 2,
}
CROSSING = {"placement.gpus": [0, 3, 4, 7, 8, 11, 12, 15]}  # no two neighbours share a rail
SITES = {"fabric.nodes_per_site": 2, "fabric.site_bandwidth": 1e9, "fabric.site_latency": 5e-3}
WIDE = {"node.gpus": 8, "collectives.in_switch_efficiency": None}
HARDWARE_NEEDS = {
    "device.fp8 device.kernels.fp8_ device.kernels.block_": ({"precision.fp8": "blockwise"}, {}),
    "device.kernels.fp8_any_": ({"precision.fp8": "tensorwise"}, {}),
    "device.fp4 device.kernels.fp4_": ({"precision.fp4": "nvfp4"}, {}),
    "device.kernels.slice_": (TP | {"parallel.sequence": True, "overlap.tensor": True}, {}),
    "device.fp32": ({"precision.dtype": "fp32"}, {}),
    "device.kernels.grouped_ collectives.send_efficiency": (MOE, {}),
    "device.kernels.unaligned_": ({"model.ffn_hidden": 1001}, {}),
    "device.kernels.flash.": ({"fusion.attention": "flash", "model.head_dim": 256}, {}),
    "node.host.bandwidth node.host.memory_": ({"offload.optimizer": 1}, {}),
    "node.gpus node.nic fabric. placement.": (ACROSS, TREE),
    "fabric.wiring": (ACROSS, CROSSING),
    "fabric.kind": (ACROSS, {"fabric.nodes_per_leaf": 1, "fabric.nodes_per_pod": None}),
    "fabric.pod_": (ACROSS, TREE | {"fabric.pod_oversubscription": 2}),
    "fabric.leaves_per_group": (ACROSS, DRAGONFLY | {"fabric.leaves_per_group": 4}),
    "device.kernels.small_tile_cost": ({"batch.sequence": 128}, {}),
    "fabric.nodes_per_site fabric.site_": (ACROSS, SITES),
    "collectives.buffer": (ACROSS, SITES | {"fabric.site_bandwidth": "10 Tb/s"}),
    "fabric.sharp_": (ACROSS, {"fabric.sharp_efficiency": 1.0, "collectives.algorithm": "collnet"}),
    "collectives.ll_": (TP, {}),
    "fabric.flows_per_pair": (ACROSS, TREE | {"fabric.routing": "ecmp"}),
    "fabric.local_ fabric.global_": (ACROSS, DRAGONFLY),
    "placement.order": (ACROSS | TP | {"batch.total": 4}, {}),
    "node.scale_up.kind": (ACROSS, WIDE),
    "node.scale_up.gpus_per node.scale_up.uplink": (ACROSS, WIDE | {"node.scale_up.kind": "pcie_tree"}),
    "node.scale_up.dimensions node.scale_up.shape node.scale_up.wrap": (
        ACROSS,
        WIDE | {"node.scale_up": {"kind": "torus", "dimensions": 1}},
    ),
    "node.scale_up.shape": (ACROSS, WIDE | {"node.scale_up.kind": "torus"}),
    "collectives.tree_": (ACROSS, {"collectives.algorithm": "tree"}),
    "collectives.in_switch_": ({}, {"collectives.algorithm": "in_switch"}),
    "collectives.send_sms": (INTERLEAVED, {}),
    "collectives.sms collectives.max_sms": (OVERLAPPED, {}),
}
HARDWARE_VALUES = {
    "device.kernels.fp8_any_layout": [True],
    "device.fp32": ["100 TFLOP/s"],
    "node.scale_up.shape": [[8]],
    "node.scale_up.wrap_multiple": [3],
    "placement.order": ["dp-tp-cp-pp"],
    "placement.gpus_per_node": [1],
    "placement.gpus": [[0, 2, 4, 6, 8, 10, 12, 14]],
    "collectives.ll_bandwidth": ["1 MB/s"],
    "collectives.max_sms": [4],
}


@pytest.mark.parametrize(
    "key", [key for key, _ in Topology.keys_and_fields() if not key.startswith(NOT_FOR_A_STEP)]
)
def test_each_key_of_a_topology_moves_some_figure(key):
    def build(change):
        return answer(job, Topology.from_dict(with_keys(settings, change)))

    of_job, of_topology = needs_of(key, HARDWARE_NEEDS) or ({}, {})
    job = Workload.from_dict(with_keys(SMALL, of_job))
    settings = with_keys(TOPOLOGY.model_dump(), {"node.gpus": 2, "node.nics": 2} | of_topology)
    now, usual = value_at(settings, key), build({})
    choices = words(dict(Topology.keys_and_fields())[key].annotation)
    values = HARDWARE_VALUES.get(key) or choices or [type(now)(now / 2), now * 2]
    assert any(each != usual for each in accepted(build, key, values))


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        print(number, *faults(number, FIELDS), sep="; ", flush=True)
