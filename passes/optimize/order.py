"""Chooses how each value of the batch lies in memory: as the operand that it is made from does, with the batch first.

A model may put the steps before the batch, or the channels before the steps, and join the transposed axes again. Taken
as written, each such line is a copy, and a batch that is not the first axis cannot be taken in tiles. So a joined axis
is split again, and the axes are put in the operand's order. The transposes then only rename elements.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from graphc.passes.ir import costs
from graphc.passes.ir.heights import Height
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, replace_loads, typical
from graphc.passes.optimize import products
from graphc.passes.optimize.inline import inline_views
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.ir.loops import is_consecutive, is_indirect, joined_length


def _varies(axis: Expr) -> bool:
    """Whether its length is that of an input or of a selection, as a batch's is."""
    length = axis.value.extent
    sizes = [e.value for e in expr.walk(length) if e.op == "size"] if isinstance(length, Expr) else []
    return bool(sizes) and all(size.given or size.found for size in sizes)


def _is_bounded(length: Dim | None) -> bool:
    """Whether it grows neither with the batch nor with a table."""
    if isinstance(length, Expr):
        is_count = length.op == "size" and not length.value.found
        return _is_bounded(length.value.bound) if is_count else length.op == "const"
    return length is not None and not isinstance(length, Height)


def _loads(value: Expr) -> list[Expr]:
    """Apart from those in the index of another."""
    return [e for e in expr.visit(value, lambda e: () if e.op == "load" else e.args) if e.op == "load"]


def _inner_length(value: Expr, axis: Expr) -> Dim | None:
    """If some operand holds the axis as two that are not neighbours, the length of the second."""
    lengths = (joined_length(load, axis) for load in _loads(value) if axis in load.free)
    return None if isinstance(axis.value.extent, Height) else next((n for n in lengths if n is not None), None)


