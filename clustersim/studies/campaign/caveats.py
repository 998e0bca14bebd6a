"""What a reader must know before believing a campaign's figures."""

from collections.abc import Iterable, Iterator

from clustersim.result.result import Result
from clustersim.studies.campaign.planning import is_hopeless, quickest_restart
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
        yield (
            f"the job can never finish: it fails every {setup.hazards.mtbf():,.4g} s, "
            f"faster than it restarts ({quickest_restart(setup):,.0f} s) and reaches a checkpoint "
            f"({every + setup.checkpoints.stall:,.0f} s more)"
        )
    elif not tokens:
        yield "no run kept any work: a failure always came before the first checkpoint"
    elif settings.tokens and settings.tokens > tokens:
        yield f"the token budget outlasts the {settings.days:g} days, so its time is extrapolated"
    if setup.horizon < settings.seconds:
        yield f"only {setup.horizon:,.4g} s were played: counts are scaled up, but the spares needed are not"
    if every < healthy.step_time_s:
        yield f"checkpoint.every is less than a step's {healthy.step_time_s:.3g} s, which no real job can do"
    if late := sum(each.at >= settings.seconds for each in settings.failures.replay or ()):
        yield f"failures.replay: {late:,} left out, for coming after the {settings.days:g} days"
