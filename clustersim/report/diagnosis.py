"""A diagnosis in words, and for the terminal."""

from rich.console import Group
from rich.text import Text

from clustersim.report.terminal import notes, print_report, table_of
from clustersim.report.wording import counted, duration, printable
from clustersim.studies.diagnosis.diagnose import Diagnosis

CAUSES = {
    "slow-gpu": "A slow GPU",
    "slow-nic": "A slow NIC",
    "late-host": "A late host",
    "uneven-stages": "Uneven stages",
    "uneven-sequences": "Uneven sequences",
    "uneven-routing": "Uneven routing",
}
GAINS = "Each gain is from a replay with that cause alone mended, so they need not add up."


def verdict(diagnosis: Diagnosis) -> str:
    for each in diagnosis.causes:
        if each.cause == diagnosis.cause:
            return f"{CAUSES[each.cause]}: {each.evidence}"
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
            "Part": "host" if suspect.kind == "host" else suspect.kind.upper(),
            "Rank": "one of " * (len(suspect.ranks) > 1) + ", ".join(map(str, suspect.ranks)),
            "Speed": f"{suspect.speed:.2f}",
            "Evidence": suspect.evidence,
        }
        for suspect in diagnosis.suspects
    ]


def figures(diagnosis: Diagnosis) -> dict[str, str]:
    measured, ideal = diagnosis.measured_step_time_s, diagnosis.ideal_step_time_s
    if not (measured and ideal):
        return {}
    return {
        "Measured step": duration(measured, 4),
        "Ideal step": duration(ideal, 4),
        "Slowdown": f"{diagnosis.slowdown:.2f}x",
    }


def cause_rows(diagnosis: Diagnosis) -> list[dict[str, str]]:
    return [
        {
            "Cause": CAUSES[each.cause],
            "Gain": duration(each.gain_s),
            "Of the step": f"{each.gain_s / (diagnosis.replayed_step_time_s or 1):.1%}",
            "Evidence": each.evidence,
        }
        for each in diagnosis.causes
    ]


def print_diagnosis(diagnosis: Diagnosis) -> None:
    causes = Group(
        table_of(cause_rows(diagnosis), ["Cause", "Evidence"]),
        *[Text(GAINS, "dim")] * (len(diagnosis.causes) > 1),
    )
    blocks = [
        Group(Text(printable(verdict(diagnosis)), "bold"), f"among {scope(diagnosis)}"),
        table_of([figures(diagnosis)]) if figures(diagnosis) else None,
        causes if diagnosis.causes else None,
        table_of(rows(diagnosis), ["Part", "Rank", "Evidence"]) if diagnosis.suspects else None,
        notes("Assumptions", diagnosis.assumptions, "dim"),
        notes("Warnings", diagnosis.warnings, "yellow"),
    ]
    print_report(*(block for block in blocks if block is not None))
