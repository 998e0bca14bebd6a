"""Recovers what waited for what on one rank: launches, events between streams, and syncs of the host.

The rules follow hta/analyzers/critical_path_analysis.py in facebookresearch/HolisticTraceAnalysis.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clustersim.formats.profiles import Call, Profile, Rows
from clustersim.studies.recording.recording import NONE

_ROUNDING = 1.1e-6  # older traces are in whole microseconds
_HOST_SKEW = 20e-6  # between the host's clock and the GPU's
_UNEXPLAINED = 10e-6  # an operation that starts this much after all that it follows was waiting for more
_FULL_QUEUE, _LONG_LAUNCH = 256, 4  # this far ahead of its GPU, a launch this many times as long was blocked
_TAIL = 60e-6  # of a kernel, in which its last blocks leave SMs free
_DERIVED = 2.1e-6
_LONG_SILENCE, _PROMPT = 1e-3, 100e-6


class Links(NamedTuple):
    """The host's work is cut into pieces, each of which ends with a launch, a sync or a step's start or
    end."""

    between_streams: Rows  # pairs of GPU operations: the second waits for the first
    piece_ends: Rows
    piece_seconds: Rows  # without the time spent waiting for the GPU. The first is the caller's to fill in
    launched_by: Rows  # the piece of each GPU operation
    syncs: Rows  # pairs of a GPU operation and a piece that waits for it
    marks: Rows  # the pieces that end as each step starts, and as it ends


def has_host_clock(profile: Profile) -> bool:
    """Some tools make launches up, each just before its kernel. Those would only copy start times."""
    call = _calls_of(profile)
    lead = profile.ops["start"][call != NONE] - profile.calls["start"][call[call != NONE]]
    return bool((lead > _DERIVED).any())


def launch_times(profile: Profile) -> Rows:
    """When each GPU operation's call began, or with none in the trace, when it started."""
    call, times = _calls_of(profile), profile.ops["start"].copy()
    times[call != NONE] = profile.calls["start"][call[call != NONE]]
    return times


def _calls_of(profile: Profile) -> Rows:
    launches = np.flatnonzero(np.isin(profile.calls["kind"], (Call.LAUNCH, Call.COPY)))
    if not len(launches):
        return np.full(len(profile.ops), NONE)
    launches = launches[np.argsort(profile.calls["correlation"][launches])]
    known, wanted = profile.calls["correlation"][launches], profile.ops["correlation"]
    found = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where((known[found] == wanted) & (wanted >= 0), launches[found], NONE)


class _Streams:
    def __init__(self, profile: Profile, call: Rows) -> None:
        self.ops = ops = profile.ops
        self.rows = [np.flatnonzero(ops["stream"] == each) for each in range(ops["stream"].max() + 1)]
        self._calls, self._ends = (
            [np.maximum.accumulate(column[rows]) for rows in self.rows] for column in (call, ops["end"])
        )
        self.previous = np.full(len(ops), NONE)
        for rows in self.rows:
            self.previous[rows[1:]] = rows[:-1]

    def last(self, stream: int, calls: Rows, times: Rows) -> Rows:
        """For each call and time, the stream's last operation that was launched and had ended by then."""
        count = np.minimum(
            np.searchsorted(self._calls[stream], calls, "right"),
            np.searchsorted(self._ends[stream], times, "right"),
        )
        return np.asarray(np.r_[NONE, self.rows[stream]][count])

    def last_of_any(self, calls: Rows, times: Rows, besides: Rows | None = None) -> Rows:
        """The same over all streams, but for the one in `besides`."""
        best = np.full(len(calls), NONE)
        for stream in range(len(self.rows)):
            own = np.where(besides == stream, NONE, self.last(stream, calls, times))
            best = np.where(self.end_of(own) > self.end_of(best), own, best)
        return best

    def end_of(self, rows: Rows) -> Rows:
        return np.where(rows != NONE, self.ops["end"][rows], -np.inf)


