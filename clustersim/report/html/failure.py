"""The page of a step in which a rank dies: the failure, and then the step's own sections."""

from collections.abc import Iterator
from dataclasses import replace

from clustersim.report import failure as words
from clustersim.report.html.page import Notes, Page, Section, Table, page_for, picture_of
from clustersim.result.failure import Failure


@page_for.register
def _failure_page(failure: Failure) -> Page:
    return _failed_run_page(words.FailedRun(failure.result, failure))


@page_for.register
def _failed_run_page(run: words.FailedRun) -> Page:
    page, failure = page_for(run.answer), run.failure
    phases = Table(words.phase_rows(failure), words.PHASE_WORDS)

    def in_full() -> Iterator[Section]:
        from clustersim.report.plot.failure import draw_failure_page

        picture = picture_of(
            lambda: draw_failure_page(failure), "The failed step, the restart, and the step again"
        )
        peers = [Table(words.peer_rows(failure), words.PEER_WORDS, caption="Where peers block")]
        tables = [phases, *peers[: len(failure.peers)]]
        yield Section(
            "Failure and recovery",
            [picture, *tables, Notes(failure.assumptions, "Assumed")],
            "The other sections are of the step without the failure.",
        )
        yield from page.in_full

    return replace(
        page,
        verdict=words.verdict(failure),
        tone="bad",
        reasons=[f"It is {words.milestones(failure)}.", f"{page.verdict}.", *page.reasons],
        overview=[Section("Failure and recovery", [phases])],
        in_full=in_full(),
    )
