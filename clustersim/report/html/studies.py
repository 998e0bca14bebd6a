"""The pages of studies whose answer is a table or two."""

from clustersim.report import calibration, collective, sensitivity
from clustersim.report.comparison import title
from clustersim.report.html.page import Page, Section, Table, page_for
from clustersim.report.wording import counted
from clustersim.studies.calibration.calibrate import CalibrationResult
from clustersim.studies.collective import CollectiveResult
from clustersim.studies.sensitivity import Sensitivity


@page_for.register
def _collective_page(result: CollectiveResult) -> Page:
    fastest = max(row.busbw_gb_per_s for row in result.rows)
    return Page(
        title=collective.title(result),
        verdict=f"Up to {fastest:,.1f} GB/s of bus bandwidth",
        overview=[Section("By size", [Table(collective.rows(result), ["algorithm"])])],
        warnings=result.warnings,
    )


@page_for.register
def _sensitivity_page(study: Sensitivity) -> Page:
    rows, baseline = sensitivity.rows(study), study.baseline
    aspect, *_, bottleneck = rows[0]
    return Page(
        title=title([baseline]),
        verdict=f"With {rows[0][aspect]} {aspect}, it is {study.gains[0].speedup:.3f} times as fast",
        tone="tight" if baseline.tight else "plain" if baseline.fits else "bad",
        reasons=[
            sensitivity.as_it_is(study),
            *[sensitivity.DOES_NOT_FIT] * (not baseline.fits),
            *sensitivity.trust_lines(study),
        ],
        overview=[Section("Gains", [Table(rows, [aspect, bottleneck])])],
        warnings=baseline.run["warnings"],
    )


@page_for.register
def _calibration_page(result: CalibrationResult) -> Page:
    changes, timings = calibration.change_rows(result), sum(fit.timings for fit in result.fits)
    return Page(
        title=result.topology.name,
        verdict=f"{counted(len(changes), 'parameter')} fitted to {counted(timings, 'timing')}",
        overview=[
            Section("Errors", [Table(calibration.error_rows(result), ["Mean error"])], calibration.LEFT_OUT),
            Section("Changes", [Table(changes, ["Parameter", "from"])]),
        ],
        warnings=result.warnings,
    )
