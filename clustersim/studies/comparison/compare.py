"""`compare`: every combination of workloads, topologies and varied settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from clustersim.engine.record import DeadlockError
from clustersim.simulation.simulate import simulate
from clustersim.spec.errors import InputError
from clustersim.studies.comparison.cases import Case, TopologySource, Varied, WorkloadSource, list_cases
from clustersim.studies.comparison.rows import Comparison, Rejected, Row
from clustersim.studies.workers import Progress, Workers

_REASONS_LISTED = 8


def compare(
    workloads: WorkloadSource | Sequence[WorkloadSource],
    topologies: TopologySource | Sequence[TopologySource] = (),
    *,
    vary: Varied | None = None,
    gpus: int | None = None,
    overrides: Mapping[str, object] | None = None,
    variables: Mapping[str, object] | None = None,
    retune: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Simulate each workload on each topology, with each combination of the values in `vary`.

    Workloads and topologies are loaded ones, presets' names or files; with no topology, a workload runs on
    its own. The keys of `overrides` and `vary` are a workload's, or a topology's after `topology.`; `gpus`
    can be varied too. The work is done by `jobs` processes, or by the Dask cluster at `scheduler`.
    `variables` are for launch scripts, as in `load_workload`.
    With `retune`, each combination runs in the best layout that `search` finds for it, within the keys that
    are set or varied.
    Illegal combinations are listed in the answer, unless there is no other.
    """
    cases = list_cases(
        [workloads] if isinstance(workloads, WorkloadSource) else workloads,
        [topologies] if isinstance(topologies, TopologySource) else topologies,
        vary or {},
        gpus,
        overrides or {},
        variables,
    )
    given = {*(vary or ()), *(overrides or ())} if retune else None
    with Workers(jobs, scheduler, calls=len(cases)) as workers:
        outcomes = workers.map(partial(_evaluate, seed=seed, retune_within=given), cases, progress)
    rows = [each for each in outcomes if isinstance(each, Row)]
    rejected = tuple(each for each in outcomes if isinstance(each, Rejected))
    if not rows:
        raise _none_is_legal(rejected)
    return Comparison(_ranked(Comparison(tuple(rows), ())), rejected)


def _evaluate(case: Case, seed: int, retune_within: set[str] | None) -> Row | Rejected:
    combination, workload, topology, gpus = case
    if isinstance(workload, InputError):
        return Rejected(combination, workload)
    if isinstance(topology, InputError):
        return Rejected(combination, topology)
    try:
        if retune_within is None:
            return Row.of(combination, simulate(workload, topology, gpus=gpus, seed=seed))
        from clustersim.studies.search.retune import retuned

        best = retuned(workload, topology, gpus, retune_within, seed)
        return replace(Row.of(combination, simulate(best.workload, topology, seed=seed)), retuned=best)
    except InputError as error:
        return Rejected(combination, error)
    except DeadlockError as error:
        return Rejected(combination, InputError("", str(error)))


def _ranked(comparison: Comparison) -> tuple[Row, ...]:
    """By time per token, because a varied key may change the tokens in a step."""
    ranked = []
    for rows in comparison.by_workload().values():
        best = max(rows, key=lambda row: (row.fits, row.tokens_per_s))
        ranked += [replace(row, over_best=best.tokens_per_s / row.tokens_per_s) for row in rows]
    return tuple(ranked)


def _none_is_legal(rejected: Sequence[Rejected]) -> InputError:
    distinct = list({each.reason: each for each in rejected}.values())
    if len(distinct) == 1:
        return rejected[0].error
    lines = [f"  {each.combination}: {each.reason}" for each in distinct[:_REASONS_LISTED]]
    return InputError("", "\n".join(["no combination is legal", *lines]))
