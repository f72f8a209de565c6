"""Parts of a csr store. They are csr and have two axes, except single elements, which are dense."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.ndarray import _layouts
from graphc.ndarray._convert import existing_store, fitted, sparse_in_dtype
from graphc.ndarray._keys import ALL, places
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.memory.store import Store


def read(store: Store, key: tuple[Any, ...]) -> Store:
    if not any(isinstance(item, slice) for item in key):
        wanted = np.atleast_1d(key[0] * store.shape[1] + key[1])
        rows, where = np.unique(wanted // store.shape[1], return_inverse=True)
        values, numbers = _numbered(_take_rows(store, rows))
        found, place = _find(numbers, where.reshape(wanted.shape) * store.shape[1] + wanted % store.shape[1])
        elements = Store.zeros("dense", wanted.shape, store.dtype)
        elements.buffers[0][found] = values[place]
        return elements
    part, columns = _take_rows(store, _selection(key[0])), _selection(key[1])
    return part if isinstance(columns, slice) and columns == ALL else _take_columns(part, columns)


def write(store: Store, key: tuple[Any, ...], value: Any) -> None:
    """Zeros in a dense value are not stored. Where an index repeats, the last value stays, as in NumPy."""
    width = store.shape[1]
    old, numbers = _numbered(store)
    if any(isinstance(item, slice) for item in key):
        first, second = map(_selection, key)
        covered = _covers(first, store.shape[0], numbers // width) & _covers(second, width, numbers % width)
        new, down, across = _entries(value, key, (_length(first, store.shape[0]), _length(second, width)), store.dtype)
        last = _is_last(first, down) & _is_last(second, across)
        new, added = new[last], _ids(first, store.shape[0], down[last]) * width + _ids(second, width, across[last])
    else:
        wanted = np.asarray(key[0] * width + key[1])
        new = np.broadcast_to(fitted(value, wanted.shape, store.dtype, "value"), wanted.shape).ravel()
        covered = np.isin(numbers, wanted)
        last = _is_last(wanted.ravel(), np.arange(wanted.size)) & (new != 0)
        new, added = new[last], wanted.ravel()[last]
    numbers = np.concatenate([numbers[~covered], added])
    order = np.argsort(numbers, kind="stable")
    rows, columns = np.divmod(numbers[order], width)
    store.adopt(_layouts.csr_from_sorted(np.concatenate([old[~covered], new])[order], rows, columns, store.shape))


def _selection(item: Any) -> slice | np.ndarray:
    if isinstance(item, np.ndarray) and item.ndim != 1:
        raise UnsupportedError(f"a part of a csr array has two axes, so its ids have one, not {item.ndim}. Use take.")
    return slice(item, item + 1) if isinstance(item, int) else item


def _length(selection: slice | np.ndarray, length: int) -> int:
    return len(range(length)[selection] if isinstance(selection, slice) else selection)


def _ids(selection: slice | np.ndarray, length: int, place: np.ndarray) -> np.ndarray:
    if isinstance(selection, np.ndarray):
        return selection[place]
    taken = range(length)[selection]
    return taken.start + (taken.step if len(taken) > 1 else 1) * place


def _covers(selection: slice | np.ndarray, length: int, ids: np.ndarray) -> np.ndarray:
    return places(selection, length, ids)[0] if isinstance(selection, slice) else np.isin(ids, selection)


def _is_last(selection: slice | np.ndarray, place: np.ndarray) -> np.ndarray:
    """Whether no later place of the selection names the same id."""
    if isinstance(selection, slice):
        return np.ones(len(place), bool)
    return np.isin(place, len(selection) - 1 - np.unique(selection[::-1], return_index=True)[1])


def _numbered(store: Store) -> tuple[np.ndarray, np.ndarray]:
    """The stored values, and the position of each in the flattened matrix, which rises."""
    values, rows, columns = _layouts.coordinates(store)
    return values, rows * store.shape[1] + columns


def _find(known: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `wanted` are in the sorted array `known`, and where those are."""
    place = np.searchsorted(known, wanted)
    found = np.append(known, -1)[place] == wanted
    return found, place[found]


def _runs(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every `range(start, stop)` in one array, and where each begins in it and the last one ends."""
    offsets = np.concatenate([[0], np.cumsum(stops - starts)])
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts), offsets


def _take_rows(store: Store, rows: slice | np.ndarray) -> Store:
    values, columns, starts = store.read()
    entries: slice | np.ndarray
    if isinstance(rows, slice) and (taken := range(store.shape[0])[rows]).step == 1:
        offsets = starts[taken.start : taken.start + len(taken) + 1]
        entries, offsets = slice(offsets[0], offsets[-1]), offsets - offsets[0]
    else:
        entries, offsets = _runs(starts[:-1][rows], starts[1:][rows])
    return _layouts.csr_store(values[entries], columns[entries], offsets, (len(offsets) - 1, store.shape[1]))


def _take_columns(store: Store, selection: slice | np.ndarray) -> Store:
    values, rows, columns = _layouts.coordinates(store)
    if isinstance(selection, slice):
        entries, landing = places(selection, store.shape[1], columns)
    else:
        by_column = np.argsort(selection, kind="stable")
        low, high = (np.searchsorted(selection[by_column], columns, side) for side in ("left", "right"))
        entries, landing = np.repeat(np.arange(len(columns)), high - low), by_column[_runs(low, high)[0]]
    order = np.lexsort((landing, rows[entries]))
    shape = (store.shape[0], _length(selection, store.shape[1]))
    return _layouts.csr_from_sorted(values[entries][order], rows[entries][order], landing[order], shape)


def _entries(value: Any, key: tuple[Any, ...], shape: tuple[int, int], dtype: str) -> tuple[np.ndarray, ...]:
    """The values, rows and columns that `value` stores in a part of that shape."""
    source = existing_store(value)
    if source is not None and source.layout != "dense" and source.shape == shape:
        return _layouts.coordinates(_layouts.in_stype(sparse_in_dtype(source, dtype, "value"), "csr"))
    if isinstance(key[1], int) and np.ndim(value) == 1:
        values = fitted(value, shape[:1], dtype, "value")[:, None]
    else:
        values = fitted(value, shape, dtype, "value")
    if values.any():
        _layouts.check_memory((int(np.count_nonzero(values)) * (shape[0] * shape[1] // values.size), 4), "int64")
        values = np.broadcast_to(values, shape)
    rows, columns = np.nonzero(values)
    return values[rows, columns], rows, columns
