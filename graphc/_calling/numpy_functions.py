"""NumPy's functions in graphc's operators: for `graphc.np`, and for NumPy's own on sparse, traced and recorded values.

Each takes a symbol or an array of the call, which says how to run an operator, and then NumPy's arguments. A result
without axes has shape (1,).
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from graphc._calling import ufuncs
from graphc._calling.ufuncs import Front, cast, is_number
from graphc.passes.operators.indexing import IDS, REST
from graphc.runtime.errors import ShapeError, UnsupportedError

BY_ATTRIBUTE = (np.shape, np.ndim, np.size)  # NumPy's own code for these reads the attribute of that name


def _reduce(operator: str, front: Front, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if axis is not None and not np.size(axis):  # axis=() is no axis in NumPy, and every axis for the operator
        a, axis, keepdims = a.expand_dims(-1), -1, False
    return front._run(operator, a, axis=axis, keepdims=keepdims)


def _reduction(operator: str) -> Callable[..., Any]:
    return lambda front, a, axis=None, out=None, keepdims=False: _reduce(operator, front, a, axis, keepdims=keepdims)


def _typed_reduction(operator: str) -> Callable[..., Any]:
    def reduce(
        front: Front, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
    ) -> Any:
        result = _reduce(operator, front, a if dtype is None else cast(front, a, dtype), axis, keepdims=keepdims)
        return result if dtype is None else cast(front, result, dtype)

    return reduce


def _position(operator: str) -> Callable[..., Any]:
    return lambda front, a, axis=None, *, keepdims=False: front._run(operator, a, axis, keepdims, "int64")


def _clip(front: Front, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if is_number(low) and is_number(high) and low <= high and front._numpy_dtype(a).kind == "f":
        return front._run("clip", a, np.asarray(low).item(), np.asarray(high).item())
    floored = +a if low is None else np.maximum(a, low)
    return floored if high is None else np.minimum(floored, high)


def _round(front: Front, a: Any, decimals: int = 0) -> Any:
    if front._numpy_dtype(a).kind != "f":
        return +a if decimals >= 0 else cast(front, _round(front, cast(front, a, "float64"), decimals), a.dtype)
    scale = 10.0 ** abs(decimals)
    rounded = front._run("_round_to_even", a * scale if decimals >= 0 else a / scale)
    return rounded / scale if decimals >= 0 else rounded * scale


def _concatenate(front: Front, arrays: Any, axis: int | None = 0) -> Any:
    parts = [front._run("reshape", part, -1) for part in arrays] if axis is None else arrays
    return front._run("concat", *parts, dim=axis or 0)


def _part(front: Front, a: Any, axis: int, item: Any, *ids: Any) -> Any:
    """`a`, indexed along one axis by an item of the operator `_getitem`'s key."""
    whole = (None, None, None)
    key = (*[whole] * axis, item) if axis >= 0 else (REST, item, *[whole] * (-1 - axis))
    return front._run("_getitem", a, *ids, key=key)


def _take(front: Front, a: Any, indices: Any, axis: int | None = None) -> Any:
    a = front._run("reshape", a, -1) if axis is None else a
    if is_number(indices) and indices % 1 == 0:
        return _part(front, a, axis or 0, int(indices))
    return _part(front, a, axis or 0, IDS, cast(front, indices, "int64") if front._is_mask(indices) else indices)


