"""A rank's memory over time, in few enough points to draw."""

from itertools import groupby
from operator import itemgetter

from clustersim.result.rank import RankResult

Point = tuple[float, int]  # seconds and bytes


def thinned_memory_curve(rank: RankResult, step_s: float, windows: int) -> list[Point]:
    """The first and last points, and the lowest and highest of each window of time, so the peak survives."""
    points: list[Point] = []
    windows_per_second, level = windows / step_s, itemgetter(1)
    for _, window in groupby(rank.memory_curve(), lambda point: int(point[0] * windows_per_second)):
        inside = list(window)
        kept = {min(inside, key=level), max(inside, key=level)}
        points += sorted(kept if points else kept | {inside[0]})
    return points if points[-1] == inside[-1] else [*points, inside[-1]]
