import os
from pathlib import Path

import pytest

import graphc
from graphc.runtime.process import cgroups, settings


@pytest.mark.parametrize(
    ("own", "openmp", "quota", "threads"),
    [
        ("", "", None, 3),
        ("", "", 2, 2),
        ("", "", 8, 3),
        ("5", "", 2, 5),
        ("9999999", "", None, 1024),
        ("", "1", None, 1),
        ("", " 2,1", None, 2),
        ("", "64", None, 3),
        ("", "0", None, 3),
        ("", "all", None, 3),
        ("2", "1", None, 2),
    ],
)
def test_threads_follow_our_variable_or_else_the_tightest_other_limit(monkeypatch, own, openmp, quota, threads):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 4, 5}, raising=False)
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: quota)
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
        ("HOME", tmp_path / "missing", None),
        ("HOME", tmp_path, tmp_path / ".cache/graphc"),
        ("XDG_CACHE_HOME", "/caches", Path("/caches/graphc")),
        ("GRAPHC_CACHE_DIR", "~/kernels", tmp_path / "kernels"),
    ]:
        monkeypatch.setenv(name, str(value))
        assert settings.cache_folder() == folder
