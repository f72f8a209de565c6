"""Object code on disk, by key. The cache is only ever a saving: whatever goes wrong with it is a miss.

An entry is a version tag, the SHA-256 of its key and code, and the code. It is renamed into place whole, so
processes need no lock. Since entries are executed, a folder that others can write to is not used.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections import Counter
from pathlib import Path

from graphc.runtime.process import settings

_TAG = b"graphc-kernel-1\n"
_unpruned: Counter[Path] = Counter()


def _folder() -> Path:
    parent = settings.cache_folder()
    if parent is None:
        raise FileNotFoundError("no home folder")
    folder = parent / f"kernels-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private")
    return folder


def _header(key: str, code: bytes) -> bytes:
    return _TAG + hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    try:
        path = _folder() / key
        with path.open("rb") as file:
            # Whoever can write to the folder's parent could have swapped the folder since it was looked at.
            if os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            entry = file.read()
    except OSError:
        return None
    code = entry[len(_TAG) + 32 :]
    if not entry.startswith(_header(key, code)):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return code


def save(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = _folder()
        descriptor, temporary = tempfile.mkstemp(dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_header(key, code) + code)
            os.replace(temporary, folder / key)
        finally:
            Path(temporary).unlink(missing_ok=True)
        # Listing the folder is slow, so a process does it on its first save and then for each tenth of the limit.
        _unpruned[folder] -= len(code)
        if _unpruned[folder] < 0:
            _unpruned[folder] = settings.cache_limit() // 10
            _prune(folder, settings.cache_limit() * 8 // 10)


def _prune(folder: Path, limit: int) -> None:
    """Delete the entries used longest ago until the rest fit."""
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):
            entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    total = 0
    for _, nbytes, path in sorted(entries, reverse=True):
        total += nbytes
        if total > limit:
            Path(path).unlink(missing_ok=True)
