"""The limits that Linux's control groups, of version 1 or 2, put on this process."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path

_ROOT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _folders(controller: str) -> list[Path]:
    """The process's own group and all above it. A container may see its own as the root, so that always counts."""
    folders = [_ROOT, _ROOT / controller]
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 names no controllers
                top, group = _ROOT / controller if controllers else _ROOT, Path(path.lstrip("/"))
                folders += [top / part for part in (group, *group.parents)]
    return list(dict.fromkeys(folders))


def memory_limit() -> int | None:
    """The fewest bytes that any of the groups allows."""
    limits = []
    for folder in _folders("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits, default=None)


def cpu_quota() -> int | None:
    """The fewest cores' worth of time that any of the groups allows, rounded up."""
    quotas = []
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)
