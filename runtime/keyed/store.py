"""The store behind a keyed array: a table, its optimizer state, or its gradient."""

from __future__ import annotations

import weakref
from collections.abc import Mapping

import numpy as np

from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.keyed import shares
from graphc.runtime.keyed.index import KeyIndex, Roster
from graphc.runtime.memory.store import Store
from graphc.runtime.routines.keys import TOP

_BY_KEY_ONLY = (
    "a keyed table has no height, so it cannot be read or written whole. Use table[keys], or its indices and data."
)
_NO_KEYS = np.zeros(0, np.int64)


def index_name(table: str) -> str:
    """The name under which a program takes the header of a table's index."""
    return f"<index>({table})"


class KeyedStore(Store):
    """Rows by key. `by_slot` is their memory, as programs see it. Whatever would read this store itself is refused.

    An optimizer's state is made by `companion`: it shares the table's index, and so gains and loses the same keys.
    """

    __slots__ = ("_companions", "_gradient", "by_slot", "index", "is_companion", "no_value", "saved_in")

    def __init__(self, width: int, dtype: str, index: KeyIndex | None = None) -> None:
        self.index: KeyIndex = KeyIndex() if index is None else index
        self.is_companion = index is not None
        self.by_slot: Store = self.index.new_rows(width, dtype)
        super().__init__("table", self.by_slot.shape, [np.empty((0, width), dtype), np.empty(0, np.uint8)])
        self.missing = _BY_KEY_ONLY
        self.no_value: str | None = None  # as `missing` is for other stores
        self.saved_in: set[str] = set()  # the files from whose contents only steps and assignments have led here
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

    def snapshot(self, since: int = 0) -> tuple[Roster, np.ndarray]:
        """The index's contents, and the rows in that order, which are no copy unless some slot between is free."""
        self.require_value()
        with self.index.lock:
            roster = self.index.roster(since)
            count = len(roster.slots)
            packed = not count or roster.slots[-1] == count
            return roster, self._rows[slice(1, count + 1) if packed else roster.slots]

    def restore(self, roster: Roster, rows: np.ndarray) -> None:
        """Become that snapshot. A key that stays keeps its optimizer state."""
        with self.index.lock:
            kept = [(state, state.items()) for state in self._companions]
            self._restart(roster)
            self._rows[roster.slots] = rows
            for state, (keys, values) in kept:
                state.overwrite(keys, values)

    def overwrite(self, keys: np.ndarray, rows: np.ndarray) -> None:
        """Set the rows of those keys that have one."""
        with self.index.lock:
            self._rows[self.index.find(keys)] = rows
            self._rows[0] = 0

    def clear(self, seed: int = 0) -> None:
        self._restart(Roster(_NO_KEYS, _NO_KEYS, _NO_KEYS, _NO_KEYS.reshape(0, 3), 0, seed))

    def _restart(self, roster: Roster) -> None:
        self.index.restore(roster)
        for store in (self, *self._companions):
            store.saved_in = set()

    def require_like(self, source: object, name: str) -> KeyedStore:
        if not isinstance(source, KeyedStore):
            raise InvalidTypeError(
                f"{name} is a keyed table, and its value is not one. Set rows with table[keys] = rows."
            )
        if source.shape != self.shape:
            raise ShapeError(f"{name} has rows of {self.shape[1]} numbers, and its value has rows of {source.shape[1]}")
        return source

    def adopt(self, other: Store) -> None:
        """Take a copy of another keyed store. A companion takes only the rows of its table's keys."""
        if (source := self.require_like(other, "the array")) is self:
            return
        roster, rows = (
            source.snapshot() if self.index.share[1] == 1 else shares.share(source.snapshot(), *self.index.share)
        )
        if source.index is self.index:
            rows = rows.copy()
        if not self.is_companion:
            self.restore(roster, rows)
            self.saved_in = set(source.saved_in)
            return
        with self.index.lock:
            self._rows[self.index.slots()] = 0
            self.overwrite(roster.keys, rows)
            own = self.index.roster()
            same_time = own.clock == roster.clock and all(map(np.array_equal, own[:3], roster[:3]))
            self.saved_in = set(source.saved_in if same_time else ())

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


def by_slot(stores: Mapping[str, Store]) -> dict[str, Store]:
    """The stores as a program takes them: each keyed one as its slots and its index."""
    keyed = {name: store for name, store in stores.items() if isinstance(store, KeyedStore)}
    headers = {index_name(name): store.index.header for name, store in keyed.items()}
    return {**headers, **stores, **{name: store.by_slot for name, store in keyed.items()}}
