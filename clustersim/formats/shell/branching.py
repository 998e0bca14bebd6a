"""Branches and jumps. Where a condition is unknown both ways are followed, and what differs is unknown."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from clustersim.formats.shell.scope import Scope, Variables
from clustersim.formats.shell.unknowns import Truth, marks

Way = Callable[[], Truth]


class Jump(Exception):
    """`exit`, `return`, `break` or `continue`."""

    def __init__(self, kind: str, line: int, status: Truth = True) -> None:
        self.kind = kind
        self.line = line
        self.status = status


class Branching:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._possible_jumps: list[tuple[str, str, Variables]] = []  # kind, condition, and variables then

    def choose(self, test: Way, then: Way, otherwise: Way) -> Truth:
        guesses = self._scope.guesses
        truth = test()
        if isinstance(truth, str):
            return self._follow_both(truth, then, otherwise)
        taken, other = (then, otherwise) if truth else (otherwise, then)
        is_guess = self._scope.guesses > guesses
        try:
            return taken()
        except Jump as jump:
            if jump.kind != "exit" or not is_guess:
                raise
        return other()  # that was a check of the script's usage, which a real launch passes

    @contextmanager
    def landing(self, kind: str) -> Iterator[list[Truth]]:
        """Where jumps of one kind end. The list gets the status of each that was, or may have been, made."""
        earlier = len(self._possible_jumps)
        statuses: list[Truth] = []
        try:
            yield statuses
        except Jump as jump:
            if jump.kind != kind:
                raise
            statuses.append(jump.status)
        jumps, self._possible_jumps[earlier:] = self._possible_jumps[earlier:], []
        for jumped, condition, variables in jumps:
            if jumped == kind:
                self._scope.merge(variables, condition)
                statuses.append(condition)
            else:
                self._possible_jumps.append((jumped, condition, variables))

    def may_have_left_loop(self) -> bool:
        return any(kind == "break" for kind, _, _ in self._possible_jumps)

    def _follow_both(self, condition: str, *ways: Way) -> Truth:
        before = self._scope.variables
        ends, statuses, jumps = [], [], []
        for way in ways:
            self._scope.variables = dict(before)
            try:
                statuses.append(way())
                ends.append(self._scope.variables)
            except Jump as jump:
                jumps.append(jump)
                if jump.kind != "exit":  # after which no variable matters
                    self._possible_jumps.append((jump.kind, condition, self._scope.variables))
        if not ends:
            raise next((jump for jump in jumps if jump.kind != "exit"), jumps[0])
        self._scope.variables = ends[0]
        if ends[1:]:
            self._scope.merge(ends[1], condition)
        return statuses[0] if len(set(statuses)) == 1 else marks(condition, *map(str, statuses))
