import os
import stat

import pytest

from clustersim import InputError
from clustersim.report.files import check_file, whole_file, whole_folder


@pytest.fixture
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_an_interrupted_file_leaves_the_earlier_one_and_nothing_else(tmp_path):
    (path := tmp_path / "x.json").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


def test_a_full_disk_is_explained_and_leaves_no_folder(tmp_path):
    with (
        pytest.raises(InputError, match="the disk is full"),
        whole_folder(tmp_path / "ranks", lambda _: False) as folder,
    ):
        (folder / "rank-0.json").write_text("half")
        raise OSError(28, "No space left on device")
    assert not list(tmp_path.iterdir())


def test_new_output_follows_the_umask(tmp_path, usual_umask):
    with whole_file(tmp_path / "x"), whole_folder(tmp_path / "ranks", lambda _: False):
        pass
    assert (mode(tmp_path / "x"), mode(tmp_path / "ranks")) == (0o644, 0o755)


def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    (real := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link").symlink_to(real)
    with whole_file(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (real.read_text(), mode(real)) == ("new", 0o600)


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to(path)])
def test_only_a_regular_file_is_ever_replaced(tmp_path, make):
    make(tmp_path / "x.json")
    with pytest.raises(InputError, match="not a regular file"):
        check_file(tmp_path / "x.json")
