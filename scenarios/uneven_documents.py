"""What documents of uneven lengths cost as the context grows, and what balancing the replicas gives back.

Published: at ByteDance, uneven sequences slowed 21.4% of jobs, by 1.34 times on average, and redistributing
those of a 32K job gained 23.9% (arXiv:2505.05713). Its lengths are not public, so these are log-normal, and
only directions are checked.
"""

import matplotlib.pyplot as plt
import numpy as np
from page import GREEN, ORANGE, check, print_table, save

import clustersim

# Half of the documents are under 1,100 tokens, but half of the tokens are in documents of over about 28,000.
LENGTHS = (np.random.default_rng(0).lognormal(7, 1.8, 100_000).astype(int) + 1).tolist()
SEEDS = range(4)


def step(sequence: int, seed: int, lengths: list[int]):
    """Llama 3 8B on eight replicas of a node each, with eight sequences for each."""
    settings = {
        "parallel": {"tensor": 8, "context": 1},
        "batch": {"sequence": sequence, "total": 64, "lengths": lengths, "balance": True},
        "recompute.mode": "full",
    }
    return clustersim.simulate(clustersim.load_workload("llama3-8b", settings), gpus=64, seed=seed)


sequences = [16384, 32768, 65536, 131072]
runs = [[step(sequence, seed, LENGTHS) for seed in SEEDS] for sequence in sequences]
even = np.array([[run.packing.even_step_time_s for run in row] for row in runs])
balanced = np.array([[run.step_time_s for run in row] for row in runs])
drawn = balanced + [[run.packing.balancing_gain_s for run in row] for row in runs]
lost, left = ((times / even - 1).mean(axis=1) for times in (drawn, balanced))
shares = [np.mean([run.packing.attention_share for run in row]) for row in runs]
print_table(
    f"Llama 3 8B on 64 H100s, the mean of {len(SEEDS)} steps",
    ["sequence", "attention, of unpacked", "even step (s)", "as drawn", "balanced"],
    [
        [f"{sequence:,}", f"{share:.0%}", f"{seconds:.2f}", f"{before:+.1%}", f"{after:+.1%}"]
        for sequence, share, seconds, before, after in zip(
            sequences, shares, even.mean(axis=1), lost, left, strict=True
        )
    ],
)
print(__doc__.partition("\n\n")[2])

figure, (cost, replicas) = plt.subplots(1, 2, figsize=(12, 4))
labels = [f"{sequence // 1024}K" for sequence in sequences]
for name, times, colour in (("as drawn", drawn, ORANGE), ("balanced", balanced, GREEN)):
    extra = 100 * (times / even - 1)
    cost.plot(labels, extra.mean(axis=1), "o-", color=colour, label=name)
    cost.fill_between(labels, extra.min(axis=1), extra.max(axis=1), color=colour, alpha=0.15, linewidth=0)
cost.set(
    title="Time lost, with its range over the steps", xlabel="sequence", ylabel="% over even microbatches"
)
cost.legend(loc="upper left")

longest = runs[-1][0].workload.model_dump()
longest["batch"]["balance"] = False
unbalanced = clustersim.simulate(clustersim.Workload.from_dict(longest), gpus=64)
for shift, result, colour in ((-0.2, unbalanced, ORANGE), (0.2, runs[-1][0], GREEN)):
    compute = [result.rank(8 * replica).compute_s for replica in range(8)]
    replicas.bar(np.arange(8) + shift, compute, 0.4, color=colour)
replicas.set(title="Each replica's compute in one step at 128K", xlabel="replica", ylabel="seconds")
save(figure)
check(
    {
        "the loss at 128K is over twice that at 16K": lost[-1] > 2 * lost[0] > 0,
        "balancing wins back over half of it at every length": (left < lost / 2).all(),
        "documents of one length lose nothing": step(131072, 0, [4096]).packing.lost_s == 0,
    }
)
