"""A job that is no transformer: DLRM, whose embedding all-to-all runs beside its all-reduce.

Embedding tables are split across GPUs and the MLPs are replicated (arXiv:1906.00091). The kernels' times and
the sizes here are assumed, so the claims are about how the two transfers share the NICs, and no measurement.
"""

import matplotlib.pyplot as plt
from page import check, print_table, save

import clustersim

GPUS = range(32)
EMBEDDINGS, TOP_GRADIENTS, BOTTOM_GRADIENTS = 128e6, 400e6, 40e6  # bytes on each GPU
MEMORY_BOUND = {"sms": 0.5, "memory": 0.9}


def step(overlap):
    program, pending = clustersim.Program(len(GPUS), "DLRM"), []

    def start(kind, size, name, stream):
        pending.append(program.collective(kind, GPUS, size, name, stream=stream))
        if not overlap:
            program.wait(pending.pop())

    program.compute(GPUS, 0.002, "embedding lookup", **MEMORY_BOUND)
    start("all_to_all", EMBEDDINGS, "embeddings", "tables")
    program.compute(GPUS, 0.002, "bottom MLP")
    if pending:
        program.wait(pending.pop())
    program.compute(GPUS, 0.009, "top MLP")
    start("all_reduce", TOP_GRADIENTS, "MLP gradients", "dense")
    start("all_to_all", EMBEDDINGS, "embedding gradients", "tables")
    program.compute(GPUS, 0.004, "bottom MLP")
    if pending:
        program.wait(pending.pop())
    start("all_reduce", BOTTOM_GRADIENTS, "MLP gradients", "dense")
    program.compute(GPUS, 0.003, "embedding update", **MEMORY_BOUND)
    return clustersim.run_program(program, clustersim.load_topology("dgx-h100"))


def seconds(timeline, name):
    moving = (each for each in timeline.rank(0).intervals() if each.state == "transfer")
    return sum(each.end_s - each.start_s for each in moving if each.op.name == name)


serial, overlapped = step(overlap=False), step(overlap=True)
timelines = {"one thing at a time": serial, "overlapped": overlapped}
names = ["embeddings", "embedding gradients", "MLP gradients"]
print_table(
    f"A DLRM step on {len(GPUS)} H100s, in ms",
    ["", "step", "compute", *names],
    [
        [
            label,
            *(
                f"{1e3 * each:.2f}"
                for each in (t.end_s, t.rank(0).compute_s, *(seconds(t, n) for n in names))
            ),
        ]
        for label, t in timelines.items()
    ],
)
figure, panels = plt.subplots(2, figsize=(13, 5), sharex=True)
for (label, timeline), axes in zip(timelines.items(), panels, strict=True):
    clustersim.draw_timeline(timeline, axes)
    axes.set_title(f"{label}: {1e3 * timeline.end_s:.1f} ms")
save(figure)
check(
    {
        "overlap shortens the step": overlapped.end_s < serial.end_s,
        "beside the all-reduce, the all-to-all takes 1.5 to 2 times as long": 1.5
        < seconds(overlapped, "embedding gradients") / seconds(serial, "embedding gradients")
        < 2.001,
        "kernels lose SMs to the transfers beside them": overlapped.rank(0).compute_s
        > 1.02 * serial.rank(0).compute_s,
    }
)
