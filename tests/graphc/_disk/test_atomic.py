import errno
import signal
import subprocess
import sys

import pytest

from graphc import GraphcError
from graphc._disk.atomic import replacing, replacing_all


def test_the_file_changes_only_at_the_end_and_keeps_its_mode_and_links(tmp_path):
    path, link = tmp_path / "a", tmp_path / "link"
    path.write_bytes(b"old")
    path.chmod(0o600)
    link.symlink_to(path)
    with replacing(link) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new" and link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert sorted(tmp_path.iterdir()) == [path, link]


def test_a_full_disk_replaces_none_of_a_group_and_leaves_no_draft(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        path.write_bytes(b"old")
    with pytest.raises(GraphcError, match="cannot write .*a: No space") as caught, replacing_all(paths) as files:
        files[0].write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.errno == errno.ENOSPC
    assert sorted(tmp_path.iterdir()) == paths and [path.read_bytes() for path in paths] == [b"old", b"old"]


def test_a_kill_while_writing_leaves_the_old_file(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    script = (
        "import os, sys; from graphc._disk.atomic import replacing\n"
        "with replacing(sys.argv[1]) as file: file.write(b'new'); file.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="cannot write .*absent/a") as caught, replacing(tmp_path / "absent/a"):
        pass
    assert isinstance(caught.value, GraphcError)
