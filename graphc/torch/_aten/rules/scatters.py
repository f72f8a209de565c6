"""Writing into a tensor at ids or by a mask."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from graphc.passes.ir import core, dims, mode
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import along, expect_shape, move_axis
from graphc.runtime.errors import ShapeError, UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Shape, equal, maximum
from graphc.torch._aten.operands import (
    Operand,
    as_node,
    at_least_1d,
    axis,
    dense,
    divided,
    flat,
    mapped,
    positions,
    resized,
    scaled,
    shifted,
    where,
)
from graphc.torch._aten.rules.creation import filled
from graphc.torch._aten.rules.indexing import Indexed, Rows, moved_axes, only_mask
from graphc.torch._aten.table import rule

# Each takes a tensor, ids of its rows, and a row of values for each id, and gives the tensor afterwards.
Write = Callable[[Node, Node, Node], Node]


def _for_rows(x: Node, like: Node) -> Node:
    """One number for each row of `like`, shaped to broadcast."""
    return core.reshape(x, (*x.shape, *[1] * (like.ndim - x.ndim)))


def counts(ids: Node, length: Dim) -> Node:
    return dense(core.segment_sum(core.full(ids.shape, 1, "int64"), ids, length))


@rule("bincount")
def bincount(ids: Node, weights: Node | None, length: Dim) -> Node:
    advice = "The number of bins would depend on the ids. Pass a minlength that is above every id."
    if length == 0:
        raise UnsupportedError(advice)
    ids = core.refusing(where(mapped(operator.lt, ids, length), ids, -1, "int64"), -1, advice)
    return counts(ids, length) if weights is None else dense(core.segment_sum(weights, ids, length))


def add_rows(x: Node, ids: Node, values: Node) -> Node:
    return shifted(x, core.segment_sum(as_node(values, "int64" if x.dtype == "bool" else x.dtype), ids, x.shape[0]))


def put_rows(x: Node, ids: Node, values: Node) -> Node:
    """The last of the values with one id is written, and all of them get the row's gradient."""
    count = expr.product(ids.shape)
    if not dims.found_sizes(count) and dims.same(count, 0):
        return x
    ids, values = flat(ids), core.reshape(values, (count, *x.shape[1:]))
    last = dense(core.segment_extreme("max", shifted(core.iota(count), 1), ids, x.shape[0]))
    rows = core.take(core.concat([core.full((1, *x.shape[1:]), 0, x.dtype), values], 0), last)
    written = core.with_gradient(rows, [values], lambda g: [core.take(g, ids)])
    return where(_for_rows(core.cast(last, "bool"), x), written, x)


def _reducing(how: str, include_self: bool) -> Write:
    def write(x: Node, ids: Node, values: Node) -> Node:
        n = _for_rows(counts(ids, x.shape[0]), x)
        touched = core.cast(n, "bool")
        if how in ("amax", "amin"):
            return _extreme_rows(how[1:], x, ids, values, touched, include_self)
        if how not in ("sum", "add", "mean"):
            raise UnsupportedError(f"reduce={how!r} is not supported; sum, mean, amax and amin are")
        sums = add_rows(x if include_self else where(touched, 0, x), ids, values)
        if how != "mean":
            return sums
        divide = operator.truediv if x.dtype in FLOATS else operator.floordiv
        return mapped(lambda s, m: divide(s, maximum(m + int(include_self), 1)), sums, n, dtype=x.dtype)

    return write


def _extreme_rows(op: str, x: Node, ids: Node, values: Node, touched: Node, include_self: bool) -> Node:
    """Tied values share the gradient. As in PyTorch, the tensor's own element counts among them even if left out."""
    best = dense(core.segment_extreme(op, values, ids, x.shape[0]))
    result = where(touched, mapped(lambda a, b: expr.binary(op, a, b), x, best) if include_self else best, x)

    def gradient(g: Node) -> list[Node]:
        own, won = mapped(equal, x, result), mapped(equal, values, core.take(result, ids))
        share = divided(g, add_rows(core.cast(own, g.dtype), ids, won))
        return [where(own, share, 0) if include_self else where(touched, 0, g), where(won, core.take(share, ids), 0)]

    return core.with_gradient(result, [x, values], gradient)