def link(profile: Profile, main: int, marks: Sequence[float]) -> Links:
    """`main` is the stream that computes most, and `marks` has the start and the end of each step."""
    ops, calls, call = profile.ops, profile.calls, _calls_of(profile)
    if not has_host_clock(profile):
        calls, call = calls[:0], np.full(len(ops), NONE)
    streams = _Streams(profile, call)
    stream_waits, host_waits = _recorded_waits(profile, streams, calls)

    first_start = np.full(len(calls), np.inf)
    np.minimum.at(first_start, call[call != NONE], ops["start"][call != NONE])
    syncs = _syncs(streams, calls, call, host_waits)
    is_waiting = np.isin(np.arange(len(calls)), syncs[:, 1])
    # A call that waits is two pieces: up to its start, and from the end of its wait to its return.
    issued = np.where(is_waiting, calls["start"], np.minimum(calls["end"], first_start))
    is_piece = np.column_stack([is_waiting | np.isfinite(first_start), is_waiting]).ravel()
    of_calls = np.column_stack([np.maximum(issued, calls["start"]), calls["end"]]).ravel()
    of_calls[is_piece] = np.maximum.accumulate(of_calls[is_piece])
    opening = min(ops["start"][0], *of_calls[:1], *marks)
    times, kept = np.r_[opening, marks, of_calls], np.flatnonzero(np.r_[[True] * (1 + len(marks)), is_piece])
    # A step that ends with a sync ends after it.
    is_step_end = (kept > 0) & (kept <= len(marks)) & (kept % 2 == 0)
    kept = kept[np.argsort(times[kept] + _ROUNDING * is_step_end, kind="stable")]
    piece = np.zeros(len(times), np.int64)
    piece[kept] = np.arange(len(kept))

    launched_by = np.where(call != NONE, piece[len(marks) + 1 + 2 * call], 0)
    syncs = np.column_stack([syncs[:, 0], piece[len(marks) + 2 + 2 * syncs[:, 1]]])
    polls = _polls(streams, calls, call)
    syncs = np.concatenate([syncs, np.column_stack([polls[:, 0], launched_by[polls[:, 1]]])])
    ends = times[kept]
    free_at = np.r_[opening, ends[:-1]]
    np.maximum.at(free_at, syncs[:, 1], ops["end"][syncs[:, 0]])

    ready = np.maximum(streams.end_of(streams.previous), ends[launched_by])
    np.maximum.at(ready, stream_waits[:, 1], ops["end"][stream_waits[:, 0]])
    guessed = _guessed_waits(streams, calls, call, ready, main, has_records=len(stream_waits) > 0)
    return Links(
        np.concatenate([stream_waits, guessed]),
        ends,
        (ends - free_at).clip(0),
        launched_by,
        syncs,
        piece[1 : 1 + len(marks)],
    )


def _recorded_waits(profile: Profile, streams: _Streams, calls: Rows) -> tuple[Rows, Rows]:
    """What cuda_sync events say: pairs of operations, and pairs of an operation and a call."""
    ops = profile.ops
    launched: dict[int, list[int]] = defaultdict(list)
    for stream, rows in enumerate(streams.rows):
        launched[stream] = np.maximum.accumulate(ops["correlation"][rows]).tolist()
    # An event that is recorded behind a wait, with no operation between them, passes that wait on.
    waited_at: dict[int, list[int]] = defaultdict(list)
    passed_on: dict[int, list[dict[int, int]]] = defaultdict(list)

    def behind(stream: int, correlation: int) -> dict[int, int]:
        """By stream, the place of the last operation that must end for this one to get that far."""
        count, waits = bisect_left(launched[stream], correlation), bisect_left(waited_at[stream], correlation)
        is_pending = waits and (not count or waited_at[stream][waits - 1] > launched[stream][count - 1])
        return (passed_on[stream][waits - 1] if is_pending else {}) | ({stream: count - 1} if count else {})

    call_of = dict(zip(calls["correlation"].tolist(), range(len(calls)), strict=True))
    of_streams, of_host = [], []
    for correlation, (stream, before, holds) in sorted(profile.awaited.items()):
        sources = behind(stream, before)
        if holds is None:
            if correlation in call_of:
                of_host += [(streams.rows[on][place], call_of[correlation]) for on, place in sources.items()]
            continue
        earlier, following = behind(holds, correlation), bisect_left(launched[holds], correlation)
        waited_at[holds].append(correlation)
        passed_on[holds].append(earlier | {on: max(n, earlier.get(on, n)) for on, n in sources.items()})
        if following < len(launched[holds]):
            target = streams.rows[holds][following]
            of_streams += [(streams.rows[on][place], target) for on, place in sources.items() if on != holds]
    pairs = _pairs(of_streams)
    return pairs[ops["start"][pairs[:, 0]] <= ops["start"][pairs[:, 1]]], _pairs(of_host)


def _pairs(listed: list[tuple[int, int]]) -> Rows:
    return np.array(listed, np.int64).reshape(-1, 2)


