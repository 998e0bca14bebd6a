"""What a result rests on: measurement or estimate, the factors assumed, and the faults asked for."""

from clustersim.result.assumptions import ESTIMATE, name_assumptions
from clustersim.result.result import Result
from clustersim.spec.faults import Faults

_PARTS = {"gemm": "GEMMs", "elementwise": "memory-bound kernels", "steps": "whole steps"}


def fault_lines(result: Result) -> list[str]:
    """The assumptions that a healthy cluster would not have."""
    healthy = name_assumptions(result.topology, Faults())
    return [line for line in result.assumptions if line not in healthy]


def factor_lines(result: Result) -> list[str]:
    faults = fault_lines(result)
    return [line for line in result.assumptions if line not in faults]


def trust_by_part(result: Result) -> dict[str, str]:
    return {_PARTS.get(part, part): basis for part, basis in result.trust.items()}


def basis_lines(result: Result, in_full: bool) -> list[str]:
    trust = trust_by_part(result)
    if in_full:
        return [*(f"{part}: {basis}" for part, basis in trust.items()), *factor_lines(result)]
    estimated = [part for part, basis in trust.items() if basis.startswith(ESTIMATE)]
    calibrated = [part for part in trust if part not in estimated]
    kinds = {"calibrated on measurements": calibrated, "not calibrated": estimated}
    return [
        *(f"{kind}: {', '.join(parts)}" for kind, parts in kinds.items() if parts),
        "--assumptions lists the data, and every factor applied to nominal figures",
    ]
