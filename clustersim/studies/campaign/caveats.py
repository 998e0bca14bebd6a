"""What a reader must know before believing a campaign's figures."""

from collections.abc import Iterable, Iterator

from clustersim.result.result import Result
from clustersim.studies.campaign.planning import best_every, is_hopeless, quickest_restart
from clustersim.studies.campaign.run import Setup
from clustersim.studies.campaign.states import Step


def caveats(
    setup: Setup, healthy: Result, steps: Iterable[Step], every: float, tokens: float
) -> Iterator[str]:
    settings = setup.settings
    if not healthy.fits:
        yield (
            f"the job does not fit in memory: it needs {healthy.required_gib:,.1f} GiB "
            f"of a GPU's {healthy.capacity_gib:,.1f}"
        )
    elif too_few := [step.gpus for step in steps if not step.fits]:
        yield f"the job does not fit in memory once it shrinks to {max(too_few):,} GPUs"
    if is_hopeless(setup):
        best, cadence = best_every(setup, healthy.step_time_s), setup.checkpoints.cadence(every)
        remedy = "" if is_hopeless(setup, best) else f"; try a checkpoint every {_seconds(best)}"
        yield (
            f"the job can never finish: it fails every {_seconds(setup.hazards.mtbf())}, "
            f"faster than it restarts ({_seconds(quickest_restart(setup))}) and completes a checkpoint "
            f"({_seconds(every + cadence.stall + cadence.usable_after)} more){remedy}"
        )
    elif not tokens:
        yield "no run kept any work: a failure always came before the first checkpoint"
    elif settings.tokens and settings.tokens > tokens:
        yield f"the token budget outlasts the {settings.days:g} days, so its time is extrapolated"
    if setup.horizon < settings.seconds:
        played = _seconds(setup.horizon)
        yield f"only {played} were played: counts are scaled up, but the spares needed are not"
    if every < healthy.step_time_s:
        yield f"checkpoint.every is less than a step's {healthy.step_time_s:.3g} s, which no real job can do"
    if late := sum(each.at >= settings.seconds for each in settings.failures.replay or ()):
        yield f"failures.replay: {late:,} left out, for coming after the {settings.days:g} days"


def _seconds(time: float) -> str:
    return f"{time:,.0f} s" if time >= 100 else f"{time:.3g} s"
