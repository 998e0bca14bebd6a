"""Settings that are not acted on, and figures that look impossible, are named with their reason."""

import pytest

from clustersim import InputError, load_topology, simulate
from tests.jobs import run, workload

MOE = {"preset": "mixtral-8x7b", "model__layers": 1}


@pytest.mark.parametrize(
    ("changes", "start"),
    [
        ({"model__attention_dropout": 0.1}, "model.attention_dropout has no effect"),
        ({"model__sliding_window": 4096}, "model.sliding_window has no effect"),
        ({**MOE, "model__moe__ffn_hidden": 1024}, "model.ffn_hidden has no effect"),
        ({**MOE, "model__moe__groups": 2}, "model.moe.groups has no effect"),
        (
            {"data_parallel": {"zero": 3, "average_in_collective": True}},
            "data_parallel.average_in_collective has",
        ),
        ({"precision__dtype": "fp32"}, "fp32 GEMMs are timed at a sixteenth"),
        ({"precision__fp8": "mxfp8"}, "the H100 SXM does not list mxfp8"),
        (
            {**MOE, "recompute": {"mode": "selective", "modules": ["moe"], "token_threshold": 10**6}},
            "recompute.mode selective recomputes nothing",
        ),
    ],
)
def test_the_warning_says_which_setting(changes, start):
    (warning,) = run(gpus=2, **changes).warnings
    assert warning.startswith(start)


@pytest.mark.parametrize(
    ("changes", "topology"),
    [
        ({"precision__fp8": "mxfp8"}, load_topology("dgx-b200")),
        ({"precision__fp8": "mxfp8"}, load_topology("dgx-h100", {"device.formats": "mxfp8"})),
        ({"precision__dtype": "fp32"}, load_topology("dgx-h100", {"device.fp32": "494 TFLOP/s"})),
        ({"model__attention_dropout": 0.1, "fusion__attention": "unfused"}, None),
    ],
)
def test_there_is_no_warning_where_the_setting_is_modelled(changes, topology):
    assert simulate(workload(**changes), topology, gpus=1).warnings == ()


@pytest.mark.parametrize(
    ("changes", "hardware", "reason"),
    [
        ({"batch__sequence": 2**18, "model__sliding_window": 1024}, {}, "sliding windows"),
        (
            {**MOE, "experts__capacity_factor": 0.02, "model__moe__top_k": 8, "batch__total": 8},
            {},
            "experts drop",
        ),
        ({"precision__fp8": "delayed", "model__vocab": 128}, {"device.bf16": "100 TFLOP/s"}, "16-bit peak"),
        (
            {"precision__dtype": "fp32"},
            {"device.bf16": "10 TFLOP/s", "device.fp32": "99 TFLOP/s"},
            "device.bf16",
        ),
    ],
)
def test_an_mfu_above_1_is_explained(changes, hardware, reason):
    result = simulate(workload(**changes), load_topology("dgx-h100", hardware), gpus=1)
    (warning,) = result.warnings
    assert result.mfu > 1 and warning.startswith("MFU is above 1") and reason in warning


def test_a_dormant_setting_earns_no_warning_until_its_value_changes():
    idle = {**MOE, "model__moe__ffn_hidden": 1024, "dormant": ["model.ffn_hidden=2048", "model.mla.q_rank=8"]}
    assert run(gpus=1, model__ffn_hidden=2048, **idle).warnings == ()
    assert run(gpus=1, model__ffn_hidden=4096, **idle).warnings[0].startswith("model.ffn_hidden has no")


@pytest.mark.parametrize("entry", ["parallel.sequence", "parallel.sequense=true"])
def test_a_dormant_entry_must_be_a_key_with_a_value(entry):
    with pytest.raises(InputError, match="dormant"):
        workload(dormant=[entry])
