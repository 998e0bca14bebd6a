"""The pages of what starts from a real job's traces: a replay, a diagnosis, and a prediction beside them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from clustersim.report import against, diagnosis, replay
from clustersim.report.html.page import Notes, Page, Section, Table, Tone, interactive, page_for, picture_of
from clustersim.studies.against import Against
from clustersim.studies.diagnosis.diagnose import Diagnosis
from clustersim.studies.replay import Replay


@page_for.register
def _replay_page(found: Replay) -> Page:
    overview = [
        Section("Step time", [Table(replay.time_rows(found), ["Step"]), Notes(found.changes, "Changes")])
    ]

    def in_full() -> Iterator[Section]:
        yield from overview
        yield Section(
            "Timeline", [interactive(replay.lay_out_replay(found))], "The replayed step of median length."
        )
        if found.tiers:
            yield Section("Link use", [Table(replay.link_rows(found), ["Tier"])])
        yield Section("Assumptions", [Notes(found.assumptions)])

    return Page(
        replay.title(found),
        replay.verdict(found),
        overview=overview,
        in_full=in_full(),
        warnings=found.warnings,
    )


@page_for.register
def _diagnosis_page(found: Diagnosis) -> Page:
    causes = Section("Causes", [Table(diagnosis.cause_rows(found), ["Cause", "Evidence"])], diagnosis.GAINS)
    suspects = Section("Suspects", [Table(diagnosis.rows(found), ["Part", "Rank", "Evidence"])])
    overview = [causes] * bool(found.causes) + [suspects] * bool(found.suspects)

    def in_full() -> Iterator[Section]:
        from clustersim.report.plot.heat_map import draw_heat_maps

        if found.by_rank:
            picture = picture_of(
                lambda: draw_heat_maps(found), "Each rank's time computing, transferring and waiting"
            )
            yield Section(
                "Ranks",
                [picture],
                "A rank that holds the others up waits least. Those named above have a red frame.",
            )
        yield from overview
        if found.assumptions:
            yield Section("Assumptions", [Notes(found.assumptions)])

    return Page(
        title=diagnosis.scope(found),
        verdict=diagnosis.verdict(found),
        tone="bad" if found.suspects or found.cause else "plain",
        figures=diagnosis.figures(found),
        overview=overview,
        in_full=in_full(),
        warnings=found.warnings,
    )


def _parts(found: Against) -> Section:
    return Section(against.TITLE, [Table(against.rows(found), ["Part"])], against.KEY)


@page_for.register
def _against_page(found: Against) -> Page:
    tone: Tone = "good" if found.verdict == "agrees" else "bad"
    reasons = [f"{found.explanation[0].upper()}{found.explanation[1:]}."]
    return Page(
        against.TITLE,
        against.verdict(found),
        tone,
        reasons,
        overview=[_parts(found)],
        warnings=found.warnings,
    )


@page_for.register
def _traced_run_page(run: against.TracedRun) -> Page:
    page, found = page_for(run.answer), page_for(run.against)
    return replace(
        page,
        verdict=found.verdict,
        tone=found.tone,
        reasons=[
            *found.reasons,
            f"As predicted: {page.verdict[0].lower()}{page.verdict[1:]}.",
            *page.reasons,
        ],
        overview=chain(found.overview, page.overview),
        in_full=chain(found.overview, page.in_full or page.overview),
        warnings=[*page.warnings, *found.warnings],
    )
