"""The files that MXNet's `nd.save` wrote, in each of its four ways of writing an array."""

from __future__ import annotations

import struct

import numpy as np

from graphc._files.container import Listed
from graphc._files.source import MOST_ARRAYS, Source, Span
from graphc.runtime.errors import FormatError

_FILE_MARK = 0x112
# The oldest arrays have no mark, and start with their number of axes.
_WIDE_SIZES, _WITH_STORAGE, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DTYPES = ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")
_STYPES = ("default", "row_sparse", "csr")  # the position is also the number of index arrays
_MOST_AXES = 32


def recognises(start: bytes) -> bool:
    return start.startswith(struct.pack("<Q", _FILE_MARK))


def listing(source: Source) -> tuple[dict[str, Listed], bool]:
    """Where each array lies, and whether they have names."""
    _, _, count = source.unpack("3Q")
    if count > MOST_ARRAYS:
        raise FormatError(f"it claims {count:,} arrays, and the limit is {MOST_ARRAYS:,}")
    arrays = [_array(source) for _ in range(count)]
    (named,) = source.unpack("Q")
    if named not in (0, count):
        raise FormatError(f"it has {count} arrays and {named} names")
    try:
        names = [source.take(*source.unpack("Q")).decode() if named else str(k) for k in range(count)]
    except UnicodeDecodeError:
        raise FormatError("the name of an array is not UTF-8") from None
    return dict(zip(names, arrays, strict=True)), named > 0


def _array(source: Source) -> Listed:
    """The next array. One that MXNet never initialised is empty."""
    (mark,) = source.unpack("I")
    (storage,) = source.unpack("i") if mark in (_WITH_STORAGE, _NUMPY_SHAPES) else (0,)
    if storage not in range(-1, len(_STYPES)):
        raise FormatError(f"an array has the unknown storage type {storage}")
    if storage > 0:
        _shape(source)  # skip the stored values' shape, which MXNet may write too early: the indices give it
    shape = _shape(source) if mark in (_WIDE_SIZES, _WITH_STORAGE, _NUMPY_SHAPES) else _sizes(source, mark, "I")
    if storage < 0 or (not shape and mark != _NUMPY_SHAPES):
        return Listed("default", [0], [Span(0, (0,), np.dtype("float32"))])
    source.unpack("2i")  # skip the device
    dtype = _dtype(source)
    if not storage:
        return Listed("default", list(shape), [source.skip(shape, dtype)])
    indices = [(_dtype(source), _shape(source)) for _ in range(storage)]
    stored_shape = (*indices[-1][1][:1], *(shape[1:] if storage == 1 else ()))
    values, *spans = [source.skip(sizes, held) for held, sizes in [(dtype, stored_shape), *indices]]
    return Listed(_STYPES[storage], list(shape), [values, *reversed(spans)])  # MXNet puts indptr before indices


def _shape(source: Source) -> tuple[int, ...]:
    (axes,) = source.unpack("i")
    return _sizes(source, 0 if axes == -1 else axes, "q")


def _sizes(source: Source, axes: int, code: str) -> tuple[int, ...]:
    if not 0 <= axes <= _MOST_AXES:
        raise FormatError(f"an array claims {axes} axes, and the limit is {_MOST_AXES}")
    return source.unpack(f"{axes}{code}")


def _dtype(source: Source) -> str:
    (code,) = source.unpack("i")
    if code not in range(len(_DTYPES)):
        raise FormatError(f"an array has MXNet's dtype number {code}, which graphc does not read")
    return _DTYPES[code]
