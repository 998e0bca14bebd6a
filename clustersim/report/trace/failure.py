"""A failure's trace, in true times from the start of the failed step.

It has every kernel of the failed step, of the load, and of that step done again. The steps before it that are
redone are only slices, as hundreds of them in full would be more than a viewer opens.
"""

from collections.abc import Iterator, Sequence

from clustersim.report.failure import meaning
from clustersim.report.trace.events import (
    PASSES_TRACK,
    Excerpt,
    encode,
    nanoseconds,
    opening,
    stream_tracks,
    timed,
    track_names,
    work_events,
)
from clustersim.report.wording import counted
from clustersim.result.failure import Failure

_RECOVERY_TRACK = 0


def failure_events(failure: Failure, ranks: Sequence[int]) -> Iterator[str]:
    run, step = failure.internals, failure.result.internals.timeline
    timelines = [run.halted, step, *filter(None, [run.load])]
    for timeline in timelines:
        timeline.internals.keep_spans(ranks)
    death, again = failure.died_at_s, failure.caught_up_s
    for number in ranks:
        tracks = stream_tracks(*(each.rank(number) for each in timelines))
        yield from track_names(step, number, {"recovery": _RECOVERY_TRACK} | tracks)
        yield from _recovery(failure, number)
        # A hung kernel stays on its stream until the job is killed.
        killed = death if number == failure.rank else death + failure.detected_s
        cut = Excerpt(0, min(killed, run.halt_ends_s), killed)
        yield from work_events(run.halted.rank(number), number, tracks, {}, cut)
        if run.load:
            start = death + failure.phases[-2].start_s
            yield from work_events(run.load.rank(number), number, tracks, {}, Excerpt(start))
        if failure.lost_steps:
            about: dict[str, object] = {"steps": failure.lost_steps, "step_time_s": step.end_s}
            slice_ = opening(
                (counted(failure.lost_steps, "redone step"), "recovery", about), number, PASSES_TRACK
            )
            yield timed(slice_, nanoseconds(death + failure.resumed_s), nanoseconds(again))
        yield from work_events(step.rank(number), number, tracks, {}, Excerpt(again))
    moments = {
        f"rank {failure.rank} dies": 0,
        "detected": failure.detected_s,
        "resumed": failure.resumed_s,
        "caught up": again,
    }
    for name, after in moments.items():
        place = {"pid": ranks[0], "tid": _RECOVERY_TRACK, "ts": nanoseconds(death + after) / 1000}
        yield encode({"ph": "i", "s": "g", "cat": "recovery", "name": name, **place})


def _recovery(failure: Failure, number: int) -> Iterator[str]:
    def slice_of(name: str, start_s: float, end_s: float, **about: object) -> Iterator[str]:
        if (start := nanoseconds(start_s)) < (end := nanoseconds(end_s)):
            yield timed(opening((name, "recovery", about), number, _RECOVERY_TRACK), start, end)

    death = failure.died_at_s
    for each in failure.phases:
        yield from slice_of(each.name, death + each.start_s, death + each.end_s, what=meaning(failure, each))
    if number == failure.rank:
        yield from slice_of("dead", death, death + failure.detected_s)
    elif (survivor := failure.survivor(number)).blocked_s is not None:
        yield from slice_of(
            "blocked", death + survivor.blocked_s, death + failure.detected_s, waits_in=survivor.waits_in
        )
