"""A calibration's errors and changes for the terminal, and its topology as a file."""

from pathlib import Path

from clustersim.formats.topology_writer import spelled, topology_yaml
from clustersim.report.files import check_file, whole_file
from clustersim.report.wording import counted, printable
from clustersim.spec.errors import require
from clustersim.spec.topology import Topology
from clustersim.studies.calibration.outcome import CalibrationResult


def check_topology_path(path: str | Path) -> None:
    require(str(path).lower().endswith((".yaml", ".yml")), str(path), "must end in .yaml, as in mine.yaml")
    check_file(path)


def write_topology(topology: Topology, path: str | Path) -> None:
    """Save a topology as YAML that stands alone. The file appears whole or not at all."""
    check_topology_path(path)
    with whole_file(path) as file:
        file.write(topology_yaml(topology).encode())


def print_calibration(result: CalibrationResult, saved_as: str | None) -> None:
    from rich.table import Column, Table

    from clustersim.report.terminal import print_report

    def table(first: str, *others: str) -> Table:
        return Table(first, *(Column(title, justify="right") for title in others), box=None, pad_edge=False)

    errors = table("Mean error", "timings", "before", "fitted", "left out", "worst left out")
    changes = table("Parameter", "before", "after", "from")
    for fit in result.fits:
        shares = (fit.error_before, fit.error_fitted, fit.error_left_out, fit.worst_left_out)
        errors.add_row(
            fit.name, f"{fit.timings:,}", *("-" if each is None else f"{each:.1%}" for each in shares)
        )
        for key, before, after in ((each.key, each.before, each.after) for each in fit.changes):
            changes.add_row(key.removeprefix("device."), spelled(key, before), spelled(key, after), fit.name)
    errors.caption = "left out: each timing, predicted by a fit that did not see it"
    errors.caption_justify = "left"

    notes = [f"warning: {printable(warning)}" for warning in result.warnings]
    if result.measured_shapes:
        notes.append(f"{counted(result.measured_shapes, 'kernel shape')} will take the measured time.")
    notes.append(
        f"Saved as {printable(saved_as)}" if saved_as else "Nothing was saved; add --output mine.yaml"
    )
    print_report(errors, changes, "\n".join(notes))
