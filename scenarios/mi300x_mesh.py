"""A mesh is not a switch: an MI300X has a link to each peer, so a small group leaves most of its links idle.

Published: all-reduce bus bandwidth is 47.7 GB/s on 2 GPUs and 312.9 on 8 (stas00/ml-engineering). The
preset's one link efficiency was chosen from these two figures, so what this checks is their ratio.
"""

import matplotlib.pyplot as plt
from page import BLUE, GREY, ORANGE, check, print_table, save

import clustersim

TOLERANCE = 0.1
PUBLISHED = {2: 47.7, 8: 312.9}
GROUPS = range(2, 9)
SIZE = 4 * 2**30


def bus_bandwidths(name: str) -> dict[int, float]:
    topology = clustersim.load_topology(name)
    timed = {gpus: clustersim.time_collective("all_reduce", topology, gpus, [SIZE]) for gpus in GROUPS}
    return {gpus: result.rows[0].busbw_gb_per_s for gpus, result in timed.items()}


mesh, switch = bus_bandwidths("mi300x"), bus_bandwidths("dgx-h100")
errors = {gpus: mesh[gpus] / published - 1 for gpus, published in PUBLISHED.items()}
print_table(
    "MI300X all-reduce of 4 GiB, GB/s",
    ["GPUs", "simulated", "published", "error"],
    [[gpus, f"{mesh[gpus]:.1f}", PUBLISHED[gpus], f"{error:+.1%}"] for gpus, error in errors.items()],
)
print(__doc__.partition("\n\n")[2])

figure, axes = plt.subplots(figsize=(7, 4))
axes.plot(GROUPS, switch.values(), "o-", color=GREY, label="H100 on NVSwitch, simulated")
axes.plot(GROUPS, mesh.values(), "o-", color=BLUE, label="MI300X, simulated")
axes.plot(PUBLISHED.keys(), PUBLISHED.values(), "x", color=ORANGE, ms=11, mew=2.5, label="MI300X, published")
axes.set(title="All-reduce of 4 GiB within a node", xlabel="GPUs", ylabel="bus bandwidth (GB/s)", ylim=0)
axes.legend(loc="lower right")
save(figure)
ratio, published = mesh[8] / mesh[2], PUBLISHED[8] / PUBLISHED[2]
claim = f"8 GPUs are {ratio:.2f} times as fast as 2, within {TOLERANCE:.0%} of the published {published:.2f}"
check({claim: abs(ratio / published - 1) <= TOLERANCE})