def _halves(axis: Expr, inner: Dim) -> tuple[Expr, Expr]:
    return expr.var(expr.as_index(axis.value.extent) // inner), expr.var(inner)


def _split(value: Expr, axis: Expr) -> tuple[Expr, list[Expr]]:
    """The value in terms of the parts of the axis, and those parts."""
    if axis.op != "var" or (inner := _inner_length(value, axis)) is None:
        return value, [axis] if axis.op == "var" else []
    first, second = _halves(axis, inner)
    value, before = _split(expr.substitute(value, {axis: first * inner + second}), first)
    value, after = _split(value, second)
    return value, before + after


def _is_whole_range(value: Expr) -> bool:
    return value.op == "reduce" and value.args[1:3] == (expr.as_index(0), expr.as_index(value.args[0].value.extent))


def _with_terms_in_order(value: Expr) -> Expr:
    """A sum over the steps and the batch takes its terms as they lie."""
    if not _is_whole_range(value):
        return value
    op, (k, start, stop, body) = value.value, value.args
    if _is_whole_range(body) and body.value == op and _varies(body.args[0]) and isinstance(k.value.extent, int):
        j, low, high, term = body.args
        return expr.reduce(op, j, low, high, expr.reduce(op, k, start, stop, term))
    if _varies(k) and (inner := _inner_length(body, k)) is not None:
        first, second = _halves(k, inner)
        swapped = expr.substitute(body, {k: first * inner + second})
        swapped = expr.substitute(swapped, {first: k % first.value.extent, second: k // first.value.extent})
        if (isinstance(first.value.extent, int) and _varies(second)) or _inner_length(swapped, k) is None:
            return expr.reduce(op, k, start, stop, swapped)
    return value


def _as_they_lie(index: Expr) -> Iterator[Expr]:
    """The variables of a load or of an index, from the one that takes the longest strides."""
    if index.op == "var":
        yield index
    parts: Sequence[Expr] = index.args
    if index.op == "poly":
        terms = sorted(expr.terms(index).items(), key=lambda term: (-len(term[0]), -abs(term[1])))
        parts = [atom for atoms, _ in terms for atom in atoms]
    for part in parts:
        yield from _as_they_lie(part) if part.free else ()


def _order(value: Expr, axes: list[Expr], keeps_rows: bool) -> list[Expr]:
    """With `keeps_rows`, only the batch moves."""

    def order_in(load: Expr) -> list[Expr]:
        return [axis for axis in dict.fromkeys(_as_they_lie(load)) if axis in axes]

    order, loads = axes, _loads(value)
    read = {axis for load in loads for axis in load.free}
    parts = [axis for axis in axes if axis not in read] if value.op == "branch" else []  # of a stack of arrays
    if (found := products.factors(axes, value)) and not _varies(found.column):
        rows = order_in(found.left) if found.left.op == "load" and not keeps_rows else []
        order = [*rows, found.column] if len(rows) == len(axes) - 1 else axes
    elif whole := [lying for lying in map(order_in, loads) if lying and len(lying) + len(parts) == len(axes)]:
        lying = next((lying for lying in whole if _varies(lying[0])), whole[0])
        lengths = [typical(axis.value.extent) for axis in (lying[-1], axes[-1])]
        if not keeps_rows and lengths[0] >= min(costs.LANES, lengths[1]) and len(lying) > 1:
            order = [*lying[:-1], *parts, lying[-1]]
    if _is_bounded(order[0].value.extent):
        batch = [axis for axis in order if _varies(axis) and any(order_in(load)[:1] == [axis] for load in loads)][:1]
        order = [*batch, *(axis for axis in order if axis not in batch)]
    return order


def _may_move(p: Compute, graph: Graph, states: set[Buffer]) -> bool:
    if p.check or p.carry or p.target in graph.results or p.target in states or p.target.dtype == "int64":
        return False
    return any(map(_varies, p.axes)) and not any(isinstance(r, RoutineCall) for r in graph.readers[p.target])


def _laid_out(p: Compute) -> tuple[Compute, Callable[[Sequence[Expr]], Expr]] | None:
    """The compute in its new layout, if it has one, and the load that an index of the old one becomes."""
    value, parts = p.value, list[list[Expr]]()
    is_product = products.factors(p.axes, value) is not None
    for axis in p.index:
        stays_whole = is_product and axis is p.axes[-1] and not _varies(axis)  # the columns of a register tile
        value, pieces = (value, [axis]) if stays_whole else _split(value, axis)
        parts.append(pieces)
    axes = [axis for pieces in parts for axis in pieces]
    if (order := _order(value, axes, p.stays_stored)) == axes:
        return None
    target = replace(p.target, shape=tuple(axis.value.extent for axis in order))

    def load(index: Sequence[Expr]) -> Expr:
        places: dict[Expr, Expr] = {}
        for pieces, i in zip(parts, index, strict=True):
            places.update(zip(pieces, expr.unravel(tuple(axis.value.extent for axis in pieces), i), strict=True))
        return target[[places[axis] for axis in order]]

    return replace(p, target=target, index=tuple(order), value=value), load


def _breaks_rows(p: Compute, moved: Callable[[Sequence[Expr]], Expr], graph: Graph) -> bool:
    """Whether a row that is read through an id, and lay in one piece, would not in the new layout."""
    readers = (reader for reader in graph.readers[p.target] if not isinstance(reader, RoutineCall))
    loads = (use.load for reader in readers for use in reader.uses[p.target])
    return any(
        expr.stride(expr.offset(p.target.shape, load.args), v) == 1 and not is_consecutive(moved(load.args), v)
        for load in loads
        if load.op == "load" and any(map(is_indirect, load.args))
        for v in load.free
        if not _varies(v)  # the batch always goes first
    )


def order_axes(graph: Graph) -> Graph:
    moved: dict[Buffer, Callable[[Sequence[Expr]], Expr]] = {}
    states = {p.carry.state for p in graph.primitives if isinstance(p, Compute) and p.carry}
    done: list[Primitive] = []
    for p in graph.primitives:
        if not isinstance(p, RoutineCall) and not moved.keys().isdisjoint(p.reads):
            p = replace_loads(p, lambda e: moved[e.value](e.args) if e.value in moved else e)
        if isinstance(p, Compute):
            if (value := _with_terms_in_order(p.value)) is not p.value:
                p = replace(p, value=value)
            if _may_move(p, graph, states) and (found := _laid_out(p)) and not _breaks_rows(p, found[1], graph):
                old, (p, load) = p.target, found
                moved[old] = load
        done.append(p)
    if done == list(graph.primitives):
        return graph
    return inline_views(graph.with_primitives(done))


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
