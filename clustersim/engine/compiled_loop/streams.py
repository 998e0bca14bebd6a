"""The GPUs' streams and their rendezvous, as in simpy_loop/streams.py, whose names these functions keep.

There are two shortcuts, which change no time. A GPU with no transfer in flight cannot be disturbed, so it
runs ahead of the clock, with no events, up to its next launch. Nor can an island of GPUs while it has no
transfer in flight with others, so it runs ahead on a clock of its own, and its state stays in the processor's
cache. Both stop at a change of faults.
"""

import numpy as np

from clustersim.engine.compiled_loop import state
from clustersim.engine.compiled_loop.sharing import (
    enter,
    leave,
    pop_event,
    rebalance,
    schedule,
    set_limit,
    work_left,
)
from clustersim.engine.compiled_loop.state import NONE, Machine, Rows, Sharing, called, inlined
from clustersim.engine.inputs import LAUNCH_QUEUE

_GOLDEN_RATIO = 0x9E3779B1  # a multiplier that scatters evenly spaced numbers
_KIND = (1 << state.OPERAND_SHIFT) - 1


@inlined
def advance(m: Machine, work: int) -> None:
    """Run until about this much more work is done, or the clock's status says why not."""
    s, clock, gpus = m.sharing, m.sharing.clock[0], len(m.gpus)
    enough = clock.work + work
    while clock.status == state.RUNNING and clock.work < enough:
        clock.work += 4
        time = s.events[clock.first_event].time if clock.events else state.LATEST + 1
        must_return = clock.island != NONE and m.islands[clock.island].crossings > 0
        if clock.ready and not must_return:
            clock.ready -= 1
            number = m.ready[clock.ready]
        elif time == clock.now and not must_return:
            number = pop_event(s.clock, s.events, s.places)
        elif clock.changed:
            rebalance(s)
            continue
        else:
            _move_on(m, time, must_return)
            continue

        was_running = s.activities[number].running
        if was_running:
            leave(s, number)
        if number < gpus:
            if was_running:
                _log_kernel(m, number, m.gpus[number].kernel, m.gpus[number].since, clock.now)
            _execute(m, number)
        elif was_running:
            _complete(m, number - gpus)
        else:
            _price(m, number - gpus)
            enter(s, number, m.prices[clock.interval, number - gpus].ticks)


@inlined
def _move_on(m: Machine, time: int, must_return: bool) -> None:
    """All that happens at the present time has happened, and the next event is at `time`."""
    s, clock = m.sharing, m.sharing.clock[0]
    if clock.island != NONE:
        if must_return or time > clock.horizon:
            _return_from_island(m)
        else:
            clock.now = time
    elif not clock.events:
        clock.status = state.FINISHED
    elif time > clock.horizon:
        _change(m)
    else:
        clock.now, island = time, s.activities[s.events[0].activity].island
        if island != NONE and not m.islands[island].crossings:
            _go_to_island(m, island)


@inlined
def _go_to_island(m: Machine, island: int) -> None:
    """Give the island's events a heap and a clock of their own."""
    s, clock, moved = m.sharing, m.sharing.clock[0], 0
    for inhabitant in range(m.islands[island].first, m.islands[island].last):
        number = m.inhabitants[inhabitant]
        if s.places[number] != NONE:
            event = s.events[len(s.activities) + moved]
            event.activity, event.time, moved = number, s.events[s.places[number]].time, moved + 1
            schedule(s.clock, s.events, s.places, number, -1)
            pop_event(s.clock, s.events, s.places)
    clock.island, clock.mainland_now, clock.mainland_events = island, clock.now, clock.events
    clock.first_event, clock.events = len(s.activities), 0
    _adopt_events(s, moved)


@inlined
def _return_from_island(m: Machine) -> None:
    s, clock = m.sharing, m.sharing.clock[0]
    for waiting in range(clock.ready):
        schedule(s.clock, s.events, s.places, m.ready[waiting], clock.now)
    moved, clock.ready, clock.first_event = clock.events, 0, 0
    clock.island, clock.now, clock.events = NONE, clock.mainland_now, clock.mainland_events
    _adopt_events(s, moved)


