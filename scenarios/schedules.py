"""The timelines of 1F1B, interleaved 1F1B, zero-bubble and DualPipe, beside their published bubbles.

The formulas are from arXiv:2104.04473 and the README of deepseek-ai/DualPipe. They assume equal stages and
free sends, so the model here has a tiny vocabulary, and the links and the host cost next to nothing.
"""

from collections import defaultdict

import matplotlib.pyplot as plt
from page import check, print_table, save

import clustersim

TOLERANCE = 0.04  # the first and last stages still have a little more to do
RANKS = 8
FREE = {
    "node.scale_up": {"bandwidth": "1000 TB/s", "latency": 0},
    "node.host": {"launch": 0, "library_call": 0},
    "collectives": {"latency": 0, "pipeline_fill": 0},
}
JOB = {
    "model.vocab": 128,
    "batch.sequence": 4096,
    "batch.total": 16,
    "parallel.context": 1,
    "parallel.pipeline": RANKS,
}
SCHEDULES = {
    "1F1B": {},
    "Interleaved 1F1B, 2 chunks": {"pipeline.chunks": 2},
    "Zero bubble (ZB-H1)": {"pipeline.schedule": "zb_h1"},
    "DualPipe": {"pipeline.schedule": "dualpipe"},
}


def passes(result):
    """How long a middle rank's passes of each kind take."""
    times = defaultdict(list)
    for label, start, end in result.rank(RANKS // 2).parts():
        times[getattr(label, "kind", "other")].append(end - start)
    return {kind: min(seconds) for kind, seconds in times.items()}


topology = clustersim.load_topology("dgx-h100", FREE)
results = {
    name: clustersim.simulate(clustersim.load_workload("llama3-8b", JOB | settings), topology)
    for name, settings in SCHEDULES.items()
}
split = passes(results["Zero bubble (ZB-H1)"])
F, B, W = split["F"], split["I"] + split["W"], split["W"]
formulas = [
    ("(P-1)(F+B)", (RANKS - 1) * (F + B)),
    ("(P-1)(F+B)/2", (RANKS - 1) * (F + B) / 2),
    ("(P-1)(F+B-2W)", (RANKS - 1) * (F + B - 2 * W)),
    ("(P/2-1)(F&B+B-3W)", (RANKS / 2 - 1) * (F + 2 * B - 3 * W)),
]

rows, errors = [], {}
figure, panels = plt.subplots(len(results), figsize=(14, 10), sharex=True)
for (name, result), (formula, seconds), axes in zip(results.items(), formulas, panels, strict=True):
    bubble = max(stage.idle_by_cause_s["pipeline"] for stage in result.stages)
    errors[name] = bubble / seconds - 1
    memory = f"{result.peak_allocated_gib:.1f}"
    rows.append([name, f"{result.step_time_s:.3f}", f"{bubble:.3f}", f"{seconds:.3f}", formula, memory])
    clustersim.draw_timeline(result, axes)
    axes.set_title(f"{name}: {result.step_time_s:.2f} s")
panels[0].set_xlim(0, max(result.step_time_s for result in results.values()))
print_table(
    f"Llama 3 8B's layers on {RANKS} stages; F = {F * 1e3:.1f}, B = {B * 1e3:.1f} and W = {W * 1e3:.1f} ms",
    ["schedule", "step (s)", "bubble (s)", "published (s)", "formula", "peak (GiB)"],
    rows,
)
save(figure)
check(
    {
        f"{name}: the bubble is within {TOLERANCE:.0%} of its formula": abs(error) <= TOLERANCE
        for name, error in errors.items()
    }
)
