"""Sums a sparse gradient over many backward passes, each at the cost of its own batch."""

from __future__ import annotations

import threading
import weakref

from graphc._running import eager
from graphc.passes.ir import core
from graphc.runtime.errors import ShapeError
from graphc.runtime.memory.store import Store


class SparseSum:
    """The terms that have not been added to `total` yet. Reading it adds them.

    Terms of like size are merged as they come, so each value takes part in a logarithmic number of merges.
    """

    def __init__(self, total: Store, lock: threading.RLock) -> None:
        self._total: Store = weakref.proxy(total)  # it refers to this, through `deferred`
        self._lock = lock
        self._terms: list[Store] = []

    def require_fit(self, name: str, shape: tuple[int, ...]) -> None:
        if shape != self._total.shape:
            raise ShapeError(f"{name} has shape {shape}, and the gradient that is added to has {self._total.shape}")

    def add(self, term: Store) -> None:
        """Take a copy of `term`, whose memory the next backward pass writes again."""
        terms = [*self._terms, _copy(term)]
        while len(terms) > 1 and terms[-2].count <= 2 * terms[-1].count:
            terms[-2:] = [_sum(*terms[-2:])]
        self._terms, self._total.deferred = terms, self
        self._total.touch()

    def settle(self) -> None:
        with self._lock:
            total = self._total
            merged = Store(total.layout, total.shape, total.buffers, total.count)
            terms = self._terms[:]
            while len(terms) > 1:
                terms[-2:] = [_sum(*terms[-2:])]
            if terms:
                merged = _sum(merged, terms[0])
            self._terms, total.deferred = [], None
            total.adopt(merged)


def _copy(term: Store) -> Store:
    copy = Store.zeros(term.layout, term.shape, term.dtype, term.count)
    for target, source in zip(copy.buffers, term.read(), strict=True):
        target[...] = source
    copy.count = term.count
    return copy


def _sum(a: Store, b: Store) -> Store:
    return eager.evaluate("accumulate", core.add, [a, b], "add")[0]
