"""The border between users' values and stores: wrapping a store, reading a value into one, and overwriting one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from graphc.ndarray import _frames, _layouts
from graphc.ndarray._parts import csr_from_frame, csr_from_scipy
from graphc.ndarray._values import as_numpy, check_cast, converted, copied, nearest_dtype, row_blocks
from graphc.runtime.errors import ShapeError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import INDEXING_BYTES, Store

if TYPE_CHECKING:
    from graphc.ndarray._array import NDArray

CLASS_OF_STYPE: dict[str, type[NDArray]] = {}  # each class enters itself


def wrap(store: Store) -> Any:
    """An array of the store's storage type, which shares it."""
    array = object.__new__(CLASS_OF_STYPE["keyed" if type(store) is KeyedStore else store.stype])
    array._store = store
    return array


def existing_store(value: Any) -> Store | None:
    """A graphc array's own store, a checked copy of a SciPy matrix or a sparse frame, or None for anything else."""
    if isinstance(value, CLASS_OF_STYPE["default"]):
        return value._store
    if _frames.is_sparse_frame(value):
        return csr_from_frame(value)
    return csr_from_scipy(value) if scipy.sparse.issparse(value) else None


def as_store(value: Any, name: str = "the array") -> Store:
    """An array's own store, or a checked copy of any other value. Python's floats become float32."""
    if (store := existing_store(value)) is not None:
        return store
    values = as_numpy(value, name)
    untyped = values.dtype.kind == "f" and type(value) in (float, list, tuple)
    return Store("dense", values.shape, [copied(values, "float32" if untyped else nearest_dtype(values.dtype), name)])


def _broadcastable(values: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    """`values` with as many axes as `shape`, to which they have to broadcast."""
    if values.shape == shape:
        return values
    surplus = max(values.ndim - len(shape), 0)
    padded = (1,) * (len(shape) - values.ndim) + values.shape[surplus:]
    if any(n != 1 for n in values.shape[:surplus]) or any(n not in (1, m) for n, m in zip(padded, shape, strict=True)):
        raise ShapeError(f"{name}: a value of shape {values.shape} does not fit shape {shape}")
    return values.reshape(padded)


def fitted(value: Any, shape: tuple[int, ...], dtype: str, name: str) -> np.ndarray:
    """Any value as dense numbers in `dtype` that broadcast to `shape`."""
    source = existing_store(value)
    values = as_numpy(value, name, dtype) if source is None else _layouts.to_numpy(source)
    return _broadcastable(converted(values, dtype, name), shape, name)


def sparse_in_dtype(source: Store, dtype: str, name: str) -> Store:
    """`converted`, for a sparse store."""
    if source.dtype == dtype:
        return source
    values = _layouts.stored_values(source)
    check_cast(values, dtype, f"{name}: data")
    return _layouts.with_values(source, values, dtype)


def assign(target: Store, value: Any, name: str) -> None:
    """Overwrite all of `target`, which keeps its shape, dtype and layout. An error leaves it as it was."""
    source = existing_store(value)
    if isinstance(target, KeyedStore):
        target.adopt(target.require_like(source, name))
    elif source is target:
        target.write()
    elif source is not None and source.layout != "dense" and source.shape == target.shape:
        _assign_sparse(target, sparse_in_dtype(source, target.dtype, name))
    else:
        if source is not None and source.layout != "dense" and target.layout != "dense":
            raise ShapeError(f"{name}: a sparse value of shape {source.shape} does not fit shape {target.shape}")
        values = as_numpy(value, name, target.dtype) if source is None else _layouts.to_numpy(source)
        padded = _broadcastable(values, target.shape, name)
        check_cast(values, target.dtype, name)
        _assign_dense(target, padded)
    target.end_write()


def prepare_to_assign(target: Store, value: Any, name: str) -> int:
    """Do what may fail and changes no value. Returns the most bytes that `assign` then needs, for a value that fits."""
    source = existing_store(value)
    if isinstance(target, KeyedStore):
        return target.prepare_to_adopt(target.require_like(source, name))
    target.read()
    if source is target:
        return 0
    if source is not None and source.layout != "dense":
        in_place = target.layout == "dense" or (target.layout == "table" and source.is_full())
        return source.room_to_list(target.dtype) + (0 if in_place else _room_for_new(target, source.stored_count()))
    if target.layout == "dense":
        return 0
    values = as_numpy(value, name) if source is None else source.read()[0]
    used = _layouts.nonzero_rows(values)
    if target.layout == "table" and used.all():
        return used.nbytes
    return used.nbytes + _room_for_new(target, int(np.count_nonzero(values if target.layout == "csr" else used)))


def _room_for_new(like: Store, count: int) -> int:
    """For a sparse store of so many rows or values."""
    width = 1 if like.layout == "csr" else math.prod(like.shape[1:])
    return like.room_for_another() + (like.layout != "table") * count * (
        INDEXING_BYTES + width * like.buffers[0].itemsize
    )


def _assign_sparse(target: Store, source: Store) -> None:
    if target.layout == "dense":
        source.read()  # reading may raise, so it comes before the first write
        out = target.write()[0]
        out[...] = 0
        _layouts.write_dense(source, out)
    elif target.layout == "csr":
        target.adopt(_layouts.in_stype(source, "csr"))
    else:
        values, rows = (source if source.layout != "csr" else _layouts.in_stype(source, "row_sparse")).stored_rows()
        if target.layout == "table" and len(rows) == target.shape[0]:
            target.fill()[...] = values
        else:
            target.set_rows(values, rows)


def _assign_dense(target: Store, values: np.ndarray) -> None:
    if target.layout == "dense":
        np.copyto(target.write()[0], values, casting="unsafe")
        return
    used = _layouts.nonzero_rows(values)
    if not used.any():
        target.adopt(Store.zeros(target.layout, target.shape, target.dtype))
        return
    if values.shape != target.shape:
        height = target.shape[0] if len(used) == 1 else int(used.sum())
        _layouts.check_memory((height, *target.shape[1:]), target.dtype)
    values = np.broadcast_to(values, target.shape)
    if target.layout != "table":
        target.adopt(_layouts.sparsified(values, target.stype, target.dtype))
    elif used.all():
        _layouts.check_memory(target.shape, target.dtype)
        np.copyto(target.fill(), values, casting="unsafe")
    else:
        table = Store.zeros("table", target.shape, target.dtype)
        for block in row_blocks(target.shape):
            table.buffers[0][block][used[block]] = values[block][used[block]]
        table.buffers[1][...] = np.packbits(used, bitorder="little")
        target.adopt(table)
