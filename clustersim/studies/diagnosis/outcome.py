"""What a diagnosis says."""

from dataclasses import dataclass
from typing import Any, Literal

from clustersim.result.result import SCHEMA_VERSION


@dataclass(frozen=True)
class Suspect:
    """A part that runs at `speed`, a fraction of its peers'. The traces cannot tell its `ranks` apart."""

    ranks: tuple[int, ...]
    kind: Literal["gpu", "nic"]
    speed: float
    evidence: str


@dataclass(frozen=True)
class Diagnosis:
    """`to_dict` gives what `clustersim diagnose --json` prints."""

    suspects: tuple[Suspect, ...]  # most likely first
    traced_ranks: int
    gpus_compared: int
    nics_compared: int
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        suspects = [vars(each) | {"ranks": list(each.ranks)} for each in self.suspects]
        lists = {"suspects": suspects, "warnings": list(self.warnings)}
        return {"schema_version": SCHEMA_VERSION, **vars(self), **lists}
