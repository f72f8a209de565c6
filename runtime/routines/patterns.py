"""The routines that find sparse patterns: grouping ids, selecting, and prefix sums."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.routines.record import buffer_of, builtin, found, size_of, words_of
from graphc.runtime.routines.rounds import SHORTEST_CHUNK, chunks_for, next_item

DIGIT_BITS = 11
_DIGITS = 1 << DIGIT_BITS


def group_counters(n: Any) -> Any:
    """Two histograms for each chunk of n keys."""
    return 2 * _DIGITS * (n // SHORTEST_CHUNK + 1)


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


class _Sort(NamedTuple):
    """A key rides in the same word as its position if both fit, which saves a random read in every pass."""

    keys: Any
    packed: bool
    shift: Any  # the bits of a position
    width: Any  # and of a digit


@native.helper
def _key(sort: _Sort, item: Any) -> Any:
    return item >> sort.shift if sort.packed else sort.keys[item]


@native.helper
def _count(sort: _Sort, source: Any, first: int, last: int, p: int, counts: Any, next_counts: Any) -> None:
    """A chunk's histogram of digit p. A lone chunk gives `next_counts`, since its second is known as early."""
    mask, low = (np.uint64(1) << sort.width) - np.uint64(1), np.uint64(p) * sort.width
    for d in range(1 << sort.width):
        counts[d] = 0
    for d in range(min(len(next_counts), 1 << sort.width)):
        next_counts[d] = 0
    keys, items = sort.keys[first:last], source[first:last]
    if len(next_counts):
        for key in keys:
            counts[key & mask] += 1
            next_counts[key >> sort.width & mask] += 1
    else:
        for j in range(last - first):
            counts[(_key(sort, items[j]) if p else keys[j]) >> low & mask] += 1


@native.helper
def _move(sort: _Sort, source: Any, target: Any, first: int, last: int, p: int, places: Any) -> None:
    u64 = np.uint64
    mask, low = (u64(1) << sort.width) - u64(1), u64(p) * sort.width
    if p and sort.packed:
        first += _move_in_fours(source[first:], target, places, last - first, sort.shift + low, mask)
    for k in range(first, last):
        position = u64(k)
        if p == 0:
            key = sort.keys[position]
            item = (key << sort.shift | position) if sort.packed else position
        else:
            item = source[position]
            key = _key(sort, item)
        digit = key >> low & mask
        at = places[digit]
        places[digit] = at + 1
        target[u64(at)] = item


@native.helper
def _places(counters: Any, chunks: int, chunk: int, digits: int, counts_at: int, places: Any) -> None:
    """Where a chunk's first key of each digit goes: after the smaller digits, and after the earlier chunks'."""
    total = 0
    for d in range(digits):
        place = total
        for c in range(chunks):
            count = counters[np.uint64(2 * _DIGITS * c + counts_at + d)]
            place, total = place + count * (c < chunk), total + count
        places[d] = place


@native.helper
def _list_keys(sort: _Sort, items: Any, first: int, last: int, count: int, unique: Any, starts: Any, order: Any) -> int:
    """A chunk of the sorted items, after `count` distinct keys. Returns how many there are after it."""
    u64, stop = np.uint64, last
    positions, before = (u64(1) << sort.shift) - u64(1), _key(sort, items[first - 1]) if first else ~u64(0)
    # Every key is written, to save a branch, so one that repeats the last would land in the next chunk's first place.
    while stop > max(first, 1) and _key(sort, items[stop - 1]) == _key(sort, items[stop - 2]):
        stop -= 1
        order[stop] = items[stop] & positions
    for j in range(first, stop):
        item = items[u64(j)]
        key = _key(sort, item)
        order[u64(j)], unique[u64(count)], starts[u64(count)] = item & positions, key, j
        count += key != before
        before = key
    return count


