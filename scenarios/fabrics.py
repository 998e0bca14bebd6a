"""A dense and an MoE job on five fabrics.

Published: a rail-only fabric trains dense models as fast as a fat tree at 38-77% less network cost, and its
all-to-alls take 8-11% longer (arXiv:2307.12169). Here both forward across rails over NVLink, as NCCL's PXN
does, so they are alike by construction, and this is not a test of either figure. The last row has H100s too,
so that only the domain's size differs.
"""

from page import picture_path, print_table

import clustersim

H100 = clustersim.load_topology("dgx-h100")
NVL72_OF_H100S = {
    "name": "72 H100s to a domain",
    "device": H100.device.model_dump(),
    "node.scale_up": H100.node.scale_up.model_dump(),
    "collectives": H100.collectives.model_dump(),
}
TOPOLOGIES = [
    "dgx-h100",
    "h100-oversubscribed",
    clustersim.load_topology("h100-rail-only", {"fabric.nodes_per_leaf": 64}),  # a rail fits one switch
    "h100-dragonfly",
    "gb200-nvl72",
    clustersim.load_topology("gb200-nvl72", NVL72_OF_H100S),
]
DENSE = clustersim.load_workload("llama3-70b", {"batch.total": 256})
# Two stages of Qwen3-235B with 64-way experts, whose all-to-alls nothing hides.
MOE = clustersim.load_workload(
    "qwen3-235b",
    {
        "name": "qwen3-235b, 24 layers",
        "model.layers": 24,
        "parallel": {"tensor": 1, "pipeline": 2, "expert": 64},
        "pipeline": {"chunks": 2, "embedding_as_layer": False, "loss_as_layer": False},
        "overlap": {"experts": False, "delay_wgrad": False},
    },
)

comparison = clustersim.compare([DENSE, MOE], TOPOLOGIES, gpus=512, jobs=1)
for workload, rows in comparison.by_workload().items():
    print_table(
        f"{workload} on 512 GPUs",
        ["fabric", "step (s)", "over fat tree", "switches", "cables", "bottleneck"],
        [
            [
                row.combination.topology,
                f"{row.step_time_s:.2f}",
                f"{row.step_time_s / rows[0].step_time_s:.3f}",
                row.bill.switches,
                row.bill.cables,
                row.bottleneck.text,
            ]
            for row in rows
        ],
    )
print(__doc__.partition("\n\n")[2])
clustersim.plot_comparison(comparison, picture_path())
