"""Runs a `Tiled` task. Each thread has a frame of its own, with its tile's place and its scratch."""

from __future__ import annotations

import numpy as np

from graphc.runtime.ir.frame import OUT_OF_BOUNDS
from graphc.runtime.jit.native import array, call
from graphc.runtime.routines.record import buffer_of, size_of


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
    words = size_of(frame, slots, 4)
    address = array(frame, words, np.int64)[array(slots, 2, np.int64)[1]] + 8 * words * thread
    own, common = array(address, words, np.int64), array(frame, words, np.int64)
    steps, place = buffer_of(frame, slots, 2, np.int64), buffer_of(frame, slots, 4, np.int64)
    for slot in buffer_of(frame, slots, 3, np.int64):
        own[slot] = common[slot]
    for p in range(first, last):
        stop = min(examples, (p + 1) * partition)
        for number, start in enumerate(range(p * partition, stop, tile)):
            own[place[0]], own[place[1]], own[place[2]], own[place[3]] = start, min(tile, stop - start), p, number
            for k in range(0, len(steps), 2):
                if call(steps[k], (address, steps[k + 1], 0, 1)) == OUT_OF_BOUNDS:
                    return OUT_OF_BOUNDS
    return 0
