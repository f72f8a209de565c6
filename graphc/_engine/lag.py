"""Keeps the history of the steps that a weight's untouched rows miss, and applies them when the weight is read."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from graphc._running.runner import Runner
from graphc.passes.ir.nodes import Origin
from graphc.passes.model import lag
from graphc.passes.model.inputs import Spec
from graphc.passes.model.roots import Roots
from graphc.passes.model.update import USUAL_SETTINGS, Rule, state_name
from graphc.passes.pipeline import plan
from graphc.runtime.errors import UNKNOWN, InvalidValueError
from graphc.runtime.jit import native
from graphc.runtime.memory.buffers import address, allocate, require_room, reserve
from graphc.runtime.memory.store import INDEXING_BYTES, Store
from graphc.runtime.process.forking import new_lock
from graphc.runtime.process.signals import uninterrupted
from graphc.runtime.routines import history

_FLUSHED = "weight"  # what the program that catches up calls any weight, so that those of one shape share its plan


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
        specs = lag.history_arrays(name, rule, arrays[name].shape[0], arrays[name].dtype)
        self.stores = {key: Store("dense", shape, [zeros(shape, dtype)]) for key, (shape, dtype) in specs.items()}
        self._stamps, clock, *self._past = (store.buffers[0] for store in self.stores.values())
        self._clock, self._most_steps = clock.data, lag.most_steps(rule)
        self._own_settings = slice(rule.start, rule.start + USUAL_SETTINGS + len(rule.more_settings))
        self._addresses = tuple(map(address, self._past))
        if callable(rule.missed):
            self._step, self._work = np.zeros(5), allocate((history.WINDOW, history.WORK_WIDTH), "float64")
            self._words = np.array([*self._addresses, address(self._work), 0])
            self._addresses = address(self._step), address(self._words)
            self._routine = native.function(history.advance_adam, 5)
        elif rule.missed is not None:
            self._routine = native.function(history.advance, 4)
        self._starts_anew = False  # the history cannot take the step that has been prepared
        self._flusher: Runner | None = None
        self._restart()

    def is_of(self, weight: Store) -> bool:
        """Whether that store is the weight, and not its state."""
        return self._arrays.get(self.name) is weight

    def inputs(self, name: str) -> dict[str, Store]:
        """What a program reads the weight through, if it knows the weight by that name."""
        arrays = [self._arrays.get(key) or self._memory[key] for key in _names(self.name, self.rule)]
        return self._named(name, arrays)

    def _named(self, name: str, arrays: Iterable[Store]) -> dict[str, Store]:
        names = *_names(name, self.rule), *lag.history_arrays(name, self.rule, 0, "")
        return dict(zip(names, (*arrays, *self.stores.values()), strict=True))

    def _restart(self) -> None:
        if self.rule.missed == "linear":
            self._past[0][0] = self._past[1][0] = 1, 0, 0, 1
        elif self.rule.missed is not None:
            tails, heads, series = self._past
            tails[:2], heads[0], series[:2] = 1, 1, np.eye(1, history.SERIES_WIDTH)
        self._clock[0] = 0

    def prepare(self, settings: np.ndarray) -> None:
        """Before a step: whatever could keep `record` from noting it fails here, while nothing has been written."""
        rule, clock = self.rule, self._clock[0]
        if callable(rule.missed):
            lr, wd, _, *rest = settings[self._own_settings].tolist()
            self._step[:] = rule.missed(lr * rule.lr_mult, wd * rule.wd_mult, *rest)
            self._starts_anew = bool(self._routine(*self._addresses, clock, self._past[2].itemsize, False))
        if self._starts_anew or clock + 1 == self._most_steps:
            self._compiled_flusher()
            tables = (store for store in self._memory.values() if store.layout == "table")
            room = sum(x.stored_count() * (INDEXING_BYTES + 2 * x.buffers[0][:1].nbytes) for x in tables)
            require_room(room, f"bring the rows of {self.name} up to date. Nothing was updated.")

    def _advance(self, settings: np.ndarray, matrix: Store | None) -> None:
        if self._starts_anew:
            self.flush()  # the step is then the first of a history, and the series of one step is exact
        clock = self._clock[0]
        if matrix is not None:
            self._routine(address(matrix.buffers[0]), *self._addresses, clock)
        elif callable(self.rule.missed):
            self._routine(*self._addresses, clock, self._past[2].itemsize, True)
        else:
            own = settings[self._own_settings]
            self._past[0][clock * len(own) : (clock + 1) * len(own)] = own
        self._clock[0] += 1

    def record(self, settings: np.ndarray, matrix: Store | None) -> None:
        """Note the prepared step, which the rows outside its batch have missed. A linear rule gives its `matrix`."""
        self._advance(settings, matrix)
        if not self._memory:  # nothing replaces a store's buffers without flushing it first
            self._memory = {key: Store(s.layout, s.shape, s.buffers, s.count) for key, s in self._arrays.items()}
            self._defer_to(self)
        if self._clock[0] == self._most_steps:
            self.flush()

    def flush(self) -> None:
        with self.lock:  # a thread that only reads the weight comes here too
            if self._clock[0]:
                uninterrupted(self._apply, self._loaded_flusher())

    def _compiled_flusher(self) -> Runner:
        if self._flusher is None:
            origin = Origin(_FLUSHED, "catch up", UNKNOWN, "update")

            def build(nodes: dict) -> Roots:
                effects = lag.settled(_FLUSHED, self.rule, list(nodes.values()), origin)
                return Roots(effects=[("step", effect) for effect in effects])

            held = zip(_names(_FLUSHED, self.rule), self._memory.values(), strict=True)
            specs = {name: Spec(store.shape, store.dtype, store.layout) for name, store in held}
            self._flusher = Runner(plan(specs, build, on_disk=True))
        return self._flusher

    def _loaded_flusher(self) -> Runner:
        flusher = self._compiled_flusher()
        flusher.attach(self._named(_FLUSHED, self._memory.values()) | self._present(), {})
        if not flusher.serves("step"):
            raise InvalidValueError(f"{self.name} or its optimizer state changed its shape or storage during training")
        return flusher

    def _present(self) -> dict[str, Store]:
        """The rows that are stored. The bitmaps give them eight at a time, whereas a kernel would visit each row."""
        weight = self._memory[self.name]
        if weight.layout != "table":
            return {}
        marks = functools.reduce(np.bitwise_or, (store.buffers[1] for store in self._memory.values()))
        stamps = self._stamps
        rows = Store("table", stamps.shape, [stamps, marks]).stored_rows()[1]
        return {lag.PRESENT: Store("rows", stamps.shape, [np.zeros(len(rows), "int32"), rows], len(rows))}

    def _apply(self, flusher: Runner) -> None:
        flusher.run("step")
        self._restart()
        self._memory = {}
        self._defer_to(None)

    def _defer_to(self, deferred: Lag | None) -> None:
        for store in self._arrays.values():
            store.deferred = deferred
            store.touch()  # so that programs look again, and no backward pass uses a forward pass from before
