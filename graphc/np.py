"""NumPy's functions as graphc's operators, so that they are recorded and compiled. They take arrays or symbols.

New arrays are float32 unless a dtype is given, and a result without axes has shape (1,).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy
from numpy import bool_, e, float32, float64, inf, int8, int32, int64, nan, newaxis, pi, uint8

from graphc import ndarray as nd
from graphc._calling import numpy_functions, ufuncs
from graphc.context import _check
from graphc.ndarray import NDArray as ndarray
from graphc.ndarray._convert import as_store, wrap
from graphc.runtime.errors import InvalidTypeError
from graphc.symbol import Symbol

__all__ = [
    "abs", "add", "all", "any", "arange", "argmax", "argmin", "array", "bool_", "ceil", "clip", "concatenate", "cos",
    "cumsum", "divide", "dot", "e", "einsum", "exp", "expand_dims", "expm1", "eye", "float32", "float64", "floor",
    "full", "inf", "int32", "int64", "int8", "isnan", "log", "log1p", "logsumexp", "matmul", "max", "maximum", "mean",
    "min", "minimum", "multiply", "nan", "ndarray", "negative", "newaxis", "ones", "ones_like", "pi", "power", "random",
    "reshape", "sign", "sin", "split", "sqrt", "square", "squeeze", "stack", "subtract", "sum", "take", "tanh",
    "transpose", "tril", "triu", "uint8", "where", "zeros", "zeros_like",
]  # fmt: skip


def array(object: Any, dtype: Any = None, ctx: Any = None) -> Any:
    """A copy of an array, or of nested lists of numbers or arrays."""
    if _front([object]) is None:
        return nd.array(object, ctx, dtype)
    _check(ctx)
    return +_array(object) if dtype is None else _array(object).astype(dtype)


def zeros(shape: Any, dtype: Any = None, ctx: Any = None) -> ndarray:
    """As `numpy.zeros`, in float32 unless a dtype is given."""
    return nd.zeros(shape, ctx=ctx, dtype=dtype)


def ones(shape: Any, dtype: Any = None, ctx: Any = None) -> ndarray:
    """As `numpy.ones`, in float32 unless a dtype is given."""
    return nd.ones(shape, ctx=ctx, dtype=dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None, ctx: Any = None) -> Any:
    """As `numpy.full`, in float32 unless a dtype is given."""
    if _front([fill_value]) is None:
        return nd.full(shape, fill_value, ctx=ctx, dtype=dtype)
    return array(fill_value, dtype or float32).broadcast_to(shape)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Any = None) -> ndarray:
    """As `numpy.arange`, in float32 unless a dtype is given."""
    return nd.arange(start, stop, step, ctx=ctx, dtype=dtype)


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Any = None) -> ndarray:
    """As `numpy.eye`, in float32 unless a dtype is given."""
    return nd.array(numpy.eye(N, M, k), ctx, dtype)


class _Random:
    """Samplers that follow `graphc.random.seed`."""

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None) -> Any:
        if ufuncs.is_number(low) and ufuncs.is_number(high):
            return nd.random.uniform(low, high, 1 if size is None else size, dtype=dtype)
        low, high = _operands([low, high])
        return low + (high - low) * nd.random.uniform(0, 1, _draws(size, low, high), dtype=dtype)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None) -> Any:
        if ufuncs.is_number(loc) and ufuncs.is_number(scale):
            return nd.random.normal(loc, scale, 1 if size is None else size, dtype=dtype)
        loc, scale = _operands([loc, scale])
        return loc + scale * nd.random.normal(0, 1, _draws(size, loc, scale), dtype=dtype)

    def randint(self, low: int, high: int | None = None, size: Any = 1, dtype: Any = "int64") -> ndarray:
        return nd.random.randint(*((0, low) if high is None else (low, high)), size, dtype=dtype)


random = _Random()


def _draws(size: Any, *parameters: Any) -> tuple[int, ...]:
    """The shape of a sample whose parameters are arrays."""
    return numpy.broadcast_shapes(() if size is None else size, *map(numpy.shape, parameters))


def _front(operands: Any) -> Any:
    """The operand whose kind the result has, perhaps within lists: a symbol if there is one."""
    found = [_front(x) if isinstance(x, list | tuple) else x for x in operands]
    return next((x for kind in (Symbol, ndarray) for x in found if isinstance(x, kind)), None)


def _array(value: Any) -> Any:
    """Lists of arrays are stacked by an operator, so that their gradients are kept."""
    if isinstance(value, Symbol | ndarray):
        return value
    if isinstance(value, list | tuple) and _front(value) is not None:
        return stack([_array(x) for x in value])
    return wrap(as_store([value] if ufuncs.is_number(value) else value))


def _operands(values: Any) -> list[Any]:
    """Numbers stay numbers, unless there is nothing else."""
    operands = [_array(x) if isinstance(x, list | tuple) and _front(x) is not None else x for x in values]
    return operands if _front(operands) is not None else [_array(operands[0]), *operands[1:]]


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `{'numpy' if hasattr(numpy, name) else 'scipy.special'}.{name}`."
    return function


def _elementwise(name: str) -> Callable[..., Any]:
    ufunc = getattr(numpy, name)

    def function(*given: Any) -> Any:
        if len(given) != ufunc.nin:
            raise InvalidTypeError(f"{name} takes {ufunc.nin} operands, and got {len(given)}")
        operands = _operands(given)
        return ufuncs.call(_front(operands), ufunc, *operands)

    return _named(function, name)


def _call(name: str, *args: Any, **keywords: Any) -> Any:
    if (front := _front([*args, *keywords.values()])) is None:
        raise InvalidTypeError(f"{name} needs at least one array")
    return numpy_functions.call(front, name, args, keywords)


def _function(name: str) -> Callable[..., Any]:
    def function(first: Any, *args: Any, **keywords: Any) -> Any:
        return _call(name, *_operands([first if name in ("dot", "where") else _array(first), *args]), **keywords)

    return _named(function, name)


def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    """As `numpy.take`."""
    return _call("take", _array(a), indices if ufuncs.is_number(indices) else _array(indices), axis)


def expand_dims(a: Any, axis: Any) -> Any:
    """As `numpy.expand_dims`."""
    return _call("expand_dims", _array(a), axis)


def concatenate(arrays: Any, axis: int | None = 0) -> Any:
    """As `numpy.concatenate`."""
    return _call("concatenate", [_array(x) for x in arrays], axis)


def stack(arrays: Any, axis: int = 0) -> Any:
    """As `numpy.stack`."""
    return _call("stack", [_array(x) for x in arrays], axis)


def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    """As `numpy.einsum`."""
    return _call("einsum", subscripts, *map(_array, operands))


abs, ceil, cos, exp, expm1, floor, isnan = map(_elementwise, ("abs", "ceil", "cos", "exp", "expm1", "floor", "isnan"))
log, log1p, negative, sign, sin, sqrt = map(_elementwise, ("log", "log1p", "negative", "sign", "sin", "sqrt"))
square, tanh, add, subtract, multiply = map(_elementwise, ("square", "tanh", "add", "subtract", "multiply"))
divide, power, maximum, minimum, matmul = map(_elementwise, ("divide", "power", "maximum", "minimum", "matmul"))
sum, mean, max, min, any, all, logsumexp = map(_function, ("sum", "mean", "max", "min", "any", "all", "logsumexp"))
argmax, argmin, cumsum, dot, clip, where = map(_function, ("argmax", "argmin", "cumsum", "dot", "clip", "where"))
reshape, squeeze, transpose, split = map(_function, ("reshape", "squeeze", "transpose", "split"))
tril, triu, zeros_like, ones_like = map(_function, ("tril", "triu", "zeros_like", "ones_like"))
