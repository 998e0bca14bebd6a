"""One seeded run, as SimPy processes: the job and its recovery, failures, slow nodes and repairs.

Nothing here depends on how long a step takes. A run only records how long it trained in each state, so each
state can be simulated afterwards, once for all runs.
"""

from collections import Counter, defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import simpy

from clustersim.spec.campaign import CampaignSettings
from clustersim.studies.campaign.checkpoints import Checkpoints, Span, State, WorkLog
from clustersim.studies.campaign.failures import Failure, FailureModel, Kind
from clustersim.studies.campaign.nodes import Loss, NodePool, Repairs
from clustersim.studies.campaign.timeline import Phase, Repair, RunLog

Process = Generator[simpy.Event, Any, None]


@dataclass(frozen=True)
class Setup:
    """What all runs share."""

    settings: CampaignSettings
    failure_model: FailureModel
    checkpoints: Checkpoints
    pool: NodePool
    horizon: float  # seconds to simulate: the whole campaign, unless the job can never finish


class RunPlan(NamedTuple):
    number: int
    every: float  # the checkpoint interval
    with_history: bool = False
    with_log: bool = False
    raised: dict[Kind, float] | None = None  # factors on the rates of failure


class RunRecord(NamedTuple):
    kept: dict[State, float]  # seconds of training
    lost: dict[str, float]  # all other seconds, by cause
    failures: Counter[str]
    evictions: int
    history: list[Span]
    drawn: Counter[Kind]  # faults, with those that fell on idle GPUs
    standing_by: int  # the most healthy GPUs that an elastic job left unused
    log: RunLog | None


def simulate_runs(setup: Setup, plans: list[RunPlan]) -> list[RunRecord]:
    return [_Simulation(setup, plan).run() for plan in plans]


