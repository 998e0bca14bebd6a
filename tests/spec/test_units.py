import pytest

from clustersim.spec.units import BANDWIDTH, FLOP_RATE, SIZE, TIME


@pytest.mark.parametrize(
    ("dimension", "text", "value"),
    [
        (SIZE, "80 GB", 80e9),
        (SIZE, "1GiB", 1_073_741_824),
        (SIZE, 4096, 4096),
        (SIZE, "1_000 kB", 1e6),
        (BANDWIDTH, "400 Gb/s", 50e9),
        (BANDWIDTH, "400Gbps", 50e9),
        (BANDWIDTH, "3.35 TB/s", 3.35e12),
        (BANDWIDTH, "5e10", 50e9),
        (FLOP_RATE, "989 TFLOP/s", 989e12),
        (TIME, "30min", 1800),
        (TIME, "36 Hours", 129_600),
        (TIME, "1 week", 604_800),
        (FLOP_RATE, "989 TFlops", 989e12),
        (TIME, "50000h", 1.8e8),
        (TIME, ".5 µs", 5e-7),
    ],
)
def test_quantities_are_read_into_base_units(dimension, text, value):
    assert dimension.parse(text) == pytest.approx(value)


@pytest.mark.parametrize(
    ("dimension", "text"),
    [
        (BANDWIDTH, "400 gb/s"),
        (BANDWIDTH, "400 GB"),
        (BANDWIDTH, 400),
        (FLOP_RATE, 989),
        (SIZE, "80 Gb"),
        (SIZE, "1,5 GB"),
        (SIZE, "1e999"),
        (SIZE, True),
        (TIME, "5 m"),
        (TIME, "1:30"),
        (TIME, "2026-03-02"),
    ],
)
def test_what_could_be_misread_is_refused_with_an_example(dimension, text):
    with pytest.raises(ValueError, match="write it like"):
        dimension.parse(text)
