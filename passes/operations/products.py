"""The product of matrices, and the largest of its terms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from graphc.passes.buffers import merges
from graphc.passes.buffers.patterns import TRUE, Pattern, RowMask
from graphc.passes.buffers.supports import Supports
from graphc.passes.buffers.values import Index, Value, only_where, placed
from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import (
    Storage,
    all_dense,
    like,
    read_in_place,
)
from graphc.passes.operations.record import Gradients, Split, operation
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr, Shape


def _matmul_storage(node: Node, operands: Sequence[Storage]) -> Storage:
    a, b, pattern_of = operands[0].layout, operands[1].layout, node.attrs["pattern_of"]
    if node.ndim > 2:
        if a == "rows" or b == "rows":
            return like(operands, 0 if a == "rows" else 1, "an absent matrix gives a product of zeros")
        return all_dense(operands)
    if (a in ("csr", "csc") and b in ("csr", "csc")) or (a, b) == ("csc", "cols"):
        return Storage("csr", "both factors are sparse", (0, 1))
    if a == "rows":
        return like(operands, 0, "an absent row of the left factor gives an absent row")
    if a == "csc":
        return Storage("rows", "only the columns that the csr factor uses become rows", (0,), born_sparse=True)
    if a == "csr" and pattern_of == 0 and not operands[0].every_row:
        return Storage("rows", "only the rows that the csr gradient stores are not zero", (0,), born_sparse=True)
    if a == "dense" and (b == "csr" or (b == "csc" and pattern_of is None)):
        return Storage("cols", "only the columns that the csr factor uses are not zero", (1,), born_sparse=True)
    if a == "dense" and pattern_of == 1 and (b == "cols" or (b == "csc" and not operands[1].every_row)):
        return Storage("cols", "only the columns that the gradient stores are not zero", (1,), born_sparse=True)
    return Storage("dense", "the product sums over the stored values into every row", (0, 1))


def _matmul_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """The sum runs over the stored values of whichever factor is sparse along it."""
    (a, b), last = operands, len(index) - 1
    stored_a, stored_b = last in a.axes, last - 1 in b.axes
    # Of two that are, one held at full height is only looked into: listing its rows would scan it.
    if not stored_b or (stored_a and (not isinstance(a.pattern, RowMask) or isinstance(b.pattern, RowMask))):
        first, second, along, across = a, b, last, last - 1
    else:
        first, second, along, across = b, a, last - 1, last

    def term(at: Index, element: Expr) -> Expr:
        other = placed(index, across, at[along])
        if not isinstance(second.pattern, RowMask):
            return only_where(second.has(other), element * second.at(other))
        # A table's absent row is a real row of zeros, so its bitmap matters only against a NaN or an infinity.
        if element.dtype in FLOATS:
            element = expr.branch(abs(element) < math.inf, element, only_where(second.has(other), element))
        return element * second.at(other)

    total = first.combine("add", [along], index, term)
    for x, axis in ((a, last), (b, last - 1)):
        if x.pattern is not None and axis not in x.axes:
            total = only_where(x.has(index), total)
    return total


def _matmul_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    a, b = operands
    if storage.layout == "rows":
        return supports.as_layout(operands[storage.causes[0]], "rows")
    if storage.layout == "cols":
        return supports.as_layout(b.flipped(), "rows")
    return supports.with_values(*merges.product(supports.builder, supports.by_rows(a), supports.by_rows(b)))


def _swapped(x: Node) -> Node:
    return core.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _matmul_gradient(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    """The gradient of a transposed factor is computed as a transpose, so that the two cancel."""
    a, b = node.inputs
    turned_a, turned_b = (x.op == "transpose" and x.attrs["axes"][-1] != x.ndim - 1 for x in node.inputs)
    return [
        _swapped(core.matmul(b, _swapped(g), 1)) if turned_a else core.matmul(g, _swapped(b), 0),
        _swapped(core.matmul(_swapped(g), a, 0)) if turned_b else core.matmul(_swapped(a), g, 1),
    ]


def _matmul_splits(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    *stack, rows, columns = range(node.ndim)
    yield from (Split(k, (k, k)) for k in stack)
    yield from (Split(rows, (rows, None)), Split(columns, (None, columns)), Split(None, (columns, rows)))


def _largest_term_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """Its value, or, given that as a third operand, its position."""
    (a, b, *largest), skipped = operands, node.attrs["skipped"]
    op = "min" if largest else "max"

    def term(at: Index, element: Expr) -> Expr:
        value, counts = element * b.at((at[1], index[1])), TRUE if skipped is None else expr.not_equal(at[1], skipped)
        if largest:
            counts = counts & (expr.equal(value, largest[0].at(index)) | expr.not_equal(value, value))
            value = expr.cast(at[1], "int64")
        return expr.select(counts & a.has(at) if 1 not in a.axes else counts, value, expr.identity(op, node.dtype))

    found = a.combine(op, [1], index, term)
    return expr.select(found < expr.identity(op, node.dtype), found, -1) if largest else found


operation(
    "matmul",
    element=_matmul_element,
    storage=_matmul_storage,
    pattern=_matmul_pattern,
    gradient=_matmul_gradient,
    splits=_matmul_splits,
)
operation(
    "largest_term",
    element=_largest_term_element,
    storage=read_in_place,
    splits=lambda node, shapes: [Split(0, (0, None, 0)[: len(shapes)])],
    links=lambda node: (),
)
