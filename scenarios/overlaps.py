"""One job with each overlap switched on in turn: how much communication it hides, and how much compute slows.

Published gains, on other jobs: tensor-parallel overlap 3.2 to 7.9% (Ascend MindSpeed); tensor 4.1%, pipeline
4.5% and data 2.6% (MegaScale, arXiv:2402.15627, table 3); hiding the all-to-all 10% (MindSpeed). A collective
on 20 of 132 SMs slows the kernels beside it by 18%. Those figures are context: this is not a test of them.
"""

import matplotlib.pyplot as plt
from page import draw_step_bars, mean_of_stages, print_table, save

import clustersim

# Sixteen layers of DeepSeek-V2 on 128 H800s, with nothing overlapped.
JOB = {
    "model.layers": 16,
    "model.moe.layers": 1,
    "batch": {"micro": 2, "total": 512},
    "parallel": {"tensor": 2, "pipeline": 4, "expert": 16, "expert_tensor": 1},
    "pipeline": {"layout": None, "chunks": 2, "overlap": False},
    "overlap.shared_experts": False,
}
COMBINED = {"overlap.experts": True, "pipeline.overlap": True}
EVERYTHING = COMBINED | {"overlap.delay_wgrad": True, "overlap.tensor": True}
DATA = {"data_parallel.overlap_grad_reduce": True, "data_parallel.overlap_param_gather": True}
CASES = {
    "none": {},
    "pipeline sends": {"pipeline.overlap": True},
    "gradients and weights": DATA,
    "tensor parallel": {"overlap.tensor": True},
    "deferred head gradients": {"overlap.defer_embedding_wgrad": True},
    "shared experts": {"overlap.shared_experts": True},
    "combined 1F1B, and sends": COMBINED,
    "that, with delayed wgrad": COMBINED | {"overlap.delay_wgrad": True},
    "that, on copy engines": COMBINED
    | {"overlap.delay_wgrad": True, "overlap.copy_engine": ["expert", "pipeline"]},
    "all that combine": EVERYTHING | DATA | {"overlap.copy_engine": ["expert", "pipeline"]},
}

results = {
    name: clustersim.simulate(clustersim.load_workload("deepseek-v2", JOB | settings), gpus=128)
    for name, settings in CASES.items()
}
plain = results["none"]
print_table(
    "Each overlap against none, mean over stages",
    ["overlap", "step (s)", "gain", "hidden (s)", "compute slower by", "peak (GiB)"],
    [
        [
            name,
            f"{result.step_time_s:.2f}",
            f"{plain.step_time_s / result.step_time_s - 1:+.1%}",
            f"{mean_of_stages(plain, 'exposed_comm_s') - mean_of_stages(result, 'exposed_comm_s'):.3f}",
            f"{mean_of_stages(result, 'compute_s') / mean_of_stages(plain, 'compute_s') - 1:+.1%}",
            f"{result.peak_allocated_gib:.1f}",
        ]
        for name, result in results.items()
    ],
)
print(__doc__.partition("\n\n")[2])

figure, axes = plt.subplots(figsize=(10, 5))
draw_step_bars(axes, results)
axes.set_title("Each overlap in turn")
save(figure)
