"""DeepSeek-V3 on 2,048 H800s: eight separate planes against one multi-rail fat tree.

Published: 19.926 s a step on the planes and 19.946 s on the rails (arXiv:2505.09343, table 4). That the two
are equal here is not a test: traffic changes rail over NVLink on both, so they use the same paths by
construction. The test is the bill: two tiers of 64-port switches give a plane 2,048 endpoints on 96 switches,
so eight planes join 16,384 GPUs (section 5.1).
"""

from page import check, picture_path, print_table

import clustersim

PUBLISHED_SWITCHES, MOST_GPUS = 8 * 96, 16_384
PUBLISHED = {"multi-plane": 19.926, "multi-rail": 19.946}
KINDS = {"multi-plane": "multi_plane", "multi-rail": "fat_tree"}

topologies = [
    clustersim.load_topology("dgx-h800", {"name": name, "fabric.kind": kind}) for name, kind in KINDS.items()
]
comparison = clustersim.compare("deepseek-v3", topologies, jobs=1)
planes, rails = comparison.rows
difference = planes.step_time_s / rails.step_time_s - 1

rows = [
    [name, f"{row.step_time_s:.3f} s", f"{seconds:.3f} s"]
    for (name, seconds), row in zip(PUBLISHED.items(), comparison.rows, strict=True)
]
published = PUBLISHED["multi-plane"] / PUBLISHED["multi-rail"] - 1
rows.append(["difference", f"{difference:+.2%}", f"{published:+.2%}"])
print_table("DeepSeek-V3's step", ["fabric", "simulated", "published"], rows)
print(__doc__.partition("\n\n")[2])
clustersim.plot_comparison(comparison, picture_path())

two_tiers = clustersim.load_topology("dgx-h800", {"fabric.kind": "multi_plane", "fabric.nodes_per_pod": None})
any_job = clustersim.load_workload("llama3-8b", {"model.layers": 1, "batch.total": MOST_GPUS})
switches = clustersim.compare(any_job, two_tiers, gpus=MOST_GPUS, jobs=1).rows[0].bill.switches
claim = f"eight full planes take the published {PUBLISHED_SWITCHES} switches ({switches} here)"
check({claim: switches == PUBLISHED_SWITCHES})
