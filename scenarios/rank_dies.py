"""A rank dies: who stops when, and what it costs to get back to the same point."""

from page import check, picture_path, print_table

import clustersim

RANK, AT, EVERY = 17, 3.0, 1800.0

workload = clustersim.load_workload("llama3-70b")
failure = clustersim.simulate_failure(workload, rank=RANK, at=AT, settings={"checkpoint.every": EVERY})
result, blocked = failure.result, {}
for peer in failure.peers:
    blocked[peer.relation] = max(peer.blocked_s, blocked.get(peer.relation, 0))

# The campaign's default waits, 14 bytes a parameter at 1.2 GB/s a node, and half an interval of whole steps.
read = 14 * result.parameters / (result.gpus / 8 * 1.2e9)
by_hand = 90 + 180 + 120 + 30 + read + EVERY / 2 // result.step_time_s * result.step_time_s + AT
print_table(
    f"Rank {RANK} of Llama 3 70B dies {AT:g} s into a step of {result.step_time_s:.1f} s",
    ["phase", "takes (s)", "ends after (s)"],
    [[each.name, f"{each.end_s - each.start_s:.1f}", f"{each.end_s:.1f}"] for each in failure.phases],
)
clustersim.plot_result(failure, picture_path())
check(
    {
        "tensor peers block first, then the pipeline, then the other replica": (
            blocked["tensor"] < blocked["pipeline"] < blocked["data"]
        ),
        "the other replica runs nearly to the end of the step": AT + blocked["data"]
        > 0.95 * result.step_time_s,
        f"it costs the {by_hand:,.0f} s of a hand calculation, and under 2 s on the links": (
            0 < failure.caught_up_s - by_hand < 2
        ),
    }
)
