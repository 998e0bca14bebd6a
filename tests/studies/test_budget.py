import json

import pytest

from clustersim import InputError, budget, campaign, load_topology, search
from clustersim.formats.loading import overridden_workload
from tests.studies.search.spaces import FEW, JOB, with_memory

ONLY = FEW | {
    "parallel.tensor": [1, 2],
    "parallel.pipeline": 1,
    "recompute.mode": "none",
    "data_parallel.zero": 1,
}
WORKLOAD = overridden_workload(JOB, {"batch.total": 16})
FAILING = {"runs": 4, "failures.gpu_mtbf": "200 h", "restart.total": "30 min"}
DAY = 86_400


def ask(topologies=(), workload=WORKLOAD, **changes):
    usual = {"tokens": "100B", "gpus": [8, 16], "only": ONLY, "settings": FAILING, "jobs": 1}
    return budget(workload, topologies, **usual | changes)


@pytest.fixture(scope="module")
def priced():
    return ask(gpu_hour=2.5)


def test_days_and_cost_follow_by_hand_from_the_step_and_the_goodput(priced):
    options = json.loads(json.dumps(priced.to_dict()))["options"]
    assert [(each["topology"], each["gpus"]) for each in options] == [("dgx-h100", 8), ("dgx-h100", 16)]
    for each in options:
        steps = 100e9 / (16 * 4096)
        days = steps * each["step_time_s"] / each["goodput"] / DAY
        assert 0.8 < each["goodput"] < 0.99
        assert each["days"] == pytest.approx(days)
        assert each["gpu_hours"] == pytest.approx(each["gpus"] * days * 24)
        assert each["cost"] == pytest.approx(each["gpus"] * days * 24 * 2.5)
        by_step = [days * end / each["step_time_s"] for end in each["step_time_range_s"]]
        assert each["days_range"][0] < by_step[0] < days < by_step[1] < each["days_range"][1]


def test_the_step_is_the_searchs_and_the_goodput_that_of_a_campaign_as_long(priced):
    option = priced.options[1]
    (best,) = search(WORKLOAD, gpus=16, only=ONLY, top=1, jobs=1).layouts
    assert (option.step_time_s, option.megatron_args) == (best.step_time_s, best.megatron_args)
    assert option.campaign_days == pytest.approx(option.days, rel=0.05)
    played = campaign(best.workload, settings=FAILING | {"days": option.campaign_days}, jobs=1)
    assert option.goodput == played.goodput


def test_the_cheapest_in_time_is_chosen(priced):
    small, large = priced.options
    assert small.cost < large.cost and priced.chosen is small
    hurried = ask(within_s=(small.days + large.days) / 2 * DAY)
    assert (hurried.chosen.gpus, hurried.chosen.cost, hurried.would_meet) == (16, None, None)


def test_each_topology_may_have_its_own_price():
    both = ["dgx-h100", "dgx-a100"]
    assert ask(both, gpus=8).chosen.topology == "dgx-h100"
    assert ask(both, gpus=8, gpu_hour={"dgx-h100": 10, "dgx-a100": 1}).chosen.topology == "dgx-a100"


def test_if_nothing_meets_the_deadline_it_says_what_would(priced):
    days = priced.options[1].days
    late = ask(within_s=days / 2.9 * DAY)
    assert late.chosen is None and len(late.options) == 2
    # 2.9 x 16 GPUs are 46.4, which is six nodes.
    assert late.would_meet == ("dgx-h100", days, pytest.approx(100e9 / 2.9), 48)
    assert "NOTHING MEETS THE DEADLINE" in repr(late)


def test_spare_nodes_are_paid_for():
    (option,) = ask(gpus=8, settings=FAILING | {"recovery.policy": "spares", "recovery.spares": 2}).options
    assert option.gpu_hours == pytest.approx((8 + 2 * 8) * option.days * 24)


def test_sizes_that_cannot_do_it_are_left_out_with_the_reason():
    answer = ask(with_memory("80GiB"), gpus=[1, 3, 8])
    assert [each.gpus for each in answer.options] == [8]
    too_few, illegal = answer.left_out
    assert too_few.reason.startswith("nothing fits") and too_few.fewest_gpus in (2, 4)
    assert "batch.total" in illegal.reason


def test_a_run_that_never_finishes_is_no_option():
    answer = ask(gpus=8, settings=FAILING | {"failures.gpu_mtbf": "1 min"})
    assert (answer.options, answer.chosen) == ((), None) and "fails faster" in answer.left_out[0].reason


def test_progress_never_goes_back_and_can_cancel():
    reports = []
    ask(progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1] == (200, 200) and len(set(reports)) > 4
    with pytest.raises(ZeroDivisionError):
        ask(progress=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"settings": {"days": 3}}, "follows from the budget's tokens"),
        ({"gpu_hour": float("nan")}, "must be above 0"),
        ({"gpus": [8, 0]}, "must be from 1"),
        ({"gpus": 3}, "no layout is legal"),
        ({"topologies": [load_topology("dgx-h100"), with_memory("1GiB")]}, "both called dgx-h100"),
    ],
)
def test_bad_input_is_refused(changes, complaint):
    with pytest.raises(InputError, match=complaint):
        ask(**changes)
