"""The routines that find sparse patterns: grouping ids, selecting, and prefix sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.routines.record import buffer_of, builtin, found, size_of, words_of

DIGIT_BITS = 11
GROUP_COUNTERS = 6 << DIGIT_BITS  # a histogram for each digit of a 64-bit key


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


@builtin()
def group(frame: int, slots: int, part: int, parts: int) -> int:
    """(n, limit), keys, unique, starts, order, spare, counters, count.

    Sorts the n keys, all below `limit`, stably. The positions of key unique[u] are order[starts[u]:starts[u + 1]].
    """
    n, limit = size_of(frame, slots, 0), size_of(frame, slots, 1)
    if parts == 0:
        return 6 * n
    u64 = np.uint64
    keys, unique = buffer_of(frame, slots, 1, u64), buffer_of(frame, slots, 2, u64)
    starts, order = buffer_of(frame, slots, 3, np.int64), buffer_of(frame, slots, 4, u64)
    # Other threads read `order`, and a write at random to lines that they hold is slow: it is written once, in order.
    spare, counters = buffer_of(frame, slots, 5, u64), buffer_of(frame, slots, 6, np.int64)
    source, target = spare[:n], spare[n:]
    if limit > 1 << 2 * DIGIT_BITS:  # the keys may need fewer passes than their limit, as a keyed table's slots do
        used = u64(0)
        for j in range(n):
            used |= keys[j]
        limit = min(limit - 1, np.int64(used)) + 1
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
    words_of(frame, slots, 7)[0] = count
    return 0


@builtin()
def select(frame: int, slots: int, part: int, parts: int) -> int:
    """(n), flags, positions, count. Lists where the n bytes are not zero."""
    n = size_of(frame, slots, 0)
    if parts == 0:
        return n
    flags, positions = buffer_of(frame, slots, 1, np.uint8), buffer_of(frame, slots, 2, np.int64)
    count = 0
    for j in range(n):
        count += flags[j] != 0
    if found(frame, slots, 3, count):
        at = j = 0
        while at < count:
            positions[at] = j
            at += flags[j] != 0
            j += 1
    return 0


@builtin()
def scan(frame: int, slots: int, part: int, parts: int) -> int:
    """(n), lengths, starts, total. starts[j] is the sum of the first j lengths."""
    n = size_of(frame, slots, 0)
    if parts == 0:
        return n
    lengths, starts = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    starts[0] = total = 0
    for j in range(n):
        total += lengths[j]
        starts[j + 1] = total
    found(frame, slots, 3, total)
    return 0


@builtin(divisible=True)
def expand(frame: int, slots: int, part: int, parts: int) -> int:
    """(n), starts, owners. owners[starts[j]:starts[j + 1]] is j."""
    n = size_of(frame, slots, 0)
    starts, owners = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    if parts == 0:
        return n + starts[n] // 4
    for j in range(n * part // parts, n * (part + 1) // parts):
        for e in range(starts[j], starts[j + 1]):
            owners[np.uint64(e)] = j
    return 0
