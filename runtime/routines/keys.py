"""The routines that turn a keyed table's keys into slots, and that add and remove keys.

They work on an index (`runtime/keyed/index.py`), whose header holds its sizes and the addresses of its arrays:

records     two words for each slot: its key, and a stamp of its last use, which is 0 if the slot is free
buckets     a hash table of slots, with linear probing, at most half full. 0 marks an empty bucket, so any key is valid
bitmap      a bit for each slot in use
candidates  two words for each key that waits for admission: the key, and its last step above its count
journal     what a step has changed so far: an address and the word that it held, or 0 and a new slot
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.jit.native import array
from graphc.runtime.routines.record import buffer_of, builtin, size_of

SLOTS = 1 << 30  # slot 0 is a row of zeros, for the keys that have none
CANDIDATES = 1 << 21
COUNT_BITS = 16
JOURNAL_LENGTH = 1 << 28
QUANTILE_BITS = 12
FEWEST_BUCKETS = 64

# The header. No slot from TOP up has been used, and none below CURSOR is free.
MODE, CLOCK, ROWS, MOST_ROWS, TOP, CURSOR, MASK, WRITTEN, FULL, MIN_COUNT, SEED, WIDTH, ITEM_SIZE = range(13)
RECORDS_AT, BUCKETS_AT, BITMAP_AT, CANDIDATES_AT, JOURNAL_AT, VALUES_AT, QUANTILES_AT, MEANS_AT = range(13, 21)
MISSED, HEADER_WORDS = 21, 22  # MISSED says that the step has used slot 0
READ, TRAIN, ASSIGN = range(3)  # the modes

WAYS = 4  # the places where one candidate may stand, which make up a cache line
_AHEAD = 12


@native.helper
def _mixed(key: int) -> Any:
    """SplitMix64's output function, so that keys with a pattern spread as random ones do."""
    z = np.uint64(key)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ z >> np.uint64(31))


@native.helper
def _records(header: Any) -> Any:
    return array(header[RECORDS_AT], 2 * SLOTS, np.int64)


@native.helper
def _buckets(header: Any) -> Any:
    return array(header[BUCKETS_AT], 2 * SLOTS, np.int32)


@native.helper
def _bucket(records: Any, buckets: Any, mask: int, key: int) -> Any:
    """The bucket that holds the key's slot, or the empty one where it belongs."""
    at = np.uint64(_mixed(key) & mask)
    while buckets[at] != 0 and records[np.uint64(2 * buckets[at])] != key:
        at = (at + np.uint64(1)) & np.uint64(mask)
    return at


@native.helper
def _rehash(header: Any) -> None:
    """Fill the buckets again from the records. They grow in place, so there is never a second copy."""
    records, buckets, top = _records(header), _buckets(header), header[TOP]
    for at in range(header[MASK] + 1):
        buckets[at] = 0
    mask = FEWEST_BUCKETS - 1
    while mask < 2 * header[ROWS]:
        mask = 2 * mask + 1
    header[MASK] = mask
    for slot in range(1, top):
        native.prefetch(header[BUCKETS_AT] + 4 * (_mixed(records[2 * min(slot + _AHEAD, top - 1)]) & mask))
        if records[2 * slot + 1] != 0:
            at = _mixed(records[2 * slot]) & mask
            while buckets[at] != 0:
                at = (at + 1) & mask
            buckets[at] = slot


@native.helper
def _note(header: Any, address: int, word: int) -> None:
    entry = array(header[JOURNAL_AT] + 16 * header[WRITTEN], 2, np.int64)
    entry[0], entry[1] = address, word
    header[WRITTEN] += 1