@inlined
def _adopt_events(s: Sharing, count: int) -> None:
    """Schedule the events that lie at the start of the second heap."""
    for index in range(len(s.activities), len(s.activities) + count):
        s.places[s.events[index].activity] = NONE
        schedule(s.clock, s.events, s.places, s.events[index].activity, s.events[index].time)
    s.clock[0].work += 8 * count


@inlined
def _execute(m: Machine, index: int) -> None:
    """The compute stream's work: run kernels, hand collectives to their streams, and wait for them."""
    s, clock, gpu = m.sharing, m.sharing.clock[0], m.gpus[index]
    now = clock.now  # its own, which may be ahead of the clock
    while True:
        clock.work += 1
        kind, operand = m.code[gpu.next] & _KIND, m.code[gpu.next] >> state.OPERAND_SHIFT
        if kind <= state.LAUNCH:
            if not gpu.issued:
                is_kernel = kind == state.KERNEL
                gpu.host += (
                    m.kernels[gpu.kernels + operand].host_before
                    if is_kernel
                    else m.launches[gpu.launches + operand].host_before
                )
                if gpu.pause < gpu.last_pause:
                    _heed_pause(m, index, now)
                if gpu.host > now:
                    _log_host(m, index, now, gpu.host)
                    now = gpu.host
            gpu.issued = True
            if clock.status != state.RUNNING or (now > clock.now and (gpu.in_flight or now > clock.horizon)):
                break
            if kind == state.LAUNCH:
                _enqueue(m, index, gpu.slots + operand, now)
            else:
                kernel = m.kernels[gpu.kernels + operand]
                work = kernel.ticks / gpu.speed
                is_undisturbed = not gpu.in_flight and work < clock.horizon - now
                if now > clock.now and not is_undisturbed:
                    break
                gpu.host += kernel.host_after
                if not is_undisturbed:
                    gpu.kernel, gpu.since, gpu.issued, gpu.next = operand, now, False, gpu.next + 1
                    activity = s.activities[index]
                    activity.limit, activity.last_load = (
                        _limit(gpu.free_sms, kernel.sms),
                        index + (kernel.memory > 0),
                    )
                    s.loads[index].share = kernel.memory
                    enter(s, index, work)
                    return
                end = now + int(np.rint(work))
                _log_kernel(m, index, operand, now, end)
                now = end
            gpu.issued = False
        elif kind <= state.DRAIN:  # a wait for several collectives is an AWAIT for each but the last
            if kind == state.DRAIN:
                gpu.pending, gpu.draining = gpu.in_flight, gpu.in_flight > 0
            else:
                slot = m.slots[gpu.slots + operand]
                gpu.pending += slot.awaited >= slot.done
                slot.awaited, slot.position = slot.awaited + 1, gpu.next
            if kind != state.AWAIT and gpu.pending:
                gpu.since, gpu.next = now, gpu.next + 1
                return
        elif kind == state.SYNC:
            gpu.host = max(gpu.host, now)
        elif kind == state.CALL:
            gpu.back, gpu.next = gpu.next, operand - 1
        elif kind == state.RETURN:
            gpu.next = gpu.back
        else:
            m.task_ends[gpu.task_end] = now
            gpu.task_end, gpu.task, clock.tasks_done = gpu.task_end + 1, gpu.task + 1, clock.tasks_done + 1
            if gpu.task == gpu.last_task:
                if clock.follows_path:
                    gpu.path = _extend(s.clock, m.nodes, gpu.path, index, state.ON_GPU, now)
                return
            gpu.next = m.tasks[gpu.task] - 1
        gpu.next += 1
    if now >= state.LATEST:
        clock.status = state.TOO_LATE
    schedule(s.clock, s.events, s.places, index, now)


@inlined
def _change(m: Machine) -> None:
    """From now on, GPUs and transfers have other speeds and routes. Work under way keeps its progress."""
    s, clock, gpus = m.sharing, m.sharing.clock[0], len(m.gpus)
    clock.now, clock.interval = clock.horizon, clock.interval + 1
    clock.horizon = m.horizons[clock.interval]
    for number in range(len(s.activities)):
        if number < gpus:
            m.gpus[number].speed = m.speeds[clock.interval, number]
            before, after = m.speeds[clock.interval, number], m.speeds[clock.interval - 1, number]
        else:
            before = m.prices[clock.interval - 1, number - gpus].ticks
            after = m.prices[clock.interval, number - gpus].ticks
        if s.activities[number].running:
            left = work_left(s, number) * (after / before)
            leave(s, number)
            if number >= gpus:
                _price(m, number - gpus)
            enter(s, number, left)


