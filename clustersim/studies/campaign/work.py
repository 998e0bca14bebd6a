"""The training that still stands, and how much of it a failure would take away."""

from typing import NamedTuple

from clustersim.studies.campaign.checkpoints import Cadence


class State(NamedTuple):
    """All that a step's time depends on."""

    gpus: int
    slow_node: bool = False


class Piece(NamedTuple):
    """Training in one state. `start` and `end` are seconds of training since the job `resumed`."""

    state: State
    resumed: float
    start: float
    end: float


class Work:
    """Counted in seconds of training, whatever their pace."""

    def __init__(self, cadence: Cadence) -> None:
        self.pieces: list[Piece] = []
        self.stalled = self.lost = 0.0
        self._cadence = cadence
        self._done = self._usable = self._stored = 0.0
        self.resume(0.0)

    def resume(self, now: float) -> None:
        self._resumed, self._resumed_from = now, self._done
        self._unstored = round((self._done - self._stored) / self._cadence.every)
        self._elapsed = self._trained = 0.0

    def train_until(self, now: float, state: State) -> None:
        cadence, elapsed = self._cadence, now - self._resumed
        trained = cadence.trained(elapsed)
        self.pieces.append(Piece(state, self._resumed, self._trained, trained))
        if cadence.stall:
            self.stalled += (elapsed - self._elapsed) - (trained - self._trained)
        self._elapsed, self._trained = elapsed, trained
        self._done, self._usable = self._resumed_from + trained, self._usable_at(now)
        if number := cadence.last_stored(elapsed, self._unstored):
            self._stored = self._resumed_from + number * cadence.every

    def store(self) -> None:
        self._stored = self._usable = self._done

    def roll_back(self, *, to_storage: bool) -> None:
        if to_storage:
            self._usable = self._stored
        self._undo(self._done - self._usable)

    def forfeit_if_doomed(self, next_failure: float) -> None:
        """The last stretch counts only if it will be saved. Else short campaigns would look too good."""
        self._undo(max(self._done - self._usable_at(next_failure), 0))

    def _usable_at(self, time: float) -> float:
        return self._resumed_from + self._cadence.usable(time - self._resumed) * self._cadence.every

    def _undo(self, seconds: float) -> None:
        self._done -= seconds
        self.lost += seconds
        while seconds > 0 and self.pieces:
            last = self.pieces.pop()
            if seconds < last.end - last.start:
                self.pieces.append(last._replace(end=last.end - seconds))
            seconds -= last.end - last.start
