"""Lets threads share a routine that works in rounds, each of which needs all of the round before.

A round has one item for each chunk of the input. Parts take the items in order, so an item waits only for items that
some thread is already working on, and a part that finds no company does them all.
"""

from __future__ import annotations

from graphc.runtime.ir.frame import FAULT, OUT_OF_BOUNDS, PARTS_PER_THREAD
from graphc.runtime.jit import native
from graphc.runtime.jit.native import atomic_add, atomic_load, atomic_swap
from graphc.runtime.routines.record import words_of

STATE = (0, 0, 0)  # ends such a routine's sizes: the items taken, the items done, and the parts that have left
SHORTEST_CHUNK = 8192


@native.helper
def chunks_for(n: int, parts: int) -> int:
    """One for each thread that the driver gives it, since sharing adds a round and moves items between caches."""
    return max(1, min(parts // PARTS_PER_THREAD, n // SHORTEST_CHUNK))


@native.helper
def next_item(frame: int, slots: int, chunks: int, rounds: int, finished: int) -> int:
    """The item for a part that has just `finished` one, or starts with -1. Returns -1 when none is left.

    The first `chunks` parts call this, and no other.
    """
    if chunks == 1:
        return finished + 1 if finished + 1 < rounds * chunks else -1
    sizes = words_of(frame, slots, 0)
    taken, done, left = sizes[0] + 8 * sizes[1] - 24, sizes[0] + 8 * sizes[1] - 16, sizes[0] + 8 * sizes[1] - 8
    if finished >= 0:
        atomic_add(done, 1)
    item = atomic_add(taken, 1)
    if item < rounds * chunks:
        while atomic_load(done) < item - item % chunks and atomic_load(frame + 8 * FAULT) != OUT_OF_BOUNDS:
            native.pause()
        return item
    if atomic_add(left, 1) == chunks - 1:
        for word in (taken, done, left):
            atomic_swap(word, 0)
    return -1