@inlined
def _price(m: Machine, transfer: int) -> None:
    activity, price = (
        m.sharing.activities[len(m.gpus) + transfer],
        m.prices[m.sharing.clock[0].interval, transfer],
    )
    activity.first_load, activity.last_load = price.first_load, price.last_load


@inlined
def _heed_pause(m: Machine, index: int, now: int) -> None:
    """A paused host stops its GPU only once what it had issued has run: a queue's worth at most."""
    gpu = m.gpus[index]
    start, end = m.pauses[gpu.pause, 0], m.pauses[gpu.pause, 1]
    gpu.run_in_pause += now >= start
    if gpu.host >= start or gpu.run_in_pause > LAUNCH_QUEUE:
        gpu.host, gpu.run_in_pause, gpu.pause = max(gpu.host, end), 0, gpu.pause + 1


@inlined
def _reserve(m: Machine, index: int, sms: float, kernels: int) -> None:
    """Add to the SMs that communication holds; the running kernel gets the rest."""
    gpu = m.gpus[index]
    gpu.holding += kernels
    gpu.held = gpu.held + sms if gpu.holding else 0.0
    gpu.free_sms = 1 - min(gpu.held, gpu.most_reserved)
    if m.sharing.activities[index].running:
        set_limit(m.sharing, index, _limit(gpu.free_sms, m.kernels[gpu.kernels + gpu.kernel].sms))


@inlined
def _limit(free_sms: float, sms: float) -> float:
    return free_sms / sms if sms > free_sms else 1.0


@inlined
def _enqueue(m: Machine, index: int, slot: int, now: int) -> None:
    clock, gpu, stream = m.sharing.clock[0], m.gpus[index], m.streams[m.slots[slot].stream]
    number = clock.free_handle
    if number != NONE:
        clock.free_handle = m.handles[number].next
    else:
        number, clock.handles = clock.handles, clock.handles + 1
        _check_room(m.sharing.clock, clock.handles, len(m.handles))
    handle = m.handles[number]
    handle.slot, handle.next = slot, NONE
    if clock.follows_path:
        handle.path = gpu.path = _extend(m.sharing.clock, m.nodes, gpu.path, index, state.ON_GPU, now)
        m.nodes[gpu.path].references += 1
    gpu.in_flight += 1
    if m.slots[slot].crosses:
        m.islands[m.sharing.activities[index].island].crossings += 1
    if stream.first == NONE:
        stream.first = number
        _arrive(m, index, number, now)
    else:
        m.handles[stream.last].next = number
    stream.last = number


@inlined
def _arrive(m: Machine, index: int, handle: int, now: int) -> None:
    """A stream takes up a collective. The last member to arrive starts the transfer for all."""
    s, transfer = m.sharing, m.slots[m.handles[handle].slot].rendezvous
    rendezvous, clock = m.rendezvous[transfer], s.clock[0]
    m.handles[handle].start = now
    _reserve(m, index, rendezvous.sms, 1)
    # Ties blame the first.
    if (
        not rendezvous.arrived
        or now > rendezvous.start
        or (now == rendezvous.start and index < rendezvous.late)
    ):
        rendezvous.start, rendezvous.late, rendezvous.late_handle = now, index, handle
    rendezvous.arrived += 1
    if rendezvous.arrived == rendezvous.size:
        if rendezvous.start > clock.now:
            schedule(s.clock, s.events, s.places, len(m.gpus) + transfer, rendezvous.start)
        else:
            m.ready[clock.ready] = len(m.gpus) + transfer
            clock.ready += 1


