"""From a recorded graph to the compiler's own graph, and to a compiled function."""

from __future__ import annotations

import collections
import functools
import threading
import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc._engine.programs import remember
from graphc.autograd._tape import Operation, Recording, Value
from graphc.passes.ir import graph as ir
from graphc.passes.ir import mode
from graphc.passes.ir.nodes import Node
from graphc.passes.model.inputs import Spec
from graphc.passes.operators import Operator
from graphc.runtime.errors import Location, user_location
from graphc.runtime.memory.buffers import recycled
from graphc.runtime.memory.store import Store

KEPT = 128  # structures: the oldest makes way
_PATIENCE = 20  # backward passes in a row that have to compile, before the user is told


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.functions: dict[Hashable, Compiled] = {}
        self.compiled_in_a_row, self.told = 0, False
        self.structures: collections.deque[int] = collections.deque(maxlen=KEPT)  # the last to be compiled, hashed


_thread = _PerThread()


@functools.lru_cache(maxsize=1024)
def _as_recorded(operation: Operation, updates: bool) -> Operator:
    """The operator in the mode that it was recorded in, with its own seed, and updating its states at most once."""
    operator = operation.operator
    if operation.training and not operation.random and updates == operation.stateful:
        return operator

    def expand(*inputs: Node, **attrs: Any) -> Node | Sequence[Node]:
        with mode.expanding(operation.training) as run:
            if operation.random:
                run.seed = inputs[-1]
            return operator.expand(*inputs[: len(operation.roles)], **attrs)

    return replace(operator, expand=expand, infer=None)


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with its position added to each that has come before."""
    found: dict[str, None] = {}
    for k, name in enumerate(names):
        found[f"{name}#{k}" if name in found else name] = None
    return list(found)


def compiled(graph: Recording, heads: Sequence[Value], others: Sequence[Value], largest_kept: int = 0) -> Compiled:
    """The outputs are `heads`, which are differentiated, and then `others`. The variables are the leaves, in order.

    A step stores the gradients of up to `largest_kept` elements.
    """
    sources: dict[int, ir.Source] = {}
    names, here = distinct(leaf.name for leaf in graph.leaves), user_location()
    for k, (name, leaf) in enumerate(zip(names, graph.leaves, strict=True)):
        grad_stype = leaf.gradient.store.stype if leaf.gradient else None
        sources[-1 - k] = ir.Variable(name, here, dtype=leaf.store.dtype, stype=leaf.store.stype, grad_stype=grad_stype)
        if leaf.keyed:
            sources[-1 - k] = replace(leaf.keyed, name=name)
    counts: collections.Counter[str] = collections.Counter()
    for k, (node, inputs) in enumerate(zip(graph.nodes, graph.inputs, strict=True)):
        operation, hint = node.operation, node.operation.operator.name.lower()
        sources[k] = ir.Call(
            f"{hint}{counts[hint]}",
            Location(*node.location),
            _as_recorded(operation, node.updates),
            tuple(ir.Entry(sources[place], output) for place, output in inputs),
            operation.roles + ("seed",) * operation.random,
            operation.attrs,
        )
        counts[hint] += 1
    outputs = [ir.Entry(sources[graph.places[source]], k) for source, k in (*heads, *others)]
    arguments, specs, wanted = Arguments(outputs), {}, {}
    for name, leaf in zip(names, graph.leaves, strict=True):
        store = leaf.store
        spec = specs[name] = Spec(
            store.shape, store.dtype, store.layout, int(leaf.batched), here, keyed=bool(leaf.keyed)
        )
        if leaf.gradient:
            wanted[name] = arguments.wanted(name, leaf.gradient.request, spec)._replace(kept=store.size <= largest_kept)
    data = [name for name, spec in specs.items() if spec.flexible]
    return Compiled(arguments, specs, wanted, losses=len(heads), data=data, memory=recycled)


def feed(function: Compiled, graph: Recording) -> dict[str, Store]:
    return dict(zip(function.specs, [leaf.store for leaf in graph.leaves], strict=True))


def gradients(function: Compiled, graph: Recording) -> dict[str, Store]:
    return dict(zip(function.wanted, [leaf.gradient.store for leaf in graph.leaves if leaf.gradient], strict=True))


def key_of(graph: Recording, heads: Sequence[Value], others: Sequence[Value]) -> Hashable:
    outputs = [(graph.places[source], k) for source, k in (*heads, *others)]
    return graph.key, len(heads), *outputs, *[node.updates for node in graph.nodes if node.operation.stateful]


def count_pass(graph: Recording, is_new: bool) -> None:
    """Note whether a backward pass had a new structure to compile, and say once if they all have."""
    if is_new := is_new and hash(graph.key) not in _thread.structures:
        _thread.structures.append(hash(graph.key))
    _thread.compiled_in_a_row = _thread.compiled_in_a_row + 1 if is_new else 0
    if _thread.compiled_in_a_row == _PATIENCE and not _thread.told:
        _thread.told, here = True, user_location()
        message = (
            f"each of the last {_PATIENCE} backward passes had a new structure, and was compiled. Keep the operations, "
            "their parameters and all dimensions but the first the same, and pass what changes as an array."
        )
        warnings.warn_explicit(message, RuntimeWarning, here.file, here.line)


def run(graph: Recording, heads: Sequence[Value], others: Sequence[Value]) -> list[Store]:
    """The outputs, in fresh stores. With `heads`, the leaves' gradients are written too."""
    known = _thread.functions.get(key := key_of(graph, heads, others))
    function = known or remember(_thread.functions, key, compiled(graph, heads, others), KEPT)
    try:
        if heads:
            count_pass(graph, known is None)
            function.write_gradients_to(gradients(function, graph))
            function.gradients(feed(function, graph))
        else:
            function.predict(feed(function, graph), training=True)
        return function.take_outputs()
    finally:
        function.release()
