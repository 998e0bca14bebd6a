"""One slow GPU among 16,384, and what it costs all the others.

Published: hosts about 10% slower in the forward pass were found in production, and evicting them gave about
0.7 points of MFU (MegaScale, arXiv:2402.15627, section 6.3). That was another job, so it is not a test.
"""

import matplotlib.pyplot as plt
from page import BLUE, GREY, check, print_table, save

import clustersim

GPUS, RANK = 16_384, 4242
SPEEDS = (0.95, 0.9, 0.8, 0.6)
JOB = {
    "parallel.context": 1,
    "pipeline.chunks": 1,
    "recompute": {"mode": "selective", "modules": ["mlp"]},
    "batch.total": 4096,
}

workload = clustersim.load_workload("llama3-405b", JOB)
results = [
    clustersim.simulate(workload, gpus=GPUS, faults=clustersim.Faults(slow_gpus={RANK: s})) for s in SPEEDS
]
print_table(
    f"Llama 3 405B on {GPUS:,} H100s, rank {RANK} slow; healthy, {results[0].healthy_step_time_s:.2f} s",
    [
        "speed",
        "step (s)",
        "slowdown",
        "MFU lost (points)",
        "GPUs' worth lost",
        "collectives wait (s)",
        "on critical path",
    ],
    [
        [
            speed,
            f"{result.step_time_s:.2f}",
            f"{result.slowdown - 1:.1%}",
            f"{100 * result.mfu * (result.slowdown - 1):.1f}",
            f"{GPUS * (1 - 1 / result.slowdown):,.0f}",
            f"{result.stragglers[0].waited_for_s:.2f}",
            f"{sum(s.time_s for s in result.critical_path if s.rank == RANK) / result.step_time_s:.0%}",
        ]
        for speed, result in zip(SPEEDS, results, strict=True)
    ],
)
print(__doc__.partition("\n\n")[2])

figure, (timeline, cost) = plt.subplots(2, figsize=(13, 9), height_ratios=(2, 1))
clustersim.draw_timeline(results[-1], timeline)
timeline.set_title(f"Rank {RANK} at {SPEEDS[-1]} of its speed")
speeds, slowdowns = (1, *SPEEDS), [1, *(result.slowdown for result in results)]
cost.plot(speeds, slowdowns, "o-", color=BLUE, label="one GPU slow")
cost.plot(speeds, [1 / speed for speed in speeds], "--", color=GREY, label="1 / speed")
cost.set(title="Step time over healthy", xlabel="the slow GPU's speed", xlim=(1.01, SPEEDS[-1] - 0.01))
cost.legend()
save(figure)
check(
    {
        "the slower the GPU, the slower the job": slowdowns == sorted(set(slowdowns)),
        "the job loses no more than that GPU does": all(
            slowdown <= 1 / speed for speed, slowdown in zip(speeds, slowdowns, strict=True)
        ),
        f"rank {RANK} is named": all(result.stragglers[0].rank == RANK for result in results),
    }
)