def _split(front: Front, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if np.ndim(indices_or_sections):
        bounds = [None, *map(int, indices_or_sections), None]
        return [_part(front, ary, axis, (start, stop, None)) for start, stop in itertools.pairwise(bounds)]
    return [+ary] if indices_or_sections == 1 else list(front._run("split", ary, indices_or_sections, axis))


def _dot(front: Front, a: Any, b: Any) -> Any:
    if is_number(a) or is_number(b):
        return ufuncs.call(front, np.multiply, a, b)
    return ufuncs.matrix_product(front, "_dot", a, b)


def _expand_dims(front: Front, a: Any, axis: Any) -> Any:
    if not isinstance(axis, tuple | list):
        return a.expand_dims(axis)
    if not hasattr(a, "ndim"):
        raise UnsupportedError("outside value_and_grad, numpy.expand_dims adds one axis to a symbol at a time")
    return functools.reduce(lambda x, k: x.expand_dims(k), sorted(normalize_axis_tuple(axis, a.ndim + len(axis))), a)


def _reshape(front: Front, a: Any, shape: Any) -> Any:
    """The operator reads 0 and negative numbers as codes. For NumPy, 0 is a length and they are all the unknown one."""
    sizes = [n if n >= 0 else -1 for n in np.ravel(shape).tolist()]
    if 0 not in sizes:
        return a.reshape(sizes)
    if -1 in sizes:
        raise ShapeError(f"shape {shape} has a length of 0, so the unknown length could be any")
    return a.reshape_like(np.empty(sizes, "float32"))


def _filled_like(operator: str) -> Callable[..., Any]:
    return lambda front, a, dtype=None: front._run(operator, a if dtype is None else cast(front, a, dtype))


# Those that combine the elements along `axis`. Where none is left, NumPy gives a number.
REDUCTIONS: dict[str, Callable[..., Any]] = {
    "all": _reduction("_all"),
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "any": _reduction("_any"),
    "argmax": _position("argmax"),
    "argmin": _position("argmin"),
    "count_nonzero": lambda front, a, axis=None, *, keepdims=False: _reduce(
        "sum", front, a != 0, axis, keepdims=keepdims
    ),
    "linalg.norm": lambda front, x: front._run("norm", x),
    "logsumexp": _reduction("logsumexp"),
    "max": _reduction("max"),
    "mean": _typed_reduction("mean"),
    "min": _reduction("min"),
    "sum": _typed_reduction("sum"),
}
FUNCTIONS: dict[str, Callable[..., Any]] = REDUCTIONS | {
    "clip": _clip,
    "concatenate": _concatenate,
    "copy": lambda front, a: +a,
    "cumsum": lambda front, a, axis=None, dtype=None: front._run("cumsum", a, axis, dtype),
    "dot": _dot,
    "einsum": lambda front, subscripts, *operands, optimize=False: front._run("einsum", subscripts, *operands),
    "expand_dims": _expand_dims,
    "nan_to_num": lambda front, x: front._run("nan_to_num", x),
    "ones_like": _filled_like("ones_like"),
    "reshape": _reshape,
    "round": _round,
    "split": _split,
    "squeeze": lambda front, a, axis=None: a.squeeze(axis=axis),
    "stack": lambda front, arrays, axis=0: front._run("stack", *arrays, axis=axis),
    "take": _take,
    "transpose": lambda front, a, axes=None: a.transpose(axes=axes),
    "tril": lambda front, m, k=0: front._run("_tril", m, k),
    "triu": lambda front, m, k=0: front._run("_triu", m, k),
    "where": lambda front, condition, x, y: front._run("_where", condition, x, y),
    "zeros_like": _filled_like("zeros_like"),
}
_signature = functools.cache(inspect.signature)


def name_of(function: Callable[..., Any]) -> str:
    """The name that one of NumPy's functions has in the table, if it is there."""
    return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")


def objection(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> str | None:
    """Why the table cannot serve a call, if it cannot."""
    if name not in FUNCTIONS:
        return f"numpy.{name} is not among graphc's functions"
    try:
        given = arguments(name, args, keywords)
    except TypeError as error:
        return f"graphc's numpy.{name} does not take those arguments: {error}"
    return None if given.get("out") is None else f"graphc's numpy.{name} does not write into out"


def arguments(name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    return _signature(FUNCTIONS[name]).bind(None, *args, **keywords).arguments


def call(front: Front, name: str, args: Sequence[Any], keywords: Mapping[str, Any], advice: str = "") -> Any:
    """The function's result, or an `UnsupportedError` that ends in `advice`."""
    if reason := objection(name, args, keywords):
        raise UnsupportedError(f"{reason}.{advice}")
    return FUNCTIONS[name](front, *args, **keywords)
