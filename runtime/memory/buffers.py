"""Memory for generated code: aligned, zeroed on first touch, and counted."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.runtime.errors import OutOfMemoryError
from graphc.runtime.process import cgroups, counters

Allocator = Callable[[Sequence[int], Any], np.ndarray]

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_MAPPED_FROM = _HUGE_PAGE // 8
_MOVED_AT_ONCE = 8 * _HUGE_PAGE
_FOR_SMALL_THINGS = 8 * _HUGE_PAGE  # Python's objects, and the temporaries of a pass that goes by blocks
_MOST_RECYCLED = 32 << 20  # glibc gives anything larger back to the system
# A weight and its states are read at the same offsets. Each starts elsewhere in a page, or they would compete for the
# same sets of the caches, and a load from one would wait for a store to another.
_MOST_SKEW = 15 * 1280
_skews = itertools.cycle(range(0, _MOST_SKEW + 1, 1280))
_HEADER, _word_at = object.__basicsize__, ctypes.c_size_t.from_address


def memory_limit() -> int:
    """The bytes that this process could hold: the machine's memory, or less if a cgroup says so."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(machine, cgroups.memory_limit() or machine)


def address(array: np.ndarray) -> int:
    """`array.ctypes.data` at a fifth of the cost: in NumPy's ABI, that pointer follows the object's header."""
    return _word_at(id(array) + _HEADER).value


def reserve(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Zeros that take up memory only where they are written. They may be larger than the machine's memory."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    counters.totals["allocated_bytes"] += nbytes
    if nbytes < _MAPPED_FROM:
        raw, alignment, skew = np.zeros(nbytes + ALIGNMENT, np.uint8), ALIGNMENT, 0
    else:
        skew = next(_skews)
        if (mapping := _mapped(nbytes + skew + _HUGE_PAGE)) is None:
            raise OutOfMemoryError(f"cannot reserve {nbytes:,} bytes for an array of shape {tuple(shape)}")
        _advise(mapping, "MADV_NOHUGEPAGE")  # some systems use huge pages unasked, and each written row would take one
        raw, alignment = np.frombuffer(mapping, np.uint8), _HUGE_PAGE
    start = -address(raw) % alignment + skew
    return raw[start : start + nbytes].view(dtype).reshape(shape)


def with_padding(nbytes: int) -> int:
    """The most addresses that `reserve` takes for so many bytes."""
    return nbytes + (ALIGNMENT if nbytes < _MAPPED_FROM else _HUGE_PAGE + _MOST_SKEW + mmap.PAGESIZE)


def require_room(nbytes: int, purpose: str, more: int = _FOR_SMALL_THINGS) -> None:
    """Before work that must not fail halfway: refuse it unless the system would grant so many bytes, and `more`."""
    if (mapping := _mapped(nbytes := nbytes + more)) is None:
        raise OutOfMemoryError(f"cannot reserve {nbytes:,} bytes to {purpose}")
    mapping.close()


def _mapped(nbytes: int) -> mmap.mmap | None:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", _NO_RESERVE)
    try:
        return mmap.mmap(-1, nbytes, flags)
    except (OSError, OverflowError):
        return None


def allocate(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Zeros that are expected to be written all over, and so are refused if they could never fit."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if nbytes > 64 * _HUGE_PAGE and nbytes > memory_limit():
        raise OutOfMemoryError(
            f"a dense {np.dtype(dtype)} array of shape {tuple(shape)} needs {nbytes:,} bytes, "
            f"and this process may use {memory_limit():,}"
        )
    array = reserve(shape, dtype)
    use_huge_pages(array)
    return array


def recycled(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Memory that holds anything, for a value that is soon freed. Fresh pages cost more than most operations."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if nbytes >= _MOST_RECYCLED:
        return allocate(shape, dtype)
    counters.totals["allocated_bytes"] += nbytes
    raw = np.empty(nbytes + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -address(raw) % ALIGNMENT)


def cleared(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """As `recycled`, but zeros."""
    array = recycled(shape, dtype)
    if array.nbytes < _MOST_RECYCLED:
        array.fill(0)
    return array


def use_huge_pages(array: np.ndarray) -> None:
    """Random reads of a large table miss the TLB less on huge pages. One write then commits a whole page."""
    if array.nbytes >= _HUGE_PAGE // 2 and (mapping := _mapping_of(array)) is not None:
        _advise(mapping, "MADV_HUGEPAGE")


def move(source: np.ndarray, target: np.ndarray) -> None:
    """Copy the start of a reserved array to the start of another, and give its pages back as they are copied.

    So the values never take their memory twice. All of the array that `source` is a part of is lost.
    """
    old, new = (array.reshape(-1).view(np.uint8) for array in (source, target))
    mapping = _mapping_of(source)
    offset = 0 if mapping is None else address(old) - address(np.frombuffer(mapping, np.uint8))
    for start in range(0, len(old), _MOVED_AT_ONCE):
        end = min(start + _MOVED_AT_ONCE, len(old))
        new[start:end] = old[start:end]
        if mapping is not None:
            first, last = ((offset + at) // mmap.PAGESIZE * mmap.PAGESIZE for at in (start, end))
            _advise(mapping, "MADV_DONTNEED", first, last - first)


def _mapping_of(array: np.ndarray) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None


def _advise(mapping: mmap.mmap, advice: str, *span: int) -> None:
    """Not every system knows every advice."""
    if hasattr(mmap, advice):
        with contextlib.suppress(OSError):
            mapping.madvise(getattr(mmap, advice), *span)


_NO_RESERVE = 0x4000 if os.uname().sysname == "Linux" else 0  # Python names this flag only from 3.13
