"""The routines that work along each row of a matrix: ranking, prefix sums and binary search.

Where a routine takes several dtypes, one of its sizes is the dtype's place in `DTYPES`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.routines.heaps import clear, key_of, offer, put_best_first
from graphc.runtime.routines.record import buffer_of, builtin, size_of, words_of

DTYPES = ("float32", "float64", "int64")


@builtin(divisible=True)
def top_positions(frame: int, slots: int, part: int, parts: int) -> int:
    """(rows, n, k, dtype, ascending, excludes), values, excluded, positions, keys.

    Where each row's k largest or smallest are, in order. With `excludes`, a value is left out if its byte in
    `excluded` is not zero.
    """
    rows, n, k = size_of(frame, slots, 0), size_of(frame, slots, 1), size_of(frame, slots, 2)
    if parts == 0 or k == 0:
        return rows * (2 * n + 50 * k) * (parts == 0)
    dtype, flip = size_of(frame, slots, 3), -size_of(frame, slots, 4)
    singles, doubles = buffer_of(frame, slots, 1, np.float32), buffer_of(frame, slots, 1, np.float64)
    integers = buffer_of(frame, slots, 1, np.int64)
    excludes, excluded = size_of(frame, slots, 5), buffer_of(frame, slots, 2, np.uint8)
    all_positions, all_keys = buffer_of(frame, slots, 3, np.int64), buffer_of(frame, slots, 4, np.int64)
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        keys, positions = all_keys[row * k : (row + 1) * k], all_positions[row * k : (row + 1) * k]
        clear(keys, positions)
        for j in range(n):
            at = np.uint64(row * n + j)
            if excludes and excluded[at]:
                continue
            key = integers[at] if dtype == 2 else key_of(doubles[at] if dtype == 1 else np.float64(singles[at]))
            offer(keys, positions, key ^ flip, j)
        put_best_first(keys, positions)
    return 0


@native.helper
def _accumulate(values: Any, sums: Any, first: int, last: int, n: int, zero: Any) -> None:
    for row in range(first, last):
        total = zero
        for at in range(row * n, (row + 1) * n):
            total += values[np.uint64(at)]
            sums[np.uint64(at)] = total


@builtin(divisible=True)
def prefix_sums(frame: int, slots: int, part: int, parts: int) -> int:
    """(rows, n, dtype), values, sums. Floats are added up in float64."""
    rows, n, dtype = size_of(frame, slots, 0), size_of(frame, slots, 1), size_of(frame, slots, 2)
    if parts == 0:
        return 2 * rows * n
    first, last = rows * part // parts, rows * (part + 1) // parts
    if dtype == 0:
        _accumulate(buffer_of(frame, slots, 1, np.float32), buffer_of(frame, slots, 2, np.float32), first, last, n, 0.0)
    elif dtype == 1:
        _accumulate(buffer_of(frame, slots, 1, np.float64), buffer_of(frame, slots, 2, np.float64), first, last, n, 0.0)
    else:
        _accumulate(buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64), first, last, n, 0)
    return 0


@builtin(divisible=True)
def first_above(frame: int, slots: int, part: int, parts: int) -> int:
    """(rows, n, m), rising, points, positions. For each of a row's m points, the first of its n values that is above.

    It gives the last position if there is none.
    """
    rows, n, m = size_of(frame, slots, 0), size_of(frame, slots, 1), size_of(frame, slots, 2)
    if parts == 0:
        return 50 * rows * m
    rising, points = buffer_of(frame, slots, 1, np.float64), buffer_of(frame, slots, 2, np.float64)
    positions = buffer_of(frame, slots, 3, np.int64)
    for j in range(rows * m * part // parts, rows * m * (part + 1) // parts):
        start, low, high = j // m * n, 0, n - 1
        while low < high:
            middle = (low + high) >> 1
            low, high = (low, middle) if rising[start + middle] > points[j] else (middle + 1, high)
        positions[j] = low
    return 0


@builtin(divisible=True)
def spread_rows(frame: int, slots: int, part: int, parts: int) -> int:
    """(height, the 4-byte words in a row, the count of rows), the rows, their sorted places -> the whole array."""
    height, width, count = size_of(frame, slots, 0), size_of(frame, slots, 1), size_of(frame, slots, 2)
    if parts == 0:
        return height * width // 8
    rows = native.array(words_of(frame, slots, 1)[0], count * width, np.int32)
    whole = native.array(words_of(frame, slots, 3)[0], height * width, np.int32)
    places, first, last = buffer_of(frame, slots, 2, np.int64), height * part // parts, height * (part + 1) // parts
    own = whole[first * width : last * width]
    for k in range(len(own)):
        own[k] = 0
    for u in range(count):
        if first <= places[u] < last:
            for k in range(width):
                whole[places[u] * width + k] = rows[u * width + k]
    return 0
