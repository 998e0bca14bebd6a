from pathlib import Path

import pytest

from clustersim import InputError
from clustersim.formats.timings import KernelTiming, kernel_csv, read_timings
from clustersim.ops.kernels import Attention, Elementwise, Gemm

SAMPLES = Path(__file__).parent / "samples"
GEMMS = "kernel,dtype,m,n,k,time_us\ngemm,bf16,64,128,256,12.5\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, device=None):
        (tmp_path / "t.csv").write_text(text)
        return read_timings([tmp_path / "t.csv"], device)

    return write_and_read


def test_our_kernel_file_rebuilds_every_kind():
    timings = read_timings([SAMPLES / "kernels.csv"]).kernels
    assert [each.kernels[0] for each in timings[1:]] == [
        Gemm("gemm", 8192, 8192, 4096, "bf16", "fp32", "NT", accumulate=True, calls=2),
        Gemm("gemm", 4096, 4096, 4096, "fp8", "bf16"),
        Attention("attention", 1, 4096, 4096, 32, 8, 128, 128, 0.5, backward=True),
        Elementwise("elementwise", 2**28),
    ]
    assert [each.sustained for each in timings] == [True, True, False, True, True]
    assert timings[0].seconds == pytest.approx(850.5e-6)


def test_what_is_written_is_read_back(read):
    kernels = [
        Gemm("up, gate", 1, 2, 3, "fp8", "fp32", "NN", True, 4, True, True, 5),
        Attention("a", 1, 2, 3, 4, 5, 6, 7, 1 / 3, "cudnn", True, 8),
        Elementwise("e", 1e9 / 3, 2),
    ]
    timings = read(kernel_csv([KernelTiming((each,), 0.5) for each in kernels], "H100"))
    assert [(each.kernels[0], each.seconds) for each in timings.kernels] == [(each, 0.5) for each in kernels]
    assert not timings.warnings


