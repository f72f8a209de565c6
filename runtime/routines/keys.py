"""The routines that turn a keyed table's keys into slots, and that add and remove keys.

They work on an index (`runtime/keyed/index.py`), whose header holds its sizes and the addresses of its arrays:

records     two words for each slot: its key, and a stamp of its last use, which is 0 if the slot is free
buckets     a hash table of slots, with linear probing, at most half full. 0 marks an empty bucket, so any key is valid.
            The bits above the slot are a tag from the key's hash, so that a search seldom reads another key's record
bitmap      a bit for each slot in use
candidates  two words for each key that waits for admission: the key, and its last step above its count
lines       for each two neighbouring quantiles of a first value, the offset and the slope of the line through them
journal     what a step has changed so far: an address and the word that it held, 0 and a new slot, or `_GAP` and the
            entry at which unused ones begin
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.jit.native import array
from graphc.runtime.routines.record import buffer_of, builtin, size_of, words_of

SLOTS = 1 << 30  # slot 0 is a row of zeros, for the keys that have none
CANDIDATES = 1 << 21
COUNT_BITS = 16
QUANTILE_BITS = 12
FEWEST_BUCKETS = 64

# The header. No slot from TOP up has been used, and none below CURSOR is free.
MODE, CLOCK, ROWS, MOST_ROWS, TOP, CURSOR, MASK, WRITTEN, FULL, MIN_COUNT, SEED, WIDTH, ITEM_SIZE = range(13)
RECORDS_AT, BUCKETS_AT, BITMAP_AT, CANDIDATES_AT, JOURNAL_AT, VALUES_AT, LINES_AT, MEANS_AT = range(13, 21)
MISSED = 21  # the step has used slot 0
SLOT_MASK = 22  # the bits of a bucket that hold its slot
FINISHED, LACKING = 23, 24  # of the parts of a search: how many have ended, and whether one met a key with no row
FIRST_NEW = 25  # the journal's entry from which on the last search's new slots stand
EVEN = 26  # all the lines are the same
STORES_AT, STORE_COUNT = 27, 28  # for the rows and each state: their address, and a row's bytes
CAPACITY, JOURNAL_LENGTH = 29, 30  # the slots and the entries that the arrays have room for now
HEADER_WORDS = 31
READ, TRAIN, ASSIGN = range(3)  # the modes

WAYS = 4  # the places where one candidate may stand, which make up a cache line
ENTRIES_PER_KEY = 5  # in the journal, at most. Each part of a search adds one.
_GAP = -1
_AHEAD = 24
_BLOCK = 128  # keys that go through each stage of a search together, so that their reads of memory overlap
_PAGE_BITS = 12
_RANDOM_BITS = 24


@native.helper
def _mixed(key: int) -> Any:
    """SplitMix64's output function, so that keys with a pattern spread as random ones do."""
    z = np.uint64(key)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(z ^ z >> np.uint64(31))


@native.helper
def _records(header: Any) -> Any:
    return array(header[RECORDS_AT], 2 * header[CAPACITY], np.int64)


@native.helper
def _buckets(header: Any) -> Any:
    return array(header[BUCKETS_AT], 2 * header[CAPACITY], np.uint32)


@native.helper
def _tag(hashed: int, slot_mask: int) -> int:
    return hashed & 0xFFFFFFFF & ~slot_mask


@native.helper
def _tagged(buckets: Any, mask: int, slot_mask: int, at: int, tag: int) -> int:
    """The first bucket from `at` on that has the tag or is empty."""
    while buckets[np.uint64(at)] & ~slot_mask != tag and buckets[np.uint64(at)] != 0:
        at = (at + 1) & mask
    return at


@native.helper
def _bucket(header: Any, key: int) -> Any:
    """The bucket that holds the key's slot, or the empty one where it belongs."""
    records, buckets, mask, slot_mask = _records(header), _buckets(header), header[MASK], header[SLOT_MASK]
    at, tag = _mixed(key) & mask, _tag(_mixed(key), slot_mask)
    while True:
        at = _tagged(buckets, mask, slot_mask, at, tag)
        slot = buckets[np.uint64(at)] & slot_mask
        if slot == 0 or records[np.uint64(2 * slot)] == key:
            return np.uint64(at)
        at = (at + 1) & mask


