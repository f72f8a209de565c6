"""Sorts distinct ids by their owners, and packs what goes to each rank, as compiled code."""

from __future__ import annotations

import numpy as np

from graphc.runtime.jit.native import array


def route(own: int, ranks: int, count: int, total: int, addresses: int) -> int:
    """Fill in what `passes.shard.exchanges.Route` describes, for `count` distinct ids among `total`.

    `addresses` lists those of unique, starts, order, places, senders, slots, the rows to ask for, and their number
    for each rank. The ids of rank `own` come first, and then those of the ranks after it.
    """
    at = array(addresses, 8, np.int64)
    unique, starts, order = (
        array(at[0], count, np.int64),
        array(at[1], count + 1, np.int64),
        array(at[2], total, np.uint64),
    )
    places, senders, slots = array(at[3], count, np.int64), array(at[4], count, np.int64), array(at[5], total, np.int64)
    rows, counts = array(at[6], count, np.int64), array(at[7], ranks, np.int64)
    for rank in range(ranks):
        counts[rank] = 0
    bits = 0
    while 1 << bits < ranks:
        bits += 1
    for u in range(count):
        places[u] = unique[u] >> bits if 1 << bits == ranks else np.int64(np.uint64(unique[u]) // np.uint64(ranks))
        counts[np.uint64(unique[u] - places[u] * ranks)] += 1
    first = 0
    for k in range(ranks):
        rank = (own + k) % ranks
        counts[rank], first = first, first + counts[rank]
    for u in range(count):
        row = places[u]
        owner = np.uint64(unique[u] - row * ranks)
        place = counts[owner]
        counts[owner] = place + 1
        places[u], senders[np.uint64(place)], rows[np.uint64(place)] = place, u, row
    group = np.uint64(0)
    for p in range(total):  # one flat loop, since the length of a group is a branch that cannot be predicted
        slots[order[p]] = places[group]
        group += np.uint64(p + 1 == starts[group + np.uint64(1)])
    for k in range(ranks - 1, 0, -1):
        counts[(own + k) % ranks] -= counts[(own + k - 1) % ranks]
    return 0


def repack(lists: int, ranks: int, addresses: int, packed: int, unpack: int) -> int:
    """Copy the blocks of several lists to the bytes at `packed`, rank by rank, or with `unpack` back from there.

    `addresses` holds two matrices with a row for each list and a column for each rank: where the blocks are, and
    their bytes.
    """
    blocks = array(addresses, 2 * lists * ranks, np.int64)
    for rank in range(ranks):
        for k in range(lists):
            at, nbytes = blocks[k * ranks + rank], blocks[(lists + k) * ranks + rank]
            source = array(packed if unpack else at, nbytes, np.uint8)
            target = array(at if unpack else packed, nbytes, np.uint8)
            for j in range(nbytes):
                target[np.uint64(j)] = source[np.uint64(j)]
            packed += nbytes
    return 0
