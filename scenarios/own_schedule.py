"""Pipeline schedules written by hand as programs, on four nodes of which the third has a slow GPU.

With equal stages and free links, GPipe and 1F1B both take (m + p - 1)(F + B) (arXiv:2104.04473). With one
stage slower, a pipeline that is full runs at that stage's pace.
"""

import matplotlib.pyplot as plt
from page import check, print_table, save

import clustersim

STAGES, MICROBATCHES = 4, 8
SECONDS = {"forward": 0.010, "backward": 0.020}
ACTIVATIONS = 2**20
SLOW_STAGE, SPEED = 2, 0.5


def gpipe(stage):
    return [(kind, microbatch) for kind in SECONDS for microbatch in range(MICROBATCHES)]


def one_f_one_b(stage):
    warmup = STAGES - stage - 1
    order = [("forward", microbatch) for microbatch in range(warmup)]
    for microbatch in range(MICROBATCHES):
        order += [("forward", warmup + microbatch)] * (warmup + microbatch < MICROBATCHES)
        order += [("backward", microbatch)]
    return order


def pipeline(order):
    """A send is a call for both of its ranks, so a pass is written once its input has been sent."""
    program = clustersim.Program(STAGES)
    waiting, sent = [order(stage) for stage in range(STAGES)], {}
    while any(waiting):
        # All stages take a turn at once, so that a receive is posted no later than its sender's pass ends.
        turn = [
            (stage, *passes.pop(0))
            for stage, passes in enumerate(waiting)
            if passes and ((stage, *passes[0]) in sent or (stage, passes[0][0]) in STARTS)
        ]
        for stage, kind, microbatch in turn:
            if (stage, kind) not in STARTS:
                program.wait(sent[stage, kind, microbatch], ranks=stage)
            program.compute(stage, SECONDS[kind], name=kind)
        for stage, kind, microbatch in turn:
            target = stage + (1 if kind == "forward" else -1)
            if 0 <= target < STAGES:
                sent[target, kind, microbatch] = program.send(stage, target, ACTIVATIONS)
    return program


STARTS = {(0, "forward"), (STAGES - 1, "backward")}
topology = clustersim.load_topology("dgx-h100", {"placement.gpus_per_node": 1})
slow = clustersim.Faults(slow_gpus={SLOW_STAGE: SPEED})
timelines = {
    "GPipe": clustersim.run_program(pipeline(gpipe), topology),
    "1F1B": clustersim.run_program(pipeline(one_f_one_b), topology),
    f"GPipe, stage {SLOW_STAGE} at half speed": clustersim.run_program(pipeline(gpipe), topology, slow),
}
each = sum(SECONDS.values())
ideal = (MICROBATCHES + STAGES - 1) * each
expected = dict(zip(timelines, [ideal, ideal, (MICROBATCHES / SPEED + STAGES - 1) * each], strict=True))

figure, panels = plt.subplots(len(timelines), figsize=(13, 8), sharex=True)
for (name, timeline), axes in zip(timelines.items(), panels, strict=True):
    clustersim.draw_timeline(timeline, axes)
    axes.set_title(f"{name}: {1e3 * timeline.end_s:.0f} ms")
rows = [[name, f"{1e3 * each.end_s:.1f}", f"{1e3 * expected[name]:.1f}"] for name, each in timelines.items()]
print_table(
    f"{MICROBATCHES} microbatches on {STAGES} stages", ["schedule", "simulated (ms)", "formula (ms)"], rows
)
save(figure)
check(
    {
        f"{name} is within 1% of its formula": abs(timeline.end_s / expected[name] - 1) < 0.01
        for name, timeline in timelines.items()
    }
)
