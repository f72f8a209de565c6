"""The patterns of sums and products of csr matrices, found row by row from lists that are sorted already.

Each takes two routines: one counts the entries of each row, and after a prefix sum the other writes them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.routines.record import buffer_of, builtin, size_of

WORKSPACE = 4  # words for each term of a product
_u64 = np.uint64


@native.helper
def _first_row(work: Any, rows: int, part: int, parts: int) -> int:
    """Where a part starts, so that all get the same share of `work`, which holds a running total."""
    goal, low, high = (work[rows] + rows) * part // parts, 0, rows
    while low < high:
        middle = (low + high) // 2
        if work[middle] + middle < goal:
            low = middle + 1
        else:
            high = middle
    return low


@builtin(divisible=True)
def count_union(frame: int, slots: int, part: int, parts: int) -> int:
    """(rows), a's indptr and columns, b's, lengths."""
    rows = size_of(frame, slots, 0)
    a_starts, a = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    b_starts, b = buffer_of(frame, slots, 3, np.int64), buffer_of(frame, slots, 4, np.int64)
    if parts == 0:
        return rows + 2 * (a_starts[rows] + b_starts[rows])
    lengths = buffer_of(frame, slots, 5, np.int64)
    for row in range(_first_row(a_starts, rows, part, parts), _first_row(a_starts, rows, part + 1, parts)):
        i, j, a_stop, b_stop, count = a_starts[row], b_starts[row], a_starts[row + 1], b_starts[row + 1], 0
        while i < a_stop and j < b_stop:
            x, y = a[_u64(i)], b[_u64(j)]
            i, j, count = i + (x <= y), j + (y <= x), count + 1
        lengths[row] = count + a_stop - i + b_stop - j
    return 0


@builtin(divisible=True)
def union(frame: int, slots: int, part: int, parts: int) -> int:
    """(rows), a's indptr and columns, b's, the union's indptr, its columns, each entry's position in a or -1, in b."""
    rows, starts = size_of(frame, slots, 0), buffer_of(frame, slots, 5, np.int64)
    if parts == 0:
        return rows + 3 * starts[rows]
    a_starts, a = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    b_starts, b = buffer_of(frame, slots, 3, np.int64), buffer_of(frame, slots, 4, np.int64)
    columns = buffer_of(frame, slots, 6, np.int64)
    in_a, in_b = buffer_of(frame, slots, 7, np.int64), buffer_of(frame, slots, 8, np.int64)
    for row in range(_first_row(starts, rows, part, parts), _first_row(starts, rows, part + 1, parts)):
        i, j, a_stop, b_stop, e = a_starts[row], b_starts[row], a_starts[row + 1], b_starts[row + 1], starts[row]
        while i < a_stop and j < b_stop:  # with no branch on the columns, which could not be predicted
            x, y = a[_u64(i)], b[_u64(j)]
            columns[_u64(e)], in_a[_u64(e)], in_b[_u64(e)] = min(x, y), i | -np.int64(y < x), j | -np.int64(x < y)
            i, j, e = i + (x <= y), j + (y <= x), e + 1
        for k in range(i, a_stop):
            columns[e + k - i], in_a[e + k - i], in_b[e + k - i] = a[k], k, -1
        for k in range(j, b_stop):
            columns[e + k - j], in_a[e + k - j], in_b[e + k - j] = b[k], -1, k
    return 0


@native.helper
def _ones(word: Any) -> Any:
    word -= word >> _u64(1) & _u64(0x5555555555555555)
    word = (word & _u64(0x3333333333333333)) + (word >> _u64(2) & _u64(0x3333333333333333))
    return np.int64(((word + (word >> _u64(4))) & _u64(0x0F0F0F0F0F0F0F0F)) * _u64(0x0101010101010101) >> _u64(56))


@native.helper
def _rank_by_bitmap(keys: Any, ranks: Any, n: int, space: Any, words: int) -> int:
    """Give each key its rank among the distinct ones, and return their number. The keys are below 64 * `words`."""
    for w in range(words):
        space[w] = 0
    for t in range(n):
        space[_u64(keys[t]) >> _u64(6)] |= 1 << (keys[t] & 63)
    count = 0
    for w in range(words):
        space[words + w] = count
        count += _ones(_u64(space[w]))
    for t in range(n):
        at = _u64(keys[t]) >> _u64(6)
        ranks[t] = space[_u64(words) + at] + _ones(_u64(space[at] & ((1 << (keys[t] & 63)) - 1)))
    return count


@native.helper
def _rank_by_merging(keys: Any, ranks: Any, n: int, space: Any) -> int:
    """The same for keys of any size, by merging the sorted runs that they come in."""
    source, target = 0, n
    for t in range(n):
        space[t] = t
    runs = 2
    while runs > 1:
        runs = start = 0
        while start < n:
            middle = start + 1
            while middle < n and keys[space[source + middle - 1]] <= keys[space[source + middle]]:
                middle += 1
            stop = min(middle + 1, n)
            while stop < n and keys[space[source + stop - 1]] <= keys[space[source + stop]]:
                stop += 1
            i, j = start, middle
            for t in range(start, stop):
                first = j == stop or (i < middle and keys[space[source + i]] <= keys[space[source + j]])
                space[target + t] = space[source + (i if first else j)]
                i, j = i + first, j + 1 - first
            start, runs = stop, runs + 1
        source, target = target, source
    count, last = 0, -1
    for t in range(n):
        key = keys[space[source + t]]
        count, last = count + (key != last), key
        ranks[space[source + t]] = count - 1
    return count


@builtin(divisible=True)
def count_product(frame: int, slots: int, part: int, parts: int) -> int:
    """(rows, width), a's indptr and columns, b's, where each row's terms start, lengths, ranks, workspace.

    A term is one product of an entry of a with one of b. Its rank is the place in its row of the entry that it adds to.
    """
    rows, words = size_of(frame, slots, 0), (size_of(frame, slots, 1) + 63) // 64
    terms = buffer_of(frame, slots, 5, np.int64)
    if parts == 0:
        return rows + 4 * terms[rows]
    a_starts, a = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    b_starts, b = buffer_of(frame, slots, 3, np.int64), buffer_of(frame, slots, 4, np.int64)
    lengths, ranks = buffer_of(frame, slots, 6, np.int64), buffer_of(frame, slots, 7, np.int64)
    first, last = _first_row(terms, rows, part, parts), _first_row(terms, rows, part + 1, parts)
    space = buffer_of(frame, slots, 8, np.int64)[WORKSPACE * terms[first] : WORKSPACE * terms[last]]
    for row in range(first, last):
        n = 0
        for i in range(a_starts[row], a_starts[row + 1]):
            for j in range(b_starts[a[i]], b_starts[a[i] + 1]):
                space[_u64(n)] = b[_u64(j)]
                n += 1
        if words <= 8 * n and n + 2 * words <= len(space):
            lengths[row] = _rank_by_bitmap(space, ranks[terms[row] :], n, space[n:], words)
        else:
            lengths[row] = _rank_by_merging(space, ranks[terms[row] :], n, space[n:])
    return 0


@builtin(divisible=True)
def product(frame: int, slots: int, part: int, parts: int) -> int:
    """(rows), a's indptr and columns, b's, terms, ranks, the product's indptr, its columns, starts, in_a, in_b.

    Entry e adds up the terms from starts[e] to starts[e + 1], which multiply the entries in_a and in_b, in a's order.
    """
    rows, terms = size_of(frame, slots, 0), buffer_of(frame, slots, 5, np.int64)
    if parts == 0:
        return rows + 4 * terms[rows]
    a_starts, a = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    b_starts, b = buffer_of(frame, slots, 3, np.int64), buffer_of(frame, slots, 4, np.int64)
    ranks, indptr = buffer_of(frame, slots, 6, np.int64), buffer_of(frame, slots, 7, np.int64)
    columns, starts = buffer_of(frame, slots, 8, np.int64), buffer_of(frame, slots, 9, np.int64)
    in_a, in_b = buffer_of(frame, slots, 10, np.int64), buffer_of(frame, slots, 11, np.int64)
    if part == 0:
        starts[0] = 0
    for row in range(_first_row(terms, rows, part, parts), _first_row(terms, rows, part + 1, parts)):
        ends, own = starts[indptr[row] + 1 : indptr[row + 1] + 1], columns[indptr[row] :]
        for e in range(len(ends)):
            ends[e] = 0
        for t in range(terms[row], terms[row + 1]):
            ends[_u64(ranks[_u64(t)])] += 1
        t = total = terms[row]
        for e in range(len(ends)):  # each starts as its entry's first place, and moves on to its end
            ends[e], total = total, total + ends[e]
        for i in range(a_starts[row], a_starts[row + 1]):
            for j in range(b_starts[a[i]], b_starts[a[i] + 1]):
                rank = _u64(ranks[_u64(t)])
                at = ends[rank]
                own[rank], in_a[_u64(at)], in_b[_u64(at)], ends[rank], t = b[_u64(j)], i, j, at + 1, t + 1
    return 0
