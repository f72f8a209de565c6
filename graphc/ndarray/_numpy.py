"""NumPy's ufuncs and functions, called on graphc's arrays."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc._calling import ufuncs
from graphc._running import policies
from graphc.ndarray import _frames, _layouts, _masks
from graphc.ndarray._convert import CLASS_OF_STYPE, as_store, wrap
from graphc.ndarray._values import as_numpy, nearest_dtype
from graphc.runtime.errors import Location, ShapeError, UnsupportedError, user_location
from graphc.runtime.memory.store import DTYPES, LAYOUT_OF_STYPE, Store

# These are what `numpy_array + array` and its kin become, so they run as graphc's operators.
_OPERATORS = (
    np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.power, np.matmul, np.maximum,
    np.minimum, *ufuncs.COMPARISONS, *ufuncs.BITWISE,
)  # fmt: skip
_WRITERS = (np.copyto, np.put, np.put_along_axis, np.putmask, np.place, np.fill_diagonal)
_READERS_OF_TYPES = (np.empty_like, np.full_like, np.ones_like, np.result_type, np.iscomplexobj, np.isrealobj)
_CHANGES_ZEROS = "this call of NumPy's does not keep the zeros of one sparse operand zero"
_NO_SPARSE_FORM = "this call of NumPy's has no form that works on the stored values"
_warned: set[tuple[str, Location]] = set()


def _is_array(value: Any) -> bool:
    return isinstance(value, CLASS_OF_STYPE["default"])


def _is_sparse(value: Any) -> bool:
    return _is_array(value) and value.stype != "default"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) or (isinstance(value, np.ndarray) and not value.ndim)


def _operand(value: Any) -> Any:
    return np.asarray(value).item() if _is_number(value) else wrap(as_store(value))


def _has_own_ufuncs(value: Any) -> bool:
    """Whether it is another library's object that handles ufuncs itself. Pandas' count as plain data."""
    handler = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return handler is not np.ndarray.__array_ufunc__ and not _is_array(value) and not _frames.is_pandas(value)


def _by_operator(front: Any, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    operands = [x if _is_array(x) or front._takes(x) else as_numpy(x, "the operand") for x in inputs]
    if ufunc in ufuncs.BITWISE:
        operands = [_masks.from_floats(x) if _is_array(x) else x for x in operands]
    kinds = {front._numpy_dtype(x).kind for x in operands}
    if ufunc is np.power and "f" not in kinds and not any(map(_is_sparse, operands)):
        return None  # graphc's operator would compute these integer powers in floats
    result = ufuncs.call(front, ufunc, *operands)
    keeps_masks = kinds == {"b"} and ufunc not in (np.subtract, np.divide, np.floor_divide, np.remainder, np.power)
    result._is_mask = ufunc in ufuncs.COMPARISONS or keeps_masks
    return result


def call_ufunc(front: Any, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Arithmetic runs as graphc's operators. Any other ufunc is NumPy's own, on the stored values if it keeps zeros."""
    targets = options.get("out", ())
    for other in filter(_has_own_ufuncs, (*inputs, *targets)):
        if not hasattr(other, "__array__"):
            return NotImplemented
        # The other library's handler is tried first. If it declines, its object is read as an array.
        if (result := other.__array_ufunc__(ufunc, method, *inputs, **options)) is not NotImplemented:
            return result
    if method == "__call__" and ufunc.nout == 1 and options.keys() <= {"out"} and not all(map(_is_number, inputs)):
        result = _by_operator(front, ufunc, inputs) if ufunc in _OPERATORS else _on_stored(ufunc, inputs)
        if result is not None:
            return _deliver(result, targets)
    arrays = [_dense(value, ufunc, _CHANGES_ZEROS) for value in inputs]
    if method == "at":
        arrays[0] = _writable(inputs[0], ufunc)
    if _is_array(options.get("where")):
        options["where"] = options["where"].asnumpy() != 0
    if targets:
        options["out"] = tuple(_writable(target, ufunc) for target in targets)
    result = getattr(ufunc, method)(*arrays, **options)
    if not isinstance(result, tuple):
        return targets[0] if targets else _result(result)
    return tuple(_result(r) if t is None else t for r, t in itertools.zip_longest(result, targets))


