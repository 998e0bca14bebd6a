"""A search's time limit, and its reports of progress."""

import math
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from clustersim.studies.workers import Progress

_INTERVAL_S = 0.1  # between reports, and between tries to stop


class OutOfTimeError(Exception):
    pass


def check_time(deadline: float, *_: int) -> None:
    """Can serve as a simulation's `progress`, in any process: `deadline` is by the wall clock."""
    if time.time() >= deadline:
        raise OutOfTimeError


class Watch:
    def __init__(self, limit_s: float | None, progress: Progress | None) -> None:
        self.deadline = time.time() + (math.inf if limit_s is None else limit_s)
        self._progress, self._reported = progress, -math.inf

    def tick(self, done: int, total: int) -> None:
        """Call it often. Raises OutOfTimeError once the time is up."""
        check_time(self.deadline)
        if self._progress and (time.monotonic() >= self._reported + _INTERVAL_S or done == total):
            self._reported = time.monotonic()
            self._progress(done, total)

    @contextmanager
    def alarm(self) -> Iterator[None]:
        """Also stop the work that does not tick, such as routing or waiting for workers, as Ctrl-C would.

        Only the main thread of a POSIX process can be stopped so, and only if nobody else has set the alarm.
        """
        is_main = threading.current_thread() is threading.main_thread()
        is_free = hasattr(signal, "setitimer") and not signal.getitimer(signal.ITIMER_REAL)[0]
        if not (is_main and is_free and self.deadline - time.time() < threading.TIMEOUT_MAX):
            yield
            return

        def stop(_: int, frame: FrameType | None) -> None:
            # A module that is left half imported would break the caller's next use of it.
            if not any("importlib" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame)):
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise OutOfTimeError

        before = signal.signal(signal.SIGALRM, stop)
        try:
            signal.setitimer(signal.ITIMER_REAL, max(self.deadline - time.time(), 1e-3), _INTERVAL_S)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
