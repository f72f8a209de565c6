"""Keyed tables: making them, and the calls in which they gain keys, all of them or on an error none."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from graphc import initializer
from graphc._engine.lag import Lag
from graphc._running import seeds
from graphc.initializer._keyed import distribution
from graphc.passes.ir.graph import Variable
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import InvalidTypeError, OutOfMemoryError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.buffers import require_room
from graphc.runtime.memory.store import Store
from graphc.symbol._keyed import admission


def new_store(spec: Spec) -> Store:
    """Zeros for any argument."""
    return KeyedStore(spec.shape[1], spec.dtype) if spec.keyed else Store.zeros(spec.layout, spec.shape, spec.dtype)


def require_kind(name: str, keyed: bool, store: Store) -> None:
    if keyed != isinstance(store, KeyedStore):
        kinds = ("a keyed table", "a plain array") if keyed else ("a plain array", "a keyed table")
        raise InvalidTypeError(f"{name} is {kinds[0]} in the graph, and its value is {kinds[1]}")


def initialize(name: str, table: KeyedStore) -> None:
    """Empty the table. The rows to come follow from the present seed."""
    seed = seeds.derive(seeds.current_seed(), "keyed", name, *seeds.next_initialization("keyed", name))
    with table.index.lock:
        table.clear(seed)


def admit(variable: Variable, table: KeyedStore) -> None:
    """Have training give the table rows for new keys, as its variable says."""
    init = initializer._create(variable.init)
    table.index.draw_into(table.by_slot, *distribution(init, variable.name, table.shape[1]))
    table.index.admit(*admission(variable))


class Transaction:
    """Around a run: no other thread changes the keyed tables, or brings the weights that lag up to date.

    The tables that are `trained` gain keys. They give them back if the run fails, or unless it `keeps` them.
    """

    def __init__(
        self,
        tables: Mapping[str, KeyedStore],
        lags: Mapping[str, Lag],
        trained: Collection[str] = (),
        keeps: bool = True,
    ) -> None:
        self._locks = sorted([t.index.lock for t in tables.values()] + [lag.lock for lag in lags.values()], key=id)
        self._indexes = {name: table.index for name, table in tables.items() if name in trained}
        self._keeps = keeps

    def __enter__(self) -> None:
        if self._keeps and (needs := [x.prepare_to_trim() for x in self._indexes.values() if x.max_rows is not None]):
            require_room(sum(needs), "evict rows after the step. Nothing was updated.")
        for lock in self._locks:
            lock.acquire()
        for index in self._indexes.values():
            index.begin()

    def __exit__(self, error: object, *details: object) -> None:
        try:
            for index in self._indexes.values():
                index.commit() if error is None and self._keeps else index.undo()
            for name, index in self._indexes.items() if error and error is not OutOfMemoryError else ():
                index.require_room(f"the keyed table {name!r}")
        finally:
            for lock in self._locks:
                lock.release()