def _on_stored(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """The sparse result of a ufunc of one sparse array and numbers, or None if it does not map zero to zero."""
    arrays = [value for value in inputs if not _is_number(value)]
    if len(arrays) != 1 or not _is_sparse(source := arrays[0]):
        return None
    with np.errstate(all="ignore"):
        if ufunc(*(source.dtype.type(0) if value is source else value for value in inputs)) != 0:
            return None
    stored = _layouts.stored_values(source._store)
    values = ufunc(*(stored if value is source else value for value in inputs))
    result = wrap(_layouts.with_values(source._store, values, nearest_dtype(values.dtype)))
    return _masks.marked(result) if values.dtype == bool else result


def _writable(target: Any, function: Any) -> Any:
    if _is_sparse(target):
        raise UnsupportedError(f"numpy.{function.__name__} cannot write into a sparse array. Use array[...] = value.")
    if not _is_array(target):
        return target
    target._is_mask = False
    return target._store.write()[0]


def _dense(value: Any, function: Any, reason: str) -> Any:
    """An operand for NumPy. A sparse one goes through the fallback policy, which warns once for each line."""
    if not _is_sparse(value):
        return value._store.read()[0] if _is_array(value) else value
    name, here, policy = f"numpy.{function.__name__}", user_location(), policies.policy()
    if policy != "warn" or (name, here) not in _warned:
        policies.report_conversion(name, value._store, reason)
    if policy == "warn":
        _warned.add((name, here))
    return value.asnumpy()


def _result(values: Any) -> Any:
    """Booleans and scalars stay NumPy's, since they are wanted as masks and as numbers."""
    return wrap(as_store(values)) if isinstance(values, np.ndarray) and values.dtype.name in DTYPES else values


def _deliver(result: Any, targets: tuple[Any, ...]) -> Any:
    if not targets:
        return result
    if _is_array(targets[0]):
        shape = targets[0].shape
        if result.ndim > len(shape) or any(
            n not in (1, m) for n, m in zip(result.shape[::-1], shape[::-1], strict=False)
        ):
            raise ShapeError(f"out has shape {shape}, to which the result's {result.shape} does not broadcast")
        if result.shape != shape and _is_sparse(result) and _is_sparse(targets[0]):
            result = result.broadcast_to(shape)
        targets[0][...] = result
        targets[0]._is_mask = False
        return targets[0]
    values = result.asnumpy() != 0 if result._is_mask else result.asnumpy()
    np.copyto(targets[0], values, casting="unsafe" if targets[0].dtype == bool else "same_kind")
    return targets[0]


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if name in ("sum", "mean") and a.dtype.kind != "f":
            a = a.astype("int64" if name == "sum" else "float64")
        if axis is not None and not np.size(axis):
            return a.copy()
        result = getattr(a, name)(axis=axis, keepdims=keepdims)
        return result.asscalar() if not keepdims and (axis is None or np.size(axis) == a.ndim) else result

    return reduce


def _norm(x: Any) -> Any:
    return (x if x.dtype.kind == "f" else x.astype("float64")).norm().asscalar()


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    if _is_number(a_min) and _is_number(a_max) and a_min <= a_max and a.dtype.kind == "f":
        return a.clip(_operand(a_min), _operand(a_max))
    floored = a if a_min is None else np.maximum(a, a_min)
    return floored.copy() if a_max is None else np.minimum(floored, a_max)


def _dot(a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return np.multiply(a, b)
    return np.matmul(a, b) if max(np.ndim(a), np.ndim(b)) == 2 else NotImplemented


def _concatenate(arrays: Any, axis: Any = 0) -> Any:
    if axis is None:
        return NotImplemented
    front = next(filter(_is_array, arrays))
    result = front._run("concat", *map(_operand, ufuncs.masks_as_integers(front, *arrays)), dim=axis)
    result._is_mask = all(front._numpy_dtype(x).kind == "b" for x in arrays)
    return result


# NumPy's functions that need no dense copy of a sparse array, for the arguments that are named here.
_SPARSE_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.sum: _reduction("sum"),
    np.mean: _reduction("mean"),
    np.max: _reduction("max"),
    np.amax: _reduction("max"),
    np.min: _reduction("min"),
    np.amin: _reduction("min"),
    np.any: lambda a: a.any(),
    np.all: lambda a: a.all(),
    np.count_nonzero: lambda a: np.count_nonzero(_layouts.stored_values(a._store)),
    np.linalg.norm: _norm,
    np.clip: _clip,
    np.dot: _dot,
    np.transpose: lambda a: a.T,
    np.reshape: lambda a, shape: (
        a.reshape(np.broadcast_to(False, a.shape).reshape(shape).shape) if a.size else NotImplemented
    ),
    np.copy: lambda a: a.copy(),
    np.zeros_like: lambda a: wrap(Store.zeros(LAYOUT_OF_STYPE[a.stype], a.shape, a.dtype.name)),
    np.round: lambda a, decimals=0: wrap(
        _layouts.with_values(a._store, _layouts.stored_values(a._store).round(decimals))
    ),
    np.nan_to_num: lambda x: wrap(_layouts.with_values(x._store, np.nan_to_num(_layouts.stored_values(x._store)))),
    np.concatenate: _concatenate,
}


def call_function(function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep a sparse operand sparse where that is possible. Otherwise making it dense is a fallback."""
    if any(hasattr(kind, "_entries") for kind in types):
        return NotImplemented  # a symbol takes the array as a constant
    operands = args[0] if function is np.concatenate and args else args[: 2 if function is np.dot else 1]
    familiar = all(issubclass(kind, np.ndarray | CLASS_OF_STYPE["default"]) for kind in types)
    if familiar and (special := _SPARSE_FUNCTIONS.get(function)) and any(map(_is_sparse, operands)):
        try:
            inspect.signature(special).bind(*args, **kwargs)
        except TypeError:
            pass
        else:
            if (result := special(*args, **kwargs)) is not NotImplemented:
                return result
    if function in _READERS_OF_TYPES and args and _is_sparse(args[0]):
        args = (np.broadcast_to(args[0].dtype.type(0), args[0].shape), *args[1:])
    _writable(args[0] if function in _WRITERS and args else kwargs.get("out"), function)
    return function(*_plain(args, function), **{key: _plain(value, function) for key, value in kwargs.items()})


def _is_container(value: Any) -> bool:
    """Whether NumPy may find arrays in it, as in a deque or in a series of objects."""
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes | range)
    return getattr(value, "dtype", None) == "O" and getattr(value, "ndim", 0) == 1


def _plain(value: Any, function: Any) -> Any:
    if isinstance(value, list | tuple) or (
        not _is_array(value) and _is_container(value) and any(map(_is_array, value))
    ):
        items = [_plain(item, function) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if _masks.is_mask(value):
        booleans = _dense(value, function, _NO_SPARSE_FORM) != 0
        booleans.flags.writeable = False  # it is a copy, so a write would be lost
        return booleans
    if _is_sparse(value):
        return _dense(value, function, _NO_SPARSE_FORM)
    return np.asarray(value) if _is_array(value) else value
