"""Chooses the order of a value's axes, which is that of its loops: the batch goes first if it does in the operands.

A lookup along a later axis, as in `z[:, i, j]`, is written with that axis first, and would stride through the whole
batch once for each id.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphc.passes.ir import dims
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, replace_loads
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr


def _is_given(axis: Expr) -> bool:
    length = axis.value.extent if axis.op == "var" else 1
    return isinstance(length, Expr) and all(e.value.given for e in expr.walk(length) if e.op == "size")


def _late_batch(p: Compute, graph: Graph) -> int | None:
    """The position of the one axis that is an input's, if it is not first though it is in every operand."""
    given = [k for k, axis in enumerate(p.index) if _is_given(axis)]
    if len(given) != 1 or p.index[given[0]] is p.axes[0] or p.check or p.target in graph.results:
        return None
    if dims.found_sizes(p.axes[0].value.extent):  # such rows are the batch of all that follows
        return None
    if any(isinstance(reader, RoutineCall) for reader in graph.readers[p.target]):
        return None
    axis = p.index[given[0]]
    loads = [e for e in expr.walk(p.value) if e.op == "load" and axis in e.free]
    return given[0] if loads and all(len(e.args) > 1 and e.args[0].free == {axis} for e in loads) else None


def with_first_axes(graph: Graph, chosen: Callable[[Compute], int | None]) -> Graph:
    """The graph with the chosen axis of each compute, if it has one, as its first."""
    moved: dict[Buffer, tuple[Buffer, list[int]]] = {}

    def redirected(load: Expr) -> Expr:
        target, order = moved.get(load.value, (None, ()))
        return load if target is None else target[[load.args[k] for k in order]]

    done: list[Primitive] = []
    for p in graph.primitives:
        if not isinstance(p, RoutineCall) and not moved.keys().isdisjoint(p.reads):
            p = replace_loads(p, redirected)
        if isinstance(p, Compute) and (batch := chosen(p)):
            order = [batch, *(k for k in range(len(p.index)) if k != batch)]
            target = replace(p.target, shape=tuple(p.target.shape[k] for k in order))
            moved[p.target] = target, order
            p = replace(p, target=target, index=tuple(p.index[k] for k in order))
        done.append(p)
    return graph.with_primitives(done) if moved else graph


def batch_first(graph: Graph) -> Graph:
    return with_first_axes(graph, lambda p: _late_batch(p, graph))
