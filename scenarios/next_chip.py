"""What should follow the MetaX C500? Each aspect doubled alone, and then some designs that combine them.

Most of the C500's figures are estimates and no step time is published to set beside these, so read the ratios
and not the seconds.
"""

import matplotlib.pyplot as plt
from page import GREEN, draw_step_bars, print_table, save

import clustersim

GPUS = 64
# Two of the eight stages that each model would have on 256 cards.
STAGES = {"parallel.pipeline": 2, "pipeline.chunks": 2}
JOBS = {
    "llama3-70b": STAGES | {"model.layers": 20, "batch.total": 64},
    "mixtral-8x7b": STAGES | {"model.layers": 8, "batch.total": 512},
}
FLOPS = {"device.bf16": "560 TFLOP/s"}
NICS = {"node.nics": 4, "node.nic.bandwidth": "400 Gb/s", "fabric.nodes_per_leaf": 5}
SWITCH = {"node.gpus": 8, "node.scale_up": {"kind": "switch", "bandwidth": "192 GB/s"}, "node.nics": 2}
DESIGNS = {
    "C500": {},
    "twice the FLOP/s": FLOPS,
    "400 Gb/s for each card": NICS,
    "8 cards on a switch": SWITCH,
    "all three": FLOPS | NICS | SWITCH | {"node.nics": 8},
}

figure, panels = plt.subplots(2, 2, figsize=(13, 7))
for (name, settings), (left, right) in zip(JOBS.items(), panels, strict=True):
    workload = clustersim.load_workload(name, settings)
    designs = {label: clustersim.load_topology("metax-c500", changes) for label, changes in DESIGNS.items()}
    gains = clustersim.sensitivity(workload, designs["C500"], gpus=GPUS, factor=2, jobs=1).gains
    results = {label: clustersim.simulate(workload, design, gpus=GPUS) for label, design in designs.items()}
    today = results["C500"].step_time_s
    print_table(
        f"A quarter of {name} on {GPUS} cards",
        ["change", "step (s)", "speedup", "MFU", "fits"],
        [
            [
                label,
                f"{r.step_time_s:.1f}",
                f"{today / r.step_time_s:.2f}",
                f"{r.mfu:.0%}",
                "yes" if r.fits else "NO",
            ]
            for label, r in results.items()
        ],
    )

    aspects = [gain.aspect.replace("_", " ") for gain in gains]
    left.bar_label(
        left.barh(aspects, [100 * (gain.speedup - 1) for gain in gains], color=GREEN), fmt=" %.0f%%"
    )
    left.set(title=f"{name}: one aspect twice as good", xlabel="more tokens a second (%)", xlim=(0, 100))
    left.invert_yaxis()
    draw_step_bars(right, results)
    right.set_title("Designs")
print(__doc__.partition("\n\n")[2])
save(figure)
