"""An executor's keyed tables: making them, and the steps in which they gain keys, all of them or on an error none."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from graphc import initializer
from graphc._running import seeds
from graphc._running.runner import Runner
from graphc.initializer._keyed import distribution
from graphc.passes.ir.graph import Variable
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import InvalidTypeError
from graphc.runtime.keyed.store import KeyedStore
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


class KeyedTables:
    """False if the executor has none. `trained` are the names of those that may gain keys."""

    def __init__(
        self, variables: Mapping[str, Variable], stores: Mapping[str, Store], trained: Collection[str]
    ) -> None:
        self.tables = {name: store for name in variables if isinstance(store := stores[name], KeyedStore)}
        self._trained = {name: table for name, table in self.tables.items() if name in trained}
        self._locks = sorted((table.index.lock for table in self.tables.values()), key=id)
        self._seen: list[int] = []
        for name, table in self._trained.items():
            init = initializer._create(variables[name].init)
            table.index.draw_into(table.by_slot, *distribution(init, name, table.shape[1]))
            table.index.admit(*admission(variables[name]))

    def __bool__(self) -> bool:
        return bool(self.tables)

    def run(self, training: bool, work: Callable[..., Any], *arguments: Any) -> None:
        """Do work that runs a program. In `training` that is a step, which counts only if the work succeeds."""
        trained = self._trained if training else {}
        with self.locked():
            try:
                for table in trained.values():
                    table.index.begin()
                work(*arguments)
            except BaseException:
                for table in trained.values():
                    table.index.undo()
                for name, table in trained.items():
                    table.index.require_room(f"the keyed table {name!r}")
                raise
            for table in trained.values():
                table.index.commit()
            self._seen = self._versions()

    @contextmanager
    def locked(self) -> Iterator[None]:
        for lock in self._locks:
            lock.acquire()
        try:
            yield
        finally:
            for lock in self._locks:
                lock.release()

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Take back the one step that runs inside."""
        with self.locked():
            for table in self._trained.values():
                table.index.on_trial = True
            try:
                yield
            finally:
                for table in self._trained.values():
                    table.index.on_trial = False
                    table.index.undo()

    def backward(self, runner: Runner, results: Mapping[Hashable, Store], grads: Mapping[str, Any]) -> None:
        """Run the backward pass, whose gradients are by slot, and give them their keys."""
        with self.locked():
            if self._seen != self._versions():  # the slots that the forward pass found may be other keys' by now
                runner.forget_forward()
            runner.run("backward")
            for name, table in self._trained.items():
                grads[name].take_gradient(table, results["grad", name])

    def for_update(self, grads: Mapping[str, Store]) -> dict[str, Store]:
        """Keyed gradients by their tables' slots."""
        return {name: table.for_update(grads[name]) for name, table in self._trained.items()}

    def _versions(self) -> list[int]:
        return [table.index.version for table in self.tables.values()]
