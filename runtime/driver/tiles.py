"""Runs a `Tiled` task. Each thread has a frame of its own, with its tile's place and its scratch."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.ir.frame import FAULT, OUT_OF_BOUNDS
from graphc.runtime.jit import native
from graphc.runtime.jit.native import array, call
from graphc.runtime.routines.record import buffer_of, size_of


@native.helper
def _own_frame(frame: int, slots: int, thread: int) -> int:
    """The address of this thread's frame, with the words that it shares with the program's brought up to date."""
    words = size_of(frame, slots, 4)
    address = array(frame, words, np.int64)[array(slots, 2, np.int64)[1]] + 8 * words * thread
    own, common = array(address, words, np.int64), array(frame, words, np.int64)
    for slot in buffer_of(frame, slots, 3, np.int64):
        own[slot] = common[slot]
    return address


@native.helper
def _is_stopped(address: int, steps: Any) -> bool:
    """Take a tile through the steps, and say whether checked mode stopped one."""
    k = 0
    while k < len(steps) and call(steps[k], (address, steps[k + 1], 0, 1)) != OUT_OF_BOUNDS:
        k += 2
    return k < len(steps)


def run(frame: int, slots: int, part: int, parts: int, thread: int) -> int:
    """(examples, partition, tile, nanoseconds, the words of one frame), frames, steps, shared, place.

    `steps` holds each step's function and slots. `shared` lists the words that the steps read from the program's frame,
    and `place` those for the tile's start, length, partition and number.
    """
    examples, partition, tile = size_of(frame, slots, 0), size_of(frame, slots, 1), size_of(frame, slots, 2)
    if parts == 0:
        return size_of(frame, slots, 3)
    partitions = (examples + partition - 1) // partition
    first, last = partitions * part // parts, partitions * (part + 1) // parts
    if first == last:
        return 0
    address = _own_frame(frame, slots, thread)
    own = array(address, size_of(frame, slots, 4), np.int64)
    steps, place = buffer_of(frame, slots, 2, np.int64), buffer_of(frame, slots, 4, np.int64)
    for p in range(first, last):
        stop = min(examples, (p + 1) * partition)
        for number, start in enumerate(range(p * partition, stop, tile)):
            own[place[0]], own[place[1]], own[place[2]], own[place[3]] = start, min(tile, stop - start), p, number
            if _is_stopped(address, steps):
                return OUT_OF_BOUNDS
    return 0


def walk(frame: int, slots: int, part: int, parts: int, thread: int) -> int:
    """(count, backwards, tile, nanoseconds, the words of one frame), frames, steps, shared, place, groups, tiles.

    As `run`, for a task with a `Walk`. The long groups come first, so each part takes some from all over the list.
    """
    if parts == 0:
        return size_of(frame, slots, 3)
    count, backwards, address = size_of(frame, slots, 0), size_of(frame, slots, 1), _own_frame(frame, slots, thread)
    own = array(address, size_of(frame, slots, 4), np.int64)
    steps, place = buffer_of(frame, slots, 2, np.int64), buffer_of(frame, slots, 4, np.int64)
    groups, tiles = buffer_of(frame, slots, 5, np.int64), buffer_of(frame, slots, 6, np.int64)
    own[FAULT] = 0
    for group in range(part, count, parts):
        for k in range(groups[group], groups[group + 1]):
            tile = groups[group] + groups[group + 1] - 1 - k if backwards else k
            own[place[0]], own[place[1]] = tiles[tile], tiles[tile + 1] - tiles[tile]
            if _is_stopped(address, steps):
                return OUT_OF_BOUNDS
    if own[FAULT]:  # an id that was computed from a state is bad
        native.atomic_swap(frame + 8 * FAULT, own[FAULT])
    return 0
