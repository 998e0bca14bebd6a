"""The one mechanism for contention: activities share resources at max-min fair speeds."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

import simpy

_FULL = 1 + 1e-12  # shares that sum to 1 but for rounding do not contend
_LIMIT = attrgetter("limit")


class Clock(simpy.Environment):
    """A SimPy environment whose time is always a whole number of ticks."""

    now: int = property(attrgetter("_now"))  # type: ignore[assignment]  # read on every event, so read in C


class Resource:
    """Something of capacity 1: a direction of a link, or a GPU's memory bandwidth."""

    __slots__ = ("demand", "users")

    def __init__(self) -> None:
        self.users: dict[Activity, float] = {}
        self.demand = 0.0  # if every user ran at full speed


Loads = Sequence[tuple[Resource, float]]


class Activity:
    """A running kernel or transfer. Its speed, from 0 to `limit`, is relative to running alone.

    Speeds are max-min fair when each activity is at its limit, or has a `bottleneck`: a full resource on
    which nobody is faster. A change that leaves this true for all the others needs no new solution.
    """

    __slots__ = ("_clock", "_left", "_since", "bottleneck", "done", "limit", "loads", "speed")

    def __init__(self, clock: Clock, work: float, loads: Loads, limit: float = 1.0) -> None:
        self._clock, self._left, self._since = clock, work, clock.now
        self.loads, self.limit, self.speed = loads, limit, limit
        self.bottleneck: Resource | None = None
        settled = self._enter()
        self.done: simpy.Event = simpy.Timeout(clock, round(work / self.speed))
        self.done.callbacks.append(self._leave)
        if not settled:
            _rebalance([self])

    def set_limit(self, limit: float) -> None:
        if limit != self.limit:
            self.limit = limit
            if self.bottleneck is None or limit < self.speed:
                _rebalance([self])

    def reprice(self, stretch: float, loads: Loads) -> None:
        """From now on, the work that is left takes `stretch` times as long alone, and has other loads."""
        self._leave(self.done)
        now = self._clock.now
        self._left, self._since = (self._left - (now - self._since) * self.speed) * stretch, now
        self.loads = loads
        self._enter()
        self.speed = 0.0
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

    def _enter(self) -> bool:
        """Take what the others leave. True if that is fair, so that nobody else's speed must change."""
        fair = True
        for resource, share in self.loads:
            users = resource.users
            resource.demand += share
            if resource.demand > _FULL and fair and share:
                room = (1 - sum([user.speed * theirs for user, theirs in users.items()])) / share
                if room < self.speed:
                    fair = all(user.speed <= room * _FULL for user in users)
                    if fair:
                        self.speed, self.bottleneck = room, resource
            users[self] = share
        return fair

    def _leave(self, _: simpy.Event) -> None:
        relieved: list[Activity] = []
        for resource, _share in self.loads:
            users = resource.users
            del users[self]
            if users:
                relieved += [user for user in users if user.bottleneck is resource]
                resource.demand = sum(users.values())
            else:
                resource.demand = 0.0
        if relieved:
            _rebalance(relieved)


def _rebalance(changed: Iterable[Activity]) -> None:
    """Progressive filling, among the activities that overloaded resources connect to those that changed."""
    rising = dict.fromkeys(changed)
    full_at: dict[Resource, float] = {}  # the speed at which its rising users would fill each resource
    overloading: dict[Activity, list[Resource]] = {}
    frontier = list(rising)
    for activity in frontier:
        overloading[activity] = [resource for resource, _ in activity.loads if resource.demand > _FULL]
        for resource in overloading[activity]:
            if resource not in full_at:
                full_at[resource] = 1 / resource.demand
                for user in resource.users:
                    if user not in rising:
                        rising[user] = None
                        frontier.append(user)

    while full_at:
        slowest = min(rising, key=_LIMIT)
        # Of resources that tie, the last is likely to stay full for longest, as its users began last.
        fullest = min(reversed(full_at), key=full_at.__getitem__)
        if slowest.limit <= full_at[fullest]:
            level, bottleneck, stopped = slowest.limit, None, [slowest]
        else:
            level, bottleneck = full_at[fullest], fullest
            stopped = [user for user in fullest.users if user in rising]
        for activity in stopped:
            del rising[activity]
            activity.bottleneck = bottleneck
            activity.set_speed(level)
        for resource in {resource: None for each in stopped for resource in overloading[each]}:
            taken = wanted = 0.0
            for user, share in resource.users.items():
                if user in rising:
                    wanted += share
                else:
                    taken += share * user.speed
            if wanted:
                full_at[resource] = max(level, (1 - taken) / wanted)
            else:
                full_at.pop(resource, None)
    for activity in rising:
        activity.bottleneck = None
        activity.set_speed(activity.limit)