@builtin(divisible=True)
def group(frame: int, slots: int, part: int, parts: int) -> int:
    """(n, limit, STATE), keys, unique, starts, order, spare, counters, count.

    Sorts the n keys, all below `limit`, stably. The positions of key unique[u] are order[starts[u]:starts[u + 1]].
    Each digit takes a round that counts and one that moves. Two more count the distinct keys, and list them.
    """
    n, limit = size_of(frame, slots, 0), size_of(frame, slots, 1)
    if parts == 0:
        return 6 * n
    u64, chunks = np.uint64, chunks_for(n, parts)
    if part >= chunks:
        return 0
    keys, unique = buffer_of(frame, slots, 1, u64), buffer_of(frame, slots, 2, u64)
    starts, order = buffer_of(frame, slots, 3, np.int64), buffer_of(frame, slots, 4, u64)
    # Other threads read `order`, and a write at random to lines that they hold is slow: it is written once, in order.
    spare, counters = buffer_of(frame, slots, 5, u64), buffer_of(frame, slots, 6, np.int64)
    if limit > 1 << 2 * DIGIT_BITS:  # the keys may need fewer passes than their limit, as a keyed table's slots do
        used = u64(0)
        for j in range(n):
            used |= keys[j]
        limit = min(limit - 1, np.int64(used)) + 1
    key_bits, position_bits = max(1, _bit_length(limit - 1)), _bit_length(n)
    passes = -(-key_bits // min(DIGIT_BITS, max(position_bits, 4)))
    width = -(-key_bits // passes)
    sort = _Sort(keys, key_bits + position_bits <= 64, u64(position_bits), u64(width))
    item = -1
    while True:
        item = next_item(frame, slots, chunks, 2 * passes + 2, item)
        if item < 0:
            return 0
        p, second, chunk = item // chunks // 2, item // chunks % 2, item % chunks
        first, last = n * chunk // chunks, n * (chunk + 1) // chunks
        source, target, own = spare[n * (p % 2) :], spare[n * (1 - p % 2) :], counters[2 * _DIGITS * chunk :]
        early = chunks == 1 and p < 2  # a lone chunk counts two digits at once, and needs no copy of the counts
        if p < passes and second:
            places = own[_DIGITS * (p if early else 1) :]
            _places(counters, chunks, chunk, 1 << width, _DIGITS * p * early, places)
            _move(sort, source, target, first, last, p, places)
        elif p < passes and not (early and p):
            _count(sort, source, first, last, p, own, own[_DIGITS : _DIGITS * (1 + early)])
        elif p == passes and not second and chunk + 1 < chunks:
            count = int(first == 0)
            for j in range(max(first, 1), last):
                count += _key(sort, source[u64(j)]) != _key(sort, source[u64(j - 1)])
            own[0] = count
        elif p == passes and second:
            count = 0
            for c in range(chunk):
                count += counters[2 * _DIGITS * c]
            count = _list_keys(sort, source, first, last, count, unique, starts, order)
            if chunk + 1 == chunks:
                starts[count], words_of(frame, slots, 7)[0] = n, count


@builtin(divisible=True)
def select(frame: int, slots: int, part: int, parts: int) -> int:
    """(n, STATE), flags, positions, sums, count. Lists where the n bytes are not zero."""
    n = size_of(frame, slots, 0)
    if parts == 0:
        return n
    flags, positions = buffer_of(frame, slots, 1, np.uint8), buffer_of(frame, slots, 2, np.int64)
    sums, chunks, item = buffer_of(frame, slots, 3, np.int64), chunks_for(n, parts), -1
    while part < chunks:
        item = next_item(frame, slots, chunks, 2, item)
        if item < 0:
            break
        chunk = item % chunks
        first, at, total = n * chunk // chunks, 0, 0
        if item < chunks:
            for flag in flags[first : n * (chunk + 1) // chunks]:
                total += flag != 0
            sums[chunk] = total
            continue
        for c in range(chunks):
            at, total = at + sums[c] * (c < chunk), total + sums[c]
        has_room = found(frame, slots, 4, total) if chunk == 0 else total <= words_of(frame, slots, 4)[1]
        stop = at + sums[chunk] * has_room
        while at < stop:
            positions[at] = first
            at += flags[first] != 0
            first += 1
    return 0


@builtin()
def number(frame: int, slots: int, part: int, parts: int) -> int:
    """(n), flags, positions, places, count. As `select`, and gives each byte its place in that list, or -1."""
    n = size_of(frame, slots, 0)
    if parts == 0:
        return n
    flags, positions = buffer_of(frame, slots, 1, np.uint8), buffer_of(frame, slots, 2, np.int64)
    places, count = buffer_of(frame, slots, 3, np.int64), 0
    for k in range(n):
        chosen = flags[k] != 0
        positions[count], places[k] = k, count if chosen else -1
        count += chosen
    found(frame, slots, 4, count)
    return 0


@builtin(divisible=True)
def scan(frame: int, slots: int, part: int, parts: int) -> int:
    """(n, STATE), lengths, starts, sums, total. starts[j] is the sum of the first j lengths."""
    n = size_of(frame, slots, 0)
    if parts == 0:
        return n
    lengths, starts = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    sums, chunks, item = buffer_of(frame, slots, 3, np.int64), chunks_for(n, parts), -1
    while part < chunks:
        item = next_item(frame, slots, chunks, 2, item)
        if item < 0:
            break
        chunk = item % chunks
        first, last, total = n * chunk // chunks, n * (chunk + 1) // chunks, 0
        if item >= chunks:
            for c in range(chunk):
                total += sums[c]
            for j in range(first, last):
                starts[np.uint64(j)], total = total, total + lengths[np.uint64(j)]
            if chunk + 1 == chunks:
                starts[n] = total
                found(frame, slots, 4, total)
        elif chunk + 1 < chunks:
            for length in lengths[first:last]:
                total += length
            sums[chunk] = total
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
