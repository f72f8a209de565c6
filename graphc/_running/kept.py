"""Notices when a weight changes, so that no value which a program keeps between runs goes stale."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

import xxhash

from graphc.passes.pipeline import Plan
from graphc.passes.schedule.reuse import elements_touched
from graphc.runtime.ir import expr
from graphc.runtime.memory.store import Store

_WORTH_READING = 6  # the kept work touches so many times as many elements as the weight has


class Versions:
    """Of the inputs that a plan's kept values follow from.

    A store counts its writes, unless another library has its memory, as it has all if `counts_writes` is false. The
    version is then a digest of its bytes where that costs much less than the kept work, and else new in every run.
    """

    def __init__(self, plan: Plan, counts_writes: bool) -> None:
        # A csr pattern changes only with its store's stamp. A table's bitmap is written in place, as its values are.
        self.written = {name: p.buffers[:1] if p.layout == "csr" else p.buffers for name, p in plan.inputs.items()}
        names = {b: name for name, buffers in self.written.items() for b in buffers}
        saved = Counter[str]()
        for task, sources in plan.program.reused.items():
            saved.update({names[b]: elements_touched(task) for b in sources if b in names})
        sizes = {name: expr.hint(expr.product(self.written[name][0].shape)) for name in saved}
        self._digested = {name for name in saved if saved[name] >= _WORTH_READING * sizes[name]}
        self._seen: dict[str, object] = dict.fromkeys(saved)
        self._counts_writes = counts_writes

    def changed(self, stores: Mapping[str, Store]) -> Iterator[str]:
        """Those that may have changed since the last call."""
        for name, before in self._seen.items():
            store = stores[name]
            now: object = (owner := store.owner).writes
            if owner.exports or not self._counts_writes:
                now = xxhash.xxh3_128_digest(store.buffers[0].data) if name in self._digested else object()
            if now != before:
                yield name
                self._seen[name] = now
