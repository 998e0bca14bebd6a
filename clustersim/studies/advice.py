"""`advise`: the few changes of settings that would help a job most, each one simulated."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from clustersim.engine.streams import DeadlockError
from clustersim.formats.loading import overridden_workload
from clustersim.formats.megatron.writer import changed_flags
from clustersim.formats.settings import value_at
from clustersim.result.result import Result
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import InputError, UnusedSettingError
from clustersim.spec.faults import Faults
from clustersim.spec.fields import as_typed
from clustersim.spec.idle import idle_settings
from clustersim.spec.job import Job
from clustersim.spec.topology import Topology
from clustersim.spec.unused import default_of
from clustersim.spec.workload import Workload
from clustersim.studies.changes import for_memory, for_speed
from clustersim.studies.workers import Progress, Workers

NOTABLE_GAIN = 0.002
_MOST_SIMULATED, _MOST_SUGGESTED = 8, 5


@dataclass(frozen=True)
class Suggestion:
    """One change, made alone. The flags are None if Megatron cannot run the job, before it or after."""

    change: str
    set_args: str  # to add to the command line, quoted for a shell
    megatron_set: str | None
    megatron_remove: str | None
    step_time_s: float
    speedup: float  # the step as it is, over this one
    required_gib: float


@dataclass(frozen=True)
class Advice:
    """`to_dict` gives what `clustersim run --advice --json` prints."""

    result: Result
    suggestions: tuple[Suggestion, ...]  # fastest first, and all of them fit
    simulated: int

    def to_dict(self) -> dict[str, Any]:
        suggestions = [asdict(each) for each in self.suggestions]
        return self.result.to_dict() | {"advice": suggestions, "advice_simulated": self.simulated}


class _Trial(NamedTuple):
    summary: str
    settings: dict[str, str]
    workload: Workload


class _Outcome(NamedTuple):
    step_time_s: float
    required_gib: float


def advise(result: Result, *, jobs: int | None = None, progress: Progress | None = None) -> Advice:
    """Simulate the few changes that suit where a step's time went, and keep those that gain and fit.

    For a job that does not fit, they are changes that save memory, and those that make it fit are kept.
    """
    trials = list(
        islice(_trials(result), _MOST_SIMULATED if result.fits else None)
    )  # any of them may be the cure
    evaluate = partial(_evaluate, result.topology, result.gpus, result.faults, result.seed)
    with Workers(jobs, calls=len(trials)) as workers:
        outcomes = workers.map(evaluate, [trial.workload for trial in trials], progress)
    fitting = [_suggest(result, trial, each) for trial, each in zip(trials, outcomes, strict=True) if each]
    helpful = [each for each in fitting if each.speedup >= 1 + NOTABLE_GAIN or not result.fits]
    helpful.sort(key=lambda each: each.step_time_s)
    return Advice(result, tuple(helpful[:_MOST_SUGGESTED]), len(trials))


def _trials(result: Result) -> Iterator[_Trial]:
    """The changes that are legal, and do something that no earlier one does."""
    workload, notable_s = result.workload, NOTABLE_GAIN * result.step_time_s
    worthwhile = (change for change in for_speed(result) if change.at_stake_s >= notable_s)
    tried, idle = [workload.model_dump()], set(idle_settings(workload))
    for summary, settings, _ in worthwhile if result.fits else for_memory(result):
        try:
            trial = _applied(workload, summary, settings)
            Job(trial.workload, result.gpus)
        except InputError:
            continue
        whole = trial.workload.model_dump()
        if whole not in tried and idle.issuperset(idle_settings(trial.workload)):
            tried.append(whole)
            yield trial


def _applied(workload: Workload, summary: str, settings: dict[str, object]) -> _Trial:
    """Other settings that the change leaves with nothing to act on go back to their defaults."""
    now = workload.model_dump()
    typed = {key: as_typed(value) for key, value in settings.items() if value != value_at(now, key)}
    try:
        return _Trial(summary, typed, overridden_workload(workload, typed))
    except UnusedSettingError as error:
        if error.key in settings:
            raise
        return _applied(workload, summary, settings | {error.key: default_of(workload, error.key)[0]})


def _evaluate(
    topology: Topology, gpus: int, faults: Faults, seed: int, workload: Workload
) -> _Outcome | None:
    """None unless it runs and fits."""
    try:
        result = simulate(workload, topology, gpus=gpus, faults=faults, seed=seed)
    except (InputError, DeadlockError):
        return None
    return _Outcome(result.step_time_s, result.required_gib) if result.fits else None


def _suggest(result: Result, trial: _Trial, outcome: _Outcome) -> Suggestion:
    to_set, to_remove = changed_flags(result.workload, trial.workload) or (None, None)
    return Suggestion(
        change=trial.summary,
        set_args=" ".join(f"--set {shlex.quote(f'{key}={value}')}" for key, value in trial.settings.items()),
        megatron_set=to_set,
        megatron_remove=to_remove,
        step_time_s=outcome.step_time_s,
        speedup=result.step_time_s / outcome.step_time_s,
        required_gib=outcome.required_gib,
    )
