"""DeepSeek-V3's production step on 2,048 H800s, beside the published one (arXiv:2505.09343, table 4).

Three of the H100's relative kernel rates were fitted to DeepSeek's own trace of this job, so the table of
parts is not a test. The test does not need that fit: the step must hold with all three at 0.8, and at 1.
"""

from collections import defaultdict

import matplotlib.pyplot as plt
from page import check, print_table, save

import clustersim

TOLERANCE = 0.15
FITTED_RATES = ("block_scaled_efficiency", "cudnn.wide_head_rate", "cudnn.backward_rate")
RATE_RANGE = (0.8, 1.0)
PUBLISHED_STEP = 19.926
PUBLISHED = {"F": 1.13, "B": 1.99, "W": 0.48, "F and B": 13.95, "bubble": 2.06, "optimizer": 0.29}
ASSUMED = """\
From the papers: 16 DualPipe stages, 64-way experts, ZeRO-1, 15,360 sequences of 4,096, one MTP layer,
blockwise FP8 with FP8 dispatch, at most 4 nodes a token, 20 SMs for DeepEP, bf16 moments, and recompute of
norms, MLA up-projections and the experts' activation.
Assumed: four layers a stage with the last layer, MTP and the loss on the last; balanced routing; Megatron's
kernels and this H100 model of their speed, in place of DeepSeek's own; and no stragglers."""

result = clustersim.simulate(clustersim.load_workload("deepseek-v3"))
spent = defaultdict(float)
for stage in result.stages:
    for label, start, end in result.rank(stage.rank).parts():
        if isinstance(label, str):
            part = "bubble" if label == "pipeline p2p" else "optimizer"
        else:
            part = getattr(label, "kind", "F and B").replace("I", "B")
        spent[part] += (end - start) / len(result.stages)

error = result.step_time_s / PUBLISHED_STEP - 1
rows = [[part, f"{spent[part]:.2f}", f"{seconds:.2f}"] for part, seconds in PUBLISHED.items()]
rows.append(["step", f"{result.step_time_s:.2f}", f"{PUBLISHED_STEP:.2f}"])
print_table("Seconds a step, mean over stages", ["part", "simulated", "published"], rows)
print(f"The step is {error:+.1%} off.\n\n{ASSUMED}\n")
print(__doc__.partition("\n\n")[2])

figure, axes = plt.subplots(figsize=(14, 5))
clustersim.draw_timeline(result, axes)
axes.set_title(
    f"DeepSeek-V3 on 2,048 H800s: {result.step_time_s:.1f} s, against {PUBLISHED_STEP:.1f} s published"
)
save(figure)

errors = {"as fitted": error}
for rate in RATE_RANGE:
    topology = clustersim.load_topology("dgx-h800", {f"device.kernels.{key}": rate for key in FITTED_RATES})
    errors[f"all at {rate}"] = clustersim.simulate(result.workload, topology).step_time_s / PUBLISHED_STEP - 1
check(
    {
        f"with those rates {case}, the step is within {TOLERANCE:.0%} ({off:+.1%})": abs(off) <= TOLERANCE
        for case, off in errors.items()
    }
)
