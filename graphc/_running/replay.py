"""Repeats a call on arrays of the same sizes, at a fraction of the cost of finding and preparing its program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from graphc._running.runner import Runner
from graphc.passes.ir import dims
from graphc.passes.ir.mode import SEED
from graphc.runtime.memory.buffers import recycled
from graphc.runtime.memory.store import Store


def can_replay(runner: Runner) -> bool:
    """Whether the results depend on the inputs alone, and the call does nothing else."""
    selects = any(dims.found_sizes(n) for parts in runner.plan.results.values() for n in parts.shape)
    return not runner.updates and not selects and SEED not in runner.plan.inputs


class Replay:
    """Made from a runner that has just run a step on `inputs`. It holds none of their memory."""

    def __init__(self, runner: Runner, inputs: Mapping[str, Store]) -> None:
        plan, machine = runner.plan, runner.machine
        self._plan = plan  # which owns the constants that the snapshot points to
        self._snapshot = machine.snapshot("step")
        self._read = [k for k, name in enumerate(inputs) if name in plan.inputs]
        parts = [*(plan.inputs[name] for name in inputs if name in plan.inputs), *plan.results.values()]
        self._keys = [buffer for part in parts for buffer in part.buffers]
        self._results = [
            (part.layout, tuple(map(machine.value, part.shape)), part.dtype, machine.capacity(part.count), part.count)
            for part in plan.results.values()
        ]

    def run(self, inputs: Sequence[Store]) -> list[Store] | None:
        """The results for inputs of the same layouts, dtypes, shapes and counts. None leaves a fault to the runner."""
        arrays: list[np.ndarray] = []
        results = []
        for k in self._read:
            store = inputs[k]
            if (owner := store.base or store).missing or owner.deferred:
                owner.read()
            arrays += store.buffers
        for layout, shape, dtype, capacity, _ in self._results:
            results.append(Store.made(layout, shape, dtype, capacity, recycled))
            arrays += results[-1].buffers
        if self._snapshot.run(self._keys, arrays):
            return None
        for store, (layout, *_, count) in zip(results, self._results, strict=True):
            if layout != "dense":
                store.count = self._snapshot.value(count)
        return results
