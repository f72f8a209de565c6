"""New sparse arrays, from their parts, from dense values or from SciPy."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse

from graphc._calling.keyword_checks import checked_keywords
from graphc.context import Context, _check
from graphc.ndarray import _creation, _frames, _layouts, _parts
from graphc.ndarray._array import NDArray
from graphc.ndarray._convert import wrap
from graphc.ndarray._running import require_unrecorded
from graphc.ndarray._sparse_arrays import CSRNDArray, RowSparseNDArray
from graphc.ndarray._values import as_numpy, check_cast, checked_dtype, checked_shape, nearest_dtype
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError


@checked_keywords
def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> CSRNDArray:
    """A csr array from `(data, indices, indptr)`, `(data, (row, col))`, a shape `(M, N)`, or any array or matrix.

    The parts are copied, checked and sorted, and repeated entries are summed. The dtype is that of the data, or
    float32 for lists.

    >>> nd.sparse.csr_matrix(([1, 2, 4], [2, 0, 2], [0, 3, 3])).tolist()
    [[2.0, 0.0, 5.0], [0.0, 0.0, 0.0]]
    """
    _check(ctx)
    require_unrecorded("csr_matrix", arg1)
    if not isinstance(arg1, tuple) or _is_shape(arg1):
        return _from_whole("csr", arg1, shape, ctx, dtype)
    if len(arg1) == 3:
        values, dtype = _data(arg1[0], dtype)
        return wrap(_parts.csr_from_parts(values, arg1[1], arg1[2], shape, dtype))
    if len(arg1) == 2 and isinstance(arg1[1], tuple) and len(arg1[1]) == 2:
        values, dtype = _data(arg1[0], dtype)
        return wrap(_parts.csr_from_coordinates(values, arg1[1][0], arg1[1][1], shape, dtype))
    raise InvalidValueError("csr_matrix: a tuple has to be (data, indices, indptr), (data, (row, col)) or (M, N)")


@checked_keywords
def row_sparse_array(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> RowSparseNDArray:
    """A row_sparse array from `(data, indices)`, a shape, or any array or matrix.

    The parts are copied, checked and sorted, and repeated rows are summed. The dtype is that of the data, or float32
    for lists.

    >>> nd.sparse.row_sparse_array(([[1, 2]], [1]), shape=(3, 2)).tolist()
    [[0.0, 0.0], [1.0, 2.0], [0.0, 0.0]]
    """
    _check(ctx)
    require_unrecorded("row_sparse_array", arg1)
    if not isinstance(arg1, tuple) or _is_shape(arg1):
        return _from_whole("row_sparse", arg1, shape, ctx, dtype)
    if len(arg1) != 2:
        raise InvalidValueError("row_sparse_array: a tuple has to be (data, indices) or a shape")
    values, dtype = _data(arg1[0], dtype)
    return wrap(_parts.rows_from_parts(values, arg1[1], shape, dtype))


@checked_keywords
def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of a sparse array, or a csr array from a SciPy matrix in any format."""
    if not _is_sparse(source_array):
        raise InvalidTypeError(
            f"sparse.array: got a dense {type(source_array).__name__}; expected a sparse array or a SciPy matrix. "
            "Use sparse.csr_matrix or sparse.row_sparse_array."
        )
    return _creation.array(source_array, ctx, dtype)


@checked_keywords
def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """An array of that storage type which stores nothing."""
    return _creation.zeros(shape, ctx, dtype, stype)


@checked_keywords
def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """An array to be written later. It stores nothing."""
    return _creation.zeros(shape, ctx, dtype, stype)


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(n, Integral) for n in value)


def _is_sparse(value: Any) -> bool:
    foreign = scipy.sparse.issparse(value) or _frames.is_sparse_frame(value)
    return foreign or (isinstance(value, NDArray) and value.stype != "default")


def _data(data: Any, dtype: Any) -> tuple[np.ndarray, str]:
    values = as_numpy(data, "data", checked_dtype(dtype))
    return values, checked_dtype(dtype, nearest_dtype(values.dtype) if hasattr(data, "dtype") else "float32")


def _from_whole(stype: str, source: Any, shape: Any, ctx: Context | None, dtype: Any) -> Any:
    if _is_shape(source):
        made = _creation.zeros(source, ctx, dtype, stype)
    elif _is_sparse(source):
        made = _creation.array(source, ctx, dtype, stype)
    else:
        values, dtype = _data(source, dtype)
        check_cast(values, dtype, "array")
        made = wrap(_layouts.sparsified(values, stype, dtype))
    if shape is not None and checked_shape(shape) != made.shape:
        raise ShapeError(f"shape is {checked_shape(shape)}, and the source has shape {made.shape}")
    return made
