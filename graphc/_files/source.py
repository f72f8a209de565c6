"""Reading a binary file whose sizes cannot be trusted, and building checked stores straight from its bytes."""

from __future__ import annotations

import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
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

PIECE = 1 << 20  # the bytes that are summed while they are still in the cache
_TABLE_SHARE = 8  # a row-sparse array that stores one row in this many is read straight into a full-height table


class Span(NamedTuple):
    """Where a file holds the little-endian values of one dense array."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    name: str = ""
    checksum: int | None = None  # the CRC-32 of its bytes, if the file has it

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def is_read_as_table(height: int, stored_rows: int) -> bool:
    return 0 < height <= stored_rows * _TABLE_SHARE


def _check_rows(height: int, rows: np.ndarray) -> None:
    check_format(Store("rows", (height, 0), [np.empty((len(rows), 0)), rows], len(rows)))


def _verify(span: Span, checksum: int) -> None:
    if span.checksum not in (None, checksum):
        raise FormatError(f"it is damaged: the values of {span.name!r} do not have the checksum that was saved")


class Source:
    """An open file. Its errors leave the file's name to whoever opened it."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, file.seek(0, os.SEEK_END)
        file.seek(0)
        self.start = file.read(9)  # which tells the formats apart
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
        if stype == "row_sparse" and is_read_as_table(shape[0], count) and spans[0].dtype.name in DTYPES:
            return self._table(shape, spans[0], indices[0])
        store = Store("csr" if stype == "csr" else "rows", shape, [self._values(spans[0]), *indices], count)
        check_format(store)
        return store

    def check(self, shape: Sequence[int], spans: Sequence[Span]) -> None:
        """Raise what reading a dense or row-sparse array would, without holding its values."""
        values, *indices = spans
        for span in indices:
            _check_rows(shape[0], self._values(span))
        for _ in self.blocks(values) if values.checksum is not None else ():
            pass

    def read_into(self, values: np.ndarray, span: Span) -> None:
        self.file.seek(span.offset)
        data, checksum = values.reshape(-1).view(np.uint8), 0
        for start in range(0, len(data), PIECE):
            self._fill(piece := data[start : start + PIECE])
            checksum = 0 if span.checksum is None else zlib.crc32(piece.data, checksum)
        _verify(span, checksum)

    def blocks(self, span: Span, blocks: Iterable[slice] | None = None) -> Iterator[tuple[slice, np.ndarray]]:
        """All its rows in order, a few at a time. Damage shows only after the last."""
        self.require(span.offset, span.nbytes)
        shape, offset, checksum = span.shape or (1,), span.offset, 0
        for block in row_blocks(shape) if blocks is None else blocks:
            piece = np.empty((block.stop - block.start, *shape[1:]), span.dtype)
            self.file.seek(offset)
            self._fill(data := piece.reshape(-1).view(np.uint8))
            offset, checksum = offset + len(data), zlib.crc32(data.data, checksum)
            yield block, piece
        _verify(span, checksum)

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
        if len(rows) == shape[0]:
            self.read_into(table.fill(), span)
            return table
        values, bitmap = table.buffers
        use_huge_pages(values)
        for block, piece in self.blocks(span):
            values[rows[block]] = piece
            np.bitwise_or.at(bitmap, rows[block] >> 3, (1 << (rows[block] & 7)).astype(np.uint8))
        return table
