"""Users' numbers, shapes and dtypes, checked, as NumPy sees them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphc.ndarray import _frames
from graphc.runtime.errors import GraphcError, InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.memory.buffers import allocate
from graphc.runtime.memory.store import DTYPES

BLOCK = 1 << 18  # the elements that one step of a pass over a large array handles, which bounds its temporaries
_MOST_AXES = 32
_ARRAY_HOOKS = ("__array__", "__dlpack__", "__array_interface__")
_NEAREST_DTYPE = {"float16": "float32", "int16": "int32", "uint16": "int32"}


def checked_dtype(dtype: Any, default: str = "float32", of: str = "") -> str:
    if dtype is None:
        return default
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError):
        name = repr(dtype)
    if name not in DTYPES:
        raise InvalidTypeError(f"dtype {name}{of} is not supported; expected one of {', '.join(DTYPES)}")
    return name


def checked_sizes(shape: Any, of: str = "") -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise InvalidTypeError(f"shape{of} is {shape!r}; expected an integer or a tuple of integers") from None
    if any(n < 0 for n in sizes):
        raise ShapeError(f"shape {sizes}{of} has a negative size")
    return sizes


def checked_shape(shape: Any) -> tuple[int, ...]:
    sizes = checked_sizes(shape)
    if len(sizes) > _MOST_AXES or math.prod(n or 1 for n in sizes) >= 1 << 63:
        raise ShapeError(f"shape {sizes} is past the limits of {_MOST_AXES} axes and 2**63 elements")
    return sizes


def detached(value: Any) -> Any:
    """NumPy reads no tensor of PyTorch's that has a gradient, nor one of bfloat16. Anything else stays as it is."""
    if not hasattr(value, "requires_grad"):
        return value
    value = value.detach().cpu()
    return value.float() if value.element_size() < 4 else value


def as_numpy(value: Any, name: str, bound_for: str | None = None) -> np.ndarray:
    """Real numbers from anything dense. They may be the caller's memory, with any strides.

    `bound_for` is the dtype that they will get. A frame's columns of integers are checked against it here, since
    beside floats they come out as floats, which may be rounded.
    """
    if type(value) is not np.ndarray:
        source, value = value, _read(value, name)
        if value.dtype.kind == "f" and bound_for == "float32" and _frames.is_pandas(source):
            _check_integer_columns(source, bound_for, name)
    if value.dtype.kind not in "fiub":
        raise InvalidTypeError(f"{name} has dtype {value.dtype}; expected real numbers of at most 64 bits")
    return value


def dtype_of(value: Any) -> np.dtype:
    """The dtype of a number, a list or any library's array."""
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype):
        return dtype
    return np.dtype(type(value)) if type(value) in (bool, int, float) else as_numpy(value, "the operand").dtype


def _read(value: Any, name: str) -> np.ndarray:
    if (store := getattr(value, "_store", None)) is not None and store.layout == "dense":
        return store.read()[0]
    if store is not None or hasattr(value, "tocsr"):
        raise InvalidTypeError(f"{name} is sparse; expected a dense array")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InvalidValueError(f"{name} has masked elements. Say what they are with its filled().")
    if not isinstance(value, int | float | Sequence) and not any(hasattr(value, hook) for hook in _ARRAY_HOOKS):
        raise InvalidTypeError(f"{name} is of type {type(value).__name__}; expected an array, a list or a number")
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        values = np.from_dlpack(value) if only_dlpack else np.asarray(value)
        values = np.array(values.tolist()) if values.dtype == object else values
        return _with_exact_integers(value, values, name)
    except GraphcError:
        raise
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InvalidValueError(f"{name} cannot be read as an array: {error}") from None


def _with_exact_integers(source: Any, values: np.ndarray, name: str) -> np.ndarray:
    """`values`, or int64 in their place if a float or a missing value in `source` made NumPy round an integer."""
    mixed = isinstance(source, list | tuple) or _frames.is_pandas(source) or getattr(source, "dtype", None) == "O"
    if not mixed or values.dtype != np.float64 or not (large := np.abs(values) >= 2**53).any():
        return values
    given = np.asarray(source.astype(object) if _frames.is_pandas(source) else source, object)
    for position in map(tuple, np.argwhere(large).tolist()):
        number = given[position]
        if isinstance(number, int | np.integer) and int(number) != int(values[position]):
            if _changed(values, np.dtype("int64")).any():  # type: ignore[union-attr]
                raise InvalidValueError(
                    f"{name}{list(position)} is {number}, which float64 would change to {int(values[position])}, and "
                    "int64 cannot hold all the other values. Pass ids apart from floats, and fill in missing ones."
                )
            return given.astype("int64")
    return values


