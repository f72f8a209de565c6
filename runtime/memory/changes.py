"""Which rows of a plain table have changed since it was saved, known without reading the table."""

from __future__ import annotations

import numpy as np

from graphc.runtime.memory.buffers import reserve
from graphc.runtime.memory.store import Store
from graphc.runtime.rounding import ceil_div

_LAST_PERIOD = 255


class RowMarks:
    """For a weight and its states. Saving them ends a period, and a step writes the period's number for each row.

    `rows` and `period` are bytes, counted from the period `_base`.
    """

    def __init__(self, height: int) -> None:
        self._bytes = reserve([ceil_div(height, 8) * 8], np.uint8)
        self.rows, self.period = Store("dense", (height,), [self._bytes[:height]]), Store.zeros("dense", (1,), "uint8")
        self._base = 0

    def start_period(self) -> int:
        period = self.period.buffers[0]
        if period[0] == _LAST_PERIOD:
            self._bytes[np.flatnonzero(self._bytes)] = period[0] = 0
            self._base += _LAST_PERIOD
        period[0] += 1
        return self._base + int(period[0])

    def since(self, period: int, bitmap: np.ndarray | None) -> np.ndarray | None:
        """The rows written in that period or later, of those in `bitmap`. None if the period is forgotten."""
        if (first := period - self._base) <= 0:
            return None
        if self._bytes.max() < first:
            return np.zeros(0, np.int64)
        if bitmap is None:
            return np.flatnonzero(self._bytes >= first)
        words, groups = self._bytes.view(np.uint64), np.flatnonzero(bitmap != 0)
        groups = groups[words[groups] != 0]
        marks = words[groups].view(np.uint8) * np.unpackbits(bitmap[groups], bitorder="little")
        at = np.flatnonzero(marks >= first)
        return groups[at >> 3] * 8 + (at & 7)


class Saved:
    """The files that a store has equalled, each with the period that began then.

    They hold while only programs that write `marks` change it. Any other program clears them, and any other write
    changes the store's count of `writes`.
    """

    def __init__(self, marks: RowMarks, writes: int) -> None:
        self.marks, self.writes = marks, writes
        self.periods: dict[str, int] = {}


def marks_of(weight: Store) -> RowMarks:
    """Those that it has, or else new ones."""
    if weight.saved is None or weight.saved.marks.rows.shape != weight.shape[:1]:
        weight.saved = Saved(RowMarks(weight.shape[0]), weight.writes)
    return weight.saved.marks


def note_saved(store: Store, identity: str, marks: RowMarks, period: int) -> None:
    """Record that the store equals a file. Memory that NumPy or a larger array shares may change unseen."""
    store.read()
    store.touch()  # a program that puts a result here counts that write again
    if store.saved is None or store.saved.marks is not marks or store.saved.writes != store.writes:
        store.saved = Saved(marks, store.writes)
    periods = store.saved.periods
    if not store.exports and store.base is None:
        periods[identity] = period
    if len(periods) > _LAST_PERIOD:
        del periods[next(iter(periods))]


def changed_rows(store: Store, identity: str) -> np.ndarray | None:
    """The stored rows that may differ from that file's, if they are known. Then no row has gone."""
    buffers, saved = store.read(), store.saved
    if saved is None or saved.writes != store.writes or identity not in saved.periods or store.layout == "rows":
        return None
    return saved.marks.since(saved.periods[identity], buffers[1] if store.layout == "table" else None)
