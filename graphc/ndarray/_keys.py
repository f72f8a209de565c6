"""What stands between the brackets of an index, checked against a shape."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphc.ndarray import _layouts
from graphc.ndarray._convert import existing_store
from graphc.ndarray._values import as_numpy, converted
from graphc.passes.operators.indexing import check_mask
from graphc.runtime.errors import GraphcError, IdError
from graphc.runtime.memory.store import Store

# An integer or an int64 array within its axis, a slice with integer bounds, or None for a new axis.
Index: TypeAlias = int | slice | np.ndarray | None
ALL = slice(None)


class _Mask(NamedTuple):
    shape: tuple[int, ...]
    positions: tuple[np.ndarray, ...]  # where it is true, along each axis


def checked_key(key: Any, shape: tuple[int, ...]) -> tuple[Index, ...]:
    """`key` as NumPy reads it, with every axis indexed, masks turned into ids, and no id negative."""
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    used = sum(len(item.shape) if isinstance(item, _Mask) else item is not None and item is not ... for item in items)
    ellipses = sum(item is ... for item in items)
    if used > len(shape) or ellipses > 1:
        raise IdError(f"too many indices for an array of shape {shape}")
    checked: list[Index] = []
    axis = 0
    for item in items if ellipses else [*items, ...]:
        found: list[Index]
        if item is None:
            checked.append(None)
            continue
        if item is ...:
            found = [ALL] * (len(shape) - used)
        elif isinstance(item, _Mask):
            check_mask(item.shape, axis, shape)
            found = list(item.positions)
        else:
            found = [item if isinstance(item, slice) else _within(item, axis, shape[axis])]
        checked += found
        axis += len(found)
    shapes = [item.shape for item in checked if isinstance(item, np.ndarray)]
    if len(shapes) > 1:
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            raise IdError(f"index arrays of shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    return tuple(checked)


def is_whole(key: tuple[Index, ...]) -> bool:
    return all(isinstance(item, slice) and item == ALL for item in key)


def selected_shape(shape: tuple[int, ...], key: tuple[Index, ...]) -> tuple[int, ...]:
    """The shape that NumPy gives to that part of such an array."""
    return np.broadcast_to(False, shape)[(*key, ...)].shape


def places(selection: slice, length: int, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `ids` a slice of an axis of that length takes, and where in its result those land."""
    taken = range(*selection.indices(length))
    place, remainder = np.divmod(ids - taken.start, taken.step if len(taken) > 1 else 1)
    inside = (remainder == 0) & (place >= 0) & (place < len(taken))
    return inside, place[inside]


def _sparse_mask(store: Store) -> _Mask:
    if store.layout == "csr":
        values, rows, columns = _layouts.coordinates(store)
        return _Mask(store.shape, (rows[values], columns[values]))
    values, rows = store.stored_rows()
    places, *others = values.nonzero()
    return _Mask(store.shape, (rows[places], *others))


def _item(item: Any) -> Any:
    if item is None or item is ... or type(item) is int:
        return item
    if isinstance(item, slice):
        try:
            bounds = [n if n is None else operator.index(n) for n in (item.start, item.stop, item.step)]
        except TypeError:
            raise IdError(f"the bounds of {item} have to be integers") from None
        if bounds[2] == 0:
            raise IdError("the step of a slice cannot be 0")
        return slice(*bounds)
    if (store := existing_store(item)) is not None and store.layout != "dense" and store.dtype == "bool":
        return _sparse_mask(store)
    try:
        ids = as_numpy(item, "index")
        if ids.dtype == bool and not ids.ndim:
            raise IdError("a mask of shape () is no index")
        if ids.dtype == bool:
            return _Mask(ids.shape, ids.nonzero())
        whole = converted(ids, "int64", "index")
    except GraphcError as error:
        raise IdError(error.message) from None
    return whole if whole.ndim else int(whole)


def _within(ids: Any, axis: int, length: int) -> int | np.ndarray:
    if isinstance(ids, int):
        if not -length <= ids < length:
            raise IdError(f"index {ids} is out of range for axis {axis}, which has length {length}")
        return ids % length
    outside = (ids < -length) | (ids >= length)
    if outside.any():
        position = np.argwhere(outside)[0].tolist()
        raise IdError(
            f"index{position} is {ids[tuple(position)]}, "
            f"which is out of range for axis {axis}, which has length {length}"
        )
    return np.where(ids < 0, ids + length, ids)
