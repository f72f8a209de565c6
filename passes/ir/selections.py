"""The core operations that choose elements: at known positions, or as the extremes of what a sparse array stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr


def add_along(values: Node, positions: Node, length: Dim) -> Node:
    """The transpose of `take_along`, as a flat, row-sparse array: runs of that `length`, one after the other."""
    runs = expr.product(positions.shape[:-1])
    starts = core.multiply(core.reshape(core.iota(runs), (*positions.shape[:-1], 1)), core.full((), length, "int64"))
    return core.segment_sum(values, core.add(starts, positions), runs * length)


def take_along(x: Node, positions: Node) -> Node:
    """Several elements from each run along the last axis. The caller keeps the int64 `positions` within it.

    The gradient of a matrix is csr, unless there are as many positions as elements.
    """

    def gradient(g: Node) -> list[Node]:
        flat = add_along(g, positions, x.shape[-1])
        if x.ndim > 2 or positions.shape == x.shape:
            flat = core.cast_storage(flat, "default")
        elif x.ndim == 2:  # a row-sparse array would be reshaped into whole rows
            flat = core.cast_storage(core.reshape(flat, (1, *flat.shape)), "csr")
        return [core.reshape(flat, x.shape)]

    return core.with_gradient(Node("take_along", (x, positions), positions.shape, x.dtype), [x], gradient)


def named_rows(x: Node, ids: Node) -> Node:
    """The rows of `x` that the ids name, as a row-sparse array. So each is computed once, however often it is named."""
    named = core.segment_sum(core.full((*ids.shape, *[1] * (x.ndim - 1)), 1, x.dtype), ids, x.shape[0])
    return core.elementwise(lambda _, row: row, core.stored(named), x, pattern_of=0)


def stored_extreme(op: str, x: Node, axes: Sequence[int]) -> Node:
    """As `core.combine` with "min" or "max", over the stored elements alone. Where there are none, it is zero."""
    whole = core.combine(op, x, axes)
    if whole is x:
        return core.elementwise(lambda a: a, x, pattern_of=0)
    if not dims.holds(expr.product(x.shape[k] for k in axes) > 0):
        return core.full(whole.shape, 0, x.dtype)
    best = replace(whole, attrs={**whole.attrs, "stored": True})

    def gradient(g: Node) -> list[Node]:
        return [core.elementwise(lambda a, b, head: expr.select(expr.equal(a, b), head, 0), x, best, g, pattern_of=0)]

    return core.with_gradient(best, [x], gradient)


def first_extreme(op: str, x: Node, axis: int) -> Node:
    """Where along `axis`, which stays with length 1, the first "min" or "max" is, as int64. NaN counts as either."""
    best = core.reduce(op, x, [axis], keepdims=True)
    if best is x:
        return core.full(x.shape, 0, "int64")
    positions = core.reshape(core.iota(x.shape[axis]), [n if k == axis else 1 for k, n in enumerate(x.shape)])
    function = position_if_extreme(expr.arg(0, x.dtype), expr.arg(1, x.dtype), expr.arg(2, "int64"))
    first = core.combine("min", core.apply(function, [x, best, positions], x.shape), [axis])
    return replace(first, attrs={**first.attrs, "first": True})


def position_if_extreme(value: Expr, best: Expr, position: Expr) -> Expr:
    found = expr.equal(value, best) | expr.not_equal(value, value)
    return expr.select(found, expr.cast(position, "int64"), expr.identity("min", "int64"))


def largest_terms(a: Node, b: Node, skipped: int | None) -> Node:
    """For each element of `a @ b`, which of its terms is the first largest, as int64, or -1 if it has none.

    The terms are those of the values that `a` stores, outside its column `skipped`. NaN is the largest.
    """
    shape, attrs = (a.shape[0], b.shape[1]), {"skipped": skipped}
    return Node("largest_term", (a, b, Node("largest_term", (a, b), shape, a.dtype, attrs)), shape, "int64", attrs)