@inlined
def _complete(m: Machine, transfer: int) -> None:
    """Each member's stream goes on to its next collective, and its compute stream if it waited for this."""
    s, clock, rendezvous = m.sharing, m.sharing.clock[0], m.rendezvous[transfer]
    start, now, late, late_path = (
        rendezvous.start,
        clock.now,
        rendezvous.late,
        m.handles[rendezvous.late_handle].path,
    )
    rendezvous.arrived, rendezvous.ticks = 0, rendezvous.ticks + now - start
    if rendezvous.watched != NONE:
        m.transfers[rendezvous.watched, 0], m.transfers[rendezvous.watched, 1] = start, now
        rendezvous.watched += 1
    if clock.follows_path:
        m.nodes[late_path].references += 1

    for member in range(rendezvous.first_member, rendezvous.last_member):
        slot = m.slots[m.members[member]]
        index, gpu, stream = slot.gpu, m.gpus[slot.gpu], m.streams[slot.stream]
        number, handle = stream.first, m.handles[stream.first]
        if start > handle.start:
            _log_rendezvous(m, handle.slot, handle.start, start, late)
        _log(m, index, state.TRANSFER, handle.slot - gpu.slots, start, now, NONE)
        _reserve(m, index, -rendezvous.sms, -1)
        is_awaited, stream.first = gpu.draining or slot.done < slot.awaited, handle.next
        slot.done, gpu.in_flight = slot.done + 1, gpu.in_flight - 1
        if slot.crosses:
            m.islands[s.activities[index].island].crossings -= 1

        if clock.follows_path and (is_awaited or stream.first != NONE):
            if start > handle.start:
                handle.path = _switch(s.clock, m.nodes, handle.path, late_path)
            handle.path = _extend(s.clock, m.nodes, handle.path, index, handle.slot, now)
            if stream.first != NONE:
                following = m.handles[stream.first]
                following.path = _switch(s.clock, m.nodes, following.path, handle.path)
        if stream.first != NONE:
            _arrive(m, index, stream.first, now)
        if not is_awaited:
            _discard(m, number)
            continue
        handle.start, handle.end = start if slot.joins_stages else 0, now
        handle.position = slot.stream if gpu.draining else slot.position
        if handle.start:
            gpu.stage_holds = _hold(m, gpu.stage_holds, number)
        else:
            gpu.holds = _hold(m, gpu.holds, number)
        gpu.pending -= 1
        if not gpu.pending:
            _end_wait(m, index)
    if clock.follows_path:
        _release(s.clock, m.nodes, late_path)


@inlined
def _hold(m: Machine, first: int, number: int) -> int:
    """Add a transfer that the compute stream waited for to a list, latest first. Gives its new head."""
    handle, before = m.handles[number], NONE
    handle.next = first
    while handle.next != NONE:
        other = m.handles[handle.next]
        if (other.start, other.end, other.position) <= (handle.start, handle.end, handle.position):
            break
        before, handle.next = handle.next, other.next
        m.sharing.clock[0].work += 1
    if before == NONE:
        return number
    m.handles[before].next = number
    return first


@inlined
def _reversed_onto(m: Machine, first: int, rest: int) -> int:
    while first != NONE:
        following = m.handles[first].next
        m.handles[first].next = rest
        rest, first = first, following
    return rest


@inlined
def _end_wait(m: Machine, index: int) -> None:
    """The wait is attributed to the stage's own transfers as they ended, then to others' as they began."""
    clock, gpu = m.sharing.clock[0], m.gpus[index]
    cursor = gpu.since
    gpu.holds, gpu.stage_holds = _reversed_onto(m, gpu.holds, _reversed_onto(m, gpu.stage_holds, NONE)), NONE
    while gpu.holds != NONE:
        number, handle = gpu.holds, m.handles[gpu.holds]
        slot, gpu.holds = m.slots[handle.slot], handle.next
        if clock.follows_path and handle.end > cursor:
            gpu.path = _switch(m.sharing.clock, m.nodes, gpu.path, handle.path)
        if handle.start > cursor:
            slot.stage, slot.stage_spans = slot.stage + handle.start - cursor, slot.stage_spans + 1
            _log(m, index, state.STAGE, handle.slot - gpu.slots, cursor, handle.start, NONE)
            cursor = handle.start
        if handle.end > cursor:
            slot.exposed, slot.exposed_spans = slot.exposed + handle.end - cursor, slot.exposed_spans + 1
            _log(m, index, state.EXPOSED, handle.slot - gpu.slots, cursor, handle.end, NONE)
            cursor = handle.end
        _discard(m, number)
    gpu.draining, m.ready[clock.ready] = False, index
    clock.ready += 1


