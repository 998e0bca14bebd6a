import pytest

from clustersim import InputError, load_topology
from clustersim.hardware.kernels import kernel_time
from clustersim.ops.kernels import Attention, Elementwise, Gemm
from clustersim.spec.topology import Device

IDEAL_ATTENTION = {"efficiency": 1, "backward_rate": 1, "wide_head_rate": 1, "startup_keys": 0}
IDEAL = {
    **dict.fromkeys(("gemm_efficiency", "sustained_share", "fp8_efficiency", "memory_efficiency"), 1),
    **dict.fromkeys(("tile_startup", "exposed_output", "latency"), 0),
    "grouped_efficiency": 1,
    "partial_wave_cost": 1,
    "small_tile_cost": 10,  # so that the tile is always 256 x 128
    "flash": IDEAL_ATTENTION,
}
FOUR_WAVES = Gemm("", 2560, 5120, 10_000, "bf16", "bf16")  # 400 tiles on 100 SMs
AT_PEAK = 2 * 2560 * 5120 * 10_000 / 1e14
UNMASKED = Attention("", 1, 12_800, 12_800, 4, 4, 128, 128, 1.0)  # 400 blocks


def device(measured=None, **changes):
    """100 TFLOP/s on 100 SMs, and 1 TB/s."""
    sheet = {"bf16": 1e14, "fp8": 2e14, "sms": 100, "memory": 1e10, "memory_bandwidth": 1e12}
    return Device.from_dict(sheet | {"kernels": IDEAL | changes, "measured": measured})


def seconds(kernel, **changes):
    return kernel_time(device(**changes), kernel).seconds


@pytest.mark.parametrize(
    ("shape", "changes", "expected"),
    [
        ({}, {}, AT_PEAK),
        ({"calls": 3}, {"latency": 1e-6}, 3 * (AT_PEAK + 1e-6)),
        ({}, {"gemm_efficiency": 0.8, "sustained_share": 0.5}, AT_PEAK / 0.4),
        ({"dtype": "fp8"}, {"fp8_efficiency": 0.8}, AT_PEAK / 1.6),
        ({"m": 2561}, {}, AT_PEAK * 5 / 4),  # one more row makes a fifth wave
        ({"batch": 2, "m": 2560 + 256}, {"partial_wave_cost": 0}, AT_PEAK * 2.2),
        ({}, {"tile_startup": 1e-6}, AT_PEAK + 4e-6),
        ({"out_dtype": "fp32", "accumulate": True}, {"exposed_output": 0.5}, AT_PEAK + 2560 * 5120 * 4e-12),
        ({"batch": 2, "grouped": True}, {"grouped_efficiency": 0.5, "latency": 1e-6}, 4 * AT_PEAK + 2e-6),
        ({"k": 10_001}, {}, AT_PEAK * 1.0001 * 2),  # unaligned rows
        ({"k": 10_001, "layout": "NT"}, {}, AT_PEAK * 1.0001),  # but here k is not a row's length
    ],
)
def test_a_gemm_takes_what_a_hand_calculation_gives(shape, changes, expected):
    assert seconds(FOUR_WAVES._replace(**shape), **changes) == pytest.approx(expected)


def test_few_tiles_split_their_sum_to_fill_the_sms():
    quarter_wave = Gemm("", 1280, 640, 1_000_000, "bf16", "bf16")
    assert seconds(quarter_wave) == pytest.approx(quarter_wave.flops / 1e14, rel=0.01)


def test_each_kernel_says_what_binds_it():
    scores = Gemm("", 2048, 2048, 64, "bf16", "bf16", batch=100)
    kernels = (FOUR_WAVES, scores, Elementwise("", 1e9), Elementwise("", 1e3))
    times = [kernel_time(device(latency=2e-6, memory_efficiency=0.5), each) for each in kernels]
    assert [each.bound for each in times] == ["compute", "memory", "memory", "launch"]
    assert times[2].seconds == pytest.approx(2e-3 + 2e-6)


def test_attention_runs_at_its_librarys_rate():
    forward = 4 * 4 * 12_800**2 * 128 / 1e14
    assert seconds(UNMASKED) == pytest.approx(forward)
    assert seconds(UNMASKED._replace(backward=True), sustained_share=0.5) == pytest.approx(5 * forward)
    slow = {"cudnn": IDEAL_ATTENTION | {"efficiency": 0.25}}
    assert seconds(UNMASKED._replace(library="cudnn"), **slow) == pytest.approx(4 * forward)
    assert seconds(UNMASKED, attention="cudnn", **slow) == pytest.approx(4 * forward)


def test_causal_attention_is_no_faster_than_its_last_block():
    one_head = Attention("", 1, 4096, 4096, 1, 1, 128, 128, 0.5)
    assert seconds(one_head) == pytest.approx(128 * 4096 * 4 * 128 / 1e12)


def test_a_measured_shape_takes_its_measured_time():
    attention = {"queries": 12_800, "keys": 12_800, "heads": 4, "kv_heads": 4, "qk_dim": 128, "v_dim": 128}
    measured = device(
        {
            "gemm": [{"m": 2560, "n": 5120, "k": 10_000, "time": "7 ms"}],
            "attention": [attention | {"visible": 1, "library": "flash", "time": "5 ms"}],
            "elementwise": [{"bytes": "1 GB", "time": "0.5 ms"}],
        }
    )
    found = (FOUR_WAVES._replace(name="any", calls=2), UNMASKED, Elementwise("", 3e9, 3))
    times = [kernel_time(measured, each) for each in found]
    assert [each.seconds for each in times] == pytest.approx([14e-3, 5e-3, 1.5e-3])
    assert all(each.measured and each.memory <= 1 for each in times)
    others = (FOUR_WAVES._replace(layout="NN"), UNMASKED._replace(library="cudnn"), Elementwise("", 3e9))
    assert not any(kernel_time(measured, each).measured for each in others)


def test_measured_shapes_are_refused_on_another_device_or_incomplete():
    with pytest.raises(InputError, match="holds times for 1 TFLOP/s"):
        load_topology("dgx-h100", {"device.measured.hardware": "1 TFLOP/s"})
    with pytest.raises(InputError, match="needs the keys time, m, n, k"):
        device({"gemm": [{"m": 1}]})


def test_a_gb200_gains_on_a_b200_what_their_best_published_gemms_do():
    b200, gb200 = (load_topology(name).device for name in ("dgx-b200", "gb200-nvl72"))
    gain = gb200.bf16 * gb200.kernels.gemm_efficiency / (b200.bf16 * b200.kernels.gemm_efficiency)
    assert gain == pytest.approx(1822 / 1745, rel=0.01)
