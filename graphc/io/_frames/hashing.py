"""The key of a cell's text, computed in compiled code from Arrow's buffers.

Saved models depend on every bit of it, and docs/columns.md defines it for other programs. The two versions differ in
the text that stands for a value. In version 2 that is `spelling.canonical`, whose usual cases are repeated here.
"""

from __future__ import annotations

import functools
import itertools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.io._frames import kinds, spelling
from graphc.io._frames.kinds import BOOLEAN, CODE, NUMBER, WORDS
from graphc.runtime.jit import native
from graphc.runtime.memory.buffers import address

VERSION = 2

_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
_MIX_FIRST, _MIX_SECOND = 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53
_AFTER_NAME = 0xFF  # which UTF-8 never holds
_TAB, _CR, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE = b"\t\r +-.09"
_COLON, _QUOTE, _B, _D, _E = b":'bde"
_ANY_BYTES = "surrogateescape"  # with which bytes that are no UTF-8 pass through a string
_UNUSUAL = 1 << 30  # in place of a kind: the cell is left to `spelling.canonical`, and has the key 0 until then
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
def _add_value_of_version_1(state: Any, text: Any, start: int, stop: int) -> Any:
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


@native.helper
def _kind_of_digits_and_more(text: Any, start: int, stop: int) -> int:
    """The kind of text that starts with a digit, a sign or a point. It is NUMBER only for an integer."""
    first = start + 1 if _at(text, start) == _MINUS or _at(text, start) == _PLUS else start
    point = end = _after_digits(text, first, stop)
    if point == stop or (point + 2 == stop and _at(text, point) == _POINT and _at(text, point + 1) == _ZERO):
        if first == point:
            return _UNUSUAL
        padded = _at(text, first) == _ZERO and point > start + 1
        return CODE if padded or _at(text, start) == _PLUS else NUMBER
    after = _at(text, point)
    if after == _POINT:
        end = _after_digits(text, point + 1, stop)
    if end == stop:
        return _UNUSUAL
    if _at(text, end) | _LOWER_CASE == _E and 2 <= stop - end <= 5:
        signed = _at(text, end + 1) == _MINUS or _at(text, end + 1) == _PLUS
        if _after_digits(text, end + 1 + signed, stop) == stop:
            return _UNUSUAL
    date = after == _MINUS and point == start + 4 and stop - start >= 10 and _at(text, start + 7) == _MINUS
    clock = after == _COLON and (stop - start == 8 or (stop - start > 8 and _at(text, start + 8) == _POINT))
    days = after == _SPACE and point + 1 < stop and _at(text, point + 1) == _D
    return _UNUSUAL if date or clock or days else WORDS


@native.helper
def _add_value(state: Any, text: Any, start: int, stop: int) -> tuple[Any, int]:
    """The state after a value, and the value's kind."""
    if start == stop:
        return state, 0
    if 4 <= stop - start <= 5 and _is_truth_value(text, start, stop):
        for p in range(start, stop):
            state = _add(state, _at(text, p) | _LOWER_CASE)
        return state, BOOLEAN
    # Most hexadecimal ids have two letters, and so are no numbers. Counting them takes no branch that could be missed.
    as_text, letters, marks = state, 0, False
    for p in range(start, stop):
        c = _at(text, p)
        as_text = _add(as_text, c)
        letters += c > _COLON
        marks |= c < _ZERO
    if (letters > 1) & (not marks):
        return as_text, WORDS
    if not _PLUS <= _at(text, start) <= _NINE:
        return as_text, _UNUSUAL if _at(text, start) == _B and _at(text, stop - 1) == _QUOTE else WORDS
    kind = _kind_of_digits_and_more(text, start, stop)
    if kind == NUMBER and stop - start > 2 and _at(text, stop - 2) == _POINT:
        return _add_all(state, text, start, stop - 2), kind
    return as_text, kind


@native.helper
def _is_among(key: Any, table: Any) -> bool:
    """`table` has each key at its low bits or after them, and zeros elsewhere."""
    last = np.uint64(len(table) - 1)
    place = key & last
    while table[place] != 0 and table[place] != key:
        place = (place + np.uint64(1)) & last
    return table[place] != 0


