"""The host's side of a rank that has run: when it issued each operation, and when it waited for its GPU.

The engine keeps only the GPU's times. The host's follow from them and from the program.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from clustersim.ops.collectives import Collective
from clustersim.ops.steps import Allocate, Op, Start, Sync, Wait, flatten
from clustersim.result.rank import RankResult

Issue = Callable[[Op], tuple[float, float]]  # host seconds before an operation can start, and after that


class Launched(NamedTuple):
    op: Op
    issued_s: float
    start_s: float  # a collective starts when its stream takes it up, and may then wait for its peers
    end_s: float


class Awaited(NamedTuple):
    """The compute stream is told to wait for the transfer that was this launch, counting from 0."""

    launch: int
    issued_s: float


class Synced(NamedTuple):
    device: bool
    start_s: float
    end_s: float


def host_calls(rank: RankResult, issue: Issue) -> Iterator[Launched | Awaited | Synced]:
    """In the order of the program."""
    spans: dict[str | None, deque[tuple[float, float]]] = defaultdict(deque)  # by stream
    began: dict[str, float] = {}
    for state, op, start, end in rank.intervals():
        if state == "compute":
            spans[None].append((start, end))
        elif isinstance(op, Collective) and state == "meeting":
            began[op.stream] = start
        elif isinstance(op, Collective) and state == "transfer":
            spans[op.stream].append((began.pop(op.stream, start), end))

    host, launches = 0.0, 0
    free_at: dict[str | None, float] = defaultdict(float)
    unawaited: dict[Collective, deque[tuple[int, float]]] = defaultdict(deque)
    for step in (step for task in rank.program.tasks for step in flatten(task.steps)):
        if isinstance(step, Wait):
            for launch, end in (unawaited[each].popleft() for each in step.collectives):
                free_at[None] = max(free_at[None], end)
                yield Awaited(launch, host)
        elif isinstance(step, Sync):
            free_at[None] = max(free_at.values(), default=0) if step.device else free_at[None]
            yield Synced(step.device, host, host := max(host, free_at[None]))
        elif not isinstance(step, Allocate):
            op, stream = (
                (step.collective, step.collective.stream) if isinstance(step, Start) else (step, None)
            )
            (before, after), (start, end) = issue(op), spans[stream].popleft()
            # What starts later than its streams allow was held up by the host, which may have been paused.
            is_held = start > max(free_at[None], free_at[stream]) + 1e-9
            host = start if is_held else min(host + before, start)
            yield Launched(op, host, start, end)
            free_at[None] = max(free_at[None], host)
            host, free_at[stream] = host + after, end
            if isinstance(op, Collective):
                unawaited[op].append((launches, end))
            launches += 1
