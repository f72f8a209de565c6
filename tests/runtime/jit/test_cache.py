import errno
import os
import resource
import stat

import pytest

from graphc.runtime.jit import cache
from graphc.runtime.process import counters
from tests.support import child

CODE = bytes(range(256)) * 40


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path))
    return tmp_path / f"kernels-{os.getuid()}"


def test_an_entry_comes_back_and_is_private(folder):
    assert cache.load("key") is None
    cache.save("key", CODE)
    assert cache.load("key") == CODE
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:20],
        lambda entry: entry[:-1],
        lambda entry: entry + b"\0",
        lambda entry: entry[:-9] + b"?" + entry[-8:],
        lambda entry: entry.replace(b"kernel-1", b"kernel-2"),
    ],
    ids=["empty", "cut in the header", "cut in the code", "longer", "changed", "of another format"],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, damage):
    cache.save("key", CODE)
    (folder / "key").write_bytes(damage((folder / "key").read_bytes()))
    assert cache.load("key") is None
    cache.save("key", CODE)
    assert cache.load("key") == CODE


def test_an_entry_under_another_key_is_a_miss(folder):
    cache.save("key", CODE)
    (folder / "key").rename(folder / "other")
    assert cache.load("other") is None


@pytest.mark.parametrize("fault", ["open to others", "a link", "another user's"])
def test_a_folder_that_is_not_private_is_neither_read_nor_written(folder, fault, monkeypatch):
    cache.save("key", CODE)
    if fault == "open to others":
        folder.chmod(0o770)
    elif fault == "a link":
        folder.symlink_to(folder.rename(folder.with_name("elsewhere")))
    else:
        other = os.getuid() + 1
        folder = folder.rename(folder.with_name(f"kernels-{other}"))
        monkeypatch.setattr(os, "getuid", lambda: other)
    cache.save("new", CODE)
    assert cache.load("key") is None and os.listdir(folder) == ["key"]


@pytest.mark.parametrize("call", ["mkdir", "open", "replace"])
@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC])
def test_a_read_only_or_full_disk_is_a_miss_and_keeps_no_scraps(folder, monkeypatch, call, number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(os, call, fail)
        cache.save("key", CODE)
        assert cache.load("key") is None
    assert list(folder.glob("*")) == []


def test_a_missing_home_is_not_made(tmp_path, monkeypatch):
    for name in ("GRAPHC_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    cache.save("key", CODE)
    assert cache.load("key") is None and os.listdir(tmp_path) == []


def test_the_size_limit_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setenv("GRAPHC_CACHE_MB", "1")
    cache.save("favourite", CODE)
    for k in range(250):
        cache.save(str(k), CODE)
        os.utime(folder / str(k), (k, k) if k < 200 else None)
        assert cache.load("favourite") == CODE
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20
    assert cache.load("0") is None and cache.load("249") == CODE


def compute():
    from graphc import nd

    assert (nd.array([1, 2]) * 3 + 1).asnumpy().tolist() == [4, 7]
    print(counters.totals["compilations"])


def compute_on_a_full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    compute()


@pytest.mark.slow
def test_eight_processes_fill_one_cache_which_then_survives_damage_and_a_full_disk(folder):
    options = {"GRAPHC_NUM_THREADS": 1, "PYTHONDONTWRITEBYTECODE": 1}
    child.run(compute, **options)
    for path in sorted(folder.iterdir(), key=lambda path: path.stat().st_size)[:-1]:
        path.unlink()  # all but the driver, which takes seconds to compile
    counts = [int(child.finish(process)) for process in [child.start(compute, **options) for _ in range(8)]]
    entries = sorted(folder.iterdir())
    assert 0 < max(counts) < len(entries) <= 7
    assert int(child.run(compute, **options)) == 0

    code = (path for path in entries if b"graphc_entry" in path.read_bytes())  # the others are notes on steps
    victim = min(code, key=lambda path: path.stat().st_size)
    os.truncate(victim, victim.stat().st_size // 2)
    assert int(child.run(compute_on_a_full_disk, **options)) == 1
    assert sorted(folder.iterdir()) == entries
    assert [int(child.run(compute, **options)) for _ in range(2)] == [1, 0]
