"""Sparse stores from parts that nobody has checked. Each part is copied, then checked, then made canonical."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from graphc.ndarray import _frames
from graphc.ndarray._layouts import check_rank, from_canonical_scipy, rows_store, scipy_view
from graphc.ndarray._values import as_numpy, checked_shape, converted, copied, nearest_dtype
from graphc.runtime.errors import FormatError, InvalidValueError
from graphc.runtime.memory.store import Store


def csr_from_parts(data: np.ndarray, indices: Any, indptr: Any, shape: Any, dtype: str) -> Store:
    values, columns, starts = copied(data, dtype, "data"), _ids(indices, "indices"), _ids(indptr, "indptr")
    shape = (max(len(starts) - 1, 0), _extent(columns)) if shape is None else checked_shape(shape)
    if values.shape != columns.shape:
        raise FormatError(f"data has shape {values.shape} and indices has shape {columns.shape}; they have to agree")
    store = Store("csr", shape, [values, columns, starts], len(columns))
    _check_csr(store)
    if _first_unsorted_column(store) is None:
        return store.frozen()
    matrix = scipy_view(store)
    matrix.sum_duplicates()
    return from_canonical_scipy(matrix)


def csr_from_coordinates(data: np.ndarray, row: Any, column: Any, shape: Any, dtype: str) -> Store:
    values, rows, columns = copied(data, dtype, "data"), _ids(row, "row"), _ids(column, "col")
    shape = (_extent(rows), _extent(columns)) if shape is None else checked_shape(shape)
    check_rank("csr", shape)
    if not values.shape == rows.shape == columns.shape:
        raise FormatError(f"data, row and col have shapes {values.shape}, {rows.shape} and {columns.shape}")
    _check_range(rows, "row", shape[0], "rows")
    _check_range(columns, "col", shape[1], "columns")
    empty = Store.zeros("csr", shape, dtype)  # refuses a height whose indptr cannot fit, before SciPy tries it
    if not len(values):
        return empty
    return from_canonical_scipy(scipy.sparse.coo_array((values, (rows, columns)), shape=shape).tocsr())


def csr_from_scipy(matrix: Any, dtype: str | None = None) -> Store:
    """SciPy's own conversions trust the indices, so the formats that users can break are taken apart here."""
    check_rank("csr", matrix.shape)
    dtype = dtype or nearest_dtype(matrix.dtype)
    if matrix.format not in ("csr", "csc"):
        entries = matrix if matrix.format == "coo" else matrix.tocoo()
        return csr_from_coordinates(as_numpy(entries.data, "data"), entries.row, entries.col, matrix.shape, dtype)
    used = slice(matrix.indptr[-1] if len(matrix.indptr) else 0)  # SciPy allows spare room after the last row
    parts = as_numpy(matrix.data[used], "data"), matrix.indices[used], matrix.indptr
    if matrix.format == "csr":
        return csr_from_parts(*parts, matrix.shape, dtype)
    return from_canonical_scipy(scipy_view(csr_from_parts(*parts, matrix.shape[::-1], dtype)).T.tocsr())


def csr_from_frame(frame: Any, dtype: str | None = None) -> Store:
    """A csr store from a frame of sparse columns, by default in the dtype that they have in common."""
    columns = {f"column {k} ({c.name!r})": c.array for k, c in enumerate(_frames.columns(frame))}
    parts = {label: as_numpy(column.sp_values, label) for label, column in columns.items()}
    dtype = dtype or nearest_dtype(np.result_type(*{part.dtype for part in parts.values()}))
    values = np.concatenate([converted(part, dtype, f"{label}: data") for label, part in parts.items()])
    rows = np.concatenate([column.sp_index.to_int_index().indices for column in columns.values()])
    places = np.repeat(np.arange(len(parts)), [len(part) for part in parts.values()])
    return csr_from_coordinates(values, rows, places, frame.shape, dtype)


def rows_from_parts(data: np.ndarray, indices: Any, shape: Any, dtype: str) -> Store:
    values, rows = copied(data, dtype, "data"), _ids(indices, "indices")
    shape = (_extent(rows), *values.shape[1:]) if shape is None else checked_shape(shape)
    check_rank("row_sparse", shape)
    if values.shape == (0,) and not len(rows):
        return Store.zeros("rows", shape, dtype)
    store = Store("rows", shape, [values, rows], len(rows))
    _check_rows(store)
    if (rows[1:] > rows[:-1]).all():
        return store
    order = np.argsort(rows, kind="stable")
    unique, starts = np.unique(rows[order], return_index=True)
    return rows_store(np.add.reduceat(values[order], starts, axis=0, dtype=dtype), unique, shape)


def check_format(store: Store) -> None:
    """Raise a `FormatError` unless a sparse store is valid and canonical."""
    if store.layout == "csr":
        _check_csr(store)
        position = _first_unsorted_column(store)
    else:
        values, rows = store.stored_rows()
        _check_rows(Store("rows", store.shape, [values, rows], len(rows)))
        position = _first(rows[1:] <= rows[:-1])
    if position is not None:
        raise FormatError(f"indices[{position + 1}] is not greater than indices[{position}]")


def _ids(value: Any, name: str) -> np.ndarray:
    ids = as_numpy(value, name)
    if ids.ndim != 1:
        raise FormatError(f"{name} has shape {ids.shape}; expected one axis")
    try:
        return copied(ids, "int64", name)
    except InvalidValueError as error:
        raise FormatError(error.message) from None


def _extent(ids: np.ndarray) -> int:
    return int(ids.max(initial=-1)) + 1


def _first(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def _check_range(ids: np.ndarray, name: str, length: int, what: str) -> None:
    unsigned = ids.view(np.uint64)
    if len(ids) and unsigned.max() >= length:
        position = int((unsigned >= length).argmax())
        raise FormatError(f"{name}[{position}] is {ids[position]}, which is out of range for {length} {what}")


def _check_rows(store: Store) -> None:
    values, rows = store.buffers
    if values.shape != (expected := (len(rows), *store.shape[1:])):
        raise FormatError(
            f"data has shape {values.shape}, and {len(rows)} indices into shape {store.shape} need {expected}"
        )
    _check_range(rows, "indices", store.shape[0], "rows")


def _check_csr(store: Store) -> None:
    check_rank("csr", store.shape)
    (height, width), (_, columns, starts) = store.shape, store.buffers
    if len(starts) != height + 1:
        raise FormatError(f"indptr has {len(starts)} entries, and {height} rows need {height + 1}")
    if starts[0] != 0:
        raise FormatError(f"indptr starts at {starts[0]}; expected 0")
    if (k := _first(starts[1:] < starts[:-1])) is not None:
        raise FormatError(f"indptr decreases: indptr[{k}] is {starts[k]} and indptr[{k + 1}] is {starts[k + 1]}")
    if starts[-1] != store.count:
        raise FormatError(f"indptr ends at {starts[-1]}, and data has {store.count} values")
    _check_range(columns[: store.count], "indices", width, "columns")


def _first_unsorted_column(store: Store) -> int | None:
    _, columns, starts = store.read()
    unsorted = np.zeros(len(columns) + 1, bool)
    np.less_equal(columns[1:], columns[:-1], out=unsorted[1:-1])
    unsorted[starts] = False
    return _first(unsorted[1:])