def _syncs(streams: _Streams, calls: Rows, call: Rows, recorded: Rows) -> Rows:
    """Pairs of an operation and a call that returned only after it."""
    numbers, kinds, ops = np.arange(len(calls)), calls["kind"], streams.ops
    returned, lengths = calls["end"] + _HOST_SKEW, calls["end"] - calls["start"]
    launches = np.sort(calls["start"][call[call != NONE]])
    queued = np.searchsorted(launches, calls["start"]) - np.searchsorted(ops["start"], calls["start"])
    usual = np.median(lengths[kinds == Call.LAUNCH]) if Call.LAUNCH in kinds else np.inf
    is_blocked = (kinds <= Call.COPY) & (queued >= _FULL_QUEUE) & (lengths > _LONG_LAUNCH * usual)

    def found() -> Iterator[tuple[Rows, Rows]]:
        yield recorded[:, 0], recorded[:, 1]
        unknown = numbers[((kinds == Call.SYNC) | is_blocked) & ~np.isin(numbers, recorded[:, 1])]
        yield streams.last_of_any(unknown, returned[unknown]), unknown
        drains = numbers[kinds == Call.SYNC_DEVICE]
        for stream in range(len(streams.rows)):
            yield streams.last(stream, drains, returned[drains]), drains
            # A copy to or from pageable memory returns only when its stream has got there.
            copies = call[streams.rows[stream]]
            copies = copies[copies != NONE]
            copies = copies[kinds[copies] == Call.COPY]
            awaited = streams.last(stream, copies, calls["end"][copies])
            yield (
                np.where(streams.end_of(awaited) > calls["start"][copies] + _HOST_SKEW, awaited, NONE),
                copies,
            )

    pairs = np.concatenate([np.column_stack(each) for each in found()])
    # Threads are taken as one host, so a thread that waits while another launches holds nothing up.
    others = np.searchsorted(launches, calls["end"] - _HOST_SKEW) - np.searchsorted(
        launches, calls["start"], "right"
    )
    return np.asarray(pairs[(pairs[:, 0] != NONE) & (others[pairs[:, 1]] <= 0)])


def _polls(streams: _Streams, calls: Rows, call: Rows) -> Rows:
    """Pairs of an operation and the next to be launched, where the host was silent until just after the first
    had ended. It was spinning on a flag, as DeepEP does for token counts, which no call shows."""
    rows = np.flatnonzero(call != NONE)
    rows = rows[np.argsort(call[rows], kind="stable")]
    before, after = rows[:-1], rows[1:]
    ended, resumed = streams.ops["end"][before], calls["start"][call[after]]
    is_poll = (
        (ended - calls["end"][call[before]] > _LONG_SILENCE)
        & (ended <= resumed)
        & (resumed < ended + _PROMPT)
    )
    return np.compress(is_poll & (call[after] == call[before] + 1), np.column_stack([before, after]), axis=0)


def _guessed_waits(
    streams: _Streams, calls: Rows, call: Rows, ready: Rows, main: int, has_records: bool
) -> Rows:
    """An operation waits for the one on another stream that ended last before it, if it evidently did, or if
    the host made a stream wait just before launching it. `ready` is when it could otherwise have started."""
    ops, everything = streams.ops, np.arange(len(streams.ops))
    times, is_main = ops["start"] + _ROUNDING, ops["stream"] == main
    last = streams.last_of_any(call, times, besides=ops["stream"])
    is_kept = streams.end_of(last) > ready + _UNEXPLAINED * has_records
    # Failing that, it queued for the SMs of some kernel, and got the first of them just before that ended.
    occupying = streams.last_of_any(np.full(len(ops), len(calls)), times + _TAIL, besides=ops["stream"])
    explained = np.maximum(ready, streams.end_of(last)) + _TAIL
    has_queued = np.minimum(streams.end_of(occupying), ops["start"]) > explained
    follows_main = np.zeros(len(ops), bool)
    if not has_records:
        # The waits since the launch before. Of several before a transfer, all but one are the main stream's.
        so_far = np.cumsum(calls["kind"] == Call.WAIT_EVENT)
        launches = np.unique(call[call != NONE])
        of_call = np.zeros(len(calls) + 1, np.int64)
        of_call[launches] = np.diff(so_far[launches], prepend=0)
        waits = of_call[call]
        on_main = streams.rows[main]
        owed = np.searchsorted(np.maximum.accumulate(call[on_main]), call[~is_main & (waits > 1)])
        is_kept[on_main[owed[owed < len(on_main)]]] = True
        is_kept |= waits > ~is_main
        follows_main = ~is_main & ((waits > 0) | (not waits.any()))
    pairs = np.concatenate(
        [
            np.column_stack([last, everything])[is_kept],
            np.column_stack([occupying, everything])[has_queued],
            np.column_stack([streams.last(main, call, times), everything])[follows_main],
        ]
    )
    return np.asarray(pairs[(pairs[:, 0] != NONE) & (pairs[:, 0] < pairs[:, 1])])
