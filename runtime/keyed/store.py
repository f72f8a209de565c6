"""The store behind a keyed array: a table, its optimizer state, or its gradient."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np

from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.keyed import shares
from graphc.runtime.keyed.changes import ChangeLog
from graphc.runtime.keyed.index import BYTES_PER_KEY, MOST_SLOTS_PER_ROW, KeyIndex, Roster, load_routines
from graphc.runtime.memory.store import Store
from graphc.runtime.routines import keys as routines
from graphc.runtime.routines.keys import TOP

_BY_KEY_ONLY = (
    "a keyed table has no height, so it cannot be read or written whole. Use table[keys], or its indices and data."
)
_NO_KEYS = np.zeros(0, np.int64)
_KEY_BYTES = 8
_TEMPORARY_BYTES = 128  # for each key, a bound on the rosters, masks and lists of slots that replacing it takes
_COMPARED_AT_ONCE = 1 << 12  # rows


def index_name(table: str) -> str:
    """The name under which a program takes the header of a table's index."""
    return f"<index>({table})"


class KeyedStore(Store):
    """Rows by key. `by_slot` is their memory, as programs see it. Whatever would read this store itself is refused.

    An optimizer's state is made by `companion`: it shares the table's index, and so gains and loses the same keys.
    """

    __slots__ = ("_companions", "_gradient", "by_slot", "changes", "index", "is_companion", "no_value")

    def __init__(self, width: int, dtype: str, index: KeyIndex | None = None) -> None:
        self.index: KeyIndex = KeyIndex() if index is None else index
        self.is_companion = index is not None
        self.by_slot: Store = self.index.new_rows(width, dtype)
        super().__init__("table", self.by_slot.shape, [np.empty((0, width), dtype), np.empty(0, np.uint8)])
        self.missing = _BY_KEY_ONLY
        self.no_value: str | None = None  # as `missing` is for other stores
        self.changes = ChangeLog()
        self.index.logs.add(self.changes)
        self._companions = weakref.WeakSet[KeyedStore]()
        self._gradient = Store.zeros("rows", self.shape, dtype)

    @property
    def _rows(self) -> np.ndarray:
        """Good only while the index is locked, and until it gains keys."""
        return self.by_slot.buffers[0]

    def companion(self, width: int) -> KeyedStore:
        made = KeyedStore(width, self.dtype, self.index)
        self._companions.add(made)
        return made

    def require_value(self) -> None:
        if self.no_value:
            raise InvalidValueError(self.no_value)

    def get(self, keys: np.ndarray) -> np.ndarray:
        """The rows of a vector of keys, with zeros for those that have none."""
        self.require_value()
        with self.index.lock:
            return self._rows[self.index.find(keys)]

    def put(self, keys: np.ndarray, rows: np.ndarray) -> None:
        rank, ranks = self.index.share
        if ranks > 1:
            own = shares.owners(keys, ranks) == rank
            keys, rows = keys[own], rows[own]
        with self.index.lock:
            if self.is_companion and not self.index.find(keys).all():
                raise InvalidValueError("a key has an optimizer state only while it has a row. Set the row first.")
            slots = self.index.add(keys)  # which may move the rows
            self._rows[slots] = rows
            self.index.trim()
            if self in self.index.unclaimed:
                self.index.unclaimed[self].put(keys, rows)

    def used_memory(self) -> np.ndarray:
        """A view of all the rows, among some of zeros."""
        self.require_value()
        return self._rows[: self.index.words[TOP]]

    def items(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys, sorted, and their rows."""
        with self.index.lock:
            keys, slots = self.sorted_keys()
            return keys, self._rows[slots]

    def sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys, and their slots."""
        self.require_value()
        with self.index.lock:
            slots = self.index.slots()
            keys = self.index.keys_of(slots)
        order = np.argsort(keys)
        return keys[order], slots[order]

    def snapshot(self) -> shares.Snapshot:
        """The index's contents, and the rows in that order. Those may be no copy, so hold the lock while using them."""
        self.require_value()
        with self.index.lock:
            return self._with_rows(self.index.roster())

    def changes_since(self, identity: str) -> shares.Snapshot | None:
        """As `snapshot`, of what may differ from the file with that identity. None if that is not known."""
        self.require_value()
        with self.index.lock:
            found = self.changes.since(identity)
            return None if found is None else self._with_rows(self.index.roster_since(*found))

    def _with_rows(self, roster: Roster) -> shares.Snapshot:
        count = len(roster.slots)
        packed = not count or roster.slots[-1] == count
        return roster, self._rows[slice(1, count + 1) if packed else roster.slots]

    def note_saved(self, identity: str) -> None:
        """It equals the file with that identity."""
        self.changes.note(identity, self.index.clock, len(self.index))

    def can_patch(self, identity: str) -> bool:
        """Whether it equals the file with that identity, and has no optimizer state, which `patch` would not move."""
        return not self._companions and self.changes.is_unchanged(identity, self.index.clock, len(self.index))

    def restore(self, roster: Roster, rows: np.ndarray) -> None:
        """Become that snapshot. A key keeps its optimizer state, or gets the one that was loaded before it."""
        index = self.index
        with index.lock:
            kept = [(state, state.items()) for state in self._companions if state not in index.unclaimed]
            changed = self._differences(roster, rows) if any(index.logs) else _NO_KEYS
            index.restore(roster)
            self._rows[roster.slots] = rows
            for log in index.logs:
                log.rewind(roster.clock)
                index.log_changed(log, changed)
            for state, (keys, values) in kept:
                state._overwrite(keys, values)
            for state, loaded in list(index.unclaimed.items()):
                state._take_state(loaded)

    def _differences(self, roster: Roster, rows: np.ndarray) -> np.ndarray:
        """The log's entries for becoming that snapshot."""
        entries, top = self.index.differences(roster), self.index.words[TOP]
        found, count, unlisted = [entries], roster.slots.searchsorted(top), np.ones(top, bool)
        unlisted[entries[(entries >= 0) & (entries < top)]] = False
        for start in range(0, count, _COMPARED_AT_ONCE):
            block = slice(start, min(start + _COMPARED_AT_ONCE, count))
            slots = roster.slots[block]
            old, new = self._rows[slots], rows[block].astype(self.dtype)
            found.append(slots[(old.view(np.uint8) != new.view(np.uint8)).any(axis=1) & unlisted[slots]])
        return np.concatenate(found)

    def patch(self, roster: Roster, rows: np.ndarray, held: np.ndarray) -> None:
        """Take in what `changes_since` gave for a file that this store equals. `held` is the index's `marks` then."""
        with self.index.lock:
            self.index.patch(roster, held)
            self._rows[roster.slots] = rows
            self._forget_files()

    def _overwrite(self, keys: np.ndarray, rows: np.ndarray) -> bool:
        """Set the rows of those keys that have one, and say whether all have."""
        slots = self.index.find(keys)
        self._rows[slots] = rows
        self._rows[0] = 0
        return bool(slots.all())

    def clear(self, seed: int = 0) -> None:
        with self.index.lock:
            self.index.restore(Roster(_NO_KEYS, _NO_KEYS, _NO_KEYS, _NO_KEYS.reshape(0, 3), 0, seed))
            self._forget_files()

    def _forget_files(self) -> None:
        self.index.unclaimed.clear()
        for log in self.index.logs:
            log.clear()

    def require_like(self, source: object, name: str) -> KeyedStore:
        if not isinstance(source, KeyedStore):
            raise InvalidTypeError(
                f"{name} is a keyed table, and its value is not one. Set rows with table[keys] = rows."
            )
        if source.shape != self.shape:
            raise ShapeError(f"{name} has rows of {self.shape[1]} numbers, and its value has rows of {source.shape[1]}")
        return source

    def adopt(self, other: Store) -> None:
        """Take a copy of another keyed store."""
        if (source := self.require_like(other, "the array")) is self:
            return
        with holding([self, source]):
            if self.is_companion:
                self._take_state(source.index.unclaimed.get(source, source))
                return
            roster, rows = self._share_of(source)
            self.restore(roster, rows.copy() if source.index is self.index else rows)
            if self._is_all_of(source, roster):
                self.changes.inherit(source.changes)

    def prepare_to_adopt(self, source: KeyedStore) -> int:
        """Take the addresses that `adopt` will keep. Returns the most bytes that it needs beside those."""
        if source is self:
            return 0
        load_routines(routines.resolve, routines.rehash)
        with holding([self, source]):
            roster, row_bytes = self._share_of(source)[0], source._rows[0].nbytes
            copies = 1 + (self.dtype != source.dtype) * 2 + (self.index.share[1] > 1)
            per_key = _TEMPORARY_BYTES + copies * row_bytes
            if not self.is_companion:
                self.index.reserve_for(roster)
                per_key += sum(_KEY_BYTES + state._rows[0].nbytes for state in self._companions)
            elif not self.index.find(roster.keys).all():
                per_key += MOST_SLOTS_PER_ROW * (BYTES_PER_KEY + row_bytes)  # for the copy that waits
            return per_key * max(self.index.extent(), source.index.extent())

    def prepare_to_patch(self, changes: int, held: np.ndarray) -> int:
        """Load the code that `patch` runs. Returns the most bytes that it needs, for so many rows and candidates."""
        load_routines(routines.resolve, routines.remove, routines.link)
        gone = max(0, len(self.index) - int(np.bitwise_count(held).sum())) + changes
        return _TEMPORARY_BYTES * (changes + gone) + 4 * max(len(held), len(self.index.marks()))

    def _is_all_of(self, source: KeyedStore, share: Roster) -> bool:
        """Whether taking that share of it gives this store the same slots and the same bits."""
        alike = self.dtype == source.dtype and len(share.slots) == len(source.index)
        return alike and (self.index.share[1] == 1 or len(share.candidates) == len(source.index.roster().candidates))

    def _share_of(self, source: KeyedStore) -> shares.Snapshot:
        return source.snapshot() if self.index.share[1] == 1 else shares.share(source.snapshot(), *self.index.share)

    def _take_state(self, source: KeyedStore) -> None:
        """The state of a key that has no row waits, since the table may be loaded next."""
        index, (roster, rows) = self.index, self._share_of(source)
        self._rows[index.slots()] = 0
        if self._overwrite(roster.keys, rows):
            index.unclaimed.pop(self, None)
        elif index.unclaimed.get(self) is not source:
            index.unclaimed[self] = source.copy()
        self.changes.clear()
        if source.changes and self._is_all_of(source, roster):
            self.changes.inherit(source.changes)
            self.changes.rewind(index.clock)
            differences = index.differences(roster)
            index.log_changed(self.changes, differences[differences >= 0])

    def copy(self) -> KeyedStore:
        made = KeyedStore(self.shape[1], self.dtype)
        made.adopt(self)
        return made

    @staticmethod
    def of(roster: Roster, rows: np.ndarray) -> KeyedStore:
        made = KeyedStore(rows.shape[1], rows.dtype.name)
        made.restore(roster, rows)
        return made

    def take_gradient(self, table: KeyedStore, by_slot: Store) -> None:
        """Become the gradient that a program computed for the slots of `table`."""
        values, slots = by_slot.stored_rows()
        self.clear()
        self.put(table.index.keys_of(slots[slots != 0]), values[slots != 0])

    def for_update(self, gradient: object) -> Store:
        """A keyed gradient by this table's slots, always in the same store. Keys that have since gone are left out."""
        roster, rows = self.require_like(gradient, "the weight").snapshot()
        slots = self.index.find(roster.keys)
        order = np.argsort(slots)[np.count_nonzero(slots == 0) :]
        self._gradient.set_rows(rows[order], slots[order])
        self.index.mark_written(slots[order])
        return self._gradient


@contextmanager
def holding(stores: Iterable[Store]) -> Iterator[None]:
    """Keep the keyed ones as they are. Whoever holds several indexes' locks takes them in this order."""
    with ExitStack() as held:
        for lock in sorted({store.index.lock for store in stores if isinstance(store, KeyedStore)}, key=id):
            held.enter_context(lock)
        yield


def by_slot(stores: Mapping[str, Store]) -> dict[str, Store]:
    """The stores as a program takes them: each keyed one as its slots and its index."""
    keyed = {name: store for name, store in stores.items() if isinstance(store, KeyedStore)}
    headers = {index_name(name): store.index.header for name, store in keyed.items()}
    return {**headers, **stores, **{name: store.by_slot for name, store in keyed.items()}}
