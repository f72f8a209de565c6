"""A keyed table under `comm=`.

A rank first numbers the keys of its own batch, in an index that lasts for one call, so its program sees small ids as
it does for any table. The keys themselves travel, and their owner turns them into its slots.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

from graphc.runtime.driver.machine import Machine
from graphc.runtime.keyed.index import KeyIndex
from graphc.runtime.keyed.shares import owners
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.routines.keys import ASSIGN, MISSED, MODE


class SplitTable:
    """`table` holds the keys that this rank owns, and `asked` numbers those of its batch. Number 0 is padding."""

    def __init__(self, name: str, table: KeyedStore, rank: int, ranks: int) -> None:
        self.name, self.table, self.asked, self.rank, self.ranks = name, table, KeyIndex(), rank, ranks
        table.index.share = rank, ranks

    def addressed(self, numbers: np.ndarray) -> np.ndarray:
        """Ids that a route sends to the owners of those numbers' keys, and there reads as the numbers."""
        owner = np.where(numbers == 0, self.rank, owners(self.asked.keys_of(numbers), self.ranks))
        return numbers * self.ranks + owner

    def find_slots(self, wanted: np.ndarray, padding: int | None, machine: Machine) -> None:
        """Replace the keys that have arrived by their slots. The one at `padding` is no key."""
        index = self.table.index
        for old, new in index.make_room(len(wanted) + 2):
            machine.replace(old, new)
        for part in (wanted,) if padding is None else (wanted[:padding], wanted[padding + 1 :]):
            part[:] = index.find(part)
        if padding is not None:
            wanted[padding], index.words[MISSED] = 0, 1
        if len(wanted) and wanted.min() < 0:
            index.require_room(f"the keyed table {self.name!r}")


@contextmanager
def numbering(tables: Collection[SplitTable]) -> Iterator[None]:
    """Around one run."""
    try:
        for split in tables:
            split.asked.words[MODE] = ASSIGN
        yield
    finally:
        for split in tables:
            split.asked.undo()
