"""Notices when a weight changes, so that no value which a program keeps between runs goes stale."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

import xxhash

from graphc.passes.pipeline import Plan
from graphc.passes.schedule.reuse import elements_touched
from graphc.runtime.driver.machine import Machine
from graphc.runtime.ir import expr
from graphc.runtime.memory.store import Store

_WORTH_READING = 6  # the kept work touches so many times as many elements as the weight has


class Versions:
    """Of the inputs that a plan's kept values follow from.

    A store counts its writes, unless another library has its memory, as it has all if `counts_writes` is false. The
    version is then a digest of its bytes where that costs much less than the kept work, and else new in every run.
    """

    def __init__(self, plan: Plan, machine: Machine, counts_writes: bool) -> None:
        # A csr pattern changes only with its store's stamp. A table's bitmap is written in place, as its values are.
        self._written = {name: p.buffers[:1] if p.layout == "csr" else p.buffers for name, p in plan.inputs.items()}
        names = {b: name for name, buffers in self._written.items() for b in buffers}
        saved = Counter[str]()
        for task, sources in plan.program.reused.items():
            saved.update({names[b]: elements_touched(task) for b in sources if b in names})
        sizes = {name: expr.hint(expr.product(self._written[name][0].shape)) for name in saved}
        self._digested = {name for name in saved if saved[name] >= _WORTH_READING * sizes[name]}
        self._seen: dict[str, object] = dict.fromkeys(saved)
        self._machine, self._counts_writes = machine, counts_writes

    def run(self, stores: Mapping[str, Store], first: int, last: int) -> int:
        """`Machine.run`, which keeps nothing from other values than the stores have."""
        machine = self._machine
        self._forget_changed(stores, self._seen)
        # Another thread may write these while they are read. Were it to undo that later, the digest would not show it.
        read = [n for n in self._digested if type(self._seen[n]) is bytes and not machine.keeps(self._written[n][0])]
        try:
            return machine.run(first, last)
        finally:
            self._forget_changed(stores, read)

    def _forget_changed(self, stores: Mapping[str, Store], names: Iterable[str]) -> None:
        for name in names:
            store = stores[name]
            now: object = (owner := store.owner).writes, owner.shares
            if owner.exports or not self._counts_writes:
                now = xxhash.xxh3_128_digest(store.buffers[0].data) if name in self._digested else object()
            if now != self._seen[name]:
                self._machine.forget(self._written[name])
                self._seen[name] = now
