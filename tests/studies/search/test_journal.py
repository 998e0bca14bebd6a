"""A journal across changes of the code. tests/releases has the journals that real releases wrote."""

import pytest

from clustersim import InputError, load_topology
from clustersim.studies.search import journal as module
from clustersim.studies.search.journal import Journal
from tests.studies.search.spaces import JOB

H100 = load_topology("dgx-h100")
REFITTED = load_topology("dgx-h100", {"device.kernels.gemm_efficiency": 0.5})
OLD, NEW = {"step_time_s": 1.0}, {"step_time_s": 2.0}


@pytest.fixture
def path(tmp_path):
    Journal(tmp_path / "search.jsonl", JOB, H100, 8, 0).add(JOB, OLD)
    return tmp_path / "search.jsonl"


@pytest.fixture
def later_code(monkeypatch):
    monkeypatch.setattr(module, "_source_digest", lambda: "later")


def test_each_version_reuses_only_its_own_lines(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(module, "_source_digest", lambda: "later")
        later = Journal(path, JOB, REFITTED, 8, 0)
        assert later.get(JOB) is None
        later.add(JOB, NEW)
        assert Journal(path, JOB, REFITTED, 8, 0).get(JOB) == NEW
    assert Journal(path, JOB, H100, 8, 0).get(JOB) == OLD


def test_under_the_same_code_any_other_setting_is_another_search(path):
    with pytest.raises(InputError, match="another workload"):
        Journal(path, JOB, REFITTED, 8, 0)


def test_another_seed_is_another_search_under_any_code(path, later_code):
    with pytest.raises(InputError, match="another workload"):
        Journal(path, JOB, H100, 8, 1)


def test_the_digest_of_the_source_follows_the_code_and_the_presets(tmp_path, monkeypatch):
    file = tmp_path / "studies" / "search" / "journal.py"
    file.parent.mkdir(parents=True)
    monkeypatch.setattr(module, "__file__", str(file))
    monkeypatch.setattr(module, "list_presets", lambda: {"topologies": ["any"]})
    digests = set()
    for code, preset in (("a", "a"), ("b", "a"), ("b", "b")):
        file.write_text(code)
        monkeypatch.setattr(module, "show_preset", lambda name, text=preset: text)
        digests.add(module._source_digest.__wrapped__())
    assert len(digests) == 3


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.rstrip(),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n",
        lambda text: text + b'{"layout": "cut o',
    ],
)
def test_a_file_that_an_editor_saved_or_a_crash_cut_short_loses_no_line(path, save):
    path.write_bytes(save(path.read_bytes()))
    other = JOB.model_copy(update={"name": "other"})
    Journal(path, JOB, H100, 8, 0).add(other, NEW)
    again = Journal(path, JOB, H100, 8, 0)
    assert (again.get(JOB), again.get(other)) == (OLD, NEW)


@pytest.mark.parametrize("text", ["notes", '{"notes": 1}', '{"notes'])
def test_one_line_of_something_else_is_left_alone(path, text):
    path.write_text(text)
    with pytest.raises(InputError, match="not written by a search"):
        Journal(path, JOB, H100, 8, 0)
    assert path.read_text() == text