def _check_integer_columns(frame: Any, dtype: str, name: str) -> None:
    for column in _frames.columns(frame):
        held = getattr(column.dtype, "categories", column).dtype
        if held.kind in "iu":
            numbers = column.astype(object).fillna(0) if column.hasnans else column
            label = name if column.name is None else f"{name}[{column.name!r}]"
            check_cast(np.asarray(numbers, f"{held.kind}8"), dtype, label)


def nearest_dtype(dtype: np.dtype) -> str:
    """`dtype` if it is supported, and else the supported one that holds its values best."""
    if dtype.name in DTYPES:
        return dtype.name
    return _NEAREST_DTYPE.get(dtype.name, "float64" if dtype.kind == "f" else "int64")


def row_blocks(shape: Sequence[int]) -> Iterator[slice]:
    """Runs of rows of about `BLOCK` elements."""
    step = max(1, BLOCK // max(1, math.prod(shape[1:])))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


def check_cast(values: np.ndarray, dtype: Any, name: str) -> None:
    """Refuse values that `dtype` would change by more than the rounding of a float."""
    target, source = np.dtype(dtype), values.dtype
    # NumPy calls the cast of 64-bit integers to float64 safe, though it rounds them.
    if source == target or (np.can_cast(source, target) and (source.kind == "f" or source.itemsize < 8)):
        return
    rows = np.atleast_1d(values)
    for block in row_blocks(rows.shape):
        changed = _changed(rows[block], target)
        if changed is not None and changed.any():
            first, *rest = (int(k) for k in np.unravel_index(changed.argmax(), changed.shape))
            position = [block.start + first, *rest]
            value = rows[tuple(position)].item()
            where = f"{name}{position}" if values.ndim else name
            raise InvalidValueError(f"{where} is {value!r}, {_objection(value, target)}")


def _changed(values: np.ndarray, target: np.dtype) -> np.ndarray | None:
    """Where the cast to `target` changes `values`, or None if it certainly does not."""
    if not values.size:
        return None
    if target.kind == "b":
        return (values != 0) & (values != 1)
    if target.kind != "f":
        limits = np.iinfo(target)
        if values.dtype.kind != "f":
            return (values < limits.min) | (values > limits.max)
        inside = (values >= np.float64(limits.min)) & (values < np.float64(limits.max + 1))
        return ~(inside & (np.trunc(values) == values))
    exact = 2 ** (np.finfo(target).nmant + 1)
    if -exact <= values.min().item() and values.max().item() <= exact:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        cast = values.astype(target)
        if values.dtype.kind == "f":
            return np.isinf(cast) & np.isfinite(values)
        return (cast.astype(values.dtype) != values) | (cast >= np.float64(np.iinfo(values.dtype).max + 1))


def _objection(value: float, target: np.dtype) -> str:
    if target.kind == "f" and isinstance(value, int):
        return f"which {target} would change to {int(target.type(value))}. Use dtype='int64' for ids, or pass floats."
    if target.kind == "b":
        return "and a mask holds only 0 and 1. Compare the values, or give the mask a numeric dtype with astype."
    if target.kind != "f" and not float(value).is_integer():
        return f"and {target} holds whole numbers only"
    return f"which is outside the range of {target}"


def converted(values: np.ndarray, dtype: Any, name: str) -> np.ndarray:
    """`values` in `dtype`, after `check_cast`. They are not copied if they have it already."""
    if values.dtype == dtype:
        return values
    check_cast(as_numpy(values, name), dtype, name)
    return values.astype(dtype)


def copied(values: np.ndarray, dtype: Any, name: str) -> np.ndarray:
    """A copy of `values` in `dtype`, after `check_cast`, in memory that generated code can use."""
    buffer = allocate(values.shape, dtype)
    check_cast(values, dtype, name)
    np.copyto(buffer, values, casting="unsafe")
    return buffer
