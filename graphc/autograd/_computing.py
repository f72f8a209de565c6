"""Computes what was recorded, as late as possible: when a value or a gradient is read, or a trainer steps."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from graphc._engine.gradients import copy, withhold
from graphc.autograd import _programs
from graphc.autograd._tape import Application, Recording, Value, state
from graphc.runtime.errors import GraphcError, InvalidValueError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Deferred, Store

_ASK_AGAIN = "the gradient of a keyed table is computed by its parameter's grad(): call that again"

Run = Callable[[Recording, Sequence[Value], Sequence[Value]], list[Store]]  # as `_programs.run`


class WaitingStates:
    """The `deferred` of a state, such as a moving mean, that a recorded operation has yet to update."""

    def __init__(self, nodes: list[Application]) -> None:
        self.nodes = nodes

    def flush(self) -> None:
        while self.nodes:
            node = self.nodes[0]
            try:
                _compute(Recording([(node, 0)], shortcuts=True), (), [(node, 0)], _programs.run, self.nodes)
            except GraphcError:
                self.mark(False)
                self.nodes.remove(node)
                node.updates = False
                self.mark(True)
                raise

    def mark(self, waiting: bool) -> None:
        for node in self.nodes:
            for store in node.states():
                store.deferred = self if waiting else None
                store.touch()


def _compute(
    graph: Recording, heads: Sequence[Value], others: Sequence[Value], run: Run, updating: list[Application]
) -> None:
    graph.require_unchanged()
    if not updating:
        outputs = run(graph, heads, others)
    else:
        states, places = WaitingStates(updating), graph.places
        if any(x.after and x.after.updates and places.get(x.after, math.inf) > places[x] for x in graph.nodes):
            states.flush()  # one program would update them in another order than they were recorded in
        states.mark(False)
        try:
            outputs = run(graph, heads, others)
            for node in graph.nodes:
                node.updates, node.after = False, None
            updating[:] = [node for node in updating if node.updates]
        finally:
            states.mark(True)
    for (node, k), store in zip((*heads, *others), outputs, strict=True):
        node.known.setdefault(k, (store, store.writes))


def value_of(value: Value) -> Store:
    node, k = value
    if k not in node.known:
        _compute(Recording([value], shortcuts=True), (), [value], _programs.run, state.updating)
    return node.known[k][0]


def unread() -> list[Any]:
    """The recorded arrays that the program still holds, and that have no value."""
    arrays = [ref() for ref in state.unread]
    return [x for x in arrays if x is not None and x._value is not None and x._value[1] not in x._value[0].known]


def _compute_apart(values: Sequence[Value]) -> None:
    for value in values:
        with contextlib.suppress(GraphcError):  # whoever reads the value gets the error
            value_of(value)


def flush() -> None:
    """Compute all that is waiting, since the arrays that it needs are about to change."""
    if state.waiting is not None:
        state.waiting.flush()
    if state.unread:
        _compute_apart([x._value for x in unread()])
        state.unread.clear()
    WaitingStates(state.updating).flush()


class Backward:
    """A backward pass that has been asked for. Until it has run, it is the `deferred` of its gradients."""

    def __init__(self, heads: Sequence[Value], retain: bool) -> None:
        self.graph, self.heads, self.retain, self.done = Recording(heads), heads, retain, False
        self.graph.require_unchanged()
        self.gradients = {leaf.gradient: leaf for leaf in self.graph.leaves if leaf.gradient}
        for leaf in self.graph.leaves:
            if leaf.gradient and self.gradients[leaf.gradient] is not leaf:
                raise InvalidValueError(f"{leaf.name} was changed through NumPy between two of its recorded uses")
        self._sums: dict[Store, Deferred] = {}  # the terms that wait to be added to a gradient

    def defer(self) -> None:
        """It runs at once if NumPy can see a gradient, or can change an input that was too large to copy."""
        at_once, written = False, {gradient.store for gradient in self.gradients}
        for leaf in self.graph.leaves:
            if leaf.writes is not None:
                owner = leaf.store.base or leaf.store
                at_once = at_once or owner.exports > 0
                if owner in written:  # a gradient from before is an input
                    leaf.store, leaf.writes = copy(leaf.store), None
        for gradient in self.gradients:
            store = gradient.store
            if isinstance(store.deferred, Backward):
                store.deferred.flush()
            if store.deferred and gradient.request == "add":
                self._sums[store] = store.deferred
            store.deferred, gradient.fresh, at_once = self, True, at_once or store.exports > 0
            withhold(store, _ASK_AGAIN if type(store) is KeyedStore else None)
        for node in () if self.retain else self.graph.nodes:
            node.spent = True
        state.waiting = self
        if at_once:
            self.flush()

    def flush(self) -> None:
        self.finish(_programs.run)

    def finish(self, run: Run) -> None:
        """Run it. Every recorded array that is still held gets its value, which an update would put out of reach."""
        if self.done:
            return
        graph, heads = self.graph, self.heads
        self.done = True
        if state.waiting is self:
            state.waiting = None
        for gradient in self.gradients:
            gradient.store.deferred = self._sums.get(gradient.store)
        values = [x._value for x in unread()]
        state.unread.clear()
        try:
            _compute_apart([value for value in values if value[0] not in graph.places])
            if any(node not in graph.places for node in state.updating):
                WaitingStates(state.updating).flush()
            others = [value for value in values if value[0] in graph.places and value not in heads]
            _compute(graph, heads, others, run, state.updating)
        except BaseException as error:
            for gradient in self.gradients:
                gradient.fresh = False
                if gradient.request == "write":
                    withhold(gradient.store, f"the backward pass failed: {error}")
            WaitingStates(state.updating).mark(False)
            state.updating.clear()
            raise
        for node in () if self.retain else graph.nodes:
            node.inputs = []
