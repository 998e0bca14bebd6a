"""Goodput from 1,024 to 131,072 GPUs under each recovery policy, at Llama 3's failure rates.

The job is eight layers of Llama 3 8B, to keep the steps quick to simulate. Its checkpoints are given the
stall and reload of a large model, so only the cost of running on fewer replicas is its own.
"""

import matplotlib.pyplot as plt
from page import BLUE, GREEN, GREY, ORANGE, print_table, save

import clustersim

SIZES = (1024, 4096, 16_384, 32_768, 131_072)
JOB = {"model.layers": 8, "parallel": {"tensor": 8, "context": 1}, "batch.micro": 1}
MICROBATCHES = 16  # so losing one replica costs a seventeenth, until one in 17 is lost
SETTINGS = {"runs": 4, "checkpoint.stall": "10s", "restart.reload": "1min"}
GPU_DAYS = 1_500_000  # about 700 failures a run at any size
POLICIES = {
    "always replaced": ({}, GREEN),
    "elastic": ({"recovery.policy": "elastic"}, BLUE),
    "16 spare nodes": ({"recovery": {"policy": "spares", "spares": 16}}, ORANGE),
    "wait for repair": ({"recovery.policy": "wait"}, GREY),
}

results = {}
for gpus in SIZES:
    workload = clustersim.load_workload("llama3-8b", JOB | {"batch.total": MICROBATCHES * gpus // 8})
    healthy = clustersim.simulate(workload, gpus=gpus)
    results[gpus] = {
        name: clustersim.campaign(healthy, settings=SETTINGS | policy | {"days": GPU_DAYS / gpus})
        for name, (policy, _) in POLICIES.items()
    }
needed = [row["always replaced"].spares_needed for row in results.values()]
print_table(
    "Goodput, with repairs that take a day",
    ["GPUs", *POLICIES, "spares needed"],
    [
        [f"{gpus:,}", *(f"{each.goodput:.1%}" for each in row.values()), spares]
        for (gpus, row), spares in zip(results.items(), needed, strict=True)
    ],
)

figure, (goodput, spares) = plt.subplots(1, 2, figsize=(12, 4.2), width_ratios=(3, 2))
labels = [f"{gpus:,}" for gpus in SIZES]
for name, (_, colour) in POLICIES.items():
    goodput.plot(SIZES, [100 * row[name].goodput for row in results.values()], "o-", color=colour, label=name)
goodput.set(title="Goodput", xlabel="GPUs", ylabel="%", xscale="log", ylim=(0, 100))
goodput.set_xticks(SIZES, labels)
goodput.minorticks_off()
goodput.legend()
spares.bar_label(spares.bar(labels, needed, color=ORANGE))
spares.set(title="Spare nodes that cover 99% of losses", xlabel="GPUs")
save(figure)
