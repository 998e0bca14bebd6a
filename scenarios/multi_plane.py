"""DeepSeek-V3 on 2,048 H800s: eight separate planes against one multi-rail fat tree.

Published: 19.926 s a step on the planes and 19.946 s on the rails (arXiv:2505.09343, table 4). Traffic
changes rail over NVLink on both, so the switches that join the rails have nothing to do.
"""

import sys

from page import picture_path, print_table

import clustersim

TOLERANCE = 0.01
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
sys.exit(abs(difference) > TOLERANCE)
