"""The gains over 1F1B that the zero-bubble paper measured on A100s (arXiv:2401.10241, table 4).

Its ZB-1p is a searched schedule with 1F1B's memory, for which the handcrafted ZB-H1 stands here. Its
interleaved runs are assumed to have used blocking sends. Attention is unfused, as the paper's memory figures
imply: with a fused kernel the smallest model would need half of its 30 GB.
"""

from statistics import mean

import matplotlib.pyplot as plt
from page import BLUE, ORANGE, check, print_table, save

import clustersim

TOLERANCE, MEAN_TOLERANCE = 5, 3  # points of gain
KNOWN_MISS, KNOWN_MISS_LIMIT = ("28.3B", 96, "ZB-1p"), 6.5  # docs/accuracy.md has the cause
# Layers, hidden size, heads, ranks, microbatch size, chunks; then by microbatch count, the published gains
# in throughput, in percent, of ZB-1p and of interleaved 1F1B.
MODELS = {
    "1.5B": ((22, 2304, 24, 8, 6, 3), {24: (9.3, 11.0), 32: (7.2, 7.2), 64: (4.4, 2.2)}),
    "6.2B": ((30, 4096, 32, 8, 3, 4), {24: (10.9, 14.6), 32: (8.1, 10.3), 64: (4.2, 4.0)}),
    "14.6B": ((46, 5120, 40, 16, 1, 3), {48: (15.0, 10.0), 64: (12.1, 6.7), 128: (7.3, 1.2)}),
    "28.3B": ((62, 6144, 48, 32, 1, 2), {96: (14.5, 7.9), 128: (12.5, 6.2), 256: (9.1, 2.3)}),
}


def step_time(shape, microbatches, pipeline):
    layers, hidden, heads, ranks, micro, _ = shape
    settings = {
        "model.layers": layers,
        "model.hidden": hidden,
        "model.heads": heads,
        "batch": {"sequence": 1024, "micro": micro, "total": micro * microbatches},
        "parallel.tensor": 1,
        "parallel.pipeline": ranks,
        "pipeline": {"embedding_as_layer": True, "loss_as_layer": True, "chunks": 1} | pipeline,
        "overlap.tensor": False,
        "precision": {"dtype": "fp16", "gradients": None},
        "framework.layers": "local",
        "fusion.attention": "unfused",
    }
    workload = clustersim.load_workload("gpt3-175b", settings)
    return clustersim.simulate(workload, clustersim.load_topology("dgx-a100"), gpus=ranks).step_time_s


rows, misses, points = [], {}, {"ZB-1p": [], "interleaved": []}
for name, (shape, published) in MODELS.items():
    schedules = {"ZB-1p": {"schedule": "zb_h1"}, "interleaved": {"chunks": shape[-1], "overlap": False}}
    for microbatches, gains in published.items():
        baseline = step_time(shape, microbatches, {})
        rows.append([name, microbatches])
        for (schedule, pipeline), measured in zip(schedules.items(), gains, strict=True):
            simulated = 100 * (baseline / step_time(shape, microbatches, pipeline) - 1)
            points[schedule].append((measured, simulated))
            misses[name, microbatches, schedule] = abs(simulated - measured)
            rows[-1] += [f"{simulated:.1f}", f"{measured:.1f}"]
header = ["model", "microbatches", "ZB-H1", "published ZB-1p", "interleaved", "published"]
print_table("Gain in throughput over 1F1B (%)", header, rows)

figure, axes = plt.subplots(figsize=(6, 6))
axes.fill_between([0, 22], [-TOLERANCE, 22 - TOLERANCE], [TOLERANCE, 22 + TOLERANCE], color="#eef1f5")
for (schedule, pairs), colour in zip(points.items(), (BLUE, ORANGE), strict=True):
    axes.scatter(*zip(*pairs, strict=True), color=colour, label=schedule)
axes.set(xlim=(0, 22), ylim=(0, 22), xlabel="published gain (%)", ylabel="simulated gain (%)")
axes.set_title(f"Gain over 1F1B; the band is {TOLERANCE} points")
axes.legend()
save(figure)

mean_miss, known = mean(misses.values()), misses.pop(KNOWN_MISS)
other = max(misses.values())
check(
    {
        f"the known miss, {known:.1f} points, is at most {KNOWN_MISS_LIMIT}": known <= KNOWN_MISS_LIMIT,
        f"the largest other, {other:.1f}, is at most {TOLERANCE}": other <= TOLERANCE,
        f"the mean, {mean_miss:.1f}, is at most {MEAN_TOLERANCE}": mean_miss <= MEAN_TOLERANCE,
        "every schedule gains on 1F1B": all(gain > 0 for pairs in points.values() for _, gain in pairs),
    }
)