@pytest.mark.parametrize(
    "text",
    [
        GEMMS.replace(",", ";"),
        GEMMS.replace(",", "\t").replace("\n", "\r\n"),
        GEMMS.replace("\n", "\r"),
        "My timings\n\n" + GEMMS + "\n,,,,\n# done\n",
        "\ufeffTime (ms), K, N, M, Kernel, Dtype\n0.0125, 256, 128, 64.0, GEMM, BFloat16\n",
        GEMMS.replace("time_us", "time (\u03bcs)").replace("bf16", "torch.bfloat16"),
        GEMMS.replace(",", ";").replace("12.5", "12,5"),
        GEMMS.replace("time_us", "duration_ns").replace("12.5", '"12,500.0"'),
        GEMMS.replace("time_us", "time").replace("12.5", "0.0125 ms"),
        GEMMS.replace("time_us\n", "time\n,,,,,(us)\n") + "Total,,64,128,256,12.5\n",
        "```csv\n" + GEMMS + "```\n",
        "op,shape,measured_tflops," + GEMMS.replace("\ngemm", "\nmm,big,1,gemm"),
    ],
)
def test_spreadsheets_may_save_it_their_way(read, text):
    (timing,) = read(text).kernels
    assert timing.kernels[0].shape == "64x128x256 TN bf16" and timing.seconds == pytest.approx(12.5e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GEMMS.replace("12.5", "-1"), "line 2, time_us: '-1' is not a number above 0"),
        (GEMMS.replace("12.5", "12,5"), "line 2: has 7 cells under 6 titles"),
        (GEMMS.replace("128", ""), "line 2, n: is missing"),
        (GEMMS.replace("bf16", ""), "line 2, dtype: is missing"),
        (GEMMS.replace("128", "1.5"), "line 2, n: must be a whole number"),
        (GEMMS.replace("gemm", "gem"), "line 2, kernel: .* did you mean gemm"),
        (GEMMS.replace("time_us", "time"), "line 2, time: '12.5' has no unit"),
        (GEMMS.replace("time_us", "speed"), "is not a file of timings"),
        (GEMMS.replace("12.5", '"1,250"'), "line 2, time_us: 1,250 could be 1250 or 1.25"),
        (GEMMS.replace("256", "4.096"), "line 2, k: must be a whole number"),
        (GEMMS.replace(",n,", ",m,"), "line 1: has the column m twice"),
        ("version,kernel,bytes,time_us\n2,elementwise,1,1\n", "line 2, version: .* reads version 1"),
        ("kernel,bytes,m,time_us\nelementwise,1,8,1\n", "line 2, m: is not part of the shape"),
        ("kernel,m,n,k,time_us\n", "no timings"),
        ("op,gpus,bytes,time_us\ngather,8,1024,5\n", "line 2, op"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(read, text, message):
    with pytest.raises(InputError, match=f"t.csv: .*{message}"):
        read(text)


def test_a_misspelt_column_is_named(read):
    (warning,) = read("kernel,dtype,m,n,k,acumulate,time_us\ngemm,bf16,8,8,8,true,1\n").warnings
    assert "did you mean accumulate" in warning


def test_one_device_must_be_chosen(read):
    text = "gpu,m,n,k,measured_latency_ms\nX1-SXM,8,8,8,1\nX1-PCIe,8,8,8,2\n"
    (timing,) = read(text, "pcie").kernels
    assert timing.seconds == 2e-3 and not timing.sustained
    for unclear in (None, "x1", "y2"):
        with pytest.raises(InputError, match="X1-SXM, X1-PCIe"):
            read(text, unclear)
    with pytest.raises(InputError, match="no file names one"):
        read(GEMMS, "x1")


def test_a_chart_of_both_passes_counts_three_and_a_half_forwards(read):
    header = "gpu,kernel,passes,causal,head_dim,seq,measured_tflops\n"
    timings = read(header + "X,FlashAttention-2,fwd+bwd,1,64,4096,100\nX,Other,fwd,1,64,4096,9\n")
    (timing,) = timings.kernels
    assert timing.seconds == pytest.approx(3.5 * 2 * 4 * 4096**2 * 32 * 64 / 100e12)
    assert "1 timings were left out" in timings.warnings[0]


def test_training_kernels_are_turned_from_the_forward_shape(read):
    shape = "groups=4 m=100 k=200 n=300"
    rows = [f"x,grouped_gemm_{name},{shape},500" for name in ("dgrad", "wgrad", "wgrad")]
    rows.append("x,attention_forward,b=1 seq=64 heads=1 kv_heads=1 qk_dim=8 v_dim=8,91")  # the host's time
    gemms = [each.kernels[0] for each in read("\n".join(["device,kernel,shape,time_us", *rows])).kernels]
    assert [(each.shape, each.out_dtype) for each in gemms] == [
        ("4 x 100x200x300 NN bf16", "bf16"),
        ("4 x 300x200x100 NT bf16", "fp32"),
        ("4 x 300x200x100 NT bf16", "bf16"),
    ]


def test_collectives_take_nccl_tests_names():
    timing = read_timings([SAMPLES / "collectives.csv"]).collectives[1]
    assert timing[:5] == ("all_to_all", 16, 2, 2**28, pytest.approx(3.125e-3))


@pytest.mark.parametrize("row", ["1.048.576;1.250", "1,048,576;1,250", "1 048 576;1250", "1 MiB;1,25 ms"])
def test_thousands_are_told_from_decimals_by_the_whole_table(read, row):
    timings = read(f"op;gpus;bytes;time_us\nall_reduce;8;{row}\n")
    assert timings.collectives[0][3:5] == (2**20, pytest.approx(1.25e-3)) and not timings.warnings


def test_a_point_that_could_be_either_is_named(read):
    timings = read(GEMMS.replace(",", ";").replace("12.5", "1.250"))
    assert timings.kernels[0].seconds == pytest.approx(1.25e-6)
    assert "1.250 could be 1250 or 1.25" in timings.warnings[0]


def test_every_layout_names_the_columns_that_it_does_not_read(read):
    timings = read("op,gpus,num_nodes,racks,bytes,time_us\nall_reduce,8,2,1,1024,5\n")
    assert timings.collectives[0].hosts == 2 and "the column racks was not read" in timings.warnings[0]
    assert (
        "gemm_dtype was not read" in read("m,n,k,gemm_dtype,measured_latency_ms\n8,8,8,fp8,1\n").warnings[0]
    )
