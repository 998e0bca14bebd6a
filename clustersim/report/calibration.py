"""A calibration's errors and changes for the terminal, and its topology as a file."""

from pathlib import Path

from clustersim.formats.conversion import spelled, topology_yaml
from clustersim.report.files import check_file, whole_file
from clustersim.report.wording import counted, printable
from clustersim.spec.errors import require
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.calibrate import CalibrationResult

LEFT_OUT = "left out: each timing, predicted by a fit that did not see it"


def check_topology_path(path: str | Path) -> None:
    require(str(path).lower().endswith((".yaml", ".yml")), str(path), "must end in .yaml, as in mine.yaml")
    check_file(path)


def write_topology(topology: Topology, path: str | Path) -> None:
    """Save a topology as YAML that stands alone. The file appears whole or not at all."""
    check_topology_path(path)
    with whole_file(path) as file:
        file.write(topology_yaml(topology).encode())


def error_rows(result: CalibrationResult) -> list[dict[str, str]]:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.1%}"

    return [
        {
            "Mean error": fit.name,
            "timings": f"{fit.timings:,}",
            "before": percent(fit.error_before),
            "fitted": percent(fit.error_fitted),
            "left out": percent(fit.error_left_out),
            "worst left out": percent(fit.worst_left_out),
        }
        for fit in result.fits
    ]


def change_rows(result: CalibrationResult) -> list[dict[str, str]]:
    return [
        {
            "Parameter": each.key.removeprefix("device."),
            "before": spelled(each.key, each.before),
            "after": spelled(each.key, each.after),
            "from": fit.name,
        }
        for fit in result.fits
        for each in fit.changes
    ]


def print_calibration(result: CalibrationResult, saved_as: str | None) -> None:
    from clustersim.report.terminal import print_report, table_of

    errors = table_of(error_rows(result), ["Mean error"])
    errors.caption, errors.caption_justify = LEFT_OUT, "left"
    changes = table_of(change_rows(result), ["Parameter", "from"])

    notes = [f"warning: {printable(warning)}" for warning in result.warnings]
    if result.measured_shapes:
        notes.append(f"{counted(result.measured_shapes, 'kernel shape')} will take the measured time.")
    notes.append(
        f"Saved as {printable(saved_as)}" if saved_as else "Nothing was saved; add --output mine.yaml"
    )
    print_report(errors, *([changes] if changes.rows else []), "\n".join(notes))
