"""For orders that are written as patterns, such as "F, I, W, n times", and leave microbatches implied."""

from collections import deque

from clustersim.spec.actions import Action


class Lane:
    """One stage on one rank. It hands out each kind of pass for consecutive microbatches."""

    def __init__(self, stage: int, first_microbatch: int = 0) -> None:
        self._stage = stage
        self._first = first_microbatch
        self._owed: deque[int] = deque()
        self.forwards = 0
        self._backwards = 0

    def forward(self) -> Action:
        self.forwards += 1
        return Action(self._stage, "F", self._first + self.forwards - 1)

    def backward(self) -> Action:
        return Action(self._stage, "B", self._next_backward())

    def input_gradient(self) -> Action:
        self._owed.append(self._next_backward())
        return Action(self._stage, "I", self._owed[-1])

    def weight_gradient(self) -> Action:
        """The other half of the oldest split backward."""
        return Action(self._stage, "W", self._owed.popleft())

    def _next_backward(self) -> int:
        self._backwards += 1
        return self._first + self._backwards - 1
