"""The key of a cell's text, computed in compiled code from Arrow's buffers.

Saved models depend on every bit of it, and docs/columns.md defines it for other programs. Another hash would be another
`VERSION`, beside this one.
"""

from __future__ import annotations

import unicodedata
from typing import Any

import numpy as np

from graphc.runtime.jit import native

VERSION = 1

_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
_MIX_FIRST, _MIX_SECOND = 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53
_AFTER_NAME = 0xFF  # which UTF-8 never holds
_TAB, _CR, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE = b"\t\r +-.09"
_NO_BREAK_FIRST, _NO_BREAK_SECOND = "\N{NO-BREAK SPACE}".encode()
_FIRST_MARK = 0xCC  # the first byte of U+0300. Text without such a byte, or a higher one, is already composed
_LOWER_CASE = 0x20  # the bit that a small letter has and its capital lacks
_TRUE = tuple(int.from_bytes(word) for word in (b"true", b"True", b"TRUE"))
_FALSE = tuple(int.from_bytes(word) for word in (b"false", b"False", b"FALSE"))


@native.helper
def _at(text: Any, p: int) -> Any:
    return np.int64(text[np.uint64(p)])  # an unsigned index spares the test for a negative one


@native.helper
def _add(state: Any, byte: int) -> Any:
    return (state ^ np.uint64(byte)) * np.uint64(_FNV_PRIME)


@native.helper
def _add_all(state: Any, text: Any, start: int, stop: int) -> Any:
    for p in range(start, stop):
        state = _add(state, _at(text, p))
    return state


@native.helper
def _finished(state: Any) -> Any:
    state = (state ^ (state >> np.uint64(33))) * np.uint64(_MIX_FIRST)
    state = (state ^ (state >> np.uint64(33))) * np.uint64(_MIX_SECOND)
    return max(state ^ (state >> np.uint64(33)), np.uint64(1))


@native.helper
def _is_space(c: int) -> bool:
    return c == _SPACE or _TAB <= c <= _CR


@native.helper
def _trimmed(text: Any, start: int, stop: int) -> tuple[int, int]:
    while start < stop:
        if _is_space(_at(text, start)):
            start += 1
        elif _is_space(_at(text, stop - 1)):
            stop -= 1
        elif _at(text, start) == _NO_BREAK_FIRST and stop - start > 1 and _at(text, start + 1) == _NO_BREAK_SECOND:
            start += 2
        elif _at(text, stop - 1) == _NO_BREAK_SECOND and stop - start > 1 and _at(text, stop - 2) == _NO_BREAK_FIRST:
            stop -= 2
        else:
            break
    return start, stop


@native.helper
def _after_digits(text: Any, p: int, stop: int) -> int:
    while p < stop and _ZERO <= _at(text, p) <= _NINE:
        p += 1
    return p


@native.helper
def _is_truth_value(text: Any, start: int, stop: int) -> bool:
    word = 0
    for p in range(start, stop):
        word = word << 8 | _at(text, p)
    return word in _TRUE if stop - start == 4 else word in _FALSE


@native.helper
def _add_number_or_text(state: Any, text: Any, start: int, stop: int) -> Any:
    """Add a decimal number in its shortest spelling, and other text as it is."""
    negative = _at(text, start) == _MINUS
    first = start + 1 if negative or _at(text, start) == _PLUS else start
    point = end = _after_digits(text, first, stop)
    if point < stop and _at(text, point) == _POINT:
        end = _after_digits(text, point + 1, stop)
    if end < stop or (point == first and end <= point + 1):
        return _add_all(state, text, start, stop)
    while first < point and _at(text, first) == _ZERO:
        first += 1
    while end > point and (_at(text, end - 1) == _ZERO or end == point + 1):
        end -= 1
    if negative and first < end:
        state = _add(state, _MINUS)
    if first == point:
        state = _add(state, _ZERO)
    return _add_all(state, text, first, end)


