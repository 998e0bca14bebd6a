"""What a calibration found."""

from dataclasses import asdict, dataclass
from typing import Any

from clustersim.result.assumptions import describe_trust
from clustersim.result.result import SCHEMA_VERSION
from clustersim.spec.topology import Topology


@dataclass(frozen=True)
class Change:
    key: str
    before: float
    after: float


@dataclass(frozen=True)
class FitResult:
    """One kind of timing. An error is the mean of |predicted / measured - 1|."""

    name: str
    timings: int
    error_before: float
    error_fitted: float
    error_left_out: float | None  # on timings that the fit did not see; None if none could be spared
    worst_left_out: float | None
    changes: tuple[Change, ...]
    unseen: tuple[str, ...]  # parameters that no timing depends on, and which were left alone


@dataclass(frozen=True)
class CalibrationResult:
    """A calibrated topology. `to_dict` gives what `clustersim calibrate --json` prints."""

    topology: Topology
    fits: tuple[FitResult, ...]
    warnings: tuple[str, ...]

    @property
    def measured_shapes(self) -> int:
        measured = self.topology.device.measured
        return len(measured.seconds) if measured else 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema_version": SCHEMA_VERSION,
            "topology": self.topology.name,
            "fits": [asdict(fit) for fit in self.fits],
            "measured_shapes": self.measured_shapes,
            "trust": describe_trust(self.topology),
            "warnings": list(self.warnings),
        }