def _scattered(write: Write, x: Node, dim: int, index: Node, source: Operand) -> Node:
    if not x.ndim:
        source = at_least_1d(source) if isinstance(source, Node) else source
        return core.reshape(_scattered(write, flat(x), 0, flat(index), source), ())
    k = axis(x, dim)
    if isinstance(source, Node) and source.ndim:
        for j, n in enumerate(index.shape):
            if not dims.same(n, source.shape[j]):
                source = core.slice_axis(source, j, 0, n, lookup=False)
    values = filled(index.shape, source, x.dtype)
    whole = dims.same_shape(resized(x.shape, k), resized(index.shape, k))
    if whole and k and index.shape[k] == 1 and write in (put_rows, add_rows):  # one element of each run needs no sort
        hit = mapped(equal, positions(x.shape, k), core.checked_ids(index, x.shape[k]))
        return where(hit, values, x) if write is put_rows else shifted(x, where(hit, values, False))
    if not all(j == k or dims.holds(n <= x.shape[j]) for j, n in enumerate(index.shape) if not whole):
        raise ShapeError(f"an index of shape {dims.concrete(index.shape)} is larger than {dims.concrete(x.shape)}")
    rows = Rows.along(x.shape, k, index)
    return core.reshape(write(core.reshape(x, rows.shape), rows.ids, values), x.shape)


@rule("scatter")
def scatter(x: Node, dim: int, index: Node, source: Operand, *, reduce: str | None = None) -> Node:
    return _scattered(put_rows if reduce is None else _reducing(reduce, True), x, dim, index, source)


rule("scatter_add")(lambda x, dim, index, source: _scattered(add_rows, x, dim, index, source))


@rule("scatter_reduce")
def scatter_reduce(x: Node, dim: int, index: Node, source: Node, how: str, *, include_self: bool) -> Node:
    return _scattered(_reducing(how, include_self), x, dim, index, source)


def _at_slices(write: Write, x: Node, dim: int, index: Node, source: Operand) -> Node:
    k, ids = axis(x, dim), flat(index)
    values = filled(resized(x.shape, k, *ids.shape), source, x.dtype)
    return move_axis(write(move_axis(x, k, 0), ids, move_axis(values, k, 0)), 0, k)


rule("index_add")(lambda x, dim, index, source, *, alpha: _at_slices(add_rows, x, dim, index, scaled(source, alpha)))
rule("index_copy")(lambda x, dim, index, source: _at_slices(put_rows, x, dim, index, source))


@rule("index_reduce")
def index_reduce(x: Node, dim: int, index: Node, source: Node, how: str, *, include_self: bool) -> Node:
    return _at_slices(_reducing(how, include_self), x, dim, index, source)


@rule("index_fill")
def index_fill(x: Node, dim: int, index: Node, value: Operand) -> Node:
    k = axis(x, dim)
    named = counts(core.checked_ids(flat(index), x.shape[k], "python"), x.shape[k])
    return where(along(core.cast(named, "bool"), k, x.ndim), value, x, x.dtype)


def _fitted(values: Node, shape: Shape, dtype: str) -> Node:
    """An assigned value may have more axes than its place, if those have length 1."""
    return filled(shape, core.reshape(values, values.shape[max(0, values.ndim - len(shape)) :]), dtype)


def _put_masked(x: Node, k: int, mask: Node, values: Node, accumulate: bool) -> Node:
    expect_shape("the mask", mask, x.shape[k : k + mask.ndim])
    rest = x.shape[k + mask.ndim :]
    if expr.product(values.shape[: max(0, values.ndim - len(rest))]) == 1:  # all the chosen places get the same
        values = _fitted(values, rest, x.dtype)
    else:
        chosen = mode.selection(mask)
        rows = move_axis(_fitted(values, (*x.shape[:k], *chosen.positions.shape, *rest), x.dtype), k, 0)
        values = moved_axes(chosen.spread(rows), mask.ndim, 0, k)
    mask = core.reshape(as_node(mask, "bool"), (*mask.shape, *[1] * len(rest)))
    return where(mask, shifted(x, values) if accumulate else values, x, x.dtype)


@rule("index_put", "_unsafe_index_put")
def index_put(x: Node, indices: Sequence[Node | None], values: Node, accumulate: bool) -> Node:
    if (masked := only_mask(indices)) is not None:
        return _put_masked(x, *masked, values, accumulate)
    indexed = Indexed.by(x, indices)
    (table, ids), order, place = indexed.rows(x), indexed.order(x), indexed.place
    values = _fitted(values, (*table.shape[1 : 1 + place], *ids.shape, *table.shape[1 + place :]), x.dtype)
    written = (add_rows if accumulate else put_rows)(table, ids, moved_axes(values, ids.ndim, place, 0))
    return core.transpose(core.reshape(written, [x.shape[k] for k in order]), [order.index(k) for k in range(x.ndim)])


@rule("masked_scatter")
def masked_scatter(x: Node, mask: Node, source: Node) -> Node:
    shape = core.broadcast_shape(x.shape, mask.shape)
    chosen = mode.selection(core.broadcast(mask, shape))
    return where(mask, chosen.spread(core.take(flat(source), core.iota(chosen.positions.shape[0]))), x)
