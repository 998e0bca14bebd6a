"""From the runs' seconds in each state to goodput, losses and tokens."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clustersim.studies.campaign.checkpoints import Cadence
from clustersim.studies.campaign.outcome import CAUSES, Curve
from clustersim.studies.campaign.run import Record
from clustersim.studies.campaign.work import State

_CONFIDENCE = 0.95


class Estimate(NamedTuple):
    mean: float
    standard_error: float | None
    margin: float | None


def estimate(samples: Sequence[float]) -> Estimate:
    from scipy.special import stdtrit  # type: ignore[import-untyped]

    if (count := len(samples)) == 1:
        return Estimate(samples[0], None, None)
    error = statistics.stdev(samples) / math.sqrt(count)
    return Estimate(
        statistics.fmean(samples), error, error * float(stdtrit(count - 1, (1 + _CONFIDENCE) / 2))
    )


def failures_by_component(records: Sequence[Record], scale: float) -> dict[str, float]:
    total: Counter[str] = Counter()
    for record in records:
        total.update(record.failures)
    return {name: count * scale / len(records) for name, count in total.most_common()}


@dataclass(frozen=True)
class Tally:
    pace: Mapping[State, float]  # the healthy step's time over each state's
    tokens_per_s: float  # when healthy
    cadence: Cadence
    horizon: float

    def goodput(self, records: Sequence[Record]) -> Estimate:
        return estimate([self._useful(record) / self.horizon for record in records])

    def lost(self, records: Sequence[Record], scale: float) -> dict[str, float]:
        total = dict.fromkeys(CAUSES, 0.0)
        for record in records:
            for cause, seconds in record.lost.items():
                total[cause] += seconds
            for state, seconds in record.kept.items():
                pace_at_that_size = self.pace[State(state.gpus)]
                total["fewer_replicas"] += seconds * (1 - pace_at_that_size)
                total["slow_nodes"] += seconds * (pace_at_that_size - self.pace[state])
        return {cause: seconds * scale / len(records) for cause, seconds in total.items()}

    def curve(self, record: Record) -> Curve:
        curve = Curve([0.0], [0.0])
        for state, resumed, start, end in record.history:
            before, gained = curve.tokens[-1], (end - start) * self.pace[state] * self.tokens_per_s
            curve.seconds.extend(resumed + self.cadence.elapsed(trained) for trained in (start, end))
            curve.tokens.extend((before, before + gained))
        return Curve([*curve.seconds, self.horizon], [*curve.tokens, curve.tokens[-1]])

    def time_to(self, tokens: float, record: Record, goodput: float) -> float:
        """What the run leaves undone is taken to go on at that `goodput`."""
        left = tokens / self.tokens_per_s
        for state, resumed, start, end in record.history:
            if (finish := start + left / self.pace[state]) <= end:
                return resumed + self.cadence.elapsed(finish)
            left -= (end - start) * self.pace[state]
        return self.horizon + left / goodput

    def _useful(self, record: Record) -> float:
        return sum(seconds * self.pace[state] for state, seconds in record.kept.items())