def _hash_cells(
    data: int,
    size: int,
    offsets: int,
    wide: int,
    valid: int,
    first: int,
    count: int,
    seed: int,
    out: int,
    step: int,
    missing: int,
    missing_size: int,
    usual: int,
) -> int:
    """Returns the cells' kinds, and leaves those not in `usual`. With no table of `missing` keys it is version 1."""
    text, keys = native.array(data, size, np.uint8), native.array(out, (count - 1) * step + 1, np.uint64)
    short, long = native.array(offsets, first + count + 1, np.int32), native.array(offsets, first + count + 1, np.int64)
    bits, table = (
        native.array(valid, (first + count + 7) >> 3, np.uint8),
        native.array(missing, missing_size, np.uint64),
    )
    empty, found = _finished(np.uint64(seed)), 0
    for k in range(count):
        cell, key = first + k, empty
        if valid == 0 or _at(bits, cell >> 3) >> (cell & 7) & 1:
            start = _at(long, cell) if wide else _at(short, cell)
            stop = _at(long, cell + 1) if wide else _at(short, cell + 1)
            start, stop = _trimmed(text, start, stop)
            if missing == 0:
                key = _finished(_add_value_of_version_1(np.uint64(seed), text, start, stop))
            else:
                state, kind = _add_value(np.uint64(seed), text, start, stop)
                key = _finished(state)
                if _is_among(key, table):
                    key, kind = empty, 0
                elif kind & ~usual:
                    key, kind = np.uint64(0), _UNUSUAL
                found |= kind
        keys[np.uint64(k * step)] = key
    return found


def _hash_texts(data: int, size: int, ends_at: int, seeds_at: int, count: int) -> int:
    """Replace each seed with the key of its text."""
    text, ends = native.array(data, size, np.uint8), native.array(ends_at, count, np.int64)
    seeds, start = native.array(seeds_at, count, np.uint64), 0
    for k in range(count):
        seeds[k] = _finished(_add_all(seeds[k], text, start, ends[k]))
        start = ends[k]
    return 0


def _bucket_keys(keys_at: int, count: int, buckets: int) -> int:
    keys = native.array(keys_at, count, np.uint64)
    for k in range(count):
        keys[k] = np.uint64(1) + keys[k] % np.uint64(buckets - 1)
    return 0


@functools.lru_cache(4096)
def seed_of(namespace: str) -> int:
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


def keys_of_texts(texts: Sequence[str], seeds: Sequence[int]) -> np.ndarray:
    """The keys of texts that are canonical already, each with the seed of its namespace."""
    joined = "".join(texts)
    lengths = map(len, texts if joined.isascii() else (text.encode(errors=_ANY_BYTES) for text in texts))
    data, keys = np.frombuffer(joined.encode(errors=_ANY_BYTES), np.uint8), np.array(seeds, np.uint64)
    ends = np.fromiter(itertools.accumulate(lengths), np.int64, len(keys))
    native.function(_hash_texts, 5)(address(data), len(data), address(ends), address(keys), len(keys))
    return keys.view(np.int64)


def missing_key(namespace: str) -> int:
    return int(keys_of_texts([""], [seed_of(namespace)])[0])


@functools.lru_cache(4096)
def _table_of_keys(texts: frozenset[str], seed: int) -> np.ndarray:
    table = np.zeros(8 << len(texts).bit_length(), np.int64)
    for key in keys_of_texts(list(texts), [seed] * len(texts)).tolist():
        table[next(k % len(table) for k in itertools.count(key) if not table[k % len(table)])] = key
    return table


def _hashed(text: Any, seed: int, out: np.ndarray, *options: int) -> int:
    import pyarrow as pa

    if not len(text):
        return 0
    text = _composed(text)
    valid, offsets, data = (0 if buffer is None else buffer.address for buffer in text.buffers())
    size, wide = text.buffers()[2].size if data else 0, text.type in (pa.large_string(), pa.large_binary())
    cells = data, size, offsets, wide, valid, text.offset, len(text)
    return native.function(_hash_cells, 13)(*cells, seed, address(out), out.strides[0] // out.itemsize, *options)


def write_keys_of_version_1(text: Any, namespace: str, out: np.ndarray) -> None:
    _hashed(text, seed_of(namespace), out, 0, 0, 0)


def write_keys(text: Any, namespace: str, out: np.ndarray, missing_values: tuple[str, ...], known: int) -> int:
    """Write the key of each cell of an Arrow array of strings or bytes to an int64 vector, which may have a stride.

    Returns the kinds that the cells read as. `known` is that of `spelling.canonical`.
    """
    seed, missing = seed_of(namespace), spelling.missing_texts(missing_values, known)
    table = _table_of_keys(missing, seed)
    usual = NUMBER if kinds.are_numbers(known) else NUMBER | CODE | WORDS | BOOLEAN
    found = _hashed(text, seed, out, address(table), len(table), usual)
    if found & _UNUSUAL:
        rows = np.flatnonzero(out == 0)
        coded, texts = text.take(rows).dictionary_encode(), []
        for value in coded.dictionary.to_pylist():
            value = value if isinstance(value, str) else value.decode(errors=_ANY_BYTES)
            value, kind = spelling.canonical(value, known)
            texts.append("" if value in missing else value)
            found |= kind if texts[-1] else 0
        out[rows] = keys_of_texts(texts, [seed] * len(texts))[coded.indices.to_numpy()]
    return found & ~_UNUSUAL


def put_in_buckets(keys: np.ndarray, buckets: int) -> None:
    """Replace contiguous keys with ids from 1 to `buckets - 1`, which leaves 0 for padding."""
    native.function(_bucket_keys, 3)(address(keys), keys.size, buckets)
