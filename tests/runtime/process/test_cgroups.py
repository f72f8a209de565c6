import pytest

import graphc
from graphc import nd
from graphc.runtime.process import cgroups

UNLIMITED = "9223372036854771712\n"  # as version 1 says it


@pytest.fixture
def mount(tmp_path, monkeypatch):
    def write(files, membership):
        for name, text in {**files, "membership": membership}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
        monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")

    return write


@pytest.mark.parametrize(
    ("files", "membership", "cores"),
    [
        ({}, "0::/", None),
        ({"cpu.max": "max 100000"}, "0::/", None),
        ({"cpu.max": "150000 100000"}, "0::/", 2),
        ({"cpu.max": "5000 100000"}, "", 1),
        ({"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000", "c/cpu.max": "1 100000"}, "0::/a/b", 3),
        ({"cpu/a/cpu.cfs_quota_us": "400000\n", "cpu/a/cpu.cfs_period_us": "100000\n"}, "4:cpu,cpuacct:/a", 4),
        ({"cpu/a/cpu.cfs_quota_us": "400000\n", "cpu/a/cpu.cfs_period_us": "100000\n"}, "4:cpu:/\n3:cpuset:/a", None),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "4:cpu,cpuacct:/", None),
    ],
)
def test_the_quota_is_the_tightest_above_the_process(mount, files, membership, cores):
    mount(files, membership)
    assert cgroups.cpu_quota() == cores


@pytest.mark.parametrize(
    ("files", "membership", "limit"),
    [
        ({"job/memory.max": "max\n"}, "0::/job", None),
        ({"job/memory.max": "900\n", "job/step/memory.max": "700\n", "other/memory.max": "1"}, "0::/job/step", 700),
        ({"job/memory.max": "900\n", "job/step/memory.max": "max\n"}, "0::/job/step", 900),
        ({"a:b/memory.max": "800\n"}, "0::/a:b", 800),
        (
            {"memory/job/memory.limit_in_bytes": "600\n", "memory/job/step/memory.limit_in_bytes": UNLIMITED},
            "7:memory:/job/step\n0::/",
            600,
        ),
        ({"memory/memory.limit_in_bytes": "500\n"}, "7:memory:/docker/name", 500),
        ({"memory/other/memory.limit_in_bytes": "1\n"}, "7:memory:/job\n4:cpu:/other", None),
    ],
)
def test_the_memory_limit_is_the_tightest_above_the_process(mount, files, membership, limit):
    mount(files, membership)
    assert cgroups.memory_limit() == limit


def test_an_array_past_the_limit_of_the_own_group_is_refused(mount):
    mount({"slurm/job/memory.max": "200000000\n"}, "0::/slurm/job")
    with pytest.raises(graphc.OutOfMemoryError, match="400,000,000 bytes.* 200,000,000"):
        nd.zeros((100_000_000,))