@native.helper
def _rehash(header: Any) -> None:
    """Fill the buckets again from the records. They grow in place, so there is never a second copy."""
    records, buckets, top = _records(header), _buckets(header), header[TOP]
    mask = FEWEST_BUCKETS - 1
    while mask < 2 * header[ROWS]:
        mask = 2 * mask + 1
    slot_mask = mask  # a new slot is the lowest free one, and so below the number of buckets
    while slot_mask < top:
        slot_mask = 2 * slot_mask + 1
    for old in range(max(mask, header[MASK]) + 1):
        buckets[np.uint64(old)] = 0
    header[MASK], header[SLOT_MASK] = mask, slot_mask
    for slot in range(1, top):
        native.prefetch(header[BUCKETS_AT] + 4 * (_mixed(records[2 * min(slot + _AHEAD, top - 1)]) & mask))
        if records[2 * slot + 1] != 0:
            hashed = _mixed(records[2 * slot])
            at = hashed & mask
            while buckets[np.uint64(at)] != 0:
                at = (at + 1) & mask
            buckets[np.uint64(at)] = _tag(hashed, slot_mask) | slot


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
    words, slot = array(header[BITMAP_AT], header[CAPACITY] // 64, np.int64), header[CURSOR]
    while words[slot >> 6] >> (slot & 63) & 1:
        slot = (slot | 63) + 1 if words[slot >> 6] == -1 else slot + 1
    words[slot >> 6] |= 1 << (slot & 63)
    header[CURSOR], header[TOP] = slot + 1, max(header[TOP], slot + 1)
    header[ROWS] += 1
    return slot


@native.helper
def _folded(z: Any, bits: int) -> Any:
    return np.bitwise_xor(z, np.right_shift(z, np.uint32(bits)))


@native.helper
def _random_bits(start: int, column: int) -> Any:
    """MurmurHash3's finalizer, with half of `start` mixed in midway.

    NumPy's functions stay in 32 bits, where numba's operators would widen to 64 and halve each vector.
    """
    u32 = np.uint32
    z = np.add(u32(start), np.multiply(u32(column), u32(0x9E3779B9)))
    z = np.multiply(_folded(z, 16), u32(0x85EBCA6B))
    z = np.multiply(np.bitwise_xor(_folded(z, 13), u32(start >> 32)), u32(0xC2B2AE35))
    return np.int32(np.right_shift(z, u32(32 - _RANDOM_BITS)))


@native.helper
def _draw(header: Any, slot: int, dtype: Any, item_size: int) -> None:
    """A first value: for each column its mean, plus a quantile that the seed, the key and the column choose."""
    width, start = header[WIDTH], _mixed(_records(header)[2 * slot] ^ header[SEED])
    row = array(header[VALUES_AT] + item_size * width * slot, width, dtype)
    means, lines = array(header[MEANS_AT], width, dtype), array(header[LINES_AT], 2 << QUANTILE_BITS, dtype)
    offset, slope, unit = lines[0], lines[1], dtype(2.0 ** (QUANTILE_BITS - _RANDOM_BITS))
    if header[EVEN]:
        for column in range(width):
            row[column] = means[column] + (offset + slope * (dtype(_random_bits(start, column)) * unit))
        return
    for column in range(width):
        row[column] = dtype(_random_bits(start, column)) * unit
    for column in range(width):
        at = np.uint64(2 * np.int64(row[column]))
        row[column] = means[column] + (lines[at] + lines[at + np.uint64(1)] * row[column])


@native.helper
def _fill(header: Any, part: int, parts: int) -> None:
    """Give first values to a part of the rows that the last search added."""
    first, count = header[FIRST_NEW], header[WRITTEN] - header[FIRST_NEW]
    journal = array(header[JOURNAL_AT], 2 * header[JOURNAL_LENGTH], np.int64)
    stores = array(header[STORES_AT], 2 * header[STORE_COUNT], np.int64)
    for j in range(first + count * part // parts, first + count * (part + 1) // parts):
        if journal[2 * j] != 0:
            continue
        slot = journal[2 * j + 1]
        # The update reads a state first. A fresh page would then fault twice, and Linux may give up its huge page.
        for k in range(0, len(stores), 2):
            end = stores[k] + stores[k + 1] * (slot + 1) - 1
            if end >> _PAGE_BITS != (end - stores[k + 1]) >> _PAGE_BITS:
                array(end, 1, np.uint8)[0] = 0
        if header[ITEM_SIZE] == 4:
            _draw(header, slot, np.float32, 4)
        else:
            _draw(header, slot, np.float64, 8)


@native.helper
def _stamp(header: Any) -> int:
    return 2 * header[CLOCK] + (2 if header[MODE] == TRAIN else 1)


@native.helper
def _add(header: Any, key: int) -> Any:
    """The slot of a key that had no row before this search: 0 if it has to wait, and -1 if there is no room."""
    buckets, bucket = _buckets(header), _bucket(header, key)
    if buckets[bucket] != 0:
        return buckets[bucket] & header[SLOT_MASK]
    if header[MODE] == TRAIN and header[MIN_COUNT] > 1 and not _admits(header, key):
        return 0
    if header[ROWS] >= min(header[MOST_ROWS], header[CAPACITY] - 1):
        header[FULL] = 1
        return -1
    slot, records = _take_slot(header), _records(header)
    records[2 * slot], records[2 * slot + 1] = key, _stamp(header)
    buckets[bucket] = _tag(_mixed(key), header[SLOT_MASK]) | slot
    _note(header, 0, slot)
    if 2 * header[ROWS] > header[MASK]:
        _rehash(header)
    return slot


@native.helper
def _search(header: Any, keys: Any, counted: Any, slots: Any) -> bool:
    """The slot of each key that has one, else 0, and whether any got 0. `counted` is empty, or 0 for padding."""
    records, buckets, mask, slot_mask = _records(header), _buckets(header), header[MASK], header[SLOT_MASK]
    records_at, buckets_at, lacking = header[RECORDS_AT], header[BUCKETS_AT], False
    for j in range(len(keys)):
        slots[j] = _mixed(keys[j])
        native.prefetch(buckets_at + 4 * (slots[j] & mask))
    for j in range(len(keys)):
        at = _tagged(buckets, mask, slot_mask, slots[j] & mask, _tag(slots[j], slot_mask))
        slots[j] = buckets[np.uint64(at)] & slot_mask
        native.prefetch(records_at + 16 * slots[j])
    for j in range(len(counted)):
        slots[j] *= counted[j] != 0
    for j in range(len(keys)):
        if slots[j] != 0 and records[np.uint64(2 * slots[j])] != keys[j]:  # another key has the same tag
            slots[j] = buckets[_bucket(header, keys[j])] & slot_mask
        lacking |= slots[j] == 0
    return lacking


@native.helper
def _mark_used(header: Any, slots: Any, entry: int) -> int:
    """Stamp the rows, with the old stamps in the journal from `entry` on. Returns the next entry.

    Two threads may both note a row, and then with the same stamp. No branch asks which rows: it could not be predicted.
    """
    records_at, journal_at, stamp = header[RECORDS_AT], header[JOURNAL_AT], _stamp(header)
    for slot in slots:
        address, note = records_at + 16 * slot + 8, journal_at + 16 * entry
        old = array(address, 1, np.int64)[0]
        stale = np.int64(old != stamp) & np.int64(slot != 0)
        array(note, 2, np.int64)[0], array(note, 2, np.int64)[1] = address, old
        array(note + ((address - note) & -stale), 1, np.int64)[0] = stamp  # else into the entry, which is not kept
        entry += int(stale)
    return entry


@native.helper
def _resolve(header: Any, address: int, keys: Any, counted: Any, slots: Any, part: int, parts: int) -> None:
    """One part of the search for slots. The part that ends last adds all the new keys, in their order."""
    n, writes = len(keys), header[MODE] != READ
    first, last = n * part // parts, n * (part + 1) // parts
    if writes and header[WRITTEN] + ENTRIES_PER_KEY * n + parts > header[JOURNAL_LENGTH]:
        header[FULL], header[FIRST_NEW] = 1, header[WRITTEN]
        slots[first:last] = -1
        return
    entry, lacking = header[WRITTEN] + first + part, False  # each part has an entry for each key, and one for the gap
    for start in range(first, last, _BLOCK):
        end = min(start + _BLOCK, last)
        lacking |= _search(header, keys[start:end], counted[start:end], slots[start:end])
        if writes:
            entry = _mark_used(header, slots[start:end], entry)
    if not writes:
        return
    gap = array(header[JOURNAL_AT] + 16 * (header[WRITTEN] + last + part), 2, np.int64)
    gap[0], gap[1] = _GAP, entry
    if lacking:
        header[LACKING] = 1
    if native.atomic_add(address + 8 * FINISHED, 1) < parts - 1:
        return
    header[WRITTEN] += n + parts
    header[FINISHED], header[FIRST_NEW] = 0, header[WRITTEN]
    for j in range(n * native.atomic_swap(address + 8 * LACKING, 0)):
        if j + _AHEAD < n and slots[np.uint64(j + _AHEAD)] == 0:
            native.prefetch(header[BUCKETS_AT] + 4 * (_mixed(keys[np.uint64(j + _AHEAD)]) & header[MASK]))
        if slots[j] == 0:
            if len(counted) == 0 or counted[j] != 0:
                slots[j] = _add(header, keys[j])
            if slots[j] == 0:
                header[MISSED] = 1


@native.helper
def _remove(header: Any, slot: int) -> None:
    """Free a slot. The buckets after its own move back, so that no search stops short at the gap."""
    records, buckets, mask = _records(header), _buckets(header), header[MASK]
    gap = np.int64(_bucket(header, records[2 * slot]))
    at = (gap + 1) & mask
    while buckets[at] != 0:
        if (at - _mixed(records[2 * (buckets[at] & header[SLOT_MASK])])) & mask >= (at - gap) & mask:
            buckets[gap] = buckets[at]
            gap = at
        at = (at + 1) & mask
    buckets[gap] = records[2 * slot] = records[2 * slot + 1] = 0
    array(header[BITMAP_AT], header[CAPACITY] // 64, np.int64)[slot >> 6] &= ~(1 << (slot & 63))
    header[CURSOR] = min(header[CURSOR], slot)
    header[ROWS] -= 1


@builtin(divisible=True)
def find_slots(frame: int, slots: int, part: int, parts: int) -> int:
    """(n, whether there is padding), header, keys, counted, the table's previous lookup, found."""
    n, header = size_of(frame, slots, 0), buffer_of(frame, slots, 1, np.int64)
    if parts == 0:
        return 6 * n
    keys, found = buffer_of(frame, slots, 2, np.int64)[:n], buffer_of(frame, slots, 5, np.int64)
    counted = buffer_of(frame, slots, 3, np.int64)[: n * size_of(frame, slots, 1)]
    _resolve(header, words_of(frame, slots, 1)[0], keys, counted, found, part, parts)
    return 0


@builtin(divisible=True)
def fill_rows(frame: int, slots: int, part: int, parts: int) -> int:
    """(n), header, found, ready. Fills the rows that `find_slots` added. Their readers wait for `ready`, a copy."""
    n, header = size_of(frame, slots, 0), buffer_of(frame, slots, 1, np.int64)
    training = header[MODE] == TRAIN
    if parts == 0:
        return n // 2 + training * (header[WRITTEN] - header[FIRST_NEW]) * (10 + header[WIDTH])
    found, ready = buffer_of(frame, slots, 2, np.int64), buffer_of(frame, slots, 3, np.int64)
    for j in range(n * part // parts, n * (part + 1) // parts):
        ready[np.uint64(j)] = found[np.uint64(j)]
    if training:
        _fill(header, part, parts)
    return 0


def resolve(address: int, keys: int, slots: int, n: int) -> int:
    """`find_slots` outside a program."""
    header, listed = array(address, HEADER_WORDS, np.int64), array(keys, n, np.int64)
    _resolve(header, address, listed, listed[:0], array(slots, n, np.int64), 0, 1)
    return 0


def fill(header: int) -> int:
    """`fill_rows` outside a program."""
    _fill(array(header, HEADER_WORDS, np.int64), 0, 1)
    return 0


def remove(header: int, slots: int, n: int) -> int:
    listed = array(slots, n, np.int64)
    for j in range(n):
        _remove(array(header, HEADER_WORDS, np.int64), listed[j])
    return 0


def link(address: int, slots: int, n: int) -> int:
    """Give buckets to slots whose records have been written, and counted in the header."""
    header, listed = array(address, HEADER_WORDS, np.int64), array(slots, n, np.int64)
    if 2 * header[ROWS] > header[MASK] or header[TOP] > header[SLOT_MASK]:
        _rehash(header)
        return 0
    for j in range(n):
        key = _records(header)[2 * listed[j]]
        _buckets(header)[_bucket(header, key)] = _tag(_mixed(key), header[SLOT_MASK]) | listed[j]
    return 0


def undo(address: int) -> int:
    """Take back all that is in the journal, last first."""
    header = array(address, HEADER_WORDS, np.int64)
    journal = array(header[JOURNAL_AT], 2 * header[WRITTEN], np.int64)
    j = header[WRITTEN]
    while j > 0:
        j -= 1
        if journal[2 * j] == 0:
            _remove(header, journal[2 * j + 1])
        elif journal[2 * j] == _GAP:
            j = journal[2 * j + 1]
        else:
            array(journal[2 * j], 1, np.int64)[0] = journal[2 * j + 1]
    header[WRITTEN] = 0
    return 0


def rehash(header: int) -> int:
    _rehash(array(header, HEADER_WORDS, np.int64))
    return 0
