"""The page of one simulated step: the verdict, and then its sections in order."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from clustersim.report.advice import (
    advice_key,
    advice_scope,
    advice_title,
    megatron_words,
    suggestion_figures,
)
from clustersim.report.faults import fault_verdict, is_slowed, mending_lines
from clustersim.report.html import run_sections as sections
from clustersim.report.html.page import Cells, Detailed, Notes, Page, Section, Table, page_for
from clustersim.report.measured import (
    MEASURED_HEADINGS,
    MEASURED_TITLE,
    MeasuredRun,
    measured_key,
    measured_rows,
)
from clustersim.report.summary import (
    dropped_token_lines,
    headline_figures,
    job_lines,
    packing_lines,
    straggler_lines,
)
from clustersim.report.trust import caveats, fit_word, step_range, tightness
from clustersim.report.wording import duration, job_title, shortfall
from clustersim.result.bottleneck import find_bottleneck
from clustersim.result.result import Result
from clustersim.studies.advice import Advice


@page_for.register
def _run_page(result: Result) -> Page:
    verdict, *reasons = _verdicts(result)
    reasons += _bottleneck_lines(result)
    reasons += [f"With packed sequences, {line}." for line in packing_lines(result)[:1]]
    reasons += caveats(result.uncovered, result.assumptions)
    remarks = {
        "Step time": f"{step_range(result, ' to ')} in four real runs of five",
        "Memory needed": fit_word(result.fits, result.tight),
    }
    figures = headline_figures(result)
    return Page(
        title=job_title(result),
        verdict=verdict,
        tone=sections.fault_tone(result, "tight" if result.tight else "good") if result.fits else "bad",
        reasons=reasons,
        about=job_lines(result),
        figures={name: Detailed(text, remark=remarks.get(name, "")) for name, text in figures.items()},
        overview=[sections.time_spent(result)],
        in_full=_sections(result),
        warnings=result.warnings,
    )


def _verdicts(result: Result) -> list[str]:
    """The headline first. That is any fault, unless the job cannot run at all."""
    pace = f"takes {duration(result.step_time_s, digits=4)} a step at {result.mfu:.1%} MFU"
    fault = fault_verdict(result)
    if not result.fits:
        assumed = "The times below assume enough memory."
        return [f"Does not fit: {shortfall(result)}", assumed, *[f"{fault}."] * bool(fault)]
    if result.tight:
        fit = f"Tight: {tightness(result)}. It {pace}"
    else:
        spare = min(stage.capacity_gib - stage.required_gib for stage in result.stages)
        fit = f"Fits with {spare:,.1f} GiB to spare, and {pace}"
    if not fault:
        return [fit]
    stragglers = straggler_lines(result.internals.timeline)[:1] if is_slowed(result) else []
    return [fault, *(f"{line[0].upper()}{line[1:]}." for line in stragglers), f"{fit}."]


def _bottleneck_lines(result: Result) -> list[str]:
    found = find_bottleneck(result)
    if found.kind == "fault":  # which has been named already
        return []
    heading = "Apart from faults, the bottleneck is" if is_slowed(result) else "Bottleneck:"
    share = f"{found.seconds / result.step_time_s:.0%} of the step"
    if (found.kind, found.cause) == ("idle", "host") and len(result.stages) > 1:
        share += ", with the waits that it causes on other stages"
    return [f"{heading} {found.text} ({share})."]


@page_for.register
def _advised_page(advice: Advice) -> Page:
    page, section = _run_page(advice.result), _advice(advice)
    aim = "Best change of settings" if advice.result.fits else "To make it fit"
    best = [
        f"{aim}: {each.change[0].lower()}{each.change[1:]}, for {gain} throughput{doubt}."
        for each in advice.suggestions[:1]
        for gain in [suggestion_figures(each)["Throughput"]]
        for doubt in [", which is within our error" * (each.within_error and advice.result.fits)]
    ]
    reasons = [*page.reasons, *mending_lines(advice.result), *best]
    in_full = _sections(advice.result, section)
    return replace(page, reasons=reasons, overview=[section], in_full=in_full)


@page_for.register
def _measured_page(run: MeasuredRun) -> Page:
    page, result = page_for(run.answer), run.answer.result if isinstance(run.answer, Advice) else run.answer
    headings = [heading.capitalize() or "Figure" for heading in MEASURED_HEADINGS]
    rows: list[Cells] = [dict(zip(headings, row, strict=True)) for row in measured_rows(result, run.measured)]
    section = Section(MEASURED_TITLE, [Table(rows, headings[:1]), Notes(measured_key(result, run.measured))])
    return replace(page, in_full=chain([section], page.in_full))


def _sections(result: Result, *advice: Section) -> Iterator[Section]:
    yield sections.timeline(result)
    if result.critical_path:
        yield sections.faults(result.internals.timeline, result.critical_path)
    yield sections.time_spent(result)
    yield from advice
    if result.stragglers and not result.critical_path:
        yield sections.faults(result.internals.timeline, result.critical_path)
    if result.packing:
        yield Section("Packed sequences", [Notes(packing_lines(result))])
    yield sections.memory(result)
    if result.tiers:
        yield sections.network(result.internals.timeline)
    yield sections.operators(result)
    yield sections.trust(result, *dropped_token_lines(result))


def _advice(advice: Advice) -> Section:
    rows: list[Cells] = [
        {
            "Change": Detailed(each.change, each.set_args, megatron_words(advice, each)),
            **suggestion_figures(each),
        }
        for each in advice.suggestions
    ]
    blocks = Table(rows, words=["Change"]), Notes(advice_key(advice))
    return Section(advice_title(advice), blocks, advice_scope(advice))
