"""What hot experts cost in time and memory, and what each remedy gives back.

Published: ranks get 1.3 to 4.0 times the mean load in training, and 1.01 to 1.04 once hot experts are
replicated (arXiv:2606.04101). Megatron-LM's MoE guide advises a capacity factor of 1.0 against running out of
memory early in training. The imbalance here is an input, and only the direction of each remedy is checked.
"""

import matplotlib.pyplot as plt
from page import GREEN, check, draw_step_bars, print_table, save

import clustersim

# Eight layers of Qwen3-235B on one expert-parallel group.
JOB = {
    "model.layers": 8,
    "parallel": {"tensor": 1, "pipeline": 1, "expert": 32, "expert_tensor": 1},
    "pipeline": {"chunks": 1, "embedding_as_layer": False, "loss_as_layer": False},
    "batch": {"micro": 4, "total": 1024},
    "experts.dispatcher": "alltoall",
    "overlap": {"experts": False, "delay_wgrad": False},
    "recompute": {"mode": "none", "modules": ["core_attn"]},
}
HOT = {"routing.imbalance": 3}
EVEN_LOAD = 4 * 4096 * 8  # tokens x top-k
CASES = {
    "balanced": {},
    "hot: 3 x the mean": HOT,
    "capacity 1.25, drop": HOT | {"experts.capacity_factor": 1.25},
    "capacity 1.25, pad": HOT | {"experts.capacity_factor": 1.25, "experts.pad_to_capacity": True},
    "one replica slot a rank": HOT | {"experts.replicas": 1},
    "recompute above a threshold": HOT
    | {"recompute": {"mode": "selective", "modules": ["experts"], "token_threshold": 2 * EVEN_LOAD}},
}

results = {
    name: clustersim.simulate(clustersim.load_workload("qwen3-235b", JOB | settings), gpus=32)
    for name, settings in CASES.items()
}
balanced = results["balanced"].step_time_s
print_table(
    "Hot experts on 32 H100s",
    ["case", "step (s)", "over balanced", "peak (GiB)", "fits", "tokens dropped"],
    [
        [
            name,
            f"{result.step_time_s:.2f}",
            f"{result.step_time_s / balanced:.2f}",
            f"{result.peak_allocated_gib:.1f}",
            "yes" if result.fits else "NO",
            f"{result.dropped_token_fraction:.1%}",
        ]
        for name, result in results.items()
    ],
)
print(__doc__.partition("\n\n")[2])

figure, (time, memory) = plt.subplots(1, 2, figsize=(12, 4), sharey=True, width_ratios=(3, 2))
draw_step_bars(time, results)
time.set_title("Time, on the busiest GPU")
memory.bar_label(
    memory.barh(list(results), [each.required_gib for each in results.values()], color=GREEN), fmt=" %.0f"
)
memory.axvline(results["balanced"].capacity_gib, color="crimson", linestyle="--")
memory.set(title="Memory needed, and the capacity", xlabel="GiB")
save(figure)
hot, capped = results["hot: 3 x the mean"], results["capacity 1.25, drop"]
replicated = results["one replica slot a rank"].step_time_s
check(
    {
        "hot experts cost time": hot.step_time_s > balanced,
        "replicas win back over half of it": replicated < (hot.step_time_s + balanced) / 2,
        "a capacity factor saves memory": capped.peak_allocated_gib < hot.peak_allocated_gib,
    }
)
