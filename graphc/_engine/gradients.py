"""The stores that receive gradients: some have no value, and some sum a sparse one over many backward passes."""

from __future__ import annotations

import weakref

from graphc._running import eager
from graphc.passes.ir import core
from graphc.runtime.errors import ShapeError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store
from graphc.runtime.process.forking import new_lock


def withhold(grad: Store, reason: str | None) -> None:
    """Say why a gradient has no value, or with None that it has one."""
    if isinstance(grad, KeyedStore):
        grad.no_value = reason
    else:
        grad.missing = reason
        grad.touch()


def require_fit(name: str, variable: Store, total: Store) -> None:
    if variable.shape != total.shape:
        raise ShapeError(f"{name} has shape {variable.shape}, and the gradient that is added to has {total.shape}")


def make_compact(total: Store) -> None:
    """`+=` turns rows into a table."""
    if total.layout == "table":
        rows = Store.zeros("rows", total.shape, total.dtype)
        rows.set_rows(*total.stored_rows())
        total.adopt(rows)


def copy(store: Store) -> Store:
    return Store(store.layout, store.shape, [buffer.copy() for buffer in store.read()], store.count)


def add_later(total: Store, term: Store) -> None:
    """`total += term`, at the cost of the term, which the caller gives up."""
    waiting = total.deferred if isinstance(total.deferred, _SparseSum) else _SparseSum(total)
    with waiting.lock:
        terms = [*waiting.terms, term]
        while len(terms) > 1 and terms[-2].count <= 2 * terms[-1].count:
            terms[-2:] = [_sum(*terms[-2:])]
        waiting.terms, total.deferred = terms, waiting
        total.touch()


class _SparseSum:
    """The terms that have not been added to `total` yet. Reading it adds them.

    Terms of like size are merged as they come, so each value takes part in a logarithmic number of merges.
    """

    def __init__(self, total: Store) -> None:
        self._total: Store = weakref.proxy(total)  # it refers to this, through `deferred`
        self.lock = new_lock()
        self.terms: list[Store] = []

    def flush(self) -> None:
        with self.lock:
            total = self._total
            terms = [Store(total.layout, total.shape, total.buffers, total.count), *self.terms]
            while len(terms) > 1:
                terms[-2:] = [_sum(*terms[-2:])]
            self.terms, total.deferred = [], None
            total.adopt(terms[0])


def _sum(a: Store, b: Store) -> Store:
    return eager.evaluate("accumulate", core.add, [a, b], "add")[0]
