"""Orders and communication recorded from Megatron-LM's and PyTorch's own schedule code."""

import json
from collections import Counter
from pathlib import Path

import pytest

from clustersim.plan.schedules.entries import Await, GatherParameters, Post, ReduceGradients
from clustersim.spec.actions import parts
from clustersim.spec.errors import InputError
from tests.plan.schedules.jobs import passes_of, schedule_of

ORACLE = json.loads((Path(__file__).parents[2] / "oracles" / "schedules.json").read_text())
TORCH_NAMES = {
    "GPipe": "gpipe",
    "InterleavedZeroBubble": "zb_interleaved",
    "ZBVZeroBubble": "zbv",
    "DualPipeV": "dualpipev",
}
MEGATRON_TRANSFERS = {
    ("send", "activation"): "send_next",
    ("recv", "activation"): "recv_prev",
    ("send", "gradient"): "send_prev",
    ("recv", "gradient"): "recv_next",
}


def cases(section, *, rejected=False):
    chosen = [case for case in ORACLE[section] if ("rejected" in case) == rejected]
    ids = ["-".join(str(value) for value in case.values() if not isinstance(value, list)) for case in chosen]
    return pytest.mark.parametrize("case", chosen, ids=ids)


def megatron_schedule(case):
    sizes = case["schedule"], case["pp"], case["microbatches"]
    return schedule_of(*sizes, chunks=case["vp"], group_size=case["group_size"])


def torch_schedule(case):
    name = TORCH_NAMES[case["schedule"]]
    return schedule_of(name, case["pp"], case["microbatches"], chunks=case["stages_per_rank"])


def spell(entry, ranks=1):
    """As the oracle does. Megatron's numbers a rank's chunks, and PyTorch's the global stages."""
    return "+".join(f"{action.kind}{action.microbatch}.{action.stage // ranks}" for action in parts(entry))


def spell_events(entries, ranks):
    names, counts, events = {}, Counter(), []
    for entry in entries:
        match entry:
            case Post(transfers, blocking):
                for transfer in transfers:
                    kind = MEGATRON_TRANSFERS[transfer.end, transfer.channel]
                    names[transfer] = f"{kind}#{counts[kind]}"
                    counts[kind] += 1
                events.append(f"{'blocking' if blocking else 'async'}({'+'.join(map(names.get, transfers))})")
            case Await(transfer):
                events.append(f"wait({names[transfer]})")
            case GatherParameters(stage):
                events.append(f"param_gather({stage // ranks})")
            case ReduceGradients(stage):
                events.append(f"grad_sync({stage // ranks})")
            case _:
                events.append(spell(entry, ranks))
    return events


@cases("megatron")
def test_orders_equal_megatrons(case):
    passes = passes_of(megatron_schedule(case))
    assert [[spell(entry, case["pp"]) for entry in rank] for rank in passes] == case["ranks"]
    assert all(action.stage % case["pp"] == rank for rank, order in enumerate(passes) for action in order)


@cases("megatron", rejected=True)
def test_what_megatron_refuses_is_refused(case):
    with pytest.raises(InputError, match=r"^(batch\.total|pipeline\.group_size)"):
        megatron_schedule(case)


@cases("megatron_event_traces")
def test_communication_equals_megatrons(case):
    schedule = schedule_of(
        "1f1b",
        case["pp"],
        case["microbatches"],
        chunks=case["vp"],
        overlap=case["overlap_p2p"],
        overlap_warmup=case["overlap_p2p_warmup_flush"],
        data_parallel={"zero": 1, "overlap_grad_reduce": True, "overlap_param_gather": True},
    )
    assert schedule.synchronises != case["overlap_p2p"]
    for entries, recorded in zip(schedule.ranks, case["ranks"], strict=True):
        events = spell_events(entries, case["pp"])
        # Megatron never waits for its last activation send; we do, after the last pass.
        closing = [
            event for event in events[-2:] if event.startswith("wait(send_next") and event not in recorded
        ]
        assert [event for event in events if event not in closing] == [
            event.rstrip("*") for event in recorded
        ]


@cases("torch_pipelining")
def test_orders_equal_pytorchs(case):
    assert [[spell(entry) for entry in rank] for rank in passes_of(torch_schedule(case))] == case["ranks"]


@cases("torch_pipelining", rejected=True)
def test_what_pytorch_refuses_is_refused(case):
    with pytest.raises(InputError, match=r"^batch\.total"):
        torch_schedule(case)
