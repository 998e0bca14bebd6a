"""How long each of a rank's tasks stood still because a peer of its own stage was late."""

from collections import defaultdict

import numpy as np

from clustersim.ops.collectives import Collective
from clustersim.result.rank import RankResult


def waits_for_peers(rank: RankResult) -> list[float]:
    """By task, the time for which compute was held up by a stream that was itself waiting for a member."""
    spans: dict[tuple[str, Collective], list[tuple[float, float]]] = defaultdict(list)
    for state, op, start, end in rank.intervals():
        if state in ("exposed", "meeting") and isinstance(op, Collective):
            spans[state, op].append((start, end))
    by_stream: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for (name, collective), stretches in spans.items():
        if not collective.joins_stages:
            by_stream[collective.stream][name] += stretches

    task_starts = [part.start_s for part in rank.parts()]
    waits = np.zeros(len(task_starts))
    for stream in by_stream.values():
        if stream["exposed"] and stream["meeting"]:
            exposed, edges = np.array(stream["exposed"]), np.array(sorted(stream["meeting"])).ravel()
            # The stream's waiting so far, which grows during each meeting and is level between them.
            so_far = np.cumsum(np.diff(edges, prepend=0) * (np.arange(len(edges)) % 2))
            before, after = np.interp(exposed, edges, so_far).T
            np.add.at(waits, np.searchsorted(task_starts, exposed[:, 0], side="right") - 1, after - before)
    return list(map(float, waits))
