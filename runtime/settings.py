"""What the environment decides: threads, the cache's folder, checked mode, the target CPU, debugging output."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path

from graphc.runtime.errors import InvalidValueError

_MOST_THREADS = 1024


@functools.cache  # code that was compiled one way must never be filed as the other
def checked() -> bool:
    return os.environ.get("GRAPHC_CHECK", "0") not in ("", "0")


def debugging() -> bool:
    return os.environ.get("GRAPHC_DEBUG", "0") not in ("", "0")


def cpu() -> str | None:
    """An older CPU to generate code for, in place of this machine's."""
    return os.environ.get("GRAPHC_CPU") or None


def _positive(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise InvalidValueError(f"{name} is {text!r}; expected a positive whole number")
    return int(text) if text else None


def cache_limit() -> int:
    return (_positive("GRAPHC_CACHE_MB") or 256) << 20


def cache_folder() -> Path | None:
    if folder := os.environ.get("GRAPHC_CACHE_DIR"):
        return Path(os.path.expanduser(folder))
    if folder := os.environ.get("XDG_CACHE_HOME"):
        return Path(folder, "graphc")
    home = os.path.expanduser("~")
    return Path(home, ".cache", "graphc") if os.path.isabs(home) and os.path.isdir(home) else None


def threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(_positive("GRAPHC_NUM_THREADS") or min(cores, cpu_quota() or cores), _MOST_THREADS)


def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int | None:
    """The cores' worth of time that this process's cgroup and those above it allow, rounded up."""
    folders = [root, root / "cpu"]
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            folders += [top / part for top in (root, root / "cpu") for part in (group, *group.parents)]
    quotas = []
    for folder in dict.fromkeys(folders):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)
