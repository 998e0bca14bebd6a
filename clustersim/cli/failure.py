"""`clustersim run --fail`."""

import re
from typing import Annotated, NamedTuple

from typer import Option

from clustersim.cli.options import CAMPAIGN_PREFIX, split_campaign_settings
from clustersim.engine.run import Engine
from clustersim.report.progress import progress_bar
from clustersim.report.trace import check_trace_file
from clustersim.result.failure import Failure
from clustersim.result.result import Result
from clustersim.spec.errors import InputError, blaming, require

Fail = Annotated[
    list[str] | None,
    Option(
        "--fail",
        metavar="RANK=TIME",
        help="Kill a rank this far into the step, and recover as --set campaign.KEY=VALUE says.",
    ),
]


class Death(NamedTuple):
    rank: int
    at: str
    settings: dict[str, str]

    def check(self, gpus: int) -> None:
        """Refuse what can be refused before the step is simulated."""
        from clustersim.studies.failure import check_death, read_settings

        check_death(self.rank, self.at, gpus)
        with blaming("--set campaign"):
            read_settings(self.settings)

    def simulate(self, result: Result, fold: bool, engine: Engine) -> Failure:
        from clustersim.studies.failure import simulate_failure

        with progress_bar("Simulating the failure") as progress:
            return simulate_failure(
                result,
                rank=self.rank,
                at=self.at,
                settings=self.settings,
                fold=fold,
                engine=engine,
                progress=progress,
            )


def parse_death(
    texts: list[str] | None, overrides: list[str] | None, trace: str | None
) -> tuple[Death | None, list[str]]:
    """Also gives the overrides that are not the campaign's."""
    own, others = split_campaign_settings(overrides)
    if not texts:
        require(not own, f"{CAMPAIGN_PREFIX}{min(own, default='')}", "needs a failure; add --fail 0=1s")
        return None, others
    require(len(set(texts)) == 1, "--fail", "is given twice, but the first death ends the step; keep one")
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*=(.+)", texts[0])):
        raise InputError("--fail", f"cannot read {texts[0]!r}; write RANK=TIME, as in 17=3s")
    if trace:
        with blaming("--trace"):
            check_trace_file(trace)
    return Death(int(match[1]), match[2].strip(), own), others
