"""One seeded run, as SimPy processes: the job, its failures, its slow nodes and their repairs.

Nothing here depends on how long a step takes. A run only records how long it trained in each state, so each
state can be simulated afterwards, once for all runs.
"""

from collections import Counter, defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import simpy

from clustersim.spec.campaign import CampaignSettings
from clustersim.studies.campaign.checkpoints import Checkpoints
from clustersim.studies.campaign.failures import Failure, Hazards
from clustersim.studies.campaign.fleet import Fleet
from clustersim.studies.campaign.work import Piece, State, Work

Process = Generator[simpy.Event, Any, None]


@dataclass(frozen=True)
class Setup:
    """What all runs share."""

    settings: CampaignSettings
    hazards: Hazards
    checkpoints: Checkpoints
    fleet: Fleet
    horizon: float


class Trial(NamedTuple):
    number: int
    every: float
    with_history: bool = False


class Record(NamedTuple):
    kept: dict[State, float]  # seconds of training
    lost: dict[str, float]  # all other seconds, by cause
    failures: Counter[str]
    evictions: int
    history: list[Piece]


def play(setup: Setup, trials: list[Trial]) -> list[Record]:
    return [_Run(setup, trial).play() for trial in trials]


class _Run:
    def __init__(self, setup: Setup, trial: Trial) -> None:
        self.setup, self.trial, self.settings, self.fleet = setup, trial, setup.settings, setup.fleet
        self.env = simpy.Environment()
        self.work = Work(setup.checkpoints.cadence(trial.every))
        self.spent: dict[str, float] = defaultdict(float)
        self.failures: Counter[str] = Counter()
        self.doing, self.since = "training", 0.0
        self.gpus = self.fleet.gpus  # 0 while the job waits
        self.away = self.slow = self.found_slow = self.evictions = 0  # counts of nodes
        self.lost_nodes: set[int] = set()  # since the job last trained
        self.must_move = False
        self.news = self.env.event()

    def play(self) -> Record:
        horizon, work = self.setup.horizon, self.work
        failures = self.setup.hazards.failures(self.trial.number, horizon)
        self.env.process(self._fail(self.env.process(self._job()), failures))
        self.env.process(self._slow_down())
        self.env.run(horizon)

        self._turn_to(self.doing)
        if self.doing == "training" and failures and failures[-1].at >= horizon:
            work.forfeit_if_doomed(failures[-1].at)
        self.spent["checkpoints"] += work.stalled
        self.spent["lost_work"] += work.lost
        kept: dict[State, float] = defaultdict(float)
        for piece in work.pieces:
            kept[piece.state] += piece.end - piece.start
        return Record(kept, self.spent, self.failures, self.evictions, work.pieces * self.trial.with_history)

    # The job

    def _job(self) -> Process:
        # A short stretch that stands for a long campaign must not get the head start of a fresh job.
        failed = self.setup.horizon < self.settings.seconds
        while True:
            try:
                if failed:
                    yield from self._recover()
                while True:
                    yield from self._train()
                    yield from self._save_and_stop()
                    yield from self._restart(from_memory=False)
            except simpy.Interrupt:  # also during a recovery, which then starts over
                failed = True

    def _train(self) -> Process:
        """Until there is a slow node to evict, or there are nodes enough to grow."""
        self._turn_to("training")
        self.work.resume(self.env.now)
        self.lost_nodes.clear()
        while not self.found_slow and self.fleet.gpus_to_run_on(self.away) == self.gpus:
            yield self._next_news()

    def _save_and_stop(self) -> Process:
        checkpoints = self.setup.checkpoints
        yield from self._spend("checkpoints", checkpoints.stall + checkpoints.background_write)
        self.work.store()
        self.must_move = True

    def _recover(self) -> Process:
        restart, checkpoint = self.settings.restart, self.settings.checkpoint
        from_memory = checkpoint.mode == "memory" and self.fleet.holds_every_shard(
            self.lost_nodes, checkpoint.peer_copy
        )
        self._turn_to("restart")
        self.work.roll_back(to_storage=not from_memory)
        if restart.total is None:
            yield from self._spend("detection", restart.detection)
            yield from self._spend("diagnosis", restart.diagnosis)
        yield from self._restart(from_memory)

    def _restart(self, from_memory: bool) -> Process:
        self._turn_to("waiting_for_repair")
        self._evict()
        while not (gpus := self.fleet.gpus_to_run_on(self.away)):
            self.gpus = 0
            yield self._next_news()
        self.must_move |= gpus != self.gpus
        self.gpus, restart = gpus, self.settings.restart
        if restart.total is not None:
            yield from self._spend("restart", restart.total)
            return
        if self.must_move:
            yield from self._spend("reschedule", restart.reschedule)
            self.must_move = False
        yield from self._spend("setup", restart.setup)
        reload = self.setup.checkpoints.reload(from_memory) if restart.reload is None else restart.reload
        yield from self._spend("reload", reload)

    def _evict(self) -> None:
        for _ in range(self.found_slow):
            self._send_for_repair()
        self.evictions += self.found_slow
        self.slow, self.found_slow = self.slow - self.found_slow, 0

    def _spend(self, cause: str, seconds: float) -> Process:
        self._turn_to(cause)
        yield self.env.timeout(seconds)

    def _turn_to(self, activity: str) -> None:
        """Book the time since the last call."""
        now = self.env.now
        if self.doing == "training":
            self.work.train_until(now, State(self.gpus, self.slow > 0))
        else:
            self.spent[self.doing] += now - self.since
        self.doing, self.since = activity, now

    # The cluster

    def _fail(self, job: simpy.Process, failures: list[Failure]) -> Process:
        for failure in failures:
            yield self.env.timeout(max(failure.at - self.env.now, 0))
            if self.setup.hazards.replayed or self._in_use(failure.where):
                self.failures[failure.component] += 1
                if failure.loses_node:
                    self.lost_nodes.add(int(failure.where * self.fleet.nodes))
                    self._send_for_repair()
                job.interrupt()

    def _slow_down(self) -> Process:
        for at, where in self.setup.hazards.slowdowns(self.trial.number, self.setup.horizon):
            yield self.env.timeout(max(at - self.env.now, 0))
            if self._in_use(where):
                self._turn_to(self.doing)
                self.slow += 1
                self.env.process(self._find_slow_node())

    def _in_use(self, where: float) -> bool:
        """Idle GPUs do not break."""
        return where * self.fleet.gpus < self.gpus

    def _find_slow_node(self) -> Process:
        yield self.env.timeout(self.settings.slow_nodes.detection)
        self.found_slow += 1
        self._announce()

    def _send_for_repair(self) -> None:
        self.must_move = True
        if self.settings.recovery.policy != "replace":
            self.away += 1
            self.env.process(self._repair())

    def _repair(self) -> Process:
        yield self.env.timeout(self.settings.recovery.repair)
        self.away -= 1
        self._announce()

    def _next_news(self) -> simpy.Event:
        self.news = self.env.event()
        return self.news

    def _announce(self) -> None:
        if not self.news.triggered:
            self.news.succeed()
