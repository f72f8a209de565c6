"""NumPy's functions as graphc's operators, so that they are recorded and compiled. They take arrays or symbols.

New arrays are float32 unless a dtype is given, and a result without axes has shape (1,).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy
from numpy import e, float32, float64, inf, int8, int32, int64, nan, newaxis, pi, uint8

from graphc import ndarray as nd
from graphc._calling import ufuncs
from graphc.ndarray import NDArray as ndarray
from graphc.ndarray._convert import as_store, wrap
from graphc.runtime.errors import InvalidTypeError
from graphc.symbol import Symbol
from graphc.symbol._numpy import FUNCTIONS

__all__ = [
    "abs", "add", "arange", "array", "ceil", "clip", "concatenate", "cos", "divide", "dot", "e", "exp", "expand_dims",
    "expm1", "eye", "float32", "float64", "floor", "full", "inf", "int8", "int32", "int64", "log", "log1p", "matmul",
    "max", "maximum", "mean", "min", "minimum", "multiply", "nan", "ndarray", "negative", "newaxis", "ones",
    "ones_like", "pi", "power", "random", "reshape", "sign", "sin", "sqrt", "square", "squeeze", "stack", "subtract",
    "sum", "take", "tanh", "transpose", "uint8", "where", "zeros", "zeros_like",
]  # fmt: skip


def array(object: Any, dtype: Any = None, ctx: Any = None) -> ndarray:
    """A copy of an array or of nested lists."""
    return nd.array(object, ctx, dtype)


def zeros(shape: Any, dtype: Any = None, ctx: Any = None) -> ndarray:
    return nd.zeros(shape, ctx=ctx, dtype=dtype)


def ones(shape: Any, dtype: Any = None, ctx: Any = None) -> ndarray:
    return nd.ones(shape, ctx=ctx, dtype=dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None, ctx: Any = None) -> ndarray:
    return nd.full(shape, fill_value, ctx=ctx, dtype=dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Any = None) -> ndarray:
    return nd.arange(start, stop, step, ctx=ctx, dtype=dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Any = None) -> ndarray:
    return nd.array(numpy.eye(N, M, k), ctx, dtype)


class _Random:
    """Samplers that follow `graphc.random.seed`."""

    def uniform(self, low: float = 0.0, high: float = 1.0, size: Any = 1, dtype: Any = None) -> ndarray:
        return nd.random.uniform(low, high, size, dtype=dtype)

    def normal(self, loc: float = 0.0, scale: float = 1.0, size: Any = 1, dtype: Any = None) -> ndarray:
        return nd.random.normal(loc, scale, size, dtype=dtype)

    def randint(self, low: int, high: int | None = None, size: Any = 1, dtype: Any = "int64") -> ndarray:
        return nd.random.randint(*((0, low) if high is None else (low, high)), size, dtype=dtype)


random = _Random()


def _array(value: Any) -> Any:
    if isinstance(value, Symbol | ndarray):
        return value
    return wrap(as_store([value] if ufuncs.is_number(value) else value))


def _front(operands: Any) -> Any:
    """The operand whose kind the result has: a symbol if there is one."""
    return next((x for kind in (Symbol, ndarray) for x in operands if isinstance(x, kind)), None)


def _named(function: Callable[..., Any], original: Any) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"As `numpy.{original.__name__}`."
    return function


def _elementwise(ufunc: numpy.ufunc) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if len(operands) != ufunc.nin:
            raise InvalidTypeError(f"{ufunc.__name__} takes {ufunc.nin} operands, and got {len(operands)}")
        if _front(operands) is None:
            operands = (_array(operands[0]), *operands[1:])
        return ufuncs.call(_front(operands), ufunc, *operands)

    return _named(function, ufunc)


def _function(original: Any, operands: int = 1) -> Callable[..., Any]:
    def function(first: Any, *args: Any, **keywords: Any) -> Any:
        given = (first, *args, *keywords.values())[:operands]
        first = first if ufuncs.is_number(first) and _front(given) is not None else _array(first)
        front = _front((first, *given))
        if isinstance(front, Symbol):
            return original(first, *args, **keywords)
        return FUNCTIONS[original](front, first, *args, **keywords)

    return _named(function, original)


abs, ceil, cos, exp, expm1 = map(_elementwise, (numpy.abs, numpy.ceil, numpy.cos, numpy.exp, numpy.expm1))
floor, log, log1p, negative = map(_elementwise, (numpy.floor, numpy.log, numpy.log1p, numpy.negative))
sign, sin, sqrt, square, tanh = map(_elementwise, (numpy.sign, numpy.sin, numpy.sqrt, numpy.square, numpy.tanh))
add, subtract, multiply, divide = map(_elementwise, (numpy.add, numpy.subtract, numpy.multiply, numpy.divide))
power, maximum, minimum, matmul = map(_elementwise, (numpy.power, numpy.maximum, numpy.minimum, numpy.matmul))
sum, mean, max, min, clip = map(_function, (numpy.sum, numpy.mean, numpy.max, numpy.min, numpy.clip))
reshape, squeeze, transpose = map(_function, (numpy.reshape, numpy.squeeze, numpy.transpose))
zeros_like, ones_like = map(_function, (numpy.zeros_like, numpy.ones_like))
dot, where = _function(numpy.dot, 2), _function(numpy.where, 3)


def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    a, indices = _array(a), _array(indices)
    a = a.reshape(-1) if axis is None else a
    if isinstance(indices, Symbol) and not isinstance(a, Symbol):
        return indices._run("take", a, indices, axis or 0)
    axis = axis or 0
    return a[(*[slice(None)] * axis, indices) if axis >= 0 else (..., indices, *[slice(None)] * (-1 - axis))]


def expand_dims(a: Any, axis: int) -> Any:
    return _array(a).expand_dims(axis)


def concatenate(arrays: Any, axis: int | None = 0) -> Any:
    parts = [_array(x) for x in arrays]
    if not parts:
        raise InvalidTypeError("concatenate needs at least one array")
    return FUNCTIONS[numpy.concatenate](_front(parts), parts, axis)


def stack(arrays: Any, axis: int = 0) -> Any:
    return concatenate([expand_dims(x, axis) for x in arrays], axis)
