"""The operations that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphc.passes.buffers.patterns import Pattern
from graphc.passes.buffers.values import Index, Value, only_where, placed
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.selections import position_if_extreme
from graphc.passes.ir.storage import (
    SPARSE_AXES,
    Storage,
    like,
    read_in_place,
)
from graphc.passes.operations.maps import linear
from graphc.passes.operations.record import Gradients, Split, operation
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr, Shape, as_index


def _reduce_storage(node: Node, operands: Sequence[Storage]) -> Storage:
    layout = operands[0].layout
    if layout in ("rows", "cols") and SPARSE_AXES[layout][0] not in node.attrs["axes"]:
        return like(operands, 0, "an absent row reduces to zero")
    return Storage("dense", "it combines the stored values along the sparse axis", (0,))


def _reduce_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    [x], op, axes = operands, node.attrs["combine"], node.attrs["axes"]
    total = x.combine(op, axes, index, lambda at, element: element)
    if op == "add" or not set(axes) & set(x.axes):
        return total
    stored = x.combine("add", axes, index, lambda at, element: expr.const(1, "int64"))
    if node.attrs.get("stored"):
        return only_where(stored > 0, total)
    complete = expr.equal(as_index(stored), expr.product(x.shape[k] for k in axes))
    return expr.select(complete, total, expr.binary(op, total, 0))


def _reduce_gradient(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    [x] = node.inputs
    if node.attrs["combine"] == "add":
        return [linear(expr.arg(0, g.dtype), g, [], x)]
    chosen = expr.equal(expr.arg(0, x.dtype), expr.arg(1, x.dtype))
    return [linear(expr.select(chosen, expr.arg(2, g.dtype), 0), g, [x, node], x)]


def _reduce_splits(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    yield from (Split(k, (k,)) for k in range(node.ndim) if k not in node.attrs["axes"])
    yield from (Split(None, (k,)) for k in node.attrs["axes"] if not node.attrs.get("stored"))


def _first_extreme_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """The first unstored zero is at the start, or right after a stored value. It is sought only if zero is the best."""
    x, axis, best = operands[0], node.attrs["axis"], operands[1].at(index)
    none = expr.identity("min", "int64")

    def if_unstored(i: Expr) -> Expr:
        return expr.branch(
            i < x.shape[axis], expr.select(x.has(placed(index, axis, i)), none, expr.cast(i, "int64")), none
        )

    stored = x.combine("min", [axis], index, lambda at, element: position_if_extreme(element, best, at[axis]))
    gap = expr.minimum(
        if_unstored(as_index(0)), x.combine("min", [axis], index, lambda at, _: if_unstored(at[axis] + 1))
    )
    return expr.minimum(stored, expr.branch(expr.equal(best, 0), gap, none))


operation("reduce", element=_reduce_element, storage=_reduce_storage, gradient=_reduce_gradient, splits=_reduce_splits)
operation(
    "first_extreme",
    element=_first_extreme_element,
    storage=read_in_place,
    links=lambda node: (((x, k), (node, k)) for x in node.inputs for k, n in enumerate(node.shape) if n != 1),
)
