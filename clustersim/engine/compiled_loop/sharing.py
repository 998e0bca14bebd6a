"""The clock's events, and max-min fair sharing, as in simpy_loop/sharing.py.

Speeds are solved once for each distinct time, and only as far as a change reaches. A solution starts from the
activities that changed, with all others held at their speeds. Speeds are max-min fair when each activity is
at its limit or has a bottleneck: a full resource on which nobody is faster. Any neighbour that breaks this
rule, or for which it no longer holds, joins the solution, which is then repeated.
"""

import numpy as np

from clustersim.engine.compiled_loop.state import FULL, LATEST, NONE, TOO_LATE, Rows, Sharing, called, inlined

_ROUNDING = 1e-14
_BRANCHES = 4  # of the heap


@called
def schedule(clock: Rows, events: Rows, places: Rows, activity: int, time: int) -> None:
    """Set the activity's one event, or move it."""
    place, events = places[activity], events[clock[0].first_event :]
    if place == NONE:
        place = clock[0].events
        clock[0].events += 1
    elif time > events[place].time:
        _sink(events, places, clock[0].events, place, activity, time)
        return
    while place > 0 and events[(place - 1) // _BRANCHES].time > time:
        parent = (place - 1) // _BRANCHES
        _put(events, places, place, events[parent].activity, events[parent].time)
        place = parent
    _put(events, places, place, activity, time)


@called
def pop_event(clock: Rows, events: Rows, places: Rows) -> int:
    events = events[clock[0].first_event :]
    activity = events[0].activity
    clock[0].events -= 1
    last = events[clock[0].events]
    _sink(events, places, clock[0].events, 0, last.activity, last.time)
    places[activity] = NONE
    return int(activity)


@inlined
def _sink(events: Rows, places: Rows, size: int, place: int, activity: int, time: int) -> None:
    while _BRANCHES * place + 1 < size:
        first = _BRANCHES * place + 1
        child, earliest = first, events[first].time
        for other in range(first + 1, min(first + _BRANCHES, size)):
            if events[other].time < earliest:
                child, earliest = other, events[other].time
        if earliest >= time:
            break
        _put(events, places, place, events[child].activity, earliest)
        place = child
    _put(events, places, place, activity, time)


@inlined
def _put(events: Rows, places: Rows, place: int, activity: int, time: int) -> None:
    events[place].activity, events[place].time, places[activity] = activity, time, place


@inlined
def _schedule_end(s: Sharing, number: int) -> None:
    clock, activity = s.clock[0], s.activities[number]
    ticks = np.rint(activity.left / activity.speed)
    if ticks < LATEST - clock.now:
        end = clock.now + int(ticks)
    elif clock.horizon < LATEST:  # the next change of faults sets its end again
        end = LATEST
    else:
        clock.status, end = TOO_LATE, clock.now
    schedule(s.clock, s.events, s.places, number, end)


@inlined
def _mark(s: Sharing, number: int) -> None:
    activity = s.activities[number]
    activity.changed = True
    if not activity.listed:
        activity.listed, s.changed[s.clock[0].changed] = True, number
        s.clock[0].changed += 1


@inlined
def enter(s: Sharing, number: int, work: float) -> None:
    """Start an activity at its limit. If that overloads a resource, it is put right before time goes on."""
    activity, overloads = s.activities[number], False
    activity.left, activity.since, activity.speed = work, s.clock[0].now, activity.limit
    activity.running, activity.bottleneck = True, NONE
    for index in range(activity.first_load, activity.last_load):
        load = s.loads[index]
        resource = s.resources[load.resource]
        load.next, load.previous = resource.first_user, NONE
        if resource.first_user != NONE:
            s.loads[resource.first_user].previous = index
        resource.first_user = index
        resource.demand += load.share
        overloads |= resource.demand > FULL
    s.clock[0].work += activity.last_load - activity.first_load
    if overloads:
        _mark(s, number)
    _schedule_end(s, number)


@inlined
def leave(s: Sharing, number: int) -> None:
    activity = s.activities[number]
    activity.running = activity.changed = False
    for index in range(activity.first_load, activity.last_load):
        load = s.loads[index]
        resource = s.resources[load.resource]
        if load.previous == NONE:
            resource.first_user = load.next
        else:
            s.loads[load.previous].next = load.next
        if load.next != NONE:
            s.loads[load.next].previous = load.previous
        if resource.demand > FULL:
            resource.demand, user = 0.0, resource.first_user
            while user != NONE:
                other = s.loads[user]
                resource.demand += other.share
                if s.activities[other.activity].bottleneck == load.resource:
                    _mark(s, other.activity)
                user = other.next
        else:
            resource.demand = 0.0 if resource.first_user == NONE else resource.demand - load.share


@inlined
def set_limit(s: Sharing, number: int, limit: float) -> None:
    activity = s.activities[number]
    if limit != activity.limit:
        activity.limit = limit
        if activity.bottleneck == NONE or limit < activity.speed:
            _mark(s, number)


@inlined
def work_left(s: Sharing, number: int) -> float:
    activity = s.activities[number]
    return max(0.0, float(activity.left - (s.clock[0].now - activity.since) * activity.speed))


@inlined
def rebalance(s: Sharing) -> None:
    """Make the speeds fair around the activity that changed last."""
    clock = s.clock[0]
    clock.changed -= 1
    number = s.changed[clock.changed]
    s.activities[number].listed = False
    if not s.activities[number].changed:  # it has ended, or was part of another's solution
        return
    clock.stamp += 1
    activities = _join(s, number, 0)
    joined = resources = edges = 0
    while joined < activities:
        while joined < activities:
            activities, resources, edges = _connect(s, s.solving[joined], activities, resources, edges)
            joined += 1
        _fill(s, activities, resources)
        for index in range(resources):
            activities = _check(s, s.overloaded[index], activities)
        clock.work += activities + 4 * edges

    for index in range(activities):
        activity = s.activities[s.solving[index]]
        activity.changed = False
        if activity.level != activity.speed:
            activity.left, activity.since = work_left(s, s.solving[index]), clock.now
            activity.speed = activity.level
            _schedule_end(s, s.solving[index])


@inlined
def _join(s: Sharing, number: int, activities: int) -> int:
    s.activities[number].stamp = s.clock[0].stamp
    s.solving[activities] = number
    return activities + 1


@inlined
def _connect(s: Sharing, number: int, activities: int, resources: int, edges: int) -> tuple[int, int, int]:
    """List an activity's overloaded resources. Users that have changed, or are stopped there, join."""
    activity, stamp = s.activities[number], s.clock[0].stamp
    activity.first_edge = edges
    for index in range(activity.first_load, activity.last_load):
        resource = s.resources[s.loads[index].resource]
        if resource.demand <= FULL:
            continue
        s.edges[edges] = s.loads[index].resource
        edges += 1
        if resource.stamp != stamp:
            resource.stamp, s.overloaded[resources] = stamp, s.loads[index].resource
            resources += 1
            user = resource.first_user
            while user != NONE:
                other = s.activities[s.loads[user].activity]
                if other.stamp != stamp and (other.changed or other.bottleneck == s.loads[index].resource):
                    activities = _join(s, s.loads[user].activity, activities)
                user = s.loads[user].next
    activity.last_edge = edges
    s.clock[0].work += activity.last_load - activity.first_load
    return activities, resources, edges


@inlined
def _fill(s: Sharing, activities: int, resources: int) -> None:
    """Progressive filling: all rise together, and each stops at its limit or when a resource is full."""
    for index in range(activities):
        s.activities[s.solving[index]].rising = True
    for index in range(resources):
        _find_full_at(s, s.overloaded[index], 0.0)
    rising = activities
    while rising:
        s.clock[0].work += resources + rising
        resources, fullest, level = _find_fullest(s, resources)
        before = rising
        rising = _stop(s, rising, level, fullest)
        for stopped in range(rising, before if rising else 0):
            activity = s.activities[s.solving[stopped]]
            for edge in range(activity.first_edge, activity.last_edge):
                _find_full_at(s, s.edges[edge], level)


@inlined
def _find_fullest(s: Sharing, resources: int) -> tuple[int, int, float]:
    """Also moves the resources that can still fill to the front, and gives their number."""
    unfilled, fullest, level = 0, NONE, np.inf
    for index in range(resources):
        number = s.overloaded[index]
        if s.resources[number].full_at < np.inf:
            s.overloaded[index], s.overloaded[unfilled] = s.overloaded[unfilled], number
            unfilled += 1
        if s.resources[number].full_at < level:
            fullest, level = number, s.resources[number].full_at
    return unfilled, fullest, level


@inlined
def _stop(s: Sharing, rising: int, level: float, fullest: int) -> int:
    """Stop those with limits below the level, or else the fullest resource's users."""
    is_limited = False
    for index in range(rising):
        limited = s.activities[s.solving[index]]
        if limited.limit <= level:
            limited.level, limited.bottleneck, limited.rising, is_limited = limited.limit, NONE, False, True
    user = NONE if is_limited else s.resources[fullest].first_user
    while user != NONE:
        activity = s.activities[s.loads[user].activity]
        if activity.rising:
            activity.level, activity.bottleneck, activity.rising = level, fullest, False
        user = s.loads[user].next
    for place in range(rising - 1, -1, -1):
        if not s.activities[s.solving[place]].rising:
            rising -= 1
            s.solving[place], s.solving[rising] = s.solving[rising], s.solving[place]
    return rising


@inlined
def _find_full_at(s: Sharing, number: int, level: float) -> None:
    """The speed at which its rising users would fill the resource."""
    resource, taken, wanted = s.resources[number], 0.0, 0.0
    user = resource.first_user
    while user != NONE:
        load = s.loads[user]
        activity = s.activities[load.activity]
        if activity.stamp != s.clock[0].stamp:
            taken += load.share * activity.speed
        elif activity.rising:
            wanted += load.share
        else:
            taken += load.share * activity.level
        user = load.next
    resource.full_at = max(level, (1 - taken) / wanted) if wanted else np.inf


@inlined
def _check(s: Sharing, number: int, activities: int) -> int:
    """Join the resource's held users that the new speeds are unfair to, or that are unfair to them."""
    stamp, used, fastest, stopped_at, holds_some = s.clock[0].stamp, 0.0, 0.0, np.inf, False
    user = s.resources[number].first_user
    while user != NONE:
        load = s.loads[user]
        activity = s.activities[load.activity]
        if activity.stamp != stamp:
            used, holds_some = used + load.share * activity.speed, True
        else:
            used, fastest = used + load.share * activity.level, max(fastest, activity.level)
            if activity.bottleneck == number:
                stopped_at = min(stopped_at, activity.level)
        user = load.next
    user = s.resources[number].first_user if holds_some else NONE
    while user != NONE:
        activity = s.activities[s.loads[user].activity]
        if activity.stamp != stamp:
            could_rise = used < 1 - _ROUNDING or fastest > activity.speed * (1 + _ROUNDING)
            if activity.speed > stopped_at * (1 + _ROUNDING) or (
                activity.bottleneck == number and could_rise
            ):
                activity.level = activity.speed
                activities = _join(s, s.loads[user].activity, activities)
        user = s.loads[user].next
    return activities
