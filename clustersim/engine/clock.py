"""The engine's time: whole femtoseconds, so that the same course of events is the same whenever it starts."""

from operator import attrgetter

import simpy

TICKS_PER_SECOND = 10**15


def ticks(seconds: float) -> int:
    return round(seconds * TICKS_PER_SECOND)


class Clock(simpy.Environment):
    """A SimPy environment whose time is always a whole number of ticks."""

    now: int = property(attrgetter("_now"))  # type: ignore[assignment]  # read on every event, so read in C


class Wakeup(simpy.Event):
    """An event that can be set for any time. Replay sets it in the past to take back a guess."""

    def at(self, time: int, value: int) -> None:
        self._ok, self._value = True, value
        self.env.schedule(self, delay=time - self.env.now)
