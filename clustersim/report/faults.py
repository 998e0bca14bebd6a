"""The faults that a run was given, and what they cost, in the words that its outputs lead with."""

from clustersim.report.wording import NEGLIGIBLE, duration, printable
from clustersim.result.assumptions import fault_phrases, summarise_faults
from clustersim.result.result import Result
from clustersim.result.timeline import Timeline


def is_slowed(answer: Result | Timeline) -> bool:
    return answer.slowdown - 1 >= NEGLIGIBLE


def fault_verdict(answer: Result | Timeline) -> str:
    """As in "Rank 17's GPU at 80% speed costs 2.62 s a step: ...". Empty if there is no fault."""
    if not (phrases := fault_phrases(answer.faults)):
        return ""
    timeline, each = (answer.internals.timeline, " a step") if isinstance(answer, Result) else (answer, "")
    subject, verb = printable(summarise_faults(answer.faults)), "costs" if len(phrases) == 1 else "cost"
    healthy, lost_s = duration(timeline.healthy_end_s, digits=4), timeline.end_s - timeline.healthy_end_s
    cost = (
        f"{duration(lost_s)}{each}" if is_slowed(answer) else "nothing" if lost_s <= 0 else "next to nothing"
    )
    return (
        f"{subject[0].upper()}{subject[1:]} {verb} {cost}: "
        f"{answer.slowdown - 1:+z.1%} against a healthy {healthy}"
    )


def mending_lines(result: Result) -> list[str]:
    """What a healthy cluster would gain, to set beside changes of settings."""
    if not is_slowed(result):
        return []
    faults = "fault" if len(fault_phrases(result.faults)) == 1 else "faults"
    return [f"Mending the {faults} gives {result.slowdown - 1:+.1%} throughput."]
