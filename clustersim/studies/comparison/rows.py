"""What a comparison found. These are small and plain, because they travel back from workers."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from clustersim.result.bill import Bill, draw_up_bill
from clustersim.result.bottleneck import Bottleneck, find_bottleneck, mean_split
from clustersim.result.result import SCHEMA_VERSION, Result
from clustersim.spec.errors import InputError
from clustersim.studies.search.findings import Found


class Combination(NamedTuple):
    workload: str
    topology: str
    varied: dict[str, object]

    def __str__(self) -> str:
        values = [f"{key}={value}" for key, value in self.varied.items()]
        return ", ".join([f"{self.workload} on {self.topology}", *values])


@dataclass(frozen=True)
class Row:
    """A combination that was simulated. Its times are means over stages, and sum to the step."""

    combination: Combination
    gpus: int
    step_time_s: float
    tokens_per_s: float
    mfu: float
    fits: bool
    compute_s: float
    exposed_by_axis_s: dict[str, float]
    idle_by_cause_s: dict[str, float]
    bottleneck: Bottleneck
    bill: Bill
    run: dict[str, Any]  # what `clustersim run --json` prints
    over_best: float = 1.0  # time per token, over that of the workload's fastest row that fits
    retuned: Found | None = None  # the layout that a search chose for it

    @classmethod
    def of(cls, combination: Combination, result: Result) -> Self:
        stages = result.stages
        return cls(
            combination=combination,
            gpus=result.gpus,
            step_time_s=result.step_time_s,
            tokens_per_s=result.tokens_per_s,
            mfu=result.mfu,
            fits=result.fits,
            compute_s=sum(stage.compute_s for stage in stages) / len(stages),
            exposed_by_axis_s=mean_split([stage.exposed_by_axis_s for stage in stages]),
            idle_by_cause_s=mean_split([stage.idle_by_cause_s for stage in stages]),
            bottleneck=find_bottleneck(result),
            bill=draw_up_bill(result),
            run=result.to_dict(),
        )

    @property
    def warnings(self) -> list[str]:
        return [*self.run["warnings"], *self.bill.warnings]

    def to_dict(self) -> dict[str, Any]:
        figures = asdict(replace(self, retuned=None))
        del figures["combination"], figures["retuned"]
        figures |= self.retuned.as_text() if self.retuned else {}
        run, bill = figures.pop("run"), figures.pop("bill")
        return {**run, **self.combination._asdict(), **figures, **bill, "warnings": self.warnings}


class Rejected(NamedTuple):
    """A combination that is illegal."""

    combination: Combination
    error: InputError

    @property
    def reason(self) -> str:
        return ": ".join(filter(None, (self.error.key, self.error.problem)))


@dataclass(frozen=True)
class Comparison:
    """In the order asked for. `to_dict` gives what `clustersim compare --json` prints."""

    rows: tuple[Row, ...]
    rejected: tuple[Rejected, ...]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for row in self.rows for warning in row.warnings))

    def by_workload(self) -> dict[str, list[Row]]:
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.combination.workload, []).append(row)
        return groups

    def to_dict(self) -> dict[str, Any]:
        left_out = [f"{each.combination} was left out: {each.reason}" for each in self.rejected]
        return {
            "schema_version": SCHEMA_VERSION,
            "rows": [row.to_dict() for row in self.rows],
            "rejected": [{**each.combination._asdict(), "reason": each.reason} for each in self.rejected],
            "warnings": [*left_out, *self.warnings],
        }
