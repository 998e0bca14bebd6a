"""A diagnosis in words, and for the terminal."""

from rich.text import Text

from clustersim.report.terminal import notes, print_report, table_of
from clustersim.report.wording import counted
from clustersim.studies.diagnosis.diagnose import Diagnosis


def verdict(diagnosis: Diagnosis) -> str:
    if diagnosis.suspects:
        return counted(len(diagnosis.suspects), "suspect")
    if diagnosis.gpus_compared and diagnosis.nics_compared:
        return "Nothing stands out as slow"
    if diagnosis.gpus_compared:
        return "No GPU stands out, and no NIC was checked"
    if diagnosis.nics_compared:
        return "No NIC stands out, and no GPU was checked"
    return "Nothing could be compared"


def scope(diagnosis: Diagnosis) -> str:
    return (
        f"{counted(diagnosis.traced_ranks, 'traced rank')} "
        f"({counted(diagnosis.gpus_compared, 'GPU')} and {counted(diagnosis.nics_compared, 'NIC')} compared)"
    )


def rows(diagnosis: Diagnosis) -> list[dict[str, str]]:
    return [
        {
            "Part": suspect.kind.upper(),
            "Rank": "one of " * (len(suspect.ranks) > 1) + ", ".join(map(str, suspect.ranks)),
            "Speed": f"{suspect.speed:.2f}",
            "Evidence": suspect.evidence,
        }
        for suspect in diagnosis.suspects
    ]


def print_diagnosis(diagnosis: Diagnosis) -> None:
    blocks = [
        Text.assemble((verdict(diagnosis), "bold"), f" among {scope(diagnosis)}"),
        table_of(rows(diagnosis), ["Part", "Rank", "Evidence"]) if diagnosis.suspects else None,
        notes("Warnings", diagnosis.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))
