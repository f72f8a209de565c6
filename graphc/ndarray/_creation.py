"""New arrays: from users' values, filled with a number, or over another library's memory."""

from __future__ import annotations

import contextlib
import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.sparse

from graphc._calling.keyword_checks import checked_keywords
from graphc.context import Context, _check
from graphc.ndarray import _frames, _layouts
from graphc.ndarray._array import NDArray
from graphc.ndarray._convert import as_store, assign, sparse_in_dtype, wrap
from graphc.ndarray._padded import padded_like
from graphc.ndarray._parts import csr_from_frame, csr_from_scipy
from graphc.ndarray._running import require_unrecorded
from graphc.ndarray._values import as_numpy, check_cast, checked_dtype, checked_shape, copied, row_blocks
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.memory.store import DTYPES, LAYOUT_OF_STYPE, Store


@checked_keywords
def array(source_array: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    """A copy of an array, a SciPy matrix, a pandas frame, nested lists or a number.

    The dtype is that of an NDArray or a SciPy matrix, bool for booleans, and else float32. An integer that it would
    change is an error, as is a fraction in an integer dtype. A sparse source stays sparse without `stype`.

    >>> nd.array([[1, 2], [0, 0]], stype="row_sparse").indices.tolist()
    [0]
    """
    _check(ctx)
    require_unrecorded("nd.array", source_array)
    if scipy.sparse.issparse(source_array):
        store = csr_from_scipy(source_array, None if dtype is None else checked_dtype(dtype))
    elif _frames.is_sparse_frame(source_array):
        store = csr_from_frame(source_array, checked_dtype(dtype))
    elif isinstance(source_array, NDArray) and source_array.stype != "default":
        source = source_array._store
        return wrap(sparse_in_dtype(source, checked_dtype(dtype, source.dtype), "array")).tostype(stype or source.stype)
    else:
        values = _numbers(source_array, checked_dtype(dtype))
        if isinstance(source_array, NDArray) or values.dtype == bool:
            dtype = checked_dtype(dtype, values.dtype.name)
        elif dtype is None:
            _check_float_ids(values)
        store = Store("dense", values.shape, [copied(values, checked_dtype(dtype), "array")])
    return padded_like(source_array, wrap(store if stype in (None, store.stype) else _layouts.in_stype(store, stype)))


def _numbers(source: Any, dtype: str) -> np.ndarray:
    """Numbers may come as text, as from a line's `split()`."""
    try:
        return as_numpy(source, "array", dtype)
    except InvalidTypeError:
        if not isinstance(source, list | tuple | np.ndarray) or (text := np.asarray(source)).dtype.kind not in "US":
            raise
        for kind in ("int64", "float64"):
            with contextlib.suppress(ValueError, OverflowError):
                return text.astype(kind)
        raise


def _check_float_ids(values: np.ndarray) -> None:
    """Ids are often kept as float64, and the default float32 would turn a large one into its neighbour."""
    if values.dtype.kind != "f" or values.itemsize < 8 or not values.size or not 1 << 24 < values.max() < 1 << 32:
        return
    rows = np.atleast_1d(values)
    if values.min() > -(1 << 32) and all((np.trunc(rows[part]) == rows[part]).all() for part in row_blocks(rows.shape)):
        try:
            check_cast(values.astype(np.int64), "float32", "array")
        except InvalidValueError as error:
            cause = error.message.replace("pass floats", "dtype='float32' to round")
            raise InvalidValueError(cause) from None


@checked_keywords
def zeros(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    """An array of zeros, float32 by default. A sparse one stores nothing."""
    _check(ctx)
    shape, stype = checked_shape(shape), "default" if stype is None else stype
    _layouts.check_rank(stype, shape)
    return wrap(Store.zeros(LAYOUT_OF_STYPE[stype], shape, checked_dtype(dtype)))


@checked_keywords
def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    """An array to be written later. It holds zeros."""
    return zeros(shape, ctx, dtype, stype)


@checked_keywords
def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    """An array of ones, float32 by default."""
    return full(shape, 1, ctx, dtype, stype=stype)


@checked_keywords
def full(
    shape: Any,
    val: Any,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    stype: str | None = None,
) -> Any:
    """An array whose every element is `val`, float32 by default."""
    require_unrecorded("nd.full", val)
    if out is None:
        out = zeros(shape, ctx, dtype, stype)
    else:
        _check(ctx)
        check_out(out, checked_shape(shape))
    assign(out._store, val, "val")
    return out


def check_out(out: Any, shape: tuple[int, ...] | None) -> None:
    if not isinstance(out, NDArray):
        raise InvalidTypeError(f"out is of type {type(out).__name__}; expected an NDArray")
    if shape is not None and out.shape != shape:
        raise ShapeError(f"out has shape {out.shape}, and the result has shape {shape}")


@checked_keywords
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    ctx: Context | None = None,
    dtype: Any = None,
) -> NDArray:
    """`start`, `start + step`, ... up to `stop` and without it, each `repeat` times; from 0 if `stop` is not given."""
    _check(ctx)
    start, stop = (0, start) if stop is None else (start, stop)
    _check_finite(start=start, stop=stop, step=step)
    if step == 0 or not isinstance(repeat, Integral) or repeat < 1:
        raise InvalidValueError(f"arange: step is {step} and repeat is {repeat}; expected a nonzero step and a count")
    _layouts.check_memory([max(0, math.ceil((stop - start) / step)), repeat], "int64")
    if all(float(n).is_integer() and abs(n) < 1 << 63 for n in (start, stop, step)):
        start, stop, step = int(start), int(stop), int(step)
    values = np.arange(start, stop, step).repeat(repeat)
    return wrap(Store("dense", values.shape, [copied(values, checked_dtype(dtype), "arange")]))


@checked_keywords
def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    """`num` evenly spaced numbers from `start` to `stop`, which is left out unless `endpoint`."""
    _check_finite(start=start, stop=stop)
    _layouts.check_memory(checked_shape([num]), "float64")
    return array(np.linspace(start, stop, num, endpoint), ctx, checked_dtype(dtype))


def _check_finite(**numbers: Any) -> None:
    for name, number in numbers.items():
        if not isinstance(number, Real) or not math.isfinite(number):
            raise InvalidValueError(f"{name} is {number!r}; expected a finite number")


@checked_keywords
def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    """An N x M matrix, square if M is 0, with ones on the diagonal that starts at column `k`."""
    if not isinstance(k, Integral):
        raise InvalidTypeError(f"eye: k is {k!r}; expected an integer")
    matrix = zeros((N, M or N), ctx, dtype, stype)
    rows = np.arange(max(0, -k), min(N, matrix.shape[1] - k))
    matrix[rows, rows + k] = 1
    return matrix


@checked_keywords
def from_numpy(ndarray: np.ndarray, zero_copy: bool = True) -> NDArray:
    """An array in the dtype of a NumPy array, which shares its memory unless `zero_copy` is false.

    Only contiguous, aligned, writable memory in a supported dtype and the machine's byte order can be shared.
    """
    if not isinstance(ndarray, np.ndarray):
        raise InvalidTypeError(f"from_numpy: got a {type(ndarray).__name__}; expected a NumPy array. Use nd.array.")
    values = as_numpy(ndarray, "ndarray")
    if not zero_copy:
        return wrap(as_store(values))
    if obstacle := _obstacle(values):
        raise InvalidValueError(f"from_numpy cannot share an array that {obstacle}. Pass zero_copy=False to copy it.")
    return _shared(values)


@checked_keywords
def from_dlpack(dlpack: Any) -> NDArray:
    """An array from a CPU tensor of another library, or a DLPack capsule. It shares memory where `from_numpy` can."""
    if type(dlpack).__name__ == "PyCapsule":
        dlpack = _Capsule(dlpack)
    if not hasattr(dlpack, "__dlpack__"):
        raise InvalidTypeError(f"from_dlpack: a {type(dlpack).__name__} does not support DLPack. Use nd.array.")
    try:
        values = as_numpy(dlpack if isinstance(dlpack, np.ndarray) else np.from_dlpack(dlpack), "dlpack")
    except (BufferError, RuntimeError, ValueError) as error:
        raise InvalidValueError(f"from_dlpack: {getattr(error, 'message', error)}") from None
    return wrap(as_store(values)) if _obstacle(values) else _shared(values)


class _Capsule:
    """A bare DLPack capsule, as the object that NumPy wants to take one from."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def _obstacle(values: np.ndarray) -> str | None:
    """Why generated code cannot use this memory as it is."""
    conditions = {
        f"has dtype {values.dtype}": values.dtype.name in DTYPES and values.dtype.isnative,
        "is not contiguous": values.flags.c_contiguous,
        "is not aligned": values.flags.aligned,
        "is read-only": values.flags.writeable,
    }
    return next((obstacle for obstacle, holds in conditions.items() if not holds), None)


def _shared(values: np.ndarray) -> NDArray:
    # A view of its own keeps its shape and dtype whatever the caller does to theirs.
    store = Store("dense", values.shape, [values.view()])
    store.exports += 1
    return wrap(store)


def waitall() -> None:
    """Return at once, since every call has finished its work when it returns."""
