"""A diagnosis for the terminal."""

from rich.table import Column, Table
from rich.text import Text

from clustersim.report.terminal import notes, print_report
from clustersim.report.wording import counted, printable
from clustersim.studies.diagnosis.outcome import Diagnosis


def print_diagnosis(diagnosis: Diagnosis) -> None:
    suspects = diagnosis.suspects
    if suspects:
        verdict = counted(len(suspects), "suspect")
    elif diagnosis.gpus_compared or diagnosis.nics_compared:
        verdict = "Nothing stands out as slow"
    else:
        verdict = "Nothing could be compared"
    scope = (
        f" among {counted(diagnosis.traced_ranks, 'traced rank')} "
        f"({counted(diagnosis.gpus_compared, 'GPU')} and {counted(diagnosis.nics_compared, 'NIC')} compared)"
    )
    table = Table("Part", "Rank", Column("Speed", justify="right"), "Evidence", box=None, pad_edge=False)
    for suspect in suspects:
        ranks = "one of " * (len(suspect.ranks) > 1) + ", ".join(map(str, suspect.ranks))
        table.add_row(suspect.kind.upper(), ranks, f"{suspect.speed:.2f}", printable(suspect.evidence))
    blocks = [
        Text.assemble((verdict, "bold"), scope),
        table if suspects else None,
        notes("Warnings", diagnosis.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))
