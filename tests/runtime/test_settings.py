import os
from pathlib import Path

import pytest

import graphc
from graphc.runtime import settings


@pytest.mark.parametrize(
    ("files", "membership", "cores"),
    [
        ({}, "0::/", None),
        ({"cpu.max": "max 100000"}, "0::/", None),
        ({"cpu.max": "150000 100000"}, "0::/", 2),
        ({"cpu.max": "5000 100000"}, "", 1),
        ({"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000", "c/cpu.max": "1 100000"}, "0::/a/b", 3),
        ({"cpu/a/cpu.cfs_quota_us": "400000\n", "cpu/a/cpu.cfs_period_us": "100000\n"}, "4:cpu,cpuacct:/a", 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "4:cpu,cpuacct:/", None),
    ],
)
def test_the_quota_is_the_tightest_above_the_process(tmp_path, files, membership, cores):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert settings.cpu_quota(tmp_path, tmp_path / "membership") == cores


@pytest.mark.parametrize(
    ("variable", "quota", "threads"), [("", None, 3), ("", 2, 2), ("", 8, 3), ("5", 2, 5), ("9999999", None, 1024)]
)
def test_threads_follow_the_variable_or_else_the_affinity_and_the_quota(monkeypatch, variable, quota, threads):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", variable)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 4, 5}, raising=False)
    monkeypatch.setattr(settings, "cpu_quota", lambda: quota)
    assert settings.threads() == threads


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5"])
def test_a_count_that_is_not_positive_and_whole_is_refused(monkeypatch, text):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", text)
    with pytest.raises(graphc.InvalidValueError, match=f"GRAPHC_NUM_THREADS is '{text}'"):
        settings.threads()


def test_the_cache_folder_follows_the_most_specific_variable(tmp_path, monkeypatch):
    for name in ("GRAPHC_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value, folder in [
        ("HOME", tmp_path, tmp_path / ".cache/graphc"),
        ("XDG_CACHE_HOME", "/caches", Path("/caches/graphc")),
        ("GRAPHC_CACHE_DIR", "~/kernels", tmp_path / "kernels"),
    ]:
        monkeypatch.setenv(name, str(value))
        assert settings.cache_folder() == folder
