"""What the environment decides: threads, the cache's folder, checked mode, the target CPU, debugging output."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from platformdirs.unix import Unix

from graphc.runtime.errors import InvalidValueError
from graphc.runtime.process import cgroups

_MOST_THREADS = 1024


@functools.cache  # code that was compiled one way must never be filed as the other
def checked() -> bool:
    return os.environ.get("GRAPHC_CHECK", "0") not in ("", "0")


def debugging() -> bool:
    return os.environ.get("GRAPHC_DEBUG", "0") not in ("", "0")


def without() -> frozenset[str]:
    """The choices of the compiler that are switched off."""
    return frozenset(os.environ.get("GRAPHC_WITHOUT", "").replace(",", " ").split())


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
    has_home = os.path.isabs(home := os.path.expanduser("~")) and os.path.isdir(home)
    # A service's user may have no home, and none is made for it.
    return Unix("graphc").user_cache_path if has_home or os.path.isabs(os.environ.get("XDG_CACHE_HOME", "")) else None


def cores() -> int:
    """How many cores the process's affinity and its cgroups let it keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, cgroups.cpu_quota() or allowed)


def _openmp_threads() -> int | None:
    """The variable is a list, with the outermost level first. It is not ours, so a bad value is no error."""
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(text) if text.isdecimal() else None


def threads() -> int:
    return min(_positive("GRAPHC_NUM_THREADS") or min(cores(), _openmp_threads() or _MOST_THREADS), _MOST_THREADS)
