"""Lays the steps of padded sequences out as rows, in the order in which a loop takes them."""

from __future__ import annotations

import numpy as np

from graphc.runtime.routines.record import buffer_of, builtin, found, size_of


@builtin()
def pack(frame: int, slots: int, part: int, parts: int) -> int:
    """(examples, steps, group), lengths, positions, places, before, after, tiles, groups, order, counts, rows.

    The examples are sorted, longest first, and taken `group` at a time. A tile is one step of those in a group that
    are still running: `tiles` has the first row of each tile, and `groups` the first tile of each group. `positions`
    has each row's place in the padded array, and `places` says the same the other way round. `before` and `after` have
    the rows of the same example's neighbouring steps. Where there is no such row, they hold -1.
    """
    examples, steps, group = size_of(frame, slots, 0), size_of(frame, slots, 1), size_of(frame, slots, 2)
    if parts == 0:
        return 3 * examples * steps
    lengths, positions = buffer_of(frame, slots, 1, np.int64), buffer_of(frame, slots, 2, np.int64)
    places, before = buffer_of(frame, slots, 3, np.int64), buffer_of(frame, slots, 4, np.int64)
    after, tiles = buffer_of(frame, slots, 5, np.int64), buffer_of(frame, slots, 6, np.int64)
    groups, order = buffer_of(frame, slots, 7, np.int64), buffer_of(frame, slots, 8, np.int64)
    counts = buffer_of(frame, slots, 9, np.int64)  # of the examples with each number of steps of padding
    for padding in range(steps + 2):
        counts[padding] = 0
    for example in range(examples):
        counts[steps - lengths[example] + 1] += 1
    for padding in range(steps):
        counts[padding + 1] += counts[padding]
    for example in range(examples):
        padding = steps - lengths[example]
        order[counts[padding]] = example
        counts[padding] += 1
        for step in range(lengths[example], steps):
            places[example * steps + step] = -1
    row = tile = 0
    for first in range(0, examples, group):
        groups[first // group], last = tile, min(first + group, examples)
        for step in range(lengths[order[first]]):
            while lengths[order[last - 1]] <= step:
                last -= 1
            tiles[tile] = row
            tile += 1
            for k in range(first, last):
                position = order[k] * steps + step
                positions[row], places[position], before[row], after[row] = position, row, -1, -1
                if step:
                    before[row], after[places[position - 1]] = places[position - 1], row
                row += 1
    groups[(examples + group - 1) // group], tiles[tile] = tile, row
    found(frame, slots, 10, row)
    return 0
