"""Reading a binary file whose sizes cannot be trusted, and building checked stores straight from its bytes."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from graphc.ndarray._parts import check_format
from graphc.ndarray._values import checked_shape, copied, nearest_dtype, row_blocks
from graphc.runtime.errors import FormatError
from graphc.runtime.memory.buffers import allocate, use_huge_pages
from graphc.runtime.memory.store import DTYPES, Store

MOST_ARRAYS = 100_000
PARTS_OF_STYPE = {"default": ("",), "row_sparse": (".data", ".indices"), "csr": (".data", ".indices", ".indptr")}
BFLOAT16 = np.dtype([("upper_half", "<u2")])  # NumPy has no bfloat16, which is the upper half of a float32

_TABLE_SHARE = 8  # a row-sparse array that stores one row in this many is read straight into a full-height table


class Span(NamedTuple):
    """Where a file holds the little-endian values of one dense array."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _check_rows(height: int, rows: np.ndarray) -> None:
    check_format(Store("rows", (height, 0), [np.empty((len(rows), 0)), rows], len(rows)))


class Source:
    """An open file. Its errors leave the file's name to whoever opened it."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, file.seek(0, os.SEEK_END)
        file.seek(0)

    def require(self, offset: int, nbytes: int) -> None:
        if offset + nbytes > self.size:
            raise FormatError(f"it is cut short: it has {self.size:,} bytes, and describes {offset + nbytes:,} or more")

    def take(self, nbytes: int) -> bytes:
        self.require(self.file.tell(), nbytes)
        data = bytearray(nbytes)
        self._fill(data)
        return bytes(data)

    def unpack(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{codes}", self.take(struct.calcsize(f"<{codes}")))

    def skip(self, shape: Sequence[int], dtype: str) -> Span:
        """Step over an array that starts here."""
        span = Span(self.file.tell(), checked_shape(shape), np.dtype(dtype))
        self.require(span.offset, span.nbytes)
        self.file.seek(span.offset + span.nbytes)
        return span

    def store(self, stype: str, shape: Sequence[int], spans: Sequence[Span]) -> Store:
        """An array from its values, and if it is sparse its indices, and if it is csr its indptr."""
        if stype == "default":
            return Store("dense", spans[0].shape, [self._values(spans[0])])
        shape = checked_shape(shape)
        if any(span.dtype != np.int64 or len(span.shape) != 1 for span in spans[1:]):
            raise FormatError("the indices of a sparse array are not vectors of int64")
        indices = [self._values(span) for span in spans[1:]]
        count = len(indices[0])
        if not shape or spans[0].shape != ((count,) if stype == "csr" else (count, *shape[1:])):
            raise FormatError(f"a {stype} array of shape {shape} has {count} indices and data of {spans[0].shape}")
        if stype == "row_sparse" and 0 < shape[0] <= count * _TABLE_SHARE and spans[0].dtype.name in DTYPES:
            return self._table(shape, spans[0], indices[0])
        store = Store("csr" if stype == "csr" else "rows", shape, [self._values(spans[0]), *indices], count)
        check_format(store)
        return store

    def check_rows(self, height: int, span: Span) -> None:
        """Raise unless a vector of int64 can be the indices of a row-sparse array of that height."""
        _check_rows(height, self._values(span))

    def read_into(self, values: np.ndarray, span: Span) -> None:
        self.file.seek(span.offset)
        self._fill(values.reshape(-1).view(np.uint8))

    def _fill(self, buffer: Any) -> None:
        if len(buffer) and self.file.readinto(buffer) != len(buffer):  # type: ignore[attr-defined]
            raise FormatError("it was cut short while it was being read")

    def _values(self, span: Span) -> np.ndarray:
        self.require(span.offset, span.nbytes)
        values = allocate(span.shape, span.dtype)
        self.read_into(values, span)
        if span.dtype == BFLOAT16:
            wide = allocate(span.shape, "float32")
            np.left_shift(values["upper_half"], 16, out=wide.view(np.uint32), dtype=np.uint32)
            return wide
        return values if span.dtype.name in DTYPES else copied(values, nearest_dtype(span.dtype), "the array")

    def _table(self, shape: tuple[int, ...], span: Span, rows: np.ndarray) -> Store:
        _check_rows(shape[0], rows)
        self.require(span.offset, span.nbytes)
        table = Store.zeros("table", shape, span.dtype)
        self.file.seek(span.offset)
        if len(rows) == shape[0]:
            self._fill(table.fill().reshape(-1).view(np.uint8))
            return table
        values, bitmap = table.buffers
        use_huge_pages(values)
        for block in row_blocks(span.shape):
            piece = np.empty((block.stop - block.start, *shape[1:]), span.dtype)
            self._fill(piece.reshape(-1).view(np.uint8))
            values[rows[block]] = piece
            np.bitwise_or.at(bitmap, rows[block] >> 3, (1 << (rows[block] & 7)).astype(np.uint8))
        return table
