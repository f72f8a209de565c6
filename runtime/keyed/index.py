"""Which key has which slot of a keyed table, when each was last used, and which keys wait for admission."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.runtime.errors import OutOfMemoryError
from graphc.runtime.jit import native
from graphc.runtime.keyed.changes import ChangeLog
from graphc.runtime.memory.buffers import address, memory_limit, move, reserve, use_huge_pages
from graphc.runtime.memory.store import Store
from graphc.runtime.process.forking import new_lock
from graphc.runtime.process.signals import uninterrupted
from graphc.runtime.routines import keys as routines
from graphc.runtime.routines.keys import CAPACITY, CLOCK, FULL, JOURNAL_LENGTH, MODE, ROWS, SLOTS, TOP, WRITTEN

BYTES_PER_KEY = 32
_HUGE_FROM = 1 << 16  # rows. A huge page for each array would be most of a smaller table's memory.
_SCAN_BYTES = 48  # for each slot, a bound on the masks and lists that finding the oldest rows takes
_FEWEST_SLOTS = 64  # one word of the bitmap
_GROWTH = 4  # a table that grows gets addresses for at least so many times its rows
MOST_SLOTS_PER_ROW = 2 * _GROWTH  # since that is rounded up to a power of two
_ENTRIES_PER_KEY = routines.ENTRIES_PER_KEY + 1  # a search has no more parts than keys


class Roster(NamedTuple):
    """All that an index holds: each row's slot, key and stamp, by slot, and each candidate's place, key and count."""

    slots: np.ndarray
    keys: np.ndarray
    stamps: np.ndarray
    candidates: np.ndarray
    clock: int
    seed: int


class Header(Store):
    """The sizes and addresses of an index, as programs take them."""

    __slots__ = ("_index",)

    def __init__(self, index: KeyIndex) -> None:
        super().__init__("dense", (routines.HEADER_WORDS,), [reserve([routines.HEADER_WORDS], np.int64)])
        self._index = weakref.ref(index)

    def index(self) -> KeyIndex:
        index = self._index()
        assert index is not None
        return index


class KeyIndex:
    """Its arrays, and the rows of its stores, move when they outgrow their addresses. Hold `lock` to use any of them.

    `clock` counts the training steps. A row's stamp is twice the step that last used it, or one more if it was written
    after that step. A step is `begin`, `make_room`, a program's run, and then `commit` or `undo`.
    """

    def __init__(self) -> None:
        self.lock = new_lock()
        self.max_rows: int | None = None
        self.share = 0, 1  # it holds the keys of this rank, among so many
        self.version = 0  # it changes whenever a key's slot may have
        self.on_trial = False  # steps are left uncommitted, for the caller to undo
        self.logs = weakref.WeakSet[ChangeLog]()  # one for each store
        self.unclaimed: dict[Any, Any] = {}  # by store, states that were loaded before their keys. A step drops them.
        self.header = Header(self)
        self.words = self.header.buffers[0].data
        self._stores = weakref.WeakSet[Store]()
        self._records, self._buckets, self.bitmap = _arrays(_FEWEST_SLOTS)
        self._candidates = self._journal = np.zeros((0, 2), np.int64)  # each is reserved when it is first needed
        self._oldest = np.zeros((0, 2), np.int64)  # the next to be evicted: slots, with the stamps that they had
        self._listed: list[np.ndarray] = []  # the stores' memory, for as long as the header names it
        self._drawn: Store | None = None
        self._huge = False
        self._write_addresses()
        self.bitmap[0] = self.words[TOP] = self.words[routines.CURSOR] = self.words[routines.MIN_COUNT] = 1
        self.words[routines.MASK] = self.words[routines.SLOT_MASK] = routines.FEWEST_BUCKETS - 1
        self.words[routines.MOST_ROWS] = SLOTS - 1

    def __len__(self) -> int:
        return self.words[ROWS]

    @property
    def clock(self) -> int:
        return self.words[CLOCK]

    def new_rows(self, width: int, dtype: str) -> Store:
        """Zeros for every slot. A slot's row becomes zeros again when its key goes."""
        with self.lock:
            store = Store("table", (SLOTS, width), [reserve((self.words[CAPACITY], width), dtype), self.bitmap])
            self._stores.add(store)
            self._write_addresses()
        self._huge = False
        row_bytes = sum(s.buffers[0][0].nbytes for s in self._stores)
        self.words[routines.MOST_ROWS] = min(SLOTS - 1, memory_limit() // (row_bytes + BYTES_PER_KEY))
        return store

    def admit(self, min_count: int, max_rows: int | None) -> None:
        self.words[routines.MIN_COUNT], self.max_rows = min_count, max_rows
        if min_count > 1:
            self._reserve_candidates()

    def draw_into(self, store: Store, means: np.ndarray, quantiles: np.ndarray) -> None:
        """Have training write a new key's first value to one of the stores."""
        values, slopes = store.buffers[0], np.diff(quantiles)
        lines = np.column_stack([quantiles[:-1] - slopes * np.arange(len(slopes)), slopes])
        with self.lock:
            self._drawn, self._drawing = store, (lines.astype(values.dtype), np.array(means, values.dtype))
            self.words[routines.LINES_AT], self.words[routines.MEANS_AT] = map(address, self._drawing)
            self._write_addresses()
        self.words[routines.WIDTH], self.words[routines.ITEM_SIZE] = values.shape[1], values.itemsize
        self.words[routines.EVEN] = bool(np.allclose(slopes, slopes[0], rtol=1e-9, atol=0))

    def make_room(self, count: int) -> Sequence[tuple[np.ndarray, np.ndarray]]:
        """Prepare for searches of so many keys, counting one more for each search, all of which may be new.

        Returns each of the stores' arrays that has moved, with the one that takes its place.
        """
        words = self.words
        if words[MODE] == routines.READ:
            return ()
        if (entries := words[WRITTEN] + _ENTRIES_PER_KEY * count) > words[JOURNAL_LENGTH]:
            journal = reserve([2 * entries, 2], np.int64)
            journal[: words[WRITTEN]] = self._journal[: words[WRITTEN]]
            uninterrupted(self._take_journal, journal)
        return self._reserve_slots(words[ROWS] + 1, count) if words[ROWS] + count >= words[CAPACITY] else ()

    def _take_journal(self, journal: np.ndarray) -> None:
        self._journal = journal
        self._write_addresses()

    def _reserve_slots(self, held: int, coming: int = 0) -> Sequence[tuple[np.ndarray, np.ndarray]]:
        """All the new addresses are reserved before anything moves, so a refusal changes nothing."""
        if min(held + coming, SLOTS) <= self.words[CAPACITY]:
            return ()
        capacity = min(1 << (_GROWTH * held + coming - 1).bit_length(), SLOTS)
        rows = {store: reserve((capacity, store.shape[1]), store.dtype) for store in self._stores}
        arrays = _arrays(capacity)
        moved = [(self.bitmap, arrays[-1]), *((store.buffers[0], values) for store, values in rows.items())]
        uninterrupted(self._move, *arrays, rows)
        return moved

    def _move(
        self, records: np.ndarray, buckets: np.ndarray, bitmap: np.ndarray, rows: dict[Store, np.ndarray]
    ) -> None:
        words, top = self.words, self.words[TOP]
        noted = self._journal[: words[WRITTEN], 0]  # among them the addresses of stamps that this step has changed
        start = address(self._records)
        noted[(noted >= start) & (noted < start + self._records.nbytes)] += address(records) - start
        pairs = [(self._records[:top], records), (self._buckets[: words[routines.MASK] + 1], buckets)]
        pairs += [(self.marks(), bitmap), *((store.buffers[0][:top], values) for store, values in rows.items())]
        self._records, self._buckets, self.bitmap = records, buckets, bitmap
        for store, values in rows.items():
            store.buffers = values, bitmap
            store.touch()
        self._huge_pages(len(self))
        for source, target in pairs:
            move(source, target)
        self._write_addresses()

    def _reserve_candidates(self) -> None:
        with self.lock:
            if not len(self._candidates):
                self._candidates = reserve([routines.CANDIDATES, 2], np.int64)
                self._write_addresses()

    def slots(self) -> np.ndarray:
        """The slots in use, in order."""
        return np.flatnonzero(self._records[: self.words[TOP], 1])

    def marks(self) -> np.ndarray:
        """The part of the bitmap that has been in use."""
        return self.bitmap[: (self.words[TOP] + 7) // 8]

    def keys_of(self, slots: np.ndarray) -> np.ndarray:
        return self._records[slots, 0]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The slot of each key in a vector of int64, or 0."""
        keys, slots = np.ascontiguousarray(keys), np.empty(len(keys), np.int64)
        self._call(routines.resolve, address(keys), address(slots), len(keys))
        if self.words[MODE] == routines.TRAIN:
            self._call(routines.fill)
        return slots

    def add(self, keys: np.ndarray) -> np.ndarray:
        """As `find`, with a slot for every key. The caller writes their rows."""
        self.words[MODE], self.words[FULL] = routines.ASSIGN, 0
        try:
            self.make_room(len(keys) + 1)
            slots = self.find(keys)
            self.require_room()
            self.words[WRITTEN] = 0
        finally:
            self.undo()
        self._grown()
        self._log_written(slots)
        return slots

    def mark_written(self, slots: np.ndarray) -> None:
        self._records[slots, 1] = 2 * self.clock + 1
        self._log_written(slots)

    def _log_written(self, slots: np.ndarray) -> None:
        for log in self.logs:
            if log.latest >= self.clock:  # else the stamps tell
                self.log_changed(log, slots)

    def log_changed(self, log: ChangeLog, entries: np.ndarray) -> None:
        log.add(entries, 2 * self.words[TOP] + len(self._candidates))

    def begin(self) -> None:
        self.words[MODE], self.words[FULL], self.words[routines.MISSED] = routines.TRAIN, 0, 0
        if len(self._stores) != len(self._listed):
            self._write_addresses()

    def commit(self) -> None:
        words = self.words
        words[MODE] = routines.READ
        if words[routines.MISSED]:  # the update took all the keys that have no row for one key
            for store in self._stores:
                store.buffers[0][0] = 0
        if not self.on_trial:
            words[WRITTEN] = 0
            words[CLOCK] += 1
            self.unclaimed.clear()
            self._grown()
            self.trim()

    def undo(self) -> None:
        self.words[MODE] = routines.READ
        if self.words[WRITTEN]:
            self._call(routines.undo)
            self.version += 1

    def require_room(self, name: str = "the keyed table") -> None:
        if self.words[FULL]:
            raise OutOfMemoryError(
                f"{name} has no room for these keys: it can hold {self.words[routines.MOST_ROWS]:,} rows with their "
                "optimizer states. Nothing was updated. Give it max_rows=, or call evict."
            ) from None

    def evict(self, idle_steps: int) -> int:
        stamps = self._records[: self.words[TOP], 1]
        idle = np.flatnonzero((stamps != 0) & (stamps // 2 <= self.clock - idle_steps))
        self._remove(idle)
        return len(idle)

    def prepare_to_trim(self) -> int:
        """Load the code that `trim` runs. Returns the most bytes that it needs."""
        load_routines(routines.remove)
        return _SCAN_BYTES * self.words[TOP]

    def trim(self) -> None:
        """Evict down to this rank's part of `max_rows`, the longest unused first, but no row of the last step."""
        while self.max_rows is not None and (surplus := len(self) - math.ceil(self.max_rows / self.share[1])) > 0:
            if not len(self._oldest):
                self._oldest = self._find_oldest(surplus + len(self) // 8)
                if not len(self._oldest):
                    return
            (slots, stamps), self._oldest = self._oldest[:surplus].T, self._oldest[surplus:]
            self._remove(slots[self._records[slots, 1] == stamps])

    def _find_oldest(self, count: int) -> np.ndarray:
        """One scan serves many steps. A row that is used in the meantime has another stamp, and is passed over."""
        stamps = self._records[: self.words[TOP], 1]
        old = (stamps != 0) & (stamps < 2 * self.clock)
        if count < np.count_nonzero(old):
            times = stamps[old]
            times.partition(count)
            old &= stamps <= times[count]
        slots = np.flatnonzero(old)
        slots = slots[np.argsort(stamps[slots], kind="stable")]
        return np.stack([slots, stamps[slots]], 1)

    def roster(self) -> Roster:
        return self._roster(self.slots(), self._places_in_use())

    def _places_in_use(self) -> np.ndarray:
        return np.flatnonzero(self._candidates[:, 1])

    def extent(self) -> int:
        """The slots and the candidates that a pass over all of it meets."""
        return self.words[TOP] + int(np.count_nonzero(self._candidates[:, 1]))

    def roster_since(self, clock: int, entries: np.ndarray) -> Roster:
        """Of the rows and the candidates, those that a later step than `clock` has met, and those that a log names."""
        stamps = self._records[: self.words[TOP], 1]
        later, logged = stamps > 2 * clock + 1, entries[(entries >= 0) & (entries < len(stamps))]
        later[logged] = stamps[logged] != 0
        places = np.flatnonzero(self._candidates[:, 1] >= (clock + 1) << routines.COUNT_BITS)
        return self._roster(np.flatnonzero(later), np.union1d(places, ~entries[entries < 0]))

    def _roster(self, slots: np.ndarray, places: np.ndarray) -> Roster:
        if len(places):
            self._reserve_candidates()
        candidates = np.column_stack([places, self._candidates[places]])
        keys, stamps = self._records[slots, 0], self._records[slots, 1]
        return Roster(slots, keys, stamps, candidates, self.clock, self.words[routines.SEED])

    def differences(self, roster: Roster) -> np.ndarray:
        """The slots and candidates at which this index is not as `roster` has it, as a log's entries."""
        keys, stamps = self._records[: self.words[TOP]].T
        count = roster.slots.searchsorted(len(keys))
        differs, slots = stamps != 0, roster.slots[:count]
        differs[slots] = (keys[slots] != roster.keys[:count]) | (stamps[slots] != roster.stamps[:count])
        candidates = self._roster(slots[:0], self._places_in_use()).candidates
        return np.concatenate([np.flatnonzero(differs), roster.slots[count:], ~_unlike(candidates, roster.candidates)])

    def restore(self, roster: Roster) -> None:
        """Hold exactly those keys, with zeros for all their rows."""
        words, top = self.words, self.reserve_for(roster)
        for values in (self._records, *(store.buffers[0] for store in self._stores)):
            values[: words[TOP]] = 0
        self.marks()[:] = 0
        self._candidates[self._places_in_use()] = 0
        self._huge_pages(len(roster.slots))
        self._records[roster.slots, 0], self._records[roster.slots, 1] = roster.keys, roster.stamps
        used = self._records[:top, 1] != 0
        used[0] = True
        self.bitmap[: (top + 7) // 8] = np.packbits(used, bitorder="little")
        self._candidates[roster.candidates[:, 0]] = roster.candidates[:, 1:]
        words[ROWS], words[TOP], words[routines.CURSOR] = len(roster.slots), top, 1
        words[CLOCK], words[routines.SEED] = roster.clock, roster.seed
        self._oldest = self._oldest[:0]
        self._call(routines.rehash)
        self._grown()

    def patch(self, roster: Roster, held: np.ndarray) -> None:
        """Take in the distinct keys of `roster`, and of the others keep those whose slots the bitmap `held` marks.

        The caller writes the rows of `roster`. Apart from the bitmaps, this costs only what has changed.
        """
        words, top = self.words, self.reserve_for(roster)
        lost = self.marks().copy()
        lost[: len(held)] &= ~held[: len(lost)]
        groups = np.flatnonzero(lost)
        bits = np.flatnonzero(np.unpackbits(lost[groups], bitorder="little"))
        new = (found := self.find(roster.keys)) != roster.slots
        slots = roster.slots[new]
        leaving = np.unique(np.concatenate([groups[bits >> 3] * 8 + (bits & 7), found[new], slots]))
        self._remove(leaving[self._records[leaving, 1] != 0])
        self._records[roster.slots, 0], self._records[roster.slots, 1] = roster.keys, roster.stamps
        np.bitwise_or.at(self.bitmap, slots >> 3, (1 << (slots & 7)).astype(np.uint8))
        self._candidates[roster.candidates[:, 0]] = roster.candidates[:, 1:]
        words[ROWS], words[TOP] = words[ROWS] + len(slots), max(words[TOP], top)
        words[CLOCK], words[routines.SEED] = roster.clock, roster.seed
        self._oldest = self._oldest[:0]
        self._call(routines.link, address(slots), len(slots))
        self._grown()

    def reserve_for(self, roster: Roster) -> int:
        """Take the addresses that its slots need, which changes no content. Returns the slot after its last."""
        if len(roster.slots) > self.words[routines.MOST_ROWS]:
            raise OutOfMemoryError(f"a keyed table of {len(roster.slots):,} rows does not fit in memory")
        self._reserve_slots(top := int(roster.slots[-1]) + 1 if len(roster.slots) else 1)
        if len(roster.candidates):
            self._reserve_candidates()
        return top

    def _write_addresses(self) -> None:
        words, arrays = self.words, (self._records, self._buckets, self.bitmap, self._candidates, self._journal)
        self.header.buffers[0][routines.RECORDS_AT : routines.JOURNAL_AT + 1] = list(map(address, arrays))
        words[CAPACITY], words[JOURNAL_LENGTH] = len(self._records), len(self._journal)
        self._listed = [store.buffers[0] for store in self._stores]
        self._places = np.array([(address(rows), rows.strides[0]) for rows in self._listed], np.int64)
        words[routines.STORES_AT], words[routines.STORE_COUNT] = address(self._places), len(self._listed)
        if self._drawn is not None:
            words[routines.VALUES_AT] = address(self._drawn.buffers[0])

    def _remove(self, slots: np.ndarray) -> None:
        self._call(routines.remove, address(slots), len(slots))
        for store in self._stores:
            store.buffers[0][slots] = 0
        self.version += 1

    def _grown(self) -> None:
        self.version += 1
        if not self._huge:
            self._huge_pages(len(self))

    def _huge_pages(self, rows: int) -> None:
        self._huge = rows >= _HUGE_FROM
        for array in (self._records, self._buckets, *(s.buffers[0] for s in self._stores)) if self._huge else ():
            use_huge_pages(array)

    def _call(self, function: Callable[..., int], *arguments: int) -> None:
        native.function(function, 1 + len(arguments))(address(self.header.buffers[0]), *arguments)


def load_routines(*functions: Callable[..., int]) -> None:
    """Ahead of work that must not fail halfway, since the first use of one may compile it."""
    for function in functions:
        native.function(function, function.__code__.co_argcount)


def _unlike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two matrices name their rows in their first columns. The names of those rows that they do not have alike."""
    names, here, there = np.intersect1d(first[:, 0], second[:, 0], assume_unique=True, return_indices=True)
    alone = np.setxor1d(first[:, 0], second[:, 0], assume_unique=True)
    return np.concatenate([alone, names[(first[here] != second[there]).any(axis=1)]])


def _arrays(capacity: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The records, the buckets and the bitmap for so many slots, a power of two."""
    return reserve([capacity, 2], np.int64), reserve([2 * capacity], np.uint32), reserve([capacity // 8], np.uint8)
