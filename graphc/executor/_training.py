"""The optimizer's side of a compiled step: its states, its count, and the rows that are behind."""

from __future__ import annotations

import functools
import threading
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from graphc._running.runner import Runner
from graphc._running.signals import uninterrupted
from graphc.executor._setup import Setup
from graphc.optimizer import Optimizer
from graphc.optimizer._apply import new_states
from graphc.passes.ir.nodes import Origin
from graphc.passes.model import lag
from graphc.passes.model.update import SETTINGS, state_name
from graphc.passes.pipeline import Roots
from graphc.passes.trace import Spec, trace
from graphc.runtime.errors import UNKNOWN, InvalidTypeError, InvalidValueError
from graphc.runtime.jit import native
from graphc.runtime.memory.buffers import address, reserve
from graphc.runtime.memory.store import Store
from graphc.runtime.process.forking import new_lock
from graphc.runtime.routines import history


class Lag:
    """The steps that the rows of one weight, and of its state, have missed. Any other reader applies them first."""

    def __init__(self, name: str, arrays: Mapping[str, Store], lock: threading.RLock) -> None:
        self.name, self.arrays, self._lock = name, dict(arrays), lock
        shapes = {
            "<stamps>": ((arrays[name].shape[0],), "int32"),
            "<tails>": ((history.STEPS, 4), "float64"),
            "<heads>": ((history.STEPS // history.BLOCK, 4), "float64"),
            "<clock>": ((1,), "int32"),
        }
        make = (
            Store.zeros
            if arrays[name].layout == "dense"
            else lambda _, shape, dtype: Store("dense", shape, [reserve(shape, dtype)])
        )
        self.stores = {state_name(name, key): make("dense", *spec) for key, spec in shapes.items()}
        _, self._tails, self._heads, clock = (store.buffers[0] for store in self.stores.values())
        self._addresses, self._clock = (address(self._tails), address(self._heads)), clock.data
        self._settler: Runner | None = None
        self._restart()

    def _restart(self) -> None:
        self._tails[0] = self._heads[0] = 1, 0, 0, 1
        self._clock[0] = 0

    def record(self, matrix: Store) -> None:
        """Note a step that the rows outside its batch now owe."""
        native.function(history.advance, 4)(address(matrix.buffers[0]), *self._addresses, self._clock[0])
        self._clock[0] += 1
        for store in self.arrays.values():
            if store.deferred is not self:
                store.deferred = self
                store.touch()
        if self._clock[0] == history.STEPS - 1:
            self.settle()

    def settle(self) -> None:
        with self._lock:  # a thread that only reads the weight comes here too
            if self._clock[0]:
                uninterrupted(self._apply, self._loaded_settler())

    def _loaded_settler(self) -> Runner:
        if self._settler is None:
            origin = Origin(self.name, "catch up", UNKNOWN, "update")

            def build(nodes: dict) -> Roots:
                return Roots(effects=[("step", e) for e in lag.settled(self.name, list(nodes.values()), origin)])

            specs = {name: Spec(store.shape, store.dtype, store.layout) for name, store in self.arrays.items()}
            self._settler = Runner(trace(specs, lambda nodes: None, build))
        self._settler.attach(self.arrays | self.stores | self._present(), {}, own=[self])
        if not self._settler.serves("step"):
            raise InvalidValueError(f"{self.name} or its optimizer state changed its shape or storage during training")
        return self._settler

    def _present(self) -> dict[str, Store]:
        """Read off the bitmaps, eight rows at a time, where a kernel would visit every row of a tall table."""
        weight = self.arrays[self.name]
        if weight.layout != "table":
            return {}
        marks = functools.reduce(np.bitwise_or, (store.buffers[1] for store in self.arrays.values()))
        stamps = self.stores[state_name(self.name, "<stamps>")].buffers[0]
        rows = Store("table", stamps.shape, [stamps, marks]).stored_rows()[1]
        return {lag.PRESENT: Store("rows", stamps.shape, [np.zeros(len(rows), "int32"), rows], len(rows))}

    def _apply(self, settler: Runner) -> None:
        settler.run("step")
        self._restart()
        for store in self.arrays.values():
            store.deferred = None
            store.touch()  # what a forward pass has kept of the rows' debts no longer holds for its backward pass


class Training:
    """`states` are named `state(weight)`; with `steps`, they are all that a checkpoint needs of the optimizer."""

    def __init__(self, setup: Setup, arrays: Mapping[str, Any]) -> None:
        assert setup.optimizer is not None
        if type(setup.optimizer).update is not Optimizer.update:
            title = type(setup.optimizer).__name__
            raise InvalidTypeError(f"{title} overrides update(), which a compiled step never calls; write it as rule()")
        self.optimizer, self.steps = setup.optimizer, setup.optimizer.begin_num_update
        self.lock = new_lock()  # held by whatever runs a program on the weights
        self._weights = {name: arrays[name]._store for name in setup.wanted}
        self._state_names = tuple(self.optimizer.states)
        self.states = {
            state_name(name, state): store
            for name in setup.wanted
            for state, store in zip(self._state_names, new_states(self.optimizer, arrays[name]), strict=True)
        }
        self.stores = {**self.states, SETTINGS: Store.zeros("dense", (4,), "float64")}
        self._settings = self.stores[SETTINGS].buffers[0].data
        self.lags: dict[str, Lag] = {}
        self.signature = self.optimizer._signature()

    def allow_lag(self, names: frozenset[str]) -> None:
        """Start again with the optimizer as it now is, under which those weights can lag."""
        if tuple(self.optimizer.states) != self._state_names:
            raise InvalidValueError("the optimizer's states have changed since it was bound; bind again")
        for behind in self.lags.values():
            behind.settle()
        self.signature, self.lags = (
            self.optimizer._signature(),
            {name: self.lags[name] for name in names & self.lags.keys()},
        )
        for name in names - self.lags.keys():
            states = (state_name(name, state) for state in self._state_names)
            self.lags[name] = Lag(
                name, {name: self._weights[name], **{key: self.states[key] for key in states}}, self.lock
            )
            self.stores |= self.lags[name].stores

    def lagging(self) -> frozenset[str]:
        """The weights that may lag now: not those whose memory another library, or a larger array, can see."""
        return frozenset(
            name for name, lag in self.lags.items() if not any(s.exports or s.base for s in lag.arrays.values())
        )

    def before_step(self) -> None:
        self.optimizer._write_settings(self._settings, self.steps + 1)

    def after_step(self, lagging: frozenset[str], results: Mapping[Hashable, Store]) -> None:
        self.steps += 1
        self.optimizer._took_step(self.steps)
        for name in lagging:
            self.lags[name].record(results["missed", name])
