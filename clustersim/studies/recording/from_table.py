"""A recording from a table of operations, by the rules of "Understanding Stragglers in Large Model Training
Using What-if Analysis" (OSDI 2025)."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from clustersim.formats.operation_table import OperationTable
from clustersim.formats.profiles import Rows
from clustersim.ops.collectives import Kind
from clustersim.spec.errors import require
from clustersim.studies.recording.matching import kind_of
from clustersim.studies.recording.recording import (
    HOST,
    MAIN,
    NONE,
    Place,
    Recording,
    Transfer,
    Work,
    Worker,
    blank_ops,
    numbered,
    some,
    turns_in,
)

PASSES = ("forward-compute", "backward-compute")
# A worker's main chain, each with the columns that its group shares, or None if it has no group.
_CHAIN: list[dict[str, tuple[str, ...] | None]] = [
    {"params-all-gather": ("stage",)},
    dict.fromkeys(PASSES),
    {"gc": None},
    {"layernorm-grads-all-reduce": None},
    {"embedding-grads-all-reduce": ("dp_rank",)},
    {"grads-reduce-scatter": ("stage",)},
    {"optimizer-clip-main-grad": ()},
    {"optimizer": None},
]
_SENDS = ("forward-send", "forward-recv", "backward-send", "backward-recv")
_PHASES = {name: phase for phase, names in enumerate(_CHAIN) for name in names}
_GROUPS = {name: shared for names in _CHAIN for name, shared in names.items() if shared is not None}
_OPENING = "start of the step"
_CLOCK_ERROR = 0.01  # seconds, as in the paper's analyser


def record_table(name: str, table: OperationTable) -> Recording:
    names, warnings = [*table.names, _OPENING], list(table.warnings)
    require(PASSES[0] in names, "optype", f"has no {PASSES[0]}, so this is not a table of a job's operations")
    rows = _in_order(_with_openings(_whole_steps(table.rows, warnings), len(names) - 1), names)
    worker, is_opening = numbered(rows["rank"]), rows["optype"] == len(names) - 1
    first = rows[np.unique(worker, return_index=True)[1]]
    is_one_place = (first["stage"][worker] == rows["stage"]) & (first["dp_rank"][worker] == rows["dp_rank"])
    require(is_one_place.all(), "rank", "has several stages or replicas; keep one job's rows in a table")

    ops = blank_ops(len(rows))
    ops["worker"], ops["name"], ops["microbatch"] = worker, rows["optype"], rows["mb_id"]
    ops["chunk"] = rows["gmc"]
    ops["step"] = step = numbered(rows["step"])
    ops["opens"][is_opening] = step[is_opening]
    ops["lane"] = np.array([HOST + 1 + _SENDS.index(each) if each in _SENDS else MAIN for each in names])[
        ops["name"]
    ]
    ops["work"] = np.array(list(map(_work, names)))[ops["name"]]
    # Steps are laid end to end.
    ends, began = np.zeros(step.max() + 1), np.zeros(step.max() + 1)
    began[step[is_opening]] = rows["start_ts"][is_opening]
    np.maximum.at(ends, step, rows["start_ts"] + rows["duration"] - began[step])
    ops["start"] = rows["start_ts"] - began[step] + (np.cumsum(ends) - ends)[step]
    ops["end"], ops["seconds"] = ops["start"] + rows["duration"], rows["duration"]
    transfers = _group(rows, ops, names)
    if (early := ops["seconds"] < -_CLOCK_ERROR).any():
        warnings.append(
            f"clocks disagree by up to {-ops['seconds'].min():.3g} s: transfers of rank "
            f"{some(np.unique(rows['rank'][early]).tolist())} end before their other members begin"
        )
    ops["seconds"] = ops["seconds"].clip(0)

    if unknown := [each for each in table.names if each not in (*_PHASES, *_SENDS)]:
        warnings.append(f"unknown kinds of operation take what they took, waiting included: {some(unknown)}")
    if len(first) < (expected := (first["stage"].max() + 1) * (first["dp_rank"].max() + 1)):
        warnings.append(
            f"only {len(first):,} of {expected:,} workers have rows, so waiting for the others counts "
            "as transfer"
        )
    return Recording(
        name,
        [
            Worker(rank, Place(rank, 0), stage, replica)
            for rank, stage, replica in first[["rank", "stage", "dp_rank"]].tolist()
        ],
        int(first["rank"].max()) + 1,
        ops,
        names,
        np.concatenate([np.zeros((0, 2), np.int64), *_follows(rows, ops, names)]),
        transfers,
        gap_s=0.0,
        is_table=True,
        warnings=tuple(warnings),
        assumptions=(
            "an operation starts as soon as those before it end: a table has no launches, so their "
            "delays are left out",
        ),
    )


def _work(name: str) -> Work:
    if name in (_OPENING, "gc"):
        return Work.HOST
    return Work.TRANSFER if name in _SENDS or name in _GROUPS or kind_of(name) else Work.OTHER_KERNEL


def _whole_steps(rows: Rows, warnings: list[str]) -> Rows:
    """Those with as many rows as most have. Garbage is not collected in every step."""
    counts = Counter(rows["step"].tolist())
    usual = max(Counter(counts.values()).items(), key=lambda item: item[::-1])[0]
    if short := [step for step, count in counts.items() if count < usual - len(np.unique(rows["rank"]))]:
        warnings.append(f"left out, as some of their rows are missing: step {some(short)}")
    return rows[~np.isin(rows["step"], short)]


def _with_openings(rows: Rows, optype: int) -> Rows:
    """All workers begin each step together."""
    openings = rows[np.unique(numbered(rows["step"], rows["rank"]), return_index=True)[1]]
    steps, began = numbered(rows["step"]), np.full(len(np.unique(rows["step"])), np.inf)
    np.minimum.at(began, steps, rows["start_ts"])
    openings["optype"], openings["start_ts"] = optype, began[numbered(openings["step"])]
    openings["duration"], openings["seq_id"], openings["mb_id"] = 0, 0, NONE
    return np.concatenate([openings, rows])


def _in_order(rows: Rows, names: list[str]) -> Rows:
    """An unknown kind of operation stays behind the one that started before it."""
    rows = rows[np.lexsort((rows["start_ts"], rows["step"], rows["rank"]))]
    phase = np.array([_PHASES.get(name, -1 if name == _OPENING else np.nan) for name in names])[
        rows["optype"]
    ]
    phase = phase[np.maximum.accumulate(np.where(np.isnan(phase), 0, np.arange(len(rows))))]
    is_send = np.isin(names, _SENDS)[rows["optype"]]
    order = np.where(is_send, rows["seq_id"], rows["start_ts"])
    return rows[np.lexsort((order, np.where(is_send, len(_CHAIN), phase), rows["step"], rows["rank"]))]


def _group(rows: Rows, ops: Rows, names: list[str]) -> list[Transfer]:
    """Numbers the transfers, and takes the waiting out of their members' costs."""
    stages = rows["stage"].max() + 1
    kind, stage, replica = rows["optype"].copy(), rows["stage"].copy(), rows["dp_rank"].copy()
    is_grouped = np.zeros(len(rows), bool)
    for number, name in enumerate(names):
        own = rows["optype"] == number
        if name in _SENDS:
            is_grouped[own] = True
            if name.endswith("recv"):  # it is named as its send
                kind[own] = names.index(sent) if (sent := name.replace("recv", "send")) in names else number
                stage[own] = (stage[own] + (-1 if name.startswith("forward") else 1)) % stages
        elif (shared := () if name == _OPENING else _GROUPS.get(name)) is not None:
            is_grouped[own] = True
            stage[own] *= "stage" in shared
            replica[own] *= "dp_rank" in shared
    turn = turns_in(numbered(rows["rank"], rows["step"], rows["optype"]))
    members = np.flatnonzero(is_grouped)
    ops["transfer"][members] = number_of = numbered(
        *(each[members] for each in (rows["step"], kind, stage, replica, turn))
    )
    began = np.full(number_of.max() + 1, -np.inf)
    np.maximum.at(began, number_of, ops["start"][members])
    ops["seconds"][members] = ops["end"][members] - began[number_of]

    ranks: dict[int, list[int]] = defaultdict(list)
    kinds: dict[int, Kind | None] = {}
    for number, rank, optype in zip(
        number_of.tolist(), rows["rank"][members].tolist(), rows["optype"][members].tolist(), strict=True
    ):
        ranks[number].insert(0 if names[optype].endswith("send") else len(ranks[number]), rank)
        kinds[number] = "send_recv" if names[optype] in _SENDS else kind_of(names[optype])
    return [Transfer(kinds[number], 0.0, tuple(ranks[number])) for number in range(len(began))]


def _follows(rows: Rows, ops: Rows, names: list[str]) -> Iterator[Rows]:
    """In each direction, send i follows pass i, and receive i follows pass i - 1 and precedes pass i."""
    by_name: dict[tuple[int, int], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (worker, step, name) in enumerate(ops[["worker", "step", "name"]].tolist()):
        by_name[worker, step][names[name]].append(row)
    chunk = rows["gmc"] if rows["gmc"].max() != NONE else rows["stage"]
    ends = {"forward": (0, chunk.max()), "backward": (chunk.max(), 0)}
    for own in by_name.values():
        for direction, (first, last) in ends.items():
            passes = np.array(own[f"{direction}-compute"], np.int64)
            sends, receives = own[f"{direction}-send"], own[f"{direction}-recv"]
            # The model's ends send or receive nothing, unless the table lacks the true ends.
            sending, receiving = (
                passes[(chunk[passes] != end) | (len(transfers) == len(passes))].tolist()
                for end, transfers in ((last, sends), (first, receives))
            )
            pairs = [*zip(sending, sends, strict=False), *zip(receives, receiving, strict=False)]
            pairs += zip(own[_OPENING] + receiving, receives, strict=False)
            yield np.array(pairs, np.int64).reshape(-1, 2)
