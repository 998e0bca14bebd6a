"""Llama 3's 54 days on 16,384 GPUs: which ways to recover reach its 90%?

Published: 419 unplanned stops in 54 days, and over 90% effective training time (arXiv:2407.21783, 3.3.4). Its
47 planned stops are left out here; at five minutes each they would cost another 0.3 points.
The failure rates come from that count, so only the goodput is a test.

Elastic recovery lets replicas take unequal numbers of microbatches: without one of its 64 replicas, the
busiest take 33 instead of 32.
"""

import matplotlib.pyplot as plt
from page import BLUE, GREEN, GREY, ORANGE, check, print_table, save

import clustersim

REPORTED = 0.9
POLICIES = {
    "wait a day for each repair": {"recovery.policy": "wait"},
    "4 spare nodes": {"recovery": {"policy": "spares", "spares": 4}},
    "8 spare nodes": {"recovery": {"policy": "spares", "spares": 8}},
    "14 spare nodes": {"recovery": {"policy": "spares", "spares": 14}},
    "elastic, no spares": {"recovery.policy": "elastic"},
    "always replaced": {},
    "always replaced, hourly checkpoints": {"checkpoint.every": "1h"},
}
RESTART_MINUTES = (2, 10, 15, 30)
INTERVALS = {"best interval": (None, BLUE), "every 15 min": ("15min", GREEN), "hourly": ("1h", ORANGE)}

healthy = clustersim.simulate(clustersim.load_workload("llama3-405b"), gpus=16_384)


def campaign(settings, runs):
    return clustersim.campaign(healthy, settings={"days": 54, "runs": runs} | settings)


results = {name: campaign(settings, runs=8) for name, settings in POLICIES.items()}
print_table(
    "Llama 3 405B, 54 days on 16,384 H100s",
    ["recovery", "failures", "goodput", "+/-", "reaches 90%"],
    [
        [
            name,
            f"{result.failures:.0f}",
            f"{result.goodput:.1%}",
            f"{result.goodput_margin:.1%}",
            "yes" if result.goodput > REPORTED else "no",
        ]
        for name, result in results.items()
    ],
)
print(__doc__.partition("\n\n")[2])

figure, (policies, restarts) = plt.subplots(1, 2, figsize=(12, 4.2))
percents = [100 * result.goodput for result in results.values()]
bars = policies.barh(list(results), percents, color=[GREEN if p > 100 * REPORTED else GREY for p in percents])
policies.bar_label(bars, fmt="%.1f", label_type="center")
policies.axvline(100 * REPORTED, color="crimson", linestyle="--")
policies.set(title="By policy, with restarts of 7 minutes", xlabel="goodput (%)", xlim=(0, 100))
policies.invert_yaxis()

for label, (every, colour) in INTERVALS.items():
    cases = [{"restart.total": 60 * minutes, "checkpoint.every": every} for minutes in RESTART_MINUTES]
    percents = [100 * campaign(case, runs=4).goodput for case in cases]
    restarts.plot(RESTART_MINUTES, percents, "o-", color=colour, label=label)
restarts.axhline(100 * REPORTED, color="crimson", linestyle="--", label="reported")
restarts.set(title="By restart time, always replaced", xlabel="restart (min)", ylabel="goodput (%)")
restarts.legend()
save(figure)
check(
    {
        "with lost nodes always replaced, it reaches the reported 90%": results["always replaced"].goodput
        > REPORTED
    }
)
