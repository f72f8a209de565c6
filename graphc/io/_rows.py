"""Slicing, picking and joining the rows of stores. The stores are canonical, so the results need no check."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.memory.buffers import address
from graphc.runtime.memory.store import Store


def csr_store(values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> Store:
    """A store that takes the arrays over."""
    return Store("csr", (len(indptr) - 1, width), (values, indices, indptr), len(values)).frozen()


def sliced(store: Store, start: int, stop: int) -> Store:
    """Rows `start` to `stop`. Those of a dense or csr store share its values."""
    if store.layout == "dense":
        return store.view(store.read()[0][start:stop])
    if store.layout != "csr":
        return picked(store, np.arange(start, stop))
    values, indices, indptr = store.read()
    first, last = indptr[start], indptr[stop]
    buffers = values[first:last], indices[first:last], indptr[start : stop + 1] - first
    return Store("csr", (len(buffers[2]) - 1, store.shape[1]), buffers, len(buffers[0]))


def copy_of_rows(store: Store, start: int, stop: int) -> Store:
    part = sliced(store, start, stop)
    copy = Store(part.layout, part.shape, [buffer.copy() for buffer in part.buffers], part.count)
    return copy.frozen() if copy.layout == "csr" else copy


def picked(store: Store, rows: np.ndarray) -> Store:
    """A copy of the given rows, in their order."""
    shape = (len(rows), *store.shape[1:])
    if store.layout == "dense":
        return Store("dense", shape, [store.read()[0].take(rows, axis=0)])
    if store.layout != "csr":
        values, stored = store.stored_rows()
        places = np.searchsorted(stored, rows)
        found = np.flatnonzero(places < np.searchsorted(stored, rows, side="right"))
        return Store("rows", shape, [values[places[found]], found], len(found))
    values, indices, indptr = store.read()
    starts, offsets = indptr.take(rows), np.zeros(len(rows) + 1, np.int64)
    np.cumsum(indptr[1:].take(rows) - starts, out=offsets[1:])
    copy, runs = native.function(_copy_runs, 8), (address(starts), address(offsets), len(rows))
    new_values, new_indices = np.empty(offsets[-1], values.dtype), np.empty(offsets[-1], np.int64)
    for source, target in ((values, new_values), (indices, new_indices)):
        copied = copy(_MEMMOVE[0], address(source), len(source), address(target), source.itemsize, *runs)
        assert copied == len(rows)
    return csr_store(new_values, new_indices, offsets, store.shape[1])


def joined(stores: Sequence[Store]) -> Store:
    """Dense stores, or csr ones, one below the other."""
    if len(stores) == 1:
        return stores[0]
    parts = [store.read() for store in stores]
    values = np.concatenate([part[0] for part in parts])
    if stores[0].layout == "dense":
        return Store("dense", values.shape, [values])
    before = np.cumsum([0, *(store.count for store in stores[:-1])])
    indptr = np.concatenate([[0], *(part[2][1:] + offset for part, offset in zip(parts, before, strict=True))])
    return csr_store(values, np.concatenate([part[1] for part in parts]), indptr, max(s.shape[1] for s in stores))


# In a tuple, since an integer global is part of the cache's key and this one changes with every process.
_MEMMOVE = (ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0,)
_RUNS_AHEAD = 8


def _copy_runs(
    memmove: int, source: int, length: int, target: int, itemsize: int, starts_at: int, offsets_at: int, count: int
) -> int:
    """Copy run k from `starts[k]` of the source to `offsets[k]` of the target. Returns the number copied."""
    starts, offsets = native.array(starts_at, count, np.int64), native.array(offsets_at, count + 1, np.int64)
    for k in range(count):
        start, size = starts[k], offsets[k + 1] - offsets[k]
        if start < 0 or size < 0 or start + size > length or offsets[k + 1] > offsets[count]:
            return k
        later = min(k + _RUNS_AHEAD, count - 1)
        for line in range(0, min((offsets[later + 1] - offsets[later]) * itemsize + 64, 512), 64):
            native.prefetch(source + starts[later] * itemsize + line)
        native.call(memmove, (target + offsets[k] * itemsize, source + start * itemsize, size * itemsize))
    return count