@native.helper
def _admits(header: Any, key: int) -> bool:
    """Count this step for a key with no row. A new candidate takes the place of the one that was met longest ago."""
    address = header[CANDIDATES_AT] + 16 * WAYS * (_mixed(key) >> 32 & (CANDIDATES // WAYS - 1))
    line, step = array(address, 2 * WAYS, np.int64), header[CLOCK] + 1
    at = count = 0
    for k in range(0, 2 * WAYS, 2):
        if line[k] == key and line[k + 1] != 0:
            if line[k + 1] >> COUNT_BITS == step:
                return False
            at, count = k, line[k + 1] & ((1 << COUNT_BITS) - 1)
            break
        if line[k + 1] < line[at + 1]:
            at = k
    if line[at + 1] >> COUNT_BITS == step:  # this step's own candidates fill the line
        return False
    _note(header, address + 8 * at, line[at])
    _note(header, address + 8 * at + 8, line[at + 1])
    count = (count + 1) % header[MIN_COUNT]
    line[at], line[at + 1] = key, step << COUNT_BITS | count
    return count == 0


@native.helper
def _take_slot(header: Any) -> int:
    """The lowest free slot, so that a table that was loaded gives out the same ones as the table that was saved."""
    words, slot = array(header[BITMAP_AT], SLOTS // 64, np.int64), header[CURSOR]
    while words[slot >> 6] >> (slot & 63) & 1:
        slot = (slot | 63) + 1 if words[slot >> 6] == -1 else slot + 1
    words[slot >> 6] |= 1 << (slot & 63)
    header[CURSOR], header[TOP] = slot + 1, max(header[TOP], slot + 1)
    header[ROWS] += 1
    return slot


@native.helper
def _draw(header: Any, key: int, row: Any) -> None:
    """A first value: for each column its mean, plus a quantile that the seed, the key and the column choose."""
    quantiles = array(header[QUANTILES_AT], (1 << QUANTILE_BITS) + 1, np.float64)
    means, start = array(header[MEANS_AT], len(row), np.float64), _mixed(key ^ header[SEED])
    for column in range(len(row)):
        bits = _mixed(start + column * 0x1E3779B97F4A7C15)
        at, part = np.uint64(bits >> 32 & ((1 << QUANTILE_BITS) - 1)), (bits & 0xFFFFFFFF) * 2.0**-32
        row[column] = means[column] + quantiles[at] + part * (quantiles[at + np.uint64(1)] - quantiles[at])


@native.helper
def _add(header: Any, key: int, bucket: Any, stamp: int) -> Any:
    """The slot that a key with no row gets: 0 if it has to wait, and -1 if there is no room."""
    training = header[MODE] == TRAIN
    if training and header[MIN_COUNT] > 1 and not _admits(header, key):
        return 0
    if header[ROWS] >= header[MOST_ROWS]:
        header[FULL] = 1
        return -1
    slot, records, width = _take_slot(header), _records(header), header[WIDTH]
    records[2 * slot], records[2 * slot + 1] = key, stamp
    _buckets(header)[bucket] = slot
    _note(header, 0, slot)
    if training and header[ITEM_SIZE] == 4:
        _draw(header, key, array(header[VALUES_AT] + 4 * width * slot, width, np.float32))
    elif training:
        _draw(header, key, array(header[VALUES_AT] + 8 * width * slot, width, np.float64))
    if 2 * header[ROWS] > header[MASK]:
        _rehash(header)
    return slot


@native.helper
def _resolve(header: Any, keys: Any, counted: Any, slots: Any, first: int, last: int) -> None:
    """The slots of keys[first:last]. If `counted` is not empty, its zeros mark padding, which gets slot 0."""
    records, buckets, mask, mode = _records(header), _buckets(header), header[MASK], header[MODE]
    records_at, buckets_at = header[RECORDS_AT], header[BUCKETS_AT]
    stamp = 2 * header[CLOCK] + (2 if mode == TRAIN else 1)
    if mode != READ and header[WRITTEN] + 3 * (last - first) > JOURNAL_LENGTH:
        header[FULL] = 1
        for j in range(first, last):
            slots[j] = -1
        return
    for j in range(first, last):
        if j + 2 * _AHEAD < last:
            native.prefetch(buckets_at + 4 * (_mixed(keys[np.uint64(j + 2 * _AHEAD)]) & mask))
            native.prefetch(records_at + 16 * buckets[np.uint64(_mixed(keys[np.uint64(j + _AHEAD)]) & mask)])
        key, slot = keys[np.uint64(j)], np.int64(0)
        if len(counted) == 0 or counted[np.uint64(j)] != 0:
            bucket = _bucket(records, buckets, mask, key)
            slot = np.int64(buckets[bucket])
            if mode != READ and slot == 0:
                slot = _add(header, key, bucket, stamp)
                mask = header[MASK]
            elif mode != READ and records[np.uint64(2 * slot + 1)] != stamp:
                _note(header, records_at + 16 * slot + 8, records[np.uint64(2 * slot + 1)])
                records[np.uint64(2 * slot + 1)] = stamp
        if slot == 0 and mode != READ:
            header[MISSED] = 1
        slots[np.uint64(j)] = slot


@native.helper
def _remove(header: Any, slot: int) -> None:
    """Free a slot. The buckets after its own move back, so that no search stops short at the gap."""
    records, buckets, mask = _records(header), _buckets(header), header[MASK]
    gap = np.int64(_bucket(records, buckets, mask, records[2 * slot]))
    at = (gap + 1) & mask
    while buckets[at] != 0:
        if (at - _mixed(records[2 * buckets[at]])) & mask >= (at - gap) & mask:
            buckets[gap] = buckets[at]
            gap = at
        at = (at + 1) & mask
    buckets[gap] = records[2 * slot] = records[2 * slot + 1] = 0
    array(header[BITMAP_AT], SLOTS // 64, np.int64)[slot >> 6] &= ~(1 << (slot & 63))
    header[CURSOR] = min(header[CURSOR], slot)
    header[ROWS] -= 1


@builtin(divisible=True)
def find_slots(frame: int, slots: int, part: int, parts: int) -> int:
    """(n, whether there is padding), header, keys, counted, the table's previous lookup, found.

    In training it writes the index, so one thread does it all, after the previous lookup.
    """
    n, header = size_of(frame, slots, 0), buffer_of(frame, slots, 1, np.int64)
    if parts == 0:
        return 8 * n
    keys, found = buffer_of(frame, slots, 2, np.int64), buffer_of(frame, slots, 5, np.int64)
    counted = buffer_of(frame, slots, 3, np.int64)[: n * size_of(frame, slots, 1)]
    if header[MODE] == READ:
        _resolve(header, keys, counted, found, n * part // parts, n * (part + 1) // parts)
    elif part == 0:
        _resolve(header, keys, counted, found, 0, n)
    return 0


def resolve(header: int, keys: int, slots: int, n: int) -> int:
    """`find_slots` outside a program."""
    listed = array(keys, n, np.int64)
    _resolve(array(header, HEADER_WORDS, np.int64), listed, listed[:0], array(slots, n, np.int64), 0, n)
    return 0


def remove(header: int, slots: int, n: int) -> int:
    listed = array(slots, n, np.int64)
    for j in range(n):
        _remove(array(header, HEADER_WORDS, np.int64), listed[j])
    return 0


def undo(address: int) -> int:
    """Take back all that is in the journal, last first."""
    header = array(address, HEADER_WORDS, np.int64)
    journal = array(header[JOURNAL_AT], 2 * header[WRITTEN], np.int64)
    for j in range(header[WRITTEN] - 1, -1, -1):
        if journal[2 * j] == 0:
            _remove(header, journal[2 * j + 1])
        else:
            array(journal[2 * j], 1, np.int64)[0] = journal[2 * j + 1]
    header[WRITTEN] = 0
    return 0


def rehash(header: int) -> int:
    _rehash(array(header, HEADER_WORDS, np.int64))
    return 0
