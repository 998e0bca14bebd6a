"""A failure in words and tables, for the terminal, the picture and the page."""

from dataclasses import dataclass
from typing import Any

from clustersim.report.html import Answer
from clustersim.report.wording import counted, duration
from clustersim.result.failure import Failure, Phase

PHASE_WORDS = ("Phase", "What happens")
PEER_WORDS = ("Peer", "Waits in")
_MEANINGS = {
    "time-out": "peers run on until each blocks",
    "diagnosis": "the nodes are checked",
    "reschedule": "the job is placed again",
    "setup": "communicators are made",
    "read": "the checkpoint comes to the hosts",
    "load": "it is copied to the GPUs and gathered",
    "reload": "the checkpoint is loaded",
}


@dataclass(frozen=True)
class FailedRun:
    """Any answer about a step, and a failure within that step."""

    answer: Answer
    failure: Failure

    def to_dict(self) -> dict[str, Any]:
        return self.answer.to_dict() | {"failure": self.failure.figures()}


def verdict(failure: Failure) -> str:
    when = duration(failure.died_at_s) if failure.died_at_s else "0 s"
    return (
        f"Rank {failure.rank} dies {when} into the step, "
        f"which costs {duration(failure.caught_up_s, digits=4)}"
    )


def milestones(failure: Failure) -> str:
    return (
        f"detected after {duration(failure.detected_s, digits=4)}, "
        f"resumed after {duration(failure.resumed_s, digits=4)}, "
        f"caught up after {duration(failure.caught_up_s, digits=4)}"
    )


def meaning(failure: Failure, phase: Phase) -> str:
    if phase.name != "redo":
        return _MEANINGS[phase.name]
    return (
        f"{counted(failure.lost_steps, 'step')} and " * bool(failure.lost_steps) + "this one, up to the death"
    )


def phase_rows(failure: Failure) -> list[dict[str, str]]:
    return [
        {
            "Phase": each.name,
            "Takes": duration(each.end_s - each.start_s),
            "Ends after": duration(each.end_s, digits=4),
            "What happens": meaning(failure, each),
        }
        for each in failure.phases
    ]


def peer_rows(failure: Failure) -> list[dict[str, str]]:
    return [
        {
            "Peer": each.relation,
            "Stage": str(each.stage),
            "Rank": str(each.rank),
            "Blocks after": "-"
            if each.blocked_s is None
            else duration(each.blocked_s)
            if each.blocked_s
            else "at once",
            "Waits in": each.waits_in or "still running at the time-out",
        }
        for each in failure.peers
    ]


def print_failure(failure: Failure) -> None:
    from rich.console import Group, RenderableType
    from rich.text import Text

    from clustersim.report.terminal import notes, print_report, table_of

    blocks: list[RenderableType | None] = [
        Group(Text(verdict(failure), "bold"), Text(milestones(failure), "bold cyan")),
        table_of(phase_rows(failure), PHASE_WORDS),
        table_of(peer_rows(failure), PEER_WORDS) if failure.peers else None,
        notes(
            "Assumed of the failure; change a key with --set campaign.KEY=VALUE", failure.assumptions, "dim"
        ),
    ]
    print_report(*(block for block in blocks if block is not None))
