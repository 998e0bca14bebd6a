"""The parts that a job occupies, and what a token costs on them in money and energy."""

from dataclasses import dataclass

from clustersim.hardware.inventory import count_parts
from clustersim.result.result import Result

_YEAR_S = 365.25 * 86_400
_JOULES_PER_KWH = 3.6e6


@dataclass(frozen=True)
class Bill:
    """A figure is None if the topology's `costs` do not give what it needs."""

    nics: int
    switches: int
    cables: int
    cost_per_token: float | None
    energy_per_token_j: float | None
    warnings: tuple[str, ...]


def draw_up_bill(result: Result) -> Bill:
    """The job pays for all of its nodes, GPUs that it leaves unused included."""
    parts, costs = count_parts(result.internals.network_use.network), result.topology.costs
    gpus = result.gpus + result.unused_gpus
    counts = {"gpu": gpus, "nic": parts.nics, "switch": parts.switches, "cable": parts.cables}

    def per_token(each: dict[str, float]) -> float:
        return sum(counts[part] * value for part, value in each.items()) / result.tokens_per_s

    energy = per_token(costs.watts) if costs.watts else None
    charges = []
    if costs.years:
        charges.append(per_token(costs.prices) / (costs.years * _YEAR_S))
    if energy is not None and costs.electricity_price is not None:
        charges.append(energy / _JOULES_PER_KWH * costs.electricity_price)

    unset = [
        f"costs.{part}_{figure}"
        for figure, given in (("price", costs.prices), ("watts", costs.watts))
        for part, count in counts.items()
        if given and count and part not in given
    ]
    warnings: tuple[str, ...] = (
        (f"cost and energy leave out what is not set: {', '.join(unset)}",) if unset else ()
    )
    if result.unused_gpus and (costs.prices or costs.watts):
        idle = f"the job leaves {result.unused_gpus:,} of its nodes' GPUs unused"
        warnings += (f"cost and energy are those of {gpus:,} GPUs: {idle}",)
    return Bill(parts.nics, parts.switches, parts.cables, sum(charges) if charges else None, energy, warnings)