@native.helper
def _add_value(state: Any, text: Any, start: int, stop: int) -> Any:
    if start == stop:
        return state
    if 4 <= stop - start <= 5 and _is_truth_value(text, start, stop):
        for p in range(start, stop):
            state = _add(state, _at(text, p) | _LOWER_CASE)
        return state
    # Where a hexadecimal id has its first letter cannot be predicted, so this loop does not branch on the bytes.
    as_text, letters, points = state, False, False
    for p in range(start, stop):
        c = _at(text, p)
        as_text = _add(as_text, c)
        letters |= c > _NINE
        points |= c == _POINT
    if letters | ((_at(text, start) > _ZERO) & (not points)):
        return as_text
    return _add_number_or_text(state, text, start, stop)


def _hash_cells(
    data: int, size: int, offsets: int, wide: int, valid: int, first: int, count: int, seed: int, out: int, step: int
) -> int:
    text, keys = native.array(data, size, np.uint8), native.array(out, (count - 1) * step + 1, np.uint64)
    short, long = native.array(offsets, first + count + 1, np.int32), native.array(offsets, first + count + 1, np.int64)
    bits = native.array(valid, (first + count + 7) >> 3, np.uint8)
    for k in range(count):
        cell, state = first + k, np.uint64(seed)
        if valid == 0 or _at(bits, cell >> 3) >> (cell & 7) & 1:
            start = _at(long, cell) if wide else _at(short, cell)
            stop = _at(long, cell + 1) if wide else _at(short, cell + 1)
            start, stop = _trimmed(text, start, stop)
            state = _add_value(state, text, start, stop)
        keys[np.uint64(k * step)] = _finished(state)
    return 0


def _bucket_keys(address: int, count: int, buckets: int) -> int:
    keys = native.array(address, count, np.uint64)
    for k in range(count):
        keys[k] = np.uint64(1) + keys[k] % np.uint64(buckets - 1)
    return 0


def _seed(namespace: str) -> int:
    state = _FNV_BASIS
    for byte in (*namespace.encode(), _AFTER_NAME):
        state = (state ^ byte) * _FNV_PRIME % 2**64
    return state


def _composed(text: Any) -> Any:
    """Strings in Unicode's form NFC, since some systems write an accent apart from its letter."""
    import pyarrow as pa

    _, offsets, data = text.buffers()
    if text.type not in (pa.string(), pa.large_string()) or not data:
        return text
    ends = np.frombuffer(offsets, np.int32 if text.type == pa.string() else np.int64, text.offset + len(text) + 1)
    if np.frombuffer(data, np.uint8)[ends[text.offset] : ends[-1]].max(initial=0) < _FIRST_MARK:
        return text
    coded = text.dictionary_encode()
    distinct = [unicodedata.normalize("NFC", value) for value in coded.dictionary.to_pylist()]
    return pa.array(distinct, text.type).take(coded.indices)


def write_keys(text: Any, namespace: str, out: np.ndarray) -> None:
    """Write the key of each cell of an Arrow array of strings or bytes to an int64 vector, which may have a stride."""
    import pyarrow as pa

    if len(text):
        text = _composed(text)
        valid, offsets, data = (0 if buffer is None else buffer.address for buffer in text.buffers())
        size, wide = text.buffers()[2].size if data else 0, text.type in (pa.large_string(), pa.large_binary())
        cells = data, size, offsets, wide, valid, text.offset, len(text)
        native.function(_hash_cells, 10)(*cells, _seed(namespace), out.ctypes.data, out.strides[0] // out.itemsize)


def keys_of(text: Any, namespace: str) -> np.ndarray:
    keys = np.empty(len(text), np.int64)
    write_keys(text, namespace, keys)
    return keys


def missing_key(namespace: str) -> int:
    import pyarrow as pa

    return int(keys_of(pa.array([""]), namespace)[0])


def put_in_buckets(keys: np.ndarray, buckets: int) -> None:
    """Replace contiguous keys with ids from 1 to `buckets - 1`, which leaves 0 for padding."""
    native.function(_bucket_keys, 3)(keys.ctypes.data, keys.size, buckets)
