"""Runs priced programs in one of the two loops."""

from collections.abc import Collection, Sequence
from typing import Literal, get_args

from clustersim.engine import simpy_loop
from clustersim.engine.inputs import Change, Progress, Rank
from clustersim.engine.record import Outcome
from clustersim.ops.collectives import Collective
from clustersim.spec.errors import did_you_mean, require

Engine = Literal["auto", "simpy", "compiled"]

# SimPy gets through this many operations in about the time that Numba and the compiled loop take to load.
_WORTH_LOADING = 65_000


def check_engine(engine: str) -> None:
    require(
        engine in get_args(Engine),
        "engine",
        f"{engine!r} is unknown; {did_you_mean(str(engine), get_args(Engine))}",
    )


def run(
    ranks: Sequence[Rank],
    changes: Sequence[Change],
    engine: Engine,
    *,
    memoise: bool,
    watched: Collection[tuple[int, Collective]],
    follows_path: bool,
    progress: Progress | None,
) -> Outcome:
    """How much memoisation will save is known only by trying, so `auto` starts in SimPy, and gives that up as
    soon as it is heading for more work than loading the compiled loop. It counts operations and never reads a
    clock, so the same input always takes the same loop."""
    if engine != "compiled":
        try:
            return simpy_loop.run(
                ranks, changes, memoise, progress, _WORTH_LOADING if engine == "auto" else None
            )
        except simpy_loop.OverBudgetError:
            pass
    from clustersim.engine import compiled_loop

    return compiled_loop.run(ranks, changes, watched, follows_path, progress)
