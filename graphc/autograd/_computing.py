"""Computes what was recorded, as late as possible: when a value or a gradient is read, or a trainer steps."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from graphc.autograd import _programs
from graphc.autograd._tape import Graph, Node, Value, state
from graphc.ndarray._convert import assign, wrap
from graphc.runtime.errors import GraphcError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store

_ASK_AGAIN = "the gradient of a keyed table is computed by its parameter's grad(): call that again"

# run(graph, heads, others) gives the outputs, and the gradients by the position of their leaf.
Run = Callable[[Graph, Sequence[Value], Sequence[Value]], tuple[list[Store], Mapping[int, Store]]]


class WaitingStates:
    """The `deferred` of a state, such as a moving mean, that a recorded operation has yet to update."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes

    def settle(self) -> None:
        while self.nodes:
            node = self.nodes[0]
            try:
                _compute(Graph([(node, 0)], shortcuts=True), (), [(node, 0)], _programs.run, self.nodes)
            except GraphcError:
                self.mark(False)
                self.nodes.remove(node)
                self.mark(True)
                raise

    def mark(self, waiting: bool) -> None:
        for node in self.nodes:
            for store in node.states():
                store.deferred = self if waiting else None
                store.touch()


def _compute(
    graph: Graph, heads: Sequence[Value], others: Sequence[Value], run: Run, updating: list[Node]
) -> Mapping[int, Store]:
    graph.require_unchanged()
    if not updating:
        outputs, grads = run(graph, heads, others)
    else:
        states = WaitingStates(updating)
        states.mark(False)
        try:
            outputs, grads = run(graph, heads, others)
            for node in graph.nodes:
                node.updates = False
            updating[:] = [node for node in updating if node.updates]
        finally:
            states.mark(True)
    for (node, k), store in zip((*heads, *others), outputs, strict=True):
        node.known.setdefault(k, (store, store.writes))
    return grads


def value_of(value: Value) -> Store:
    node, k = value
    if k not in node.known:
        _compute(Graph([value], shortcuts=True), (), [value], _programs.run, state.updating)
    return node.known[k][0]


def unread() -> list[Any]:
    """The recorded arrays that the program still holds, and that have no value."""
    arrays = [ref() for ref in state.unread]
    return [x for x in arrays if x is not None and x._value is not None and x._value[1] not in x._value[0].known]


def _compute_apart(values: Sequence[Value]) -> None:
    for value in values:
        with contextlib.suppress(GraphcError):  # whoever reads the value gets the error
            value_of(value)


def settle() -> None:
    """Compute all that is waiting, since the arrays that it needs are about to change."""
    if state.waiting is not None:
        state.waiting.settle()
    if state.unread:
        _compute_apart([x._value for x in unread()])
        state.unread.clear()
    WaitingStates(state.updating).settle()


class Backward:
    """A backward pass that has been asked for. Until it has run, it is the `deferred` of its gradients."""

    def __init__(self, heads: Sequence[Value], retain: bool) -> None:
        self.graph, self.heads, self.retain, self.done = Graph(heads), heads, retain, False
        self.graph.require_unchanged()
        self.gradients = {k: leaf.gradient for k, leaf in enumerate(self.graph.leaves) if leaf.gradient}

    def defer(self) -> None:
        for gradient in self.gradients.values():
            store = gradient.store
            if gradient.request == "add" and not store.missing:
                store.read()
            store.deferred, gradient.fresh = self, True
            gradient.withhold(_ASK_AGAIN if isinstance(store, KeyedStore) else None)
            store.touch()
        for node in () if self.retain else self.graph.nodes:
            node.spent = True
        state.waiting = self

    def settle(self) -> None:
        for k, result in self.finish(_programs.run).items():
            gradient = self.gradients[k]
            if isinstance(gradient.store, KeyedStore):
                gradient.withhold(None)
                gradient.store.take_gradient(cast(KeyedStore, self.graph.leaves[k].store), result)
            elif gradient.request == "add":
                total = wrap(gradient.store)
                total += wrap(result)
            elif result.layout == gradient.store.layout != "dense":
                gradient.store.adopt(result)
            else:
                assign(gradient.store, wrap(result), "the gradient")

    def admits_keys(self) -> bool:
        """Whether this pass is the training step of each of its keyed tables, as a fused update needs it to be."""
        graph = self.graph
        if not (tables := {leaf for leaf in graph.leaves if leaf.keyed and leaf.gradient}):
            return True
        _compute_apart([x._value for x in unread() if x._value[0] not in graph.places])  # these may admit the keys
        if any(node not in graph.places for node in state.updating):
            return False
        return tables <= {node.admits for node in graph.nodes}

    def finish(self, run: Run) -> Mapping[int, Store]:
        """Run it. Every recorded array that is still held gets its value, which an update would put out of reach."""
        if self.done:
            return {}
        graph, heads = self.graph, self.heads
        self.done = True
        if state.waiting is self:
            state.waiting = None
        for gradient in self.gradients.values():
            gradient.store.deferred = None
        values = [x._value for x in unread()]
        state.unread.clear()
        try:
            _compute_apart([value for value in values if value[0] not in graph.places])
            if any(node not in graph.places for node in state.updating):
                WaitingStates(state.updating).settle()
            others = [value for value in values if value[0] in graph.places and value not in heads]
            grads = _compute(graph, heads, others, run, state.updating)
        except BaseException as error:
            for gradient in self.gradients.values():
                gradient.fresh = False
                if gradient.request == "write":
                    gradient.withhold(f"the backward pass failed: {error}")
            WaitingStates(state.updating).mark(False)
            state.updating.clear()
            raise
        for node in () if self.retain else graph.nodes:
            node.inputs = []
        return grads
