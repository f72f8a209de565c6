"""The memory behind one array, in the layout that generated code reads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from graphc.runtime.errors import InvalidValueError
from graphc.runtime.memory.buffers import Allocator, allocate, reserve, use_huge_pages, with_padding

DTYPES = ("float32", "float64", "int64", "int32", "int8", "uint8", "bool")
STYPE_OF_LAYOUT = {"dense": "default", "rows": "row_sparse", "table": "row_sparse", "csr": "csr"}
LAYOUT_OF_STYPE = {"default": "dense", "row_sparse": "rows", "csr": "csr"}
ARGUMENT_LAYOUT = {**LAYOUT_OF_STYPE, "row_sparse": "table"}  # an update may add rows to an argument
_NAMES = {np.dtype(name): name for name in DTYPES}  # NumPy works a dtype's name out in Python
INDEXING_BYTES = 48  # for each row, the most that the temporaries of indexing by a list of rows take
_stamps = itertools.count(1)


@functools.cache
def _name_of(dtype: np.dtype) -> str:
    return dtype.name  # which NumPy works out anew each time


class Deferred(Protocol):
    """Updates that a store's memory has not received yet."""

    def flush(self) -> None:
        """Bring the memory up to date."""


class Store:
    """One array's buffers, each C-contiguous and aligned, by `layout`:

    dense  (values,), with the array's shape
    rows   (values, indices): the first `count` of each are the stored rows, sorted and unique
    table  (values, bitmap): every row at its own height, zero where absent; bit r % 8 of byte r // 8 marks row r
    csr    (values, indices, indptr): the first `count` of values and indices, sorted and unique within each row

    Indices are int64, and generated code trusts them, so they are never handed to users. `stamp` changes whenever
    the buffers, the shape or the pattern do, which tells executors to look again. A view of another dense store
    names it as `base`. Csr stores may share a pattern whose indices are read-only, which nobody writes again. Go
    through `read`, `write` and `export`, which apply `deferred` updates first, and raise `missing` if it is set.
    `writes` counts the times that the contents were replaced or handed out for writing, and `shares` those of them
    that were only an export.
    """

    __slots__ = ("__weakref__", "base", "buffers", "count", "deferred", "dtype", "exports", "layout", "missing",
                 "room", "saved", "shape", "shares", "stamp", "writes")  # fmt: skip

    def __init__(self, layout: str, shape: Sequence[int], buffers: Sequence[np.ndarray], count: int = 0) -> None:
        self.base: Store | None = None
        self.deferred: Deferred | None = None
        self.missing: str | None = None  # why the array has no value
        self.saved: Any = None  # a `changes.Saved`, once a checkpoint holds it
        self.exports = self.writes = self.shares = 0
        self._set(layout, shape, buffers, count)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """A pickled iterator holds stores. Those of version 1 have other slots, but all have these."""
        slots = state[1]
        Store.__init__(self, slots["layout"], slots["shape"], slots["buffers"], slots["count"])

    def _set(self, layout: str, shape: Sequence[int], buffers: Sequence[np.ndarray], count: int) -> None:
        self.layout, self.shape, self.buffers, self.count = layout, tuple(shape), tuple(buffers), count
        self.dtype: str = _NAMES.get(buffers[0].dtype) or _name_of(buffers[0].dtype)
        self.room: np.ndarray | None = None  # memory kept from a larger shape, for `make_room`
        self.touch()

    def touch(self) -> None:
        """Take a stamp that no store has had."""
        self.stamp: int = next(_stamps)

    @staticmethod
    def zeros(layout: str, shape: Sequence[int], dtype: Any, capacity: int = 0) -> Store:
        """All zeros, with room for `capacity` stored rows or values."""
        return Store.made(layout, shape, dtype, capacity, allocate)

    @staticmethod
    def made(layout: str, shape: Sequence[int], dtype: Any, capacity: int, memory: Allocator) -> Store:
        """As `zeros`, but it holds whatever `memory` does. A table is always empty."""
        if layout == "dense":
            return Store(layout, shape, [memory(shape, dtype)])
        if layout == "table":
            return Store(layout, shape, [reserve(shape, dtype), reserve([(shape[0] + 7) // 8], np.uint8)])
        indices = memory([capacity], np.int64)
        if layout == "rows":
            return Store(layout, shape, [memory([capacity, *shape[1:]], dtype), indices])
        return Store(layout, shape, [memory([capacity], dtype), indices, memory([shape[0] + 1], np.int64)])

    def frozen(self) -> Store:
        """This csr store, with its pattern given up for sharing. No other array may write that memory."""
        self.buffers[1].flags.writeable = False
        return self

    @property
    def stype(self) -> str:
        return STYPE_OF_LAYOUT[self.layout]

    @property
    def owner(self) -> Store:
        return self.base or self

    def read(self) -> tuple[np.ndarray, ...]:
        """The buffers, up to date, cut to the stored rows or values."""
        owner = self.base or self
        if owner.missing:
            raise InvalidValueError(owner.missing)
        if (deferred := owner.deferred) is not None:
            deferred.flush()
        if self.layout in ("dense", "table"):
            return self.buffers
        return (self.buffers[0][: self.count], self.buffers[1][: self.count], *self.buffers[2:])

    def write(self) -> tuple[np.ndarray, ...]:
        """As `read`, for a caller that changes values in place."""
        (self.base or self).writes += 1
        return self.read()

    def end_write(self) -> None:
        """Count a `write` again once it is over, since another thread may have kept a result that it made meanwhile."""
        (self.base or self).writes += 1

    def export(self) -> np.ndarray:
        """A dense store's memory, for another library to keep. No update is deferred while the result lives."""
        return np.asarray(_Export(self.owner, self.write()[0]))

    def view(self, values: np.ndarray) -> Store:
        """A dense store over `values`, a contiguous part of this one's memory."""
        part = Store("dense", values.shape, [values])
        part.base = self.owner
        return part

    def adopt(self, other: Store) -> None:
        """Take over the buffers of `other`, which the caller then drops."""
        self.write()
        self.base = other.base
        self._set(other.layout, other.shape, other.buffers, other.count)

    def make_room(self, layout: str, shape: tuple[int, ...], capacity: int = 0, memory: Allocator = allocate) -> None:
        """Prepare to be overwritten at that shape, with that many stored rows or values. The contents are lost."""
        assert STYPE_OF_LAYOUT[layout] == self.stype
        if layout == "dense":
            if shape != self.shape:
                room = self.buffers[0].reshape(-1) if self.room is None and self.base is None else self.room
                if room is None or room.size < math.prod(shape):
                    room = allocate([math.prod(shape)], self.dtype)
                self.adopt(Store(layout, shape, [room[: math.prod(shape)].reshape(shape)]))
                self.room = room
        elif (
            layout != self.layout
            or shape[1:] != self.shape[1:]
            or min(map(len, self.buffers[:2])) < capacity
            or not self.buffers[1].flags.writeable
        ):
            self.adopt(Store.made(layout, shape, self.dtype, capacity, memory))
        elif shape != self.shape:
            indptr = [allocate([shape[0] + 1], np.int64)] if layout == "csr" else []
            self.adopt(Store(layout, shape, [*self.buffers[:2], *indptr]))

    def shrink(self, shape: tuple[int, ...]) -> None:
        """Take the shape at which a program has filled the room that it was given. The memory stays where it is."""
        if self.layout == "dense":
            self.make_room("dense", shape)
        else:
            values, *pattern = self.buffers
            row = shape[1:] if self.layout == "rows" else ()
            values = values.reshape(-1)[: len(values) * math.prod(row)].reshape(len(values), *row)
            self._set(self.layout, shape, [values, pattern[0], *(p[: shape[0] + 1] for p in pattern[1:])], self.count)

    def copy_csr(self, source: Store) -> None:
        """Take the contents of another csr store, which is up to date. A frozen pattern is shared, not copied."""
        values, indices, indptr = source.buffers
        count, own = source.count, self.buffers[0]
        if not indices.flags.writeable:
            own = own if count <= len(own) else allocate([count + count // 4], self.dtype)
            self.buffers, self.shape = (own, indices, indptr), source.shape
        else:
            self.make_room("csr", source.shape, len(own) if count <= len(own) else count + count // 4)
            own, self.buffers[1][:count], self.buffers[2][:] = self.buffers[0], indices[:count], indptr
        own[:count], self.count, self.writes, self.stamp = values[:count], count, self.writes + 1, next(_stamps)

    def stored_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The values and indices of a row-sparse store, compact. They may be its own buffers."""
        values, marks = self.read()
        if self.layout == "rows":
            return values, marks
        used = (marks != 0).nonzero()[0]
        bits = np.unpackbits(marks[used], bitorder="little").view(bool).nonzero()[0]
        rows = (used[bits >> 3] << 3) + (bits & 7)
        return (values if len(rows) == len(values) else values[rows]), rows

    def set_rows(self, values: np.ndarray, indices: np.ndarray) -> None:
        """Replace the contents of a row-sparse store, keeping its layout. The indices are canonical."""
        fresh = Store.zeros(self.layout, self.shape, self.dtype, len(indices))
        if self.layout == "rows":
            fresh.buffers[0][...], fresh.buffers[1][...], fresh.count = values, indices, len(indices)
        elif len(indices) == self.shape[0]:
            fresh.fill()[...] = values
        else:
            fresh.buffers[0][indices] = values
            np.bitwise_or.at(fresh.buffers[1], indices >> 3, (1 << (indices & 7)).astype(np.uint8))
        self.adopt(fresh)

    def make_table(self) -> None:
        """Hold a row-sparse store at full height, so that an update can add a row without moving the others."""
        if self.layout == "rows":
            table = Store.zeros("table", self.shape, self.dtype)
            table.set_rows(*self.stored_rows())
            self.adopt(table)
            if self.saved is not None:  # that write changed no value
                self.saved.writes += 1

    def fill(self) -> np.ndarray:
        """The full-height values of a dense or row-sparse store, with every row marked, for the caller to write."""
        self.make_table()
        values, *marks = self.write()
        if marks:
            use_huge_pages(values)
            marks[0][:] = 255
            if self.shape[0] % 8:
                marks[0][-1] = (1 << self.shape[0] % 8) - 1
        return values

    def is_full(self) -> bool:
        """Whether every element is stored."""
        return self.layout == "dense" or self.stored_count() == (self.size if self.layout == "csr" else self.shape[0])

    def stored_count(self) -> int:
        """The rows or the values that a sparse store holds."""
        return int(np.bitwise_count(self.buffers[1]).sum()) if self.layout == "table" else self.count

    def room_to_list(self, dtype: str) -> int:
        """The most bytes that it takes to list what a sparse store holds, in that dtype, and write it elsewhere."""
        copies = (self.layout != "rows" and not self.is_full()) + (dtype != self.dtype)
        width = 1 if self.layout == "csr" else math.prod(self.shape[1:])
        itemsize = max(self.buffers[0].itemsize, np.dtype(dtype).itemsize)
        return self.stored_count() * (INDEXING_BYTES + copies * width * itemsize)

    def room_for_another(self) -> int:
        """The addresses that a store with such buffers takes."""
        return sum(map(with_padding, (buffer.nbytes for buffer in self.buffers)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Export:
    """The base of an exported NumPy array: it counts the export for as long as any view of it lives."""

    def __init__(self, owner: Store, values: np.ndarray) -> None:
        self.owner, self.values, self.__array_interface__ = owner, values, values.__array_interface__
        owner.exports += 1
        owner.shares += 1

    def __del__(self) -> None:
        self.owner.exports -= 1
