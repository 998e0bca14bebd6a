"""ECMP hashing against ideal spreading, on a non-blocking fat tree with a top-of-rack switch for each node.

Flows that hash to one uplink share it, and a collective goes at the pace of its slowest flow. Published, in
words: DeepSeek finds that ECMP congests under collectives where adaptive routing does not (arXiv:2505.09343),
and Meta opens 16 flows between each pair of GPUs to even the load (arXiv:2407.21783).
"""

from statistics import mean

import matplotlib.pyplot as plt
from page import BLUE, GREY, check, print_table, save

import clustersim

GPUS, SIZE, SEEDS = 64, 2**30, range(8)
FLOWS = (1, 2, 4, 8, 16, 32)
RACKS = {"fabric.leaf_oversubscription": 1, "fabric.nodes_per_leaf": 1}


def bus_bandwidth(op: str, routing: dict, seed: int = 0) -> float:
    topology = clustersim.load_topology("h100-oversubscribed", RACKS | routing)
    return clustersim.time_collective(op, topology, GPUS, [SIZE], seed=seed).rows[0].busbw_gb_per_s


figure, panels = plt.subplots(1, 2, figsize=(11, 4))
rows, claims = [], {}
for op, axes in zip(("all_reduce", "all_to_all"), panels, strict=True):
    ideal = bus_bandwidth(op, {})
    routings = [{"fabric.routing": "ecmp", "fabric.flows_per_pair": flows} for flows in FLOWS]
    hashed = [[bus_bandwidth(op, routing, seed) for seed in SEEDS] for routing in routings]
    rows.append([op, f"{ideal:.0f} GB/s", *(f"{mean(each) / ideal:.0%}" for each in hashed)])
    by_flows = dict(zip(FLOWS, map(mean, hashed), strict=True))
    claims[f"{op}: one hashed flow loses a tenth or more"] = by_flows[1] <= 0.9 * ideal
    claims[f"{op}: 16 flows win some of it back"] = by_flows[1] < by_flows[16] <= ideal

    axes.axhline(ideal, color=GREY, linestyle="--", label="ideal spreading")
    axes.fill_between(FLOWS, list(map(min, hashed)), list(map(max, hashed)), color=BLUE, alpha=0.2, lw=0)
    axes.semilogx(FLOWS, list(map(mean, hashed)), "o-", color=BLUE, base=2, label="ECMP: mean and range")
    axes.set(title=f"{op} on {GPUS} H100s", xlabel="flows for each pair", ylabel="bus bandwidth (GB/s)")
    axes.set(xticks=FLOWS, xticklabels=FLOWS, ylim=(0, 1.1 * ideal))
    axes.legend(loc="lower right")

print_table("ECMP's share of the ideal rate, by flows for each pair", ["", "ideal", *map(str, FLOWS)], rows)
print(__doc__.partition("\n\n")[2])
save(figure)
check(claims)
