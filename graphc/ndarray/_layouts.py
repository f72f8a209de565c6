"""Copies of trusted values from one layout of a store to another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from graphc.ndarray._values import row_blocks
from graphc.runtime.errors import InvalidValueError, OutOfMemoryError, ShapeError, suggestion
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.buffers import cleared, memory_limit, recycled
from graphc.runtime.memory.store import LAYOUT_OF_STYPE, Store


def check_rank(stype: Any, shape: Sequence[int]) -> None:
    """Refuse an unknown storage type, or a shape that it cannot have."""
    if not isinstance(stype, str) or stype not in LAYOUT_OF_STYPE:
        hint = suggestion("default" if stype == "dense" else str(stype), LAYOUT_OF_STYPE)
        raise InvalidValueError(f"stype is {stype!r}; expected 'default', 'row_sparse' or 'csr'.{hint}")
    if stype == "csr" and len(shape) != 2:
        raise ShapeError(f"a csr array has two axes, and the shape is {tuple(shape)}")
    if stype == "row_sparse" and not len(shape):
        raise ShapeError("a row_sparse array has at least one axis, and the shape is ()")


def check_memory(shape: Sequence[int], dtype: Any) -> None:
    """Refuse to write more than the machine can hold. A table is only reserved, so nothing else would."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if nbytes > 1 << 27 and nbytes > memory_limit():
        raise OutOfMemoryError(
            f"storing every element of shape {tuple(shape)} needs {nbytes:,} bytes, "
            f"and this machine has {memory_limit():,}"
        )


def _own(values: np.ndarray, dtype: Any = None) -> np.ndarray:
    buffer = recycled(values.shape, dtype or values.dtype)
    buffer[...] = values
    return buffer


def dense_store(values: np.ndarray) -> Store:
    return Store("dense", values.shape, [_own(values)])


def rows_store(values: np.ndarray, rows: np.ndarray, shape: Sequence[int], dtype: Any = None) -> Store:
    return Store("rows", shape, [_own(values, dtype), _own(rows, "int64")], len(rows))


def csr_store(
    values: np.ndarray, columns: np.ndarray, starts: np.ndarray, shape: Sequence[int], dtype: Any = None
) -> Store:
    buffers = _own(values, dtype), _own(columns, "int64"), _own(starts, "int64")
    return Store("csr", shape, buffers, len(columns)).frozen()


def csr_from_sorted(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: Sequence[int]) -> Store:
    """A csr store from coordinates that are unique and in row-major order."""
    store = Store.made("csr", shape, values.dtype, len(values), cleared)
    store.buffers[0][...], store.buffers[1][...], store.count = values, columns, len(values)
    np.cumsum(np.bincount(rows, minlength=shape[0]), out=store.buffers[2][1:])
    return store.frozen()


def from_canonical_scipy(matrix: Any) -> Store:
    return csr_store(matrix.data[: matrix.nnz], matrix.indices[: matrix.nnz], matrix.indptr, matrix.shape)


def scipy_view(store: Store) -> Any:
    """A SciPy array that may share the buffers of a csr store, and so is never handed to users."""
    return scipy.sparse.csr_array(store.read(), shape=store.shape)


def stored_values(store: Store) -> np.ndarray:
    """The values that a store holds, compact. They may be its own buffer."""
    if isinstance(store, KeyedStore):
        return store.items()[1]
    return store.stored_rows()[0] if store.stype == "row_sparse" else store.read()[0]


def stored_indices(store: Store) -> np.ndarray:
    """The rows that a row-sparse store holds, found without reading their values."""
    if isinstance(store, KeyedStore):
        return store.sorted_keys()[0]
    values, marks = store.read()
    return Store(store.layout, store.shape, [values[..., None][..., :0], marks], store.count).stored_rows()[1]


def with_values(store: Store, values: np.ndarray, dtype: Any = None) -> Store:
    """A new store with the pattern of `store`, and a copy of `values` in place of its `stored_values`."""
    if isinstance(store, KeyedStore):
        raise InvalidValueError(str(store.missing))
    if store.layout == "dense":
        return Store("dense", store.shape, [_own(values, dtype)])
    if store.layout == "csr":
        _, columns, starts = store.read()
        return csr_store(values, columns, starts, store.shape, dtype)
    return rows_store(values, stored_indices(store), store.shape, dtype)


def coordinates(store: Store) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, rows and columns of a csr store's entries."""
    values, columns, starts = store.read()
    return values, np.repeat(np.arange(store.shape[0]), np.diff(starts)), columns


def write_dense(store: Store, out: np.ndarray) -> np.ndarray:
    """Write what a sparse store holds into `out`, which has its shape."""
    if store.layout == "csr":
        values, rows, columns = coordinates(store)
        out[rows, columns] = values
    else:
        values, rows = store.stored_rows()
        out[slice(None) if len(rows) == len(out) else rows] = values
    return out


def to_numpy(store: Store) -> np.ndarray:
    """The dense values of any store. Those of a dense one are its own buffer."""
    return store.read()[0] if store.layout == "dense" else write_dense(store, cleared(store.shape, store.dtype))


def nonzero_rows(values: np.ndarray) -> np.ndarray:
    """Whether each row holds anything but zeros."""
    return np.asarray(values.any(axis=tuple(range(1, values.ndim))))


def sparsified(values: np.ndarray, stype: str, dtype: str) -> Store:
    """A sparse store of the nonzero rows or elements of `values`, whose cast to `dtype` has been checked."""
    check_rank(stype, values.shape)
    if stype == "csr":
        rows, columns = np.nonzero(values)
        return csr_from_sorted(values[rows, columns].astype(dtype, copy=False), rows, columns, values.shape)
    rows = np.flatnonzero(nonzero_rows(values))
    store = Store.made("rows", values.shape, dtype, len(rows), recycled)
    kept, store.buffers[1][...], store.count = store.buffers[0], rows, len(rows)
    for block in row_blocks(kept.shape):
        kept[block] = values[rows[block]]
    return store


def in_stype(store: Store, stype: str) -> Store:
    """A copy of `store` in that storage type. Between two sparse types it costs the stored rows alone."""
    check_rank(stype, store.shape)
    store.read()  # which may raise
    if stype == store.stype:
        return with_values(store, stored_values(store))
    if stype == "default":
        return Store("dense", store.shape, [to_numpy(store)])
    if store.layout == "dense":
        return sparsified(store.read()[0], stype, store.dtype)
    if stype == "csr":
        values, rows = store.stored_rows()
        places, columns = np.nonzero(values)
        return csr_from_sorted(values[places, columns], rows[places], columns, store.shape)
    values, rows, columns = coordinates(store)
    unique, places = np.unique(rows, return_inverse=True)
    out = Store.made("rows", store.shape, store.dtype, len(unique), cleared)
    out.buffers[0][places, columns], out.buffers[1][...], out.count = values, unique, len(unique)
    return out
