"""Llama 3 70B on two sites of 256 H100s: which axis should cross, and what distance and bandwidth cost.

A plain pipeline sends activations across once each way, and an interleaved one of 5 chunks does so 9 times.
Data parallelism sends every gradient and weight. Distance costs mostly through NCCL's window, as a connection
has one buffer in flight for each round trip. Nothing here is compared with a measurement.
"""

import matplotlib.pyplot as plt
from page import BLUE, GREEN, GREY, ORANGE, check, print_table, save

import clustersim

GPUS, SECONDS_PER_KM = 512, 5e-6
KILOMETRES, WIDE = (10, 100, 300, 1000, 3000), 12_800
GIGABITS, NEAR = (100, 400, 1600, 12_800), 10
INTERLEAVED = clustersim.load_workload("llama3-70b", {"batch.total": 512})
PLAIN = clustersim.load_workload("llama3-70b", {"batch.total": 512, "pipeline.chunks": 1})
# The last axis is the one that crosses.
PIPELINE, DATA = {"placement.order": "tp-cp-dp-pp"}, {"placement.order": "tp-cp-pp-dp"}
CROSSING = {
    "interleaved pipeline": (INTERLEAVED, PIPELINE, GREY),
    "plain pipeline": (PLAIN, PIPELINE, BLUE),
    "data": (INTERLEAVED, DATA, ORANGE),
    "data, 64 MiB buffers": (INTERLEAVED, DATA | {"collectives.buffer": "64 MiB"}, GREEN),
}
ONE_SITE = clustersim.simulate(INTERLEAVED, clustersim.load_topology("dgx-h100"), gpus=GPUS).step_time_s


def slowdown(axis: str, kilometres: float, gigabits: float) -> float:
    job, settings, _ = CROSSING[axis]
    sites = {
        "fabric.nodes_per_site": GPUS // 8 // 2,
        "fabric.site_bandwidth": f"{gigabits} Gb/s",
        "fabric.site_latency": kilometres * SECONDS_PER_KM,
    }
    topology = clustersim.load_topology("dgx-h100", sites | settings)
    return clustersim.simulate(job, topology, gpus=GPUS).step_time_s / ONE_SITE


by_distance = {axis: [slowdown(axis, km, WIDE) for km in KILOMETRES] for axis in CROSSING}
by_rate = {axis: [slowdown(axis, NEAR, rate) for rate in GIGABITS] for axis in list(CROSSING)[:3]}

figure, panels = plt.subplots(1, 2, figsize=(11, 4))
sweeps = (
    (f"Distance, at {WIDE:,} Gb/s", "km of fibre", KILOMETRES, by_distance),
    (f"Bandwidth, at {NEAR} km", "Gb/s between the sites", GIGABITS, by_rate),
)
for axes, (title, unit, points, curves) in zip(panels, sweeps, strict=True):
    labels = [f"{point:,}" for point in points]
    rows = [[axis, *(f"{each:.3f}" for each in curve)] for axis, curve in curves.items()]
    print_table(f"{title}: step over one site's {ONE_SITE:.2f} s", [unit, *labels], rows)
    for axis, curve in curves.items():
        axes.semilogx(points, curve, "o-", color=CROSSING[axis][2], label=axis)
    axes.set(
        title=title,
        xlabel=unit,
        ylabel="step over one site's, interleaved",
        xticks=points,
        xticklabels=labels,
    )
    axes.minorticks_off()
    axes.legend(title="across the sites")

print(__doc__.partition("\n\n")[2])
save(figure)
near = {axis: curve[0] for axis, curve in by_distance.items()}
far = {axis: curve[-1] - 1 for axis, curve in by_distance.items()}
thin = {axis: curve[0] for axis, curve in by_rate.items()}
check(
    {
        "10 km of a wide link cost either axis under 3%": max(near["interleaved pipeline"], near["data"])
        < 1.03,
        "at 100 Gb/s a plain pipeline is best, and an interleaved one worst": (
            thin["plain pipeline"] < thin["data"] < thin["interleaved pipeline"]
        ),
        "at 3,000 km larger buffers win back half of the loss": far["data, 64 MiB buffers"] < far["data"] / 2,
    }
)