@inlined
def _discard(m: Machine, handle: int) -> None:
    clock = m.sharing.clock[0]
    if clock.follows_path:
        _release(m.sharing.clock, m.nodes, m.handles[handle].path)
    m.handles[handle].next, clock.free_handle = clock.free_handle, handle


# What is recorded. Totals are kept for every GPU, and spans only for those that are traced.


@inlined
def _log(m: Machine, index: int, kind: int, op: int, start: int, end: int, late: int) -> None:
    gpu = m.gpus[index]
    if gpu.span != NONE:
        span = m.spans[gpu.span]
        span.state, span.op, span.start, span.end, span.late = kind, op, start, end, late
        gpu.span += 1


@inlined
def _log_kernel(m: Machine, index: int, kernel: int, start: int, end: int) -> None:
    m.busy[m.gpus[index].busy + kernel] += end - start
    _log(m, index, state.COMPUTE, kernel, start, end, NONE)


@inlined
def _log_host(m: Machine, index: int, start: int, end: int) -> None:
    gpu, clock = m.gpus[index], m.sharing.clock
    gpu.host_ticks, gpu.host_spans = gpu.host_ticks + end - start, gpu.host_spans + 1
    _log(m, index, state.HOST, NONE, start, end, NONE)
    if clock[0].follows_path:
        gpu.path = _extend(clock, m.nodes, gpu.path, index, state.ON_GPU, start)
        gpu.path = _extend(clock, m.nodes, gpu.path, index, state.ON_HOST, end)


@inlined
def _log_rendezvous(m: Machine, number: int, start: int, end: int, late: int) -> None:
    clock, slot = m.sharing.clock[0], m.slots[number]
    bucket = slot.first_bucket + (late * _GOLDEN_RATIO >> 16) % slot.buckets
    entry = m.buckets[bucket]
    while entry != NONE and m.lates[entry].late != late:
        entry = m.lates[entry].next
    if entry == NONE:
        entry, clock.lates = clock.lates, clock.lates + 1
        m.lates[entry].slot, m.lates[entry].late, m.lates[entry].next = number, late, m.buckets[bucket]
        m.buckets[bucket] = entry
        _check_room(m.sharing.clock, clock.lates, len(m.lates))
    m.lates[entry].ticks += end - start
    m.lates[entry].spans += 1
    _log(m, slot.gpu, state.AT_RENDEZVOUS, number - m.gpus[slot.gpu].slots, start, end, late)


@inlined
def _check_room(clock: Rows, used: int, length: int) -> None:
    if used + clock[0].spare > length and clock[0].status == state.RUNNING:
        clock[0].status = state.NEEDS_ROOM


# The SimPy loop walks back along its logs to find the critical path. Here there are no logs, so each stream
# carries the path that decided its present time, and nodes that no path leads back to are used again.


@called
def _extend(clock: Rows, nodes: Rows, path: int, index: int, slot: int, end: int) -> int:
    last = nodes[path]
    if last.end == end:
        return path
    if last.references == 1 and last.gpu == index and last.slot == slot:
        last.end = end
        return path
    number = clock[0].free_node
    if number != NONE:
        clock[0].free_node = nodes[number].before
    else:
        number, clock[0].nodes = clock[0].nodes, clock[0].nodes + 1
        _check_room(clock, clock[0].nodes, len(nodes))
    node = nodes[number]
    node.before, node.references, node.gpu, node.slot, node.end = path, 1, index, slot, end
    return int(number)


@inlined
def _switch(clock: Rows, nodes: Rows, path: int, other: int) -> int:
    nodes[other].references += 1
    _release(clock, nodes, path)
    return other


@inlined
def _release(clock: Rows, nodes: Rows, path: int) -> None:
    nodes[path].references -= 1
    while not nodes[path].references:
        before = nodes[path].before
        nodes[path].before, clock[0].free_node, path = clock[0].free_node, path, before
        nodes[path].references -= 1
