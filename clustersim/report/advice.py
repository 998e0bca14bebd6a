"""Advice in words, and for the terminal."""

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from clustersim.report.faults import mending_lines
from clustersim.report.terminal import print_report
from clustersim.report.trust import step_range, table_key
from clustersim.report.wording import counted, duration
from clustersim.studies.advice import NOTABLE_GAIN, Advice, Suggestion


def advice_title(advice: Advice) -> str:
    return "What would help" if advice.result.fits else "What would make it fit"


def advice_scope(advice: Advice) -> str:
    mending = [
        f"{line} The changes here leave the cluster as it is." for line in mending_lines(advice.result)
    ]
    return " ".join([*mending, _scope(advice)])


def _scope(advice: Advice) -> str:
    tried = f"{counted(advice.simulated, 'change')} simulated"
    if advice.suggestions and advice.result.fits:
        return f"The best of {tried}. Each was made alone, so gains do not add up."
    if advice.suggestions:
        return f"The fastest of {tried}. Throughput is against the step with enough memory."
    wanted = f"gains {NOTABLE_GAIN:.1%} and fits" if advice.result.fits else "makes it fit"
    return f"Of {tried}, none {wanted}. Try other layouts with clustersim search."


def advice_key(advice: Advice) -> list[str]:
    if not advice.suggestions:
        return []
    lines = [table_key(any(each.tight for each in advice.suggestions))]
    if any(each.within_error for each in advice.suggestions):
        lines.insert(0, "* We cannot tell it apart from the present step: the gap is within our error.")
    return lines


def suggestion_figures(suggestion: Suggestion) -> dict[str, str]:
    return {
        "Throughput": f"{suggestion.speedup - 1:+.1%}",
        "Step": "* " * suggestion.within_error + duration(suggestion.step_time_s, digits=4),
        "Range": step_range(suggestion),
        "Memory": f"{suggestion.required_gib:,.1f} GiB" + ", tight" * suggestion.tight,
    }


def megatron_words(advice: Advice, suggestion: Suggestion) -> str:
    if advice.result.workload.framework.name != "megatron":
        return "`convert` with these options writes the job"
    edits = {"set": suggestion.megatron_set, "remove": suggestion.megatron_remove}
    words = "; ".join(f"{verb} {flags}" for verb, flags in edits.items() if flags)
    return f"Megatron: {words}" if words else "Megatron cannot run this"


def print_advice(advice: Advice) -> None:
    heading = Group(Text(advice_title(advice), "bold"), advice_scope(advice))
    if not advice.suggestions:
        return print_report(heading)
    figures = (
        Column(name, justify="right", no_wrap=True) for name in ("Throughput", "Step, range", "Memory")
    )
    table = Table(*figures, Column("Change", overflow="fold"), box=None, pad_edge=False, header_style="none")
    for each in advice.suggestions:
        how = Text.assemble(
            (each.change, "bold"), f"\n{each.set_args}\n", (megatron_words(advice, each), "dim")
        )
        gain, step, spread, memory = suggestion_figures(each).values()
        # A change takes three lines, so its figures are stacked to leave it the width.
        table.add_row(gain, f"{step}\n{spread}", memory.replace(", ", "\n"), how)
    return print_report(Group(heading, table, *(Text(line, "dim") for line in advice_key(advice))))
