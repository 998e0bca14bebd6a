"""Blocking, asynchronous and in-memory checkpoints, on storage that takes two minutes to write one.

Published: for a 65B model on 1,536 H800s, DLRover's in-memory checkpoints cut the stall from 2 minutes to
0.2 s, so that it saves every 10 steps instead of every 250 (its docs/blogs/flash_checkpoint.md).
The storage rate and the least stall here are taken from those figures, so the stalls are not a test.

Without a peer's copy, most failures fall back to the half-hourly write to storage. That period is rounded up
to whole checkpoints, which makes the grey curve uneven.
"""

import matplotlib.pyplot as plt
from page import BLUE, GREEN, GREY, ORANGE, check, print_table, save

import clustersim

SETTINGS = {"days": 54, "runs": 16, "checkpoint.storage_bandwidth": "50 GB/s"}
MODES = {
    "blocking": ({}, ORANGE),
    "asynchronous": ({"checkpoint.mode": "async"}, BLUE),
    "in memory, no peer copy": ({"checkpoint.mode": "memory", "checkpoint.peer_copy": False}, GREY),
    "in memory": ({"checkpoint.mode": "memory"}, GREEN),
}
CAUSES = {"checkpoints": "#5b4b9a", "lost_work": "#c8586c", "reload": "#e3c567"}

healthy = clustersim.simulate(clustersim.load_workload("llama3-405b"), gpus=16_384)
results = {name: clustersim.campaign(healthy, settings=SETTINGS | mode) for name, (mode, _) in MODES.items()}
print_table(
    "Llama 3 405B on 16,384 H100s, with storage of 50 GB/s",
    ["checkpoints", "stall (s)", "best interval (s)", "goodput"],
    [
        [name, f"{each.checkpoint_stall_s:.1f}", f"{each.best_checkpoint_every_s:.0f}", f"{each.goodput:.1%}"]
        for name, each in results.items()
    ],
)
print(__doc__.partition("\n\n")[2])

figure, (curves, losses) = plt.subplots(1, 2, figsize=(12, 4.2))
for name, result in results.items():
    minutes = [each.checkpoint_every_s / 60 for each in result.intervals]
    percents = [100 * each.goodput for each in result.intervals]
    curves.plot(minutes, percents, "o-", color=MODES[name][1], label=name)
curves.set(title="Goodput", xlabel="checkpoint interval (min)", ylabel="%", xscale="log", ylim=(60, 100))
curves.xaxis.set_major_formatter("{x:g}")
figure.legend(*curves.get_legend_handles_labels(), loc="outside lower left", ncols=4)

left = [0.0] * len(results)
for cause, colour in CAUSES.items():
    widths = [100 * each.lost_s[cause] / each.duration_s for each in results.values()]
    bars = losses.barh(list(results), widths, left=left, color=colour, label=cause.replace("_", " "))
    left = [start + width for start, width in zip(left, widths, strict=True)]
losses.bar_label(bars, [f" {total:.1f}" for total in left])
losses.set(title="What checkpointing costs at the best interval", xlabel="% of the campaign")
losses.set_xlim(0, 1.1 * max(left))
losses.invert_yaxis()
losses.legend()
save(figure)
blocking, background, _, in_memory = (each.goodput for each in results.values())
check({"goodput rises from blocking to asynchronous to in-memory": blocking < background < in_memory})
