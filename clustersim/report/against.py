"""A prediction beside the traces of the real job, in words and for the terminal."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from clustersim.report.html import Answer
from clustersim.report.wording import duration, printable

if TYPE_CHECKING:  # every `run` imports this module, and few need the study
    from clustersim.studies.against import Against

TITLE = "Against the traces"
KEY = "Means over the traced ranks. Transfers run beside the rest, and leave out the wait for their members."
_VERDICTS = {
    "agrees": "The model agrees with the job",
    "sick": "The job looks sick",
    "model-wrong": "The model looks wrong",
    "unknown": "The job may be sick, or the model wrong",
}


@dataclass(frozen=True)
class TracedRun:
    answer: Answer
    against: "Against"

    def to_dict(self) -> dict[str, Any]:
        run, traced = self.answer.to_dict(), self.against.to_dict()
        return run | traced | {"warnings": [*run["warnings"], *traced["warnings"]]}


def verdict(found: "Against") -> str:
    return _VERDICTS[found.verdict] + f" ({found.cause})" * bool(found.cause)


def rows(found: "Against") -> list[dict[str, str]]:
    step = ("the step", found.measured_step_time_s, found.predicted_step_time_s)
    return [
        {
            "Part": name,
            "Measured": duration(measured),
            "Predicted": duration(predicted),
            "Gap, of the step": f"{(predicted - measured) / found.measured_step_time_s:+.1%}",
        }
        for name, measured, predicted in [
            step,
            *((each.name, each.measured_s, each.predicted_s) for each in found.parts),
        ]
    ]


def print_against(found: "Against") -> None:
    from rich.console import Group  # slow to import, and --json needs none of these
    from rich.text import Text

    from clustersim.report.terminal import notes, print_report, table_of

    blocks = [
        Group(Text(TITLE, "bold"), printable(f"{verdict(found)}: {found.explanation}.")),
        Group(table_of(rows(found), ["Part"]), Text(KEY, "dim")),
        notes("Warnings", found.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))
