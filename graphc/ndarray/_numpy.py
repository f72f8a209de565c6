"""NumPy's ufuncs and functions, called on graphc's arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc._calling import numpy_functions, ufuncs
from graphc._running import policies
from graphc.ndarray import _frames, _layouts
from graphc.ndarray._convert import CLASS_OF_STYPE, as_store, wrap
from graphc.ndarray._values import as_numpy, nearest_dtype
from graphc.runtime.errors import Location, ShapeError, UnsupportedError, user_location
from graphc.runtime.memory.store import DTYPES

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


def _has_own_ufuncs(value: Any) -> bool:
    """Whether it is another library's object that handles ufuncs itself. Pandas' count as plain data."""
    handler = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return handler is not np.ndarray.__array_ufunc__ and not _is_array(value) and not _frames.is_pandas(value)


def _by_operator(front: Any, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    operands = [x if _is_array(x) or front._takes(x) else as_numpy(x, "the operand") for x in inputs]
    kinds = {front._numpy_dtype(x).kind for x in operands}
    if ufunc is np.power and "f" not in kinds and not any(map(_is_sparse, operands)):
        return None  # graphc's operator would compute these integer powers in floats
    return ufuncs.call(front, ufunc, *operands)


def call_ufunc(front: Any, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Arithmetic runs as graphc's operators. Any other ufunc is NumPy's own, on the stored values if it keeps zeros."""
    targets = options.get("out", ())
    for other in filter(_has_own_ufuncs, (*inputs, *targets)):
        if not hasattr(other, "__array__"):
            return NotImplemented
        # The other library's handler is tried first. If it declines, its object is read as an array.
        if (result := other.__array_ufunc__(ufunc, method, *inputs, **options)) is not NotImplemented:
            return result
    if (
        method == "__call__"
        and ufunc.nout == 1
        and options.keys() <= {"out"}
        and not all(map(ufuncs.is_number, inputs))
    ):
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
    try:
        result = getattr(ufunc, method)(*arrays, **options)
    finally:  # NumPy raises its errors of floating point after it has written
        for target in filter(_is_array, inputs[:1] if method == "at" else targets):
            target._store.end_write()
    if not isinstance(result, tuple):
        return targets[0] if targets else _result(result)
    return tuple(_result(r) if t is None else t for r, t in itertools.zip_longest(result, targets))


def _on_stored(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """The sparse result of a ufunc of one sparse array and numbers, or None if it does not map zero to zero."""
    arrays = [value for value in inputs if not ufuncs.is_number(value)]
    if len(arrays) != 1 or not _is_sparse(source := arrays[0]):
        return None
    with np.errstate(all="ignore"):
        if ufunc(*(source.dtype.type(0) if value is source else value for value in inputs)) != 0:
            return None
    stored = _layouts.stored_values(source._store)
    values = ufunc(*(stored if value is source else value for value in inputs))
    return wrap(_layouts.with_values(source._store, values, nearest_dtype(values.dtype)))


def _writable(target: Any, function: Any) -> Any:
    if _is_sparse(target):
        raise UnsupportedError(f"numpy.{function.__name__} cannot write into a sparse array. Use array[...] = value.")
    return target._store.write()[0] if _is_array(target) else target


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
    numbers = isinstance(values, np.ndarray) and values.dtype.name in DTYPES and values.dtype != bool
    return wrap(as_store(values)) if numbers else values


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
        return targets[0]
    np.copyto(targets[0], result.asnumpy(), casting="unsafe" if targets[0].dtype == bool else "same_kind")
    return targets[0]


def _by_table(front: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function of a sparse array. As in NumPy, a reduction that leaves no axis gives a number."""
    result = numpy_functions.FUNCTIONS[name](front, *args, **kwargs)
    if name not in numpy_functions.REDUCTIONS:
        return result
    given = numpy_functions.arguments(name, args, kwargs)
    no_axes = not given.get("keepdims") and (given.get("axis") is None or np.size(given["axis"]) == front.ndim)
    return result.asscalar() if no_axes else result


def call_function(front: Any, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keep a sparse operand sparse where that is possible. Otherwise making it dense is a fallback."""
    if any(hasattr(kind, "_entries") for kind in types):
        return NotImplemented  # a symbol takes the array as a constant
    if function in numpy_functions.BY_ATTRIBUTE:
        return function._implementation(*args, **kwargs)
    name = numpy_functions.name_of(function)
    operands = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
    familiar = all(issubclass(kind, np.ndarray | CLASS_OF_STYPE["default"]) for kind in types)
    if familiar and any(map(_is_sparse, operands)) and not numpy_functions.objection(name, args, kwargs):
        return _by_table(front, name, args, kwargs)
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
    if _is_sparse(value):
        return _dense(value, function, _NO_SPARSE_FORM)
    return np.asarray(value) if _is_array(value) else value
