"""Keeps the history of the steps that a weight's untouched rows miss, and applies them when the weight is read."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence

import numpy as np

from graphc._running.runner import Runner
from graphc.passes.ir.nodes import Origin
from graphc.passes.model import lag
from graphc.passes.model.inputs import Spec
from graphc.passes.model.roots import Roots
from graphc.passes.model.update import Rule, state_name
from graphc.passes.pipeline import plan
from graphc.runtime.errors import UNKNOWN, InvalidValueError
from graphc.runtime.jit import native
from graphc.runtime.memory.buffers import address, allocate, reserve
from graphc.runtime.memory.store import Store
from graphc.runtime.process.forking import new_lock
from graphc.runtime.process.signals import uninterrupted
from graphc.runtime.routines import history


def _names(weight: str, rule: Rule) -> list[str]:
    return [weight, *(state_name(weight, state) for state in rule.states)]


class Lag:
    """The steps that the rows of one weight, and of its state, have missed. Any other reader applies them first.

    The stores refer to this through `deferred`, and may outlive their optimizer. So that there is no cycle, this holds
    them weakly, and holds their memory through stores of its own for as long as steps are outstanding.
    """

    def __init__(self, name: str, held: Sequence[Store], rule: Rule) -> None:
        arrays = dict(zip(_names(name, rule), held, strict=True))
        self.name, self.rule, self._arrays, self.lock = name, rule, weakref.WeakValueDictionary(arrays), new_lock()
        self._memory: dict[str, Store] = {}
        zeros = allocate if arrays[name].layout == "dense" else reserve
        specs = lag.history_arrays(name, arrays[name].shape[0])
        self.stores = {key: Store("dense", shape, [zeros(shape, dtype)]) for key, (shape, dtype) in specs.items()}
        self._stamps, self._tails, self._heads, clock = (store.buffers[0] for store in self.stores.values())
        self._addresses, self._clock = (address(self._tails), address(self._heads)), clock.data
        self._settler: Runner | None = None
        self._restart()

    def is_of(self, weight: Store) -> bool:
        """Whether that store is the weight, and not its state."""
        return self._arrays.get(self.name) is weight

    def inputs(self, name: str) -> dict[str, Store]:
        """What a program reads the weight through, if it knows the weight by that name."""
        arrays = [self._arrays.get(key) or self._memory[key] for key in _names(self.name, self.rule)]
        names = *_names(name, self.rule), *lag.history_arrays(name, 0)
        return dict(zip(names, (*arrays, *self.stores.values()), strict=True))

    def _restart(self) -> None:
        self._tails[0] = self._heads[0] = 1, 0, 0, 1
        self._clock[0] = 0

    def record(self, matrix: Store) -> None:
        """Note a step that the rows outside its batch have missed."""
        native.function(history.advance, 4)(address(matrix.buffers[0]), *self._addresses, self._clock[0])
        self._clock[0] += 1
        if not self._memory:  # nothing replaces a store's buffers without settling it first
            self._memory = {key: Store(s.layout, s.shape, s.buffers, s.count) for key, s in self._arrays.items()}
            self._defer_to(self)
        if self._clock[0] == history.STEPS - 1:
            self.settle()

    def settle(self) -> None:
        with self.lock:  # a thread that only reads the weight comes here too
            if self._clock[0]:
                uninterrupted(self._apply, self._loaded_settler())

    def _loaded_settler(self) -> Runner:
        if self._settler is None:
            origin = Origin(self.name, "catch up", UNKNOWN, "update")

            def build(nodes: dict) -> Roots:
                return Roots(effects=[("step", e) for e in lag.settled(self.name, list(nodes.values()), origin)])

            specs = {name: Spec(store.shape, store.dtype, store.layout) for name, store in self._memory.items()}
            self._settler = Runner(plan(specs, build))
        self._settler.attach(self._memory | self.stores | self._present(), {})
        if not self._settler.serves("step"):
            raise InvalidValueError(f"{self.name} or its optimizer state changed its shape or storage during training")
        return self._settler

    def _present(self) -> dict[str, Store]:
        """The rows that are stored. The bitmaps give them eight at a time, whereas a kernel would visit each row."""
        weight = self._memory[self.name]
        if weight.layout != "table":
            return {}
        marks = functools.reduce(np.bitwise_or, (store.buffers[1] for store in self._memory.values()))
        stamps = self._stamps
        rows = Store("table", stamps.shape, [stamps, marks]).stored_rows()[1]
        return {lag.PRESENT: Store("rows", stamps.shape, [np.zeros(len(rows), "int32"), rows], len(rows))}

    def _apply(self, settler: Runner) -> None:
        settler.run("step")
        self._restart()
        self._memory = {}
        self._defer_to(None)

    def _defer_to(self, deferred: Lag | None) -> None:
        for store in self._arrays.values():
            store.deferred = deferred
            store.touch()  # so that programs look again, and no backward pass uses a forward pass from before
