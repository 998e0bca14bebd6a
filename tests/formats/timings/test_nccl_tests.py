from pathlib import Path

import pytest

from clustersim import InputError
from clustersim.formats.timings import read_timings

LOG = (Path(__file__).parent / "samples" / "all_reduce.log").read_text()
EXPECTED = [("all_reduce", 4, 2, size) for size in (1024, 2**20, 2**30)]
RANKS = "".join(f"#   Rank  {rank} Pid 7 on alpha device  {rank} [0x00] GPU\n" for rank in range(4))
MODERN = "size count type redop root time algbw busbw #wrong time algbw busbw #wrong"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="out.txt"):
        (tmp_path / name).write_text(text)
        return read_timings([tmp_path / name])

    return write_and_read


@pytest.mark.parametrize("prefix", ["", "[1,0]<stdout>:", " 0: ", "alpha: ", "2026-01-02 03:04:05 [0] "])
def test_launchers_prefixes_are_passed_over(read, prefix):
    timings = read("".join(prefix + line for line in LOG.splitlines(keepends=True))).collectives
    assert [each[:4] for each in timings] == EXPECTED
    assert [each.seconds for each in timings] == pytest.approx([20.5e-6, 65.54e-6, 17896e-6])


# Each row is 1 GB in 10 ms on four GPUs: 100 GB/s, of which the bus carries 1.5, 0.75 or all.
@pytest.mark.parametrize(
    ("op", "header", "row"),
    [
        ("all_reduce", "bytes N type op time algbw busbw res", "float sum 10.0 100 150 0e+00"),
        ("all_reduce", "size count type redop time algbw busbw error", "float sum 10000 100 150 1e-07"),
        ("reduce_scatter", "size count type redop time algbw busbw error", "half sum 1.0e+04 75 75 N/A"),
        ("broadcast", "size count type root time algbw busbw error", "float 0 10000 100 100 0e+00"),
        ("all_gather", MODERN, "float none -1 10000 100 75 0 9000 111 83 0"),
        ("all_to_all", MODERN, "float none -1 10000 100 75 0 9000 111 83 N/A"),
        ("send_recv", MODERN, "float sum -1 10000 100 100 0 9000 111 111 N/A"),
        ("all_to_all", MODERN.replace(" root", ""), "float 10000 100 75 0 9000 111 83 N/A"),
        ("all_reduce", MODERN + " timestamp", "bfloat16 sum -1 10000 100 150 0 1 1 1 0 2026-01-02 03:04:05"),
        (
            "all_reduce",
            MODERN.replace("#wrong", "#wrong i_min i_max i_p99 i_cv%"),
            "float sum -1 10000 100 150 0 1 2 3 4 9000 111 167 0 1 2 3 4",
        ),
    ],
)
def test_every_versions_columns_tell_the_collective(read, op, header, row):
    (timing,) = read(f"{RANKS}# {header}\n 1000000000 250000000 {row}\n").collectives
    assert timing[:5] == (op, 4, 1, 1e9, pytest.approx(0.01))


def test_an_unchecked_log_needs_a_name(read):
    text = f"{RANKS}# {MODERN}\n 1000000000 1 float none -1 10000 100 75 N/A 9000 111 83 N/A\n"
    with pytest.raises(InputError, match="line 6: could be all_gather or alltoall"):
        read(text)
    assert read(text, "All-Gather.4.log").collectives[0].op == "all_gather"
    assert read("# Collective test starting: alltoall_perf\n" + text).collectives[0].op == "all_to_all"


def test_a_file_may_hold_several_tests(read):
    first = (
        f"# Collective test starting: all_reduce_perf\n{LOG}# Collective test concluded: all_reduce_perf\n"
    )
    second = f"{RANKS}# {MODERN}\n 1000000000 1 float none -1 10000 100 75 0 9000 111 83 0\n"
    assert [each[:4] for each in read(first + second).collectives] == [*EXPECTED, ("all_gather", 4, 1, 1e9)]


def test_a_row_that_nccl_interrupted_is_left_out_and_named(read):
    timings = read(LOG.replace("   65.54", "alpha:1:1 [0] NCCL INFO Connected all trees\n   65.54"))
    assert len(timings.collectives) == 2 and "line 14 is cut short" in timings.warnings[0]


def test_one_thread_on_many_gpus_hides_small_sizes(read):
    timings = read(LOG.replace("nGpus 1", "nGpus 2"))
    assert [each.bytes for each in timings.collectives] == [2**20, 2**30] and timings.warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.replace("65.54", "fast"), "line 14: cannot read a time"),
        (LOG.replace(" time ", " cputime "), "line 10: has CPU times"),
        (LOG.replace("Rank", ""), "'#  Rank' lines"),
        (LOG.replace("Rank  3", ""), "not that of any collective that we model on 3 GPUs"),
        ("# Collective test starting: gather_perf\n" + LOG, "is from gather_perf"),
        (LOG[: LOG.index("        1024")], "has no timings"),
    ],
)
def test_a_bad_log_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


WRONG = LOG.replace("89.98      0", "89.98  1e+06")
FAILED = LOG.replace("0 OK", "3 FAILED")


@pytest.mark.parametrize("failed", [WRONG, FAILED])
def test_a_test_with_wrong_results_is_refused_or_left_out_of_a_longer_log(read, failed):
    with pytest.raises(InputError, match="failed with wrong results"):
        read(failed)
    timings = read(failed + LOG)
    assert [each[:4] for each in timings.collectives] == EXPECTED and "were left out" in timings.warnings[0]


def test_a_test_that_died_keeps_the_sizes_before_with_a_warning(read):
    timings = read(
        LOG[: LOG.index("  1073741824 ")] + "alpha: Test NCCL failure common.cu:961 'unhandled error'"
    )
    assert [each[:4] for each in timings.collectives] == EXPECTED[:2] and "test failed" in timings.warnings[0]