class _Simulation:
    def __init__(self, setup: Setup, plan: RunPlan) -> None:
        self.setup, self.plan, self.settings, self.pool = setup, plan, setup.settings, setup.pool
        self.env = simpy.Environment()
        self.work = WorkLog(setup.checkpoints.cycle(plan.every))
        self.spent: dict[str, float] = defaultdict(float)
        self.failures: Counter[str] = Counter()
        self.activity, self.since = "training", 0.0
        self.gpus = self.pool.gpus  # 0 while the job waits
        self.repairs = Repairs(self.pool, self.settings.recovery.spares)
        self.slow = self.evictions = 0  # counts of hosts
        self.found_slow: list[Failure] = []
        self.standing_by, self.resumed = 0, 0.0
        self.log = RunLog() if plan.with_log else None
        self.lost_nodes: set[int] = set()  # since the job last trained
        self.must_reschedule = False
        self.nodes_changed = self.env.event()  # a node was repaired, or found slow

    def run(self) -> RunRecord:
        horizon, work = self.setup.horizon, self.work
        failures = self.setup.failure_model.failures(self.plan.number, horizon, self.plan.raised)
        slowdowns = self.setup.failure_model.slowdowns(self.plan.number, horizon, self.plan.raised)
        self.env.process(self._fail(self.env.process(self._job()), failures))
        self.env.process(self._slow_down(slowdowns))
        self.env.run(horizon)

        self._switch_to(self.activity)
        if self.activity == "training" and failures and failures[-1].at >= horizon:
            work.drop_unsaved(failures[-1].at)
        self.spent["checkpoints"] += work.stalled
        self.spent["lost_work"] += work.lost
        kept: dict[State, float] = defaultdict(float)
        for span in work.spans:
            kept[span.state] += span.end - span.start
        drawn = Counter(each.kind for each in failures + slowdowns if each.at < horizon)
        history = work.spans * self.plan.with_history
        return RunRecord(
            kept, self.spent, self.failures, self.evictions, history, drawn, self.standing_by, self.log
        )

    # The job

    def _job(self) -> Process:
        # A shortened run is scaled up afterwards, so it starts in recovery, where such a job mostly is.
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
        self._switch_to("training")
        self.resumed = self.env.now
        self.work.resume(self.resumed)
        self.lost_nodes.clear()
        while not self.found_slow and self.repairs.gpus_to_run_on() == self.gpus:
            if self.gpus < self.pool.gpus:
                self.standing_by = max(self.standing_by, self.repairs.available() - self.gpus)
            yield self._next_change()

    def _save_and_stop(self) -> Process:
        checkpoints = self.setup.checkpoints
        yield from self._spend("checkpoints", checkpoints.stall + checkpoints.background_write)
        self.work.store()
        self.must_reschedule = True

    def _recover(self) -> Process:
        restart, checkpoint = self.settings.restart, self.settings.checkpoint
        from_memory = checkpoint.mode == "memory" and self.pool.holds_every_shard(
            self.lost_nodes, checkpoint.peer_copy
        )
        self._switch_to("restart")
        self.work.roll_back(to_storage=not from_memory)
        if restart.total is None:
            yield from self._spend("detection", restart.detection)
            yield from self._spend("diagnosis", restart.diagnosis)
        yield from self._restart(from_memory)

    def _restart(self, from_memory: bool) -> Process:
        self._switch_to("waiting_for_repair")
        self._evict()
        while not (gpus := self.repairs.gpus_to_run_on()):
            self.gpus = 0
            yield self._next_change()
        if gpus != self.gpus:
            self.must_reschedule = True
            self._switch_to("restart")  # so that the wait ends at the old size
        self.gpus, restart = gpus, self.settings.restart
        if restart.total is not None:
            yield from self._spend("restart", restart.total)
            return
        if self.must_reschedule:
            yield from self._spend("reschedule", restart.reschedule)
            self.must_reschedule = False
        yield from self._spend("setup", restart.setup)
        reload = self.setup.checkpoints.reload(from_memory) if restart.reload is None else restart.reload
        yield from self._spend("reload", reload)

    def _evict(self) -> None:
        for slowdown in self.found_slow:
            self._send_for_repair(slowdown)
        self.evictions += len(self.found_slow)
        self.slow, self.found_slow = self.slow - len(self.found_slow), []

    def _spend(self, cause: str, seconds: float) -> Process:
        self._switch_to(cause)
        yield self.env.timeout(seconds)

    def _switch_to(self, activity: str) -> None:
        """Charge the time since the last call to the activity that ends now."""
        now = self.env.now
        if self.log and now > self.since:
            self.log.phases.append(Phase(self.activity, self.since, now, self._state(), self.resumed))
        if self.activity == "training":
            self.work.train_until(now, self._state())
        else:
            self.spent[self.activity] += now - self.since
        self.activity, self.since = activity, now

    def _state(self) -> State:
        return State(self.gpus, self.slow > 0)

    # The cluster

    def _fail(self, job: simpy.Process, failures: list[Failure]) -> Process:
        for failure in failures:
            yield self.env.timeout(max(failure.at - self.env.now, 0))
            if self.setup.failure_model.replayed or self._in_use(failure.where):
                self.failures[failure.component] += 1
                if self.log:
                    self.log.faults.append(failure)
                if failure.stops_job:
                    if failure.kind != "restart":
                        self.lost_nodes.update(self.pool.places(failure.kind, failure.where))
                        self._send_for_repair(failure)
                    job.interrupt()

    def _slow_down(self, slowdowns: list[Failure]) -> Process:
        for slowdown in slowdowns:
            yield self.env.timeout(max(slowdown.at - self.env.now, 0))
            if self._in_use(slowdown.where):
                self._switch_to(self.activity)
                self.slow += 1
                if self.log:
                    self.log.faults.append(slowdown)
                self.env.process(self._find_slow_node(slowdown))

    def _in_use(self, where: float) -> bool:
        """Idle GPUs do not break."""
        return where * self.pool.gpus < self.gpus

    def _find_slow_node(self, slowdown: Failure) -> Process:
        yield self.env.timeout(self.settings.slow_nodes.detection)
        self.found_slow.append(slowdown)
        self._signal_change()

    def _send_for_repair(self, failure: Failure) -> None:
        self.must_reschedule = True
        if self.log:
            nodes = len(self.pool.places(failure.kind, failure.where))
            hosts = nodes * self.pool.hosts_per_node if failure.kind in self.pool.nodes_in else 1
            self.log.repairs.append(Repair(self.env.now, failure, hosts))
        if self.settings.recovery.policy != "replace":
            self.env.process(self._repair(self.repairs.begin(failure.kind, failure.where), failure.repair))

    def _repair(self, loss: Loss, seconds: float) -> Process:
        yield self.env.timeout(seconds)
        self.repairs.finish(loss)
        self._signal_change()

    def _next_change(self) -> simpy.Event:
        self.nodes_changed = self.env.event()
        return self.nodes_changed

    def _signal_change(self) -> None:
        if not self.nodes_changed.triggered:
            self.nodes_changed.succeed()
