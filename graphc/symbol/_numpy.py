"""NumPy's functions on symbols, in operators. Each takes a symbol of the call, and then NumPy's own arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from graphc._calling import ufuncs
from graphc._calling.arithmetic import is_number
from graphc.runtime.errors import ShapeError, UnsupportedError


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(front: Any, a: Any, axis: Any, keepdims: bool) -> Any:
        if name == "sum" and a._numpy_dtype(a) in ("int8", "uint8", "int32"):
            a = a.astype("int64")
        if axis is not None and not np.size(axis):  # axis=() is no axis in NumPy, and every axis for the operator
            return ufuncs.as_float(front, a) if name == "mean" else a
        return getattr(a, name)(axis=axis, keepdims=keepdims)

    def with_dtype(
        front: Any, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
    ) -> Any:
        _refuse_out(out)
        if dtype is None:
            return reduce(front, a, axis, keepdims)
        return reduce(front, a.astype(dtype), axis, keepdims).astype(dtype)

    def without_dtype(front: Any, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
        return with_dtype(front, a, axis, None, out, keepdims)

    return with_dtype if name in ("sum", "mean") else without_dtype


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise UnsupportedError("a symbol has no values to write into out; use the result")


def _clip(front: Any, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if is_number(low) and is_number(high) and low <= high and front._numpy_dtype(a).kind == "f":
        return a.clip(np.asarray(low).item(), np.asarray(high).item())
    floored = a if low is None else np.maximum(a, low)
    return floored if high is None else np.minimum(floored, high)


def _concatenate(front: Any, arrays: Any, axis: int | None = 0) -> Any:
    parts = ufuncs.masks_as_integers(front, *arrays)
    if axis is None:
        parts = [front._run("reshape", part, -1) for part in parts]
    return front._run("concat", *parts, dim=axis or 0)


def _stack(front: Any, arrays: Any, axis: int = 0) -> Any:
    if front._is_traced and front._trace("shape").may_be_number(front._entries[0]):
        raise UnsupportedError("a traced number has shape (1,), so np.stack would make a column; use np.concatenate")
    return front._run("stack", *ufuncs.masks_as_integers(front, *arrays), axis=axis)


def _dot(front: Any, a: Any, b: Any) -> Any:
    return np.multiply(a, b) if is_number(a) or is_number(b) else ufuncs.matrix_product(front, "_dot", a, b)


def _expand_dims(front: Any, a: Any, axis: Any) -> Any:
    if not isinstance(axis, tuple | list):
        return a.expand_dims(axis)
    if not front._is_traced:
        raise UnsupportedError("outside value_and_grad, numpy.expand_dims adds one axis to a symbol at a time")
    for k in sorted(normalize_axis_tuple(axis, a.ndim + len(axis))):
        a = a.expand_dims(k)
    return a


def _reshape(front: Any, a: Any, shape: Any) -> Any:
    """The operator reads 0 and negative numbers as codes. For NumPy, 0 is a length and they are all the unknown one."""
    sizes = [n if n >= 0 else -1 for n in np.ravel(shape).tolist()]
    if 0 not in sizes:
        return a.reshape(sizes)
    if -1 in sizes:
        raise ShapeError(f"shape {shape} has a length of 0, so the unknown length could be any")
    return a.reshape_like(np.empty(sizes, "float32"))


def _filled_like(name: str) -> Callable[..., Any]:
    def fill(front: Any, a: Any, dtype: Any = None) -> Any:
        return front._run(name, a if dtype is None else a.astype(dtype))

    return fill


def _where(front: Any, condition: Any, x: Any, y: Any) -> Any:
    x, y = ufuncs.masks_as_integers(front, x, y)
    return front._run("_where", condition, x, y)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.amax: _reduction("max"),
    np.amin: _reduction("min"),
    np.clip: _clip,
    np.concatenate: _concatenate,
    np.dot: _dot,
    np.expand_dims: _expand_dims,
    np.max: _reduction("max"),
    np.mean: _reduction("mean"),
    np.min: _reduction("min"),
    np.ones_like: _filled_like("ones_like"),
    np.reshape: _reshape,
    np.squeeze: lambda front, a, axis=None: a.squeeze(axis=axis),
    np.stack: _stack,
    np.sum: _reduction("sum"),
    np.transpose: lambda front, a, axes=None: a.transpose(axes=axes),
    np.where: _where,
    np.zeros_like: _filled_like("zeros_like"),
}
