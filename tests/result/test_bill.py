import pytest

from clustersim import InputError, load_topology, simulate
from clustersim.result.bill import draw_up_bill
from tests.jobs import workload

PRICES = {"gpu_price": 1000, "nic_price": 100, "switch_price": 10, "cable_price": 1, "years": 2}
WATTS = {"gpu_watts": 500, "nic_watts": 20, "switch_watts": 300, "cable_watts": 5}


def billed(costs, gpus=16, topology="h100-oversubscribed"):
    """By default one rack: 16 GPUs, NICs and cables, and a switch."""
    result = simulate(workload(), load_topology(topology, {"costs": costs}), gpus=gpus)
    return draw_up_bill(result), result.tokens_per_s


def test_a_token_bears_its_share_of_the_parts_and_their_power():
    bill, tokens_per_s = billed(PRICES | WATTS | {"electricity_price": 0.25})
    hourly = 17_626 / (2 * 8766) + 8.7 * 0.25
    assert (bill.nics, bill.switches, bill.cables, bill.warnings) == (16, 1, 16, ())
    assert bill.energy_per_token_j * tokens_per_s == pytest.approx(8700)
    assert bill.cost_per_token * tokens_per_s * 3600 == pytest.approx(hourly)


def test_without_costs_there_are_no_figures():
    bill, _ = billed({})
    assert (bill.cost_per_token, bill.energy_per_token_j, bill.warnings) == (None, None, ())


def test_idle_gpus_of_a_rack_are_paid_for():
    bill, tokens_per_s = billed({"gpu_watts": 1000}, 64, "gb200-nvl72")
    assert bill.energy_per_token_j * tokens_per_s == pytest.approx(72_000)
    assert "those of 72 GPUs: the job leaves 8 " in bill.warnings[-1]


def test_a_part_without_a_price_is_named():
    bill, _ = billed(PRICES | {"switch_price": None})
    assert bill.warnings[0].endswith("not set: costs.switch_price")


@pytest.mark.parametrize(
    "costs", [{"gpu_price": 1}, {"years": 4}, {"electricity_price": 1}, {"gpu_watts": -1}]
)
def test_costs_that_give_no_figure_are_refused(costs):
    with pytest.raises(InputError, match=r"costs\."):
        load_topology("dgx-h100", {"costs": costs})
