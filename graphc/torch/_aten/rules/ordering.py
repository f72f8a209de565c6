"""Sorting, ranking, searching and `unique`. Tied elements keep their order."""

from __future__ import annotations

import math
import operator

from graphc.passes.ir import core, dims, mode, selections, sequential
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import move_axis
from graphc.runtime.errors import ShapeError, UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, equal, not_equal
from graphc.torch._aten.operands import (
    Operand,
    as_node,
    at_least_1d,
    axis,
    dense,
    divided,
    flat,
    mapped,
    promoted,
    resized,
    scaled,
    shifted,
    size,
    where,
)
from graphc.torch._aten.rules.reductions import max_along, sum_
from graphc.torch._aten.rules.scatters import counts
from graphc.torch._aten.table import rule


@rule("topk")
def topk(x: Node, count: Dim, dim: int, largest: bool, is_sorted: bool = True) -> tuple[Node, Node]:
    if not x.ndim:
        return x, core.full((), 0, "int64")
    k, last = axis(x, dim), x.ndim - 1
    if not dims.holds(size(count) <= x.shape[k]):
        raise ShapeError(f"k is {expr.hint(count)}, and there are only {expr.hint(x.shape[k])} elements to choose from")
    runs = move_axis(x, k, last)
    at = sequential.top_positions(runs, count, ascending=not largest)
    return move_axis(selections.take_along(runs, at), last, k), move_axis(at, last, k)


@rule("sort")
def sort(x: Node, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> tuple[Node, Node]:
    return topk(x, at_least_1d(x).shape[axis(x, dim)], dim, descending)


rule("argsort")(lambda x, dim, descending, *, stable=None: sort(x, dim, descending)[1])


@rule("kthvalue")
def kthvalue(x: Node, rank: Dim, dim: int, keepdim: bool) -> list[Node]:
    x, k = at_least_1d(x), axis(x, dim)
    found = (core.slice_axis(part, k, rank - 1, 1, lookup=False) for part in topk(x, rank, k, largest=False))
    return [part if keepdim else core.reshape(part, resized(x.shape, k)) for part in found]


@rule("median.dim")
def median(x: Node, dim: int, keepdim: bool) -> list[Node]:
    """The lower of the two middle elements, or a NaN if there is one."""
    middle = kthvalue(x, (at_least_1d(x).shape[axis(x, dim)] + 1) // 2, dim, keepdim)
    largest = max_along(x, dim, keepdim)
    is_number = mapped(equal, largest[0], largest[0])
    return [where(is_number, a, b) for a, b in zip(middle, largest, strict=True)]


@rule("median.default")
def median_of_all(x: Node) -> Node:
    """Tied elements share the gradient."""
    value = core.stop_gradient(median(flat(x), 0, False)[0])
    tied = core.cast(mapped(equal, x, value), x.dtype)
    return core.with_gradient(value, [x], lambda g: [scaled(tied, divided(g, sum_(tied)))])


def _first_above(rising: Node, points: Node) -> Node:
    """For each point, how many elements of its run are not larger."""
    end = core.full((*rising.shape[:-1], 1), math.inf, "float64")
    return sequential.first_above(core.concat([core.cast(rising, "float64"), end], rising.ndim - 1), points)


def _exact_in_float64(x: Node) -> Node:
    if x.dtype == "int64":
        x = core.refusing(x, lambda a: abs(a) > 2**53, "A search compares whole numbers only up to 2**53.")
    return core.cast(x, "float64")


@rule("searchsorted")
def searchsorted(
    rising: Node, points: Operand, *, out_int32: bool, right: bool, side: str | None = None, sorter: Node | None = None
) -> Node:
    dtype = promoted(rising, points)
    rising = rising if sorter is None else selections.take_along(rising, core.checked_ids(sorter, rising.shape[-1]))
    rising, points = (core.stop_gradient(_exact_in_float64(as_node(x, dtype))) for x in (rising, points))
    runs, n = flat(points) if rising.ndim == 1 else points, rising.shape[-1]
    if right or side == "right":
        found = _first_above(rising, runs)
    else:
        mirrored = scaled(core.slice_axis(rising, rising.ndim - 1, n - 1, n, -1, lookup=False), -1)
        found = mapped(operator.sub, n, _first_above(mirrored, scaled(runs, -1)))
    return where(mapped(equal, points, points), core.reshape(found, points.shape), n)


rule("bucketize")(lambda x, boundaries, **how: searchsorted(boundaries, x, **how))


def _runs_of_equals(x: Node) -> list[Node]:
    """The first of each run of equal elements in a vector, each element's run, and the runs' lengths."""
    at = core.iota(x.shape[0])
    differs = mapped(not_equal, x, core.take(x, shifted(at, -1), 0, "clip"))
    starts = mapped(lambda d, i: not_equal(d, 0) | equal(i, 0), differs, at)
    firsts, runs = mode.selection(starts).of(x), shifted(sequential.prefix_sums(starts), -1)
    return [firsts, runs, counts(runs, firsts.shape[0])]


@rule("_unique2")
def unique(x: Node, is_sorted: bool, return_inverse: bool, return_counts: bool) -> list[Node]:
    ordered, order = sort(flat(core.stop_gradient(x)))
    values, runs, lengths = _runs_of_equals(ordered)
    return [values, core.reshape(dense(core.segment_sum(runs, order, order.shape[0])), x.shape), lengths]


@rule("unique_consecutive")
def unique_consecutive(x: Node, return_inverse: bool, return_counts: bool, dim: int | None) -> list[Node]:
    if dim is not None and x.ndim > 1:
        raise UnsupportedError("only elements can be compared, not the slices along a dim")
    values, runs, lengths = _runs_of_equals(flat(core.stop_gradient(x)))
    return [values, core.reshape(runs, x.shape), lengths]
