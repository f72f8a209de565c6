"""The kernels that are written once rather than generated: grouping ids, prefix sums, and the call to BLAS.

Each is a task of the driver. Its docstring lists its sizes, which come as one buffer, and then its other
arguments; `slots` says where in the frame each is. A buffer takes two words there, its address and its length. So
does a size that the routine finds out, which has its value and its capacity.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.driver.dispatch import FAULT
from graphc.runtime.jit import native
from graphc.runtime.jit.native import array

DIGIT_BITS = 11
GROUP_COUNTERS = 6 << DIGIT_BITS  # a histogram for each digit of a 64-bit key
OUT_OF_ROOM = -1  # the fault that asks for more capacity


@native.helper
def _words(frame: int, slots: int, k: int) -> Any:
    return array(frame + 8 * array(slots, k + 1, np.int64)[k], 2, np.int64)


@native.helper
def _buffer(frame: int, slots: int, k: int, dtype: Any) -> Any:
    words = _words(frame, slots, k)
    return array(words[0], words[1], dtype)


@native.helper
def _size(frame: int, slots: int, k: int) -> Any:
    return _buffer(frame, slots, 0, np.int64)[k]


@native.helper
def _found(frame: int, slots: int, k: int, total: int) -> bool:
    """Record a size, and say whether the buffers have room for it."""
    words = _words(frame, slots, k)
    words[0] = total
    if total > words[1]:
        native.atomic_swap(frame + 8 * FAULT, OUT_OF_ROOM)
    return total <= words[1]


@native.helper
def _bit_length(n: int) -> int:
    bits = 0
    while n >> bits > 0:
        bits += 1
    return bits


@native.helper
def _move_in_fours(source: Any, target: Any, counters: Any, n: int, shift: Any, mask: Any) -> int:
    """Most of a pass of the sort, and how many items that was.

    After the first pass equal keys are neighbours, and each would wait for the last one's counter to be stored.
    """
    u64 = np.uint64
    for quad in range(n // 4):
        j = u64(4 * quad)
        i0, i1, i2, i3 = source[j], source[j + u64(1)], source[j + u64(2)], source[j + u64(3)]
        d0, d1, d2, d3 = i0 >> shift & mask, i1 >> shift & mask, i2 >> shift & mask, i3 >> shift & mask
        at0, at1 = counters[d0], counters[d1] + (d1 == d0)
        at2, at3 = counters[d2] + (d2 == d0) + (d2 == d1), counters[d3] + (d3 == d0) + (d3 == d1) + (d3 == d2)
        counters[d0], counters[d1], counters[d2], counters[d3] = at0 + 1, at1 + 1, at2 + 1, at3 + 1
        target[u64(at0)], target[u64(at1)], target[u64(at2)], target[u64(at3)] = i0, i1, i2, i3
    return n // 4 * 4


def group(frame: int, slots: int, part: int, parts: int) -> int:
    """(n, limit), keys, unique, starts, order, spare, counters, count.

    Sorts the n keys, all below `limit`, stably. The positions of key unique[u] are order[starts[u]:starts[u + 1]].
    """
    n, limit = _size(frame, slots, 0), _size(frame, slots, 1)
    if parts == 0:
        return 6 * n
    u64 = np.uint64
    keys, unique = _buffer(frame, slots, 1, u64), _buffer(frame, slots, 2, u64)
    starts, order = _buffer(frame, slots, 3, np.int64), _buffer(frame, slots, 4, u64)
    # Other threads read `order`, and a write at random to lines that they hold is slow: it is written once, in order.
    spare, counters = _buffer(frame, slots, 5, u64), _buffer(frame, slots, 6, np.int64)
    source, target = spare[:n], spare[n:]
    key_bits, position_bits = max(1, _bit_length(limit - 1)), _bit_length(n)
    passes = -(-key_bits // min(DIGIT_BITS, max(position_bits, 4)))
    width = -(-key_bits // passes)
    mask = u64((1 << width) - 1)
    # A key rides in the same word as its position if both fit, which saves a random read in every pass.
    packed = key_bits + position_bits <= 64
    shift = u64(position_bits)
    for k in range(passes << width):
        counters[k] = 0
    if passes == 2:
        for j in range(n):
            counters[keys[j] & mask] += 1
            counters[(keys[j] >> u64(width)) + mask + u64(1)] += 1
    else:
        for p in range(passes):
            for j in range(n):
                counters[u64(p << width) + (keys[j] >> u64(p * width) & mask)] += 1
    for p in range(passes):
        base, low, total = u64(p << width), u64(p * width), 0
        for k in range(p << width, (p + 1) << width):
            counters[k], total = total, total + counters[k]
        done = _move_in_fours(source, target, counters[p << width :], n, shift + low, mask) if p and packed else 0
        for k in range(done, n):
            position = u64(k)
            if p == 0:
                key, item = keys[position], (keys[position] << shift | position) if packed else position
            else:
                item = source[position]
                key = item >> shift if packed else keys[item]
            digit = base + (key >> low & mask)
            at = counters[digit]
            counters[digit] = at + 1
            target[u64(at)] = item
        source, target = target, source
    count, last, positions = 0, ~u64(0), (u64(1) << shift) - u64(1)
    for j in range(n):
        item = source[j]
        key = item >> shift if packed else keys[item]
        order[j], unique[u64(count)], starts[u64(count)] = item & positions, key, j
        count += key != last
        last = key
    starts[count] = n
    _words(frame, slots, 7)[0] = count
    return 0


def select(frame: int, slots: int, part: int, parts: int) -> int:
    """(n), flags, positions, count. Lists where the n bytes are not zero."""
    n = _size(frame, slots, 0)
    if parts == 0:
        return n
    flags, positions = _buffer(frame, slots, 1, np.uint8), _buffer(frame, slots, 2, np.int64)
    count = 0
    for j in range(n):
        count += flags[j] != 0
    if _found(frame, slots, 3, count):
        at = j = 0
        while at < count:
            positions[at] = j
            at += flags[j] != 0
            j += 1
    return 0


def scan(frame: int, slots: int, part: int, parts: int) -> int:
    """(n), lengths, starts, total. starts[j] is the sum of the first j lengths."""
    n = _size(frame, slots, 0)
    if parts == 0:
        return n
    lengths, starts = _buffer(frame, slots, 1, np.int64), _buffer(frame, slots, 2, np.int64)
    starts[0] = total = 0
    for j in range(n):
        total += lengths[j]
        starts[j + 1] = total
    _found(frame, slots, 3, total)
    return 0


def expand(frame: int, slots: int, part: int, parts: int) -> int:
    """(n), starts, owners. owners[starts[j]:starts[j + 1]] is j."""
    n = _size(frame, slots, 0)
    starts, owners = _buffer(frame, slots, 1, np.int64), _buffer(frame, slots, 2, np.int64)
    if parts == 0:
        return n + starts[n] // 4
    for j in range(n * part // parts, n * (part + 1) // parts):
        for e in range(starts[j], starts[j + 1]):
            owners[np.uint64(e)] = j
    return 0


def gemm(frame: int, slots: int, part: int, parts: int) -> int:
    """(m, n, k, a's offset and two strides, b's, the item size, BLAS's function, the largest number that it takes),
    a, b, c, a block for each part.

    c = a @ b, where each operand has a stride of 1 along one axis. Parts divide the longer side of c.
    """
    m, n, k = _size(frame, slots, 0), _size(frame, slots, 1), _size(frame, slots, 2)
    if parts == 0:
        return m * n * k // 64
    a_at, a_row, a_col = _size(frame, slots, 3), _size(frame, slots, 4), _size(frame, slots, 5)
    b_at, b_row, b_col = _size(frame, slots, 6), _size(frame, slots, 7), _size(frame, slots, 8)
    item, c_row, c_at = _size(frame, slots, 9), n, 0
    longer = max(m, n)
    first, last = (min(longer, (longer + 15) // 16 * part // parts * 16),
                   min(longer, (longer + 15) // 16 * (part + 1) // parts * 16))  # fmt: skip
    if m >= n:
        a_at, c_at, m = a_at + first * a_row, first * n, last - first
    else:
        b_at, c_at, n = b_at + first * b_col, first, last - first
    if m == 0 or n == 0:
        return 0
    ends = (a_at + (m - 1) * a_row + (k - 1) * a_col, b_at + (k - 1) * b_row + (n - 1) * b_col)
    if k and (ends[0] >= _words(frame, slots, 1)[1] or ends[1] >= _words(frame, slots, 2)[1]):
        return native.OUT_OF_BOUNDS
    a, b = _words(frame, slots, 1)[0] + item * a_at, _words(frame, slots, 2)[0] + item * b_at
    c = _words(frame, slots, 3)[0] + item * c_at
    # Fortran takes everything by address, in column order: it is asked for c.T = b.T @ a.T. Each integer has 64 bits,
    # of which a BLAS that counts in 32 reads the lower half.
    block = _words(frame, slots, 4)[0] + 128 * part
    ints = array(block, 16, np.int64)
    a_plain, b_plain = a_col == 1 and a_row >= k, b_col == 1 and b_row >= n
    ints[0], ints[1] = (ord("N") if b_plain else ord("T")), (ord("N") if a_plain else ord("T"))
    longest = _size(frame, slots, 11)
    ints[5] = min(longest, max(1, b_row if b_plain else max(b_col, k)))
    ints[6], ints[7] = min(longest, max(1, a_row if a_plain else max(a_col, m))), min(longest, c_row)
    ints[8] = ints[9] = 0
    if item == 4:
        array(block + 64, 1, np.float32)[0] = 1
    else:
        array(block + 64, 1, np.float64)[0] = 1
    one, zero = block + 64, block + 72
    # What is too large for BLAS goes in pieces. A piece is one element long where the stride is too large.
    rows = 1 if max(a_row, c_row) > longest else longest
    columns = 1 if b_col > longest else longest
    terms = 1 if max(a_col, b_row) > longest else longest
    for i in range(0, m, rows):
        for j in range(0, n, columns):
            for t in range(0, max(k, 1), terms):
                ints[2], ints[3], ints[4] = min(columns, n - j), min(rows, m - i), min(terms, k - t)
                left, right = a + item * (i * a_row + t * a_col), b + item * (t * b_row + j * b_col)
                native.call(
                    _size(frame, slots, 10),
                    (block, block + 8, block + 16, block + 24, block + 32, one, right, block + 40, left, block + 48,
                     one if t else zero, c + item * (i * c_row + j), block + 56),
                )  # fmt: skip
    return 0
