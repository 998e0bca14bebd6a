"""The one mechanism for contention: activities share resources at max-min fair speeds."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

import simpy

from clustersim.engine.clock import Clock

_FULL = 1 + 1e-12  # shares that sum to 1 but for rounding do not contend
_LIMIT = attrgetter("limit")


class Resource:
    """Something of capacity 1: a direction of a link, or a GPU's memory bandwidth."""

    __slots__ = ("demand", "users")

    def __init__(self) -> None:
        self.users: dict[Activity, float] = {}
        self.demand = 0.0  # if every user ran at full speed


Loads = Sequence[tuple[Resource, float]]


class Activity:
    """A running kernel or transfer. Its speed, from 0 to `limit`, is relative to running alone."""

    __slots__ = ("_clock", "_left", "_since", "done", "limit", "loads", "speed")

    def __init__(self, clock: Clock, work: float, loads: Loads, limit: float = 1.0) -> None:
        self._clock, self._left, self._since, self.speed = clock, work, clock.now, limit
        self.loads, self.limit = loads, limit
        contended = False
        for resource, share in loads:
            resource.users[self] = share
            resource.demand += share
            contended = contended or resource.demand > _FULL
        self.done: simpy.Event = simpy.Timeout(clock, round(work / limit))
        self.done.callbacks.append(self._finish)
        if contended:
            _rebalance([self])

    def set_limit(self, limit: float) -> None:
        if limit != self.limit:
            self.limit = limit
            _rebalance([self])

    def reprice(self, stretch: float, loads: Loads) -> None:
        """From now on, the work that is left takes `stretch` times as long alone, and has other loads."""
        self._finish(self.done)
        now = self._clock.now
        self._left, self._since = (self._left - (now - self._since) * self.speed) * stretch, now
        self.loads, self.speed = loads, 0.0
        for resource, share in loads:
            resource.users[self] = share
            resource.demand += share
        _rebalance([self])

    def set_speed(self, speed: float) -> None:
        if speed == self.speed:
            return
        now = self._clock.now
        self._left = max(0.0, self._left - (now - self._since) * self.speed)
        self._since, self.speed = now, speed
        # SimPy cannot cancel a timeout, so those who wait on it move to a new one.
        stale, self.done = self.done, simpy.Timeout(self._clock, round(self._left / speed))
        self.done.callbacks, stale.callbacks = stale.callbacks, []

    def _finish(self, _: simpy.Event) -> None:
        relieved: list[Activity] = []
        for resource, _share in self.loads:
            users = resource.users
            del users[self]
            if resource.demand > _FULL:
                relieved += users
            resource.demand = sum(users.values()) if users else 0.0
        if relieved:
            _rebalance(relieved)


def _rebalance(changed: Iterable[Activity]) -> None:
    """Progressive filling, among the activities that overloaded resources connect to those that changed."""
    rising = dict.fromkeys(changed)
    full_at: dict[Resource, float] = {}  # the speed at which its rising users would fill each resource
    frontier = list(rising)
    for activity in frontier:
        for resource, _ in activity.loads:
            if resource.demand > _FULL and resource not in full_at:
                full_at[resource] = 1 / resource.demand
                frontier += [user for user in resource.users if user not in rising]
                rising.update(dict.fromkeys(resource.users))

    while rising:
        slowest = min(rising, key=_LIMIT)
        fullest = min(full_at, key=full_at.__getitem__, default=None)
        if fullest is None or slowest.limit <= full_at[fullest]:
            level, stopped = slowest.limit, [slowest]
        else:
            level, stopped = full_at[fullest], [user for user in fullest.users if user in rising]
        for activity in stopped:
            del rising[activity]
            activity.set_speed(level)
        for resource in {
            resource: None for each in stopped for resource, _ in each.loads if resource in full_at
        }:
            taken = wanted = 0.0
            for user, share in resource.users.items():
                if user in rising:
                    wanted += share
                else:
                    taken += share * user.speed
            if wanted:
                full_at[resource] = max(level, (1 - taken) / wanted)
            else:
                del full_at[resource]
