import gzip
import json

import pytest

from clustersim import InputError, diagnose
from clustersim.formats import profiles, trace_files
from tests.studies.diagnosis.profiles import ELEMENTS, profile

WHOLE = json.dumps(profile(0)).encode()
BAD = {
    "cut off": (WHOLE[:5000], "cut off"),
    "cut-off gzip": (gzip.compress(WHOLE)[:500], "cut.off"),
    "empty": (b"", "cut off"),
    "binary": (b"\x89PNG\xff\xfe", "not JSON"),
    "other JSON": (b'{"lr": 0.1}', "not a trace"),
    "deep": (b"[" * 100_000, "not laid out"),
    "rank past the job": (WHOLE.replace(b'"rank": 0', b'"rank": 4'), "distributedInfo.rank"),
    "no kernels": (WHOLE.replace(b'"kernel"', b'"cpu_op"'), "no GPU kernels"),
    "negative time": (WHOLE.replace(b'"dur": ', b'"dur": -'), "dur: is not a time"),
}


def test_kernels_are_read_in_seconds_and_bytes(tmp_path):
    (file := tmp_path / "trace").write_bytes(gzip.compress(WHOLE))
    read = profiles.read_profile(file)
    assert read.ops["end"][0] - read.ops["start"][0] == pytest.approx(410e-6, rel=0.1)
    assert read.messages[read.ops["message"][-1]] == ("send", 2 * ELEMENTS, 2 * ELEMENTS, "1", 2)


@pytest.mark.parametrize(
    "content",
    [b"\xef\xbb\xbf" + WHOLE, WHOLE.decode().encode("utf-16"), WHOLE.replace(b"(params)", b"(\x01\xff)")],
    ids=["BOM", "UTF-16", "stray bytes in a name"],
)
def test_a_trace_is_read_however_it_was_saved(tmp_path, content):
    (tmp_path / "trace").write_bytes(content)
    (file,) = trace_files.find_traces(tmp_path).profiles
    assert len(profiles.read_profile(file).ops) == 3 * 17


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_named(tmp_path, case):
    content, problem = BAD[case]
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.json: .*{problem}"):
        diagnose(tmp_path)


@pytest.mark.parametrize(
    "content",
    [WHOLE, gzip.compress(WHOLE), gzip.compress(WHOLE) + gzip.compress(b" ")],
    ids=["plain", "gzip", "gzip that understates its size"],
)
def test_the_size_limit_counts_uncompressed_bytes(tmp_path, monkeypatch, content):
    monkeypatch.setattr(trace_files, "FILE_BYTES", len(WHOLE) - 1)
    (tmp_path / "big.json").write_bytes(content)
    with pytest.raises(InputError, match=r"big\.json: .*larger than the limit"):
        diagnose(tmp_path)


@pytest.mark.parametrize(("name", "problem"), [("", "no traces"), ("x", "cannot be read"), (".x", "cut off")])
def test_the_folder_must_hold_traces(tmp_path, name, problem):
    (tmp_path / ".x").touch()
    with pytest.raises(InputError, match=problem):
        diagnose(tmp_path / name)
