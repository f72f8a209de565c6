"""Parts of a row-sparse store, in either layout, at the cost of the rows that are stored or asked for."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.ndarray import _layouts
from graphc.ndarray._convert import existing_store, fitted, sparse_in_dtype
from graphc.ndarray._keys import ALL, Index, is_whole, places, selected_shape
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.memory.buffers import allocate
from graphc.runtime.memory.store import Store


def read(store: Store, key: tuple[Index, ...]) -> Store:
    """A slice of the rows is row-sparse. Rows that are looked up by number are dense, as those of `take` are."""
    first, *rest = key
    if not isinstance(first, slice):
        rows, where = _distinct(first)
        return _layouts.dense_store(np.atleast_1d(_gather(store, rows)[(where, *rest)]))
    _check_rows_lead(key)
    rows, landing = _stored_within(store, first)
    values = _gather(store, rows)[(ALL, *rest)]
    height = len(range(*first.indices(store.shape[0])))
    return _layouts.rows_store(values, landing, (height, *values.shape[1:]))


def write(store: Store, key: tuple[Index, ...], value: Any) -> None:
    """Rows that a dense value leaves all zero are no longer stored."""
    first, *rest = key
    where: Index
    if isinstance(first, slice):
        _check_rows_lead(key)
        taken = range(*first.indices(store.shape[0]))
        shape = (len(taken), *selected_shape(store.shape[1:], tuple(rest)))
        source = existing_store(value)
        if source is not None and source.layout != "dense" and source.shape == shape and is_whole(tuple(rest)):
            values, numbers = _layouts.in_stype(sparse_in_dtype(source, store.dtype, "value"), "row_sparse").read()
            _replace(store, _stored_within(store, first)[0], values, taken.start + taken.step * numbers)
            return
        values, where = fitted(value, shape, store.dtype, "value"), ALL
        if values.any():
            _layouts.check_memory((len(taken), *store.shape[1:]), store.dtype)
            rows = np.arange(taken.start, taken.stop, taken.step)
        else:
            rows, values = _stored_within(store, first)[0], np.zeros((), store.dtype)
    else:
        rows, where = _distinct(first)
        values = fitted(value, selected_shape((len(rows), *store.shape[1:]), (where, *rest)), store.dtype, "value")
    block = _gather(store, rows)
    block[(where, *rest, ...)] = values
    used = _layouts.nonzero_rows(block)
    _replace(store, rows, block[used], rows[used])


def _check_rows_lead(key: tuple[Index, ...]) -> None:
    """NumPy puts the axes of separated index arrays first, which would leave the rows on a later axis."""
    indexed = [k for k, item in enumerate(key) if isinstance(item, int | np.ndarray)]
    if any(isinstance(item, np.ndarray) for item in key) and indexed[-1] - indexed[0] >= len(indexed):
        raise UnsupportedError("a slice of a row_sparse array takes index arrays only side by side. Use two steps.")


def _distinct(ids: Any) -> tuple[np.ndarray, int | np.ndarray]:
    """The rows that an integer or an array names, and the same index into a block of just those rows."""
    if isinstance(ids, int):
        return np.array([ids]), 0
    rows, where = np.unique(ids, return_inverse=True)
    return rows, where.reshape(ids.shape)


def _stored_within(store: Store, selection: slice) -> tuple[np.ndarray, np.ndarray]:
    """The stored rows that a slice takes, in its order, and where in its result they land."""
    stored = _layouts.stored_indices(store)
    if (selection.step or 1) < 0:
        stored = stored[::-1]
    inside, landing = places(selection, store.shape[0], stored)
    return stored[inside], landing


def _gather(store: Store, rows: np.ndarray) -> np.ndarray:
    """A dense copy of those rows."""
    values, stored = store.read()
    block = allocate((len(rows), *store.shape[1:]), store.dtype)
    if store.layout == "table":
        block[...] = values[rows]
    elif len(stored):
        nearest = np.minimum(np.searchsorted(stored, rows), len(stored) - 1)
        found = stored[nearest] == rows
        block[found] = values[nearest[found]]
    return block


def _replace(store: Store, dropped: np.ndarray, values: np.ndarray, added: np.ndarray) -> None:
    """Unstore the rows `dropped`, then store `values` as the rows `added`, which are distinct and now absent."""
    if store.layout == "rows":
        old, stored = store.read()
        kept = ~np.isin(stored, dropped)
        rows = np.concatenate([stored[kept], added])
        order = np.argsort(rows, kind="stable")
        store.set_rows(np.concatenate([old[kept], values])[order], rows[order])
        return
    table, marks = store.write()
    dropped = dropped[marks[dropped >> 3] & _bits(dropped) > 0]  # an absent row takes no memory until it is written
    table[dropped] = 0
    np.bitwise_and.at(marks, dropped >> 3, ~_bits(dropped))
    table[added] = values
    np.bitwise_or.at(marks, added >> 3, _bits(added))
    store.touch()


def _bits(rows: np.ndarray) -> np.ndarray:
    return (1 << (rows & 7)).astype(np.uint8)
