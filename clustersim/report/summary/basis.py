"""What a result rests on: measurement or estimate, the factors assumed, and the faults asked for."""

from clustersim.report.wording import duration
from clustersim.result.assumptions import ESTIMATE, name_faults
from clustersim.result.result import Result

_PATH_SHARES_NAMED = 3
_PARTS = {"gemm": "GEMMs", "elementwise": "memory-bound kernels", "steps": "whole steps"}


def fault_lines(result: Result) -> list[str]:
    return list(name_faults(result.faults))


def fault_cost_lines(result: Result) -> list[str]:
    if not result.critical_path:
        return []
    healthy = duration(result.healthy_step_time_s, digits=4)
    shares = result.critical_path[:_PATH_SHARES_NAMED]
    path = ", ".join(
        f"{each.time_s / result.step_time_s:.0%} rank {each.rank}'s {each.activity}" for each in shares
    )
    return [
        f"the step takes {result.slowdown - 1:+.1%} against a healthy {healthy}",
        f"critical path: {path}",
    ]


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
