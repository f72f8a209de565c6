"""Lookups in tables, whose gradients are row-sparse whatever their `sparse` flag says."""

from __future__ import annotations

import math

from graphc.passes.ir import core, sequential
from graphc.passes.ir.nodes import Node, are_equal
from graphc.passes.operators.reductions import total
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir.expr import Dim, Expr, equal, maximum, not_equal, select
from graphc.torch._aten.operands import (
    as_node,
    dense,
    divided,
    mapped,
    positions,
    scaled,
    shifted,
    where,
)
from graphc.torch._aten.rules.creation import arange
from graphc.torch._aten.rules.reductions import max_along, norm
from graphc.torch._aten.rules.scatters import counts
from graphc.torch._aten.table import rule

_SUM, _MEAN, _MAX = range(3)


def _column(x: Node) -> Node:
    return core.reshape(x, (*x.shape, 1))


@rule("embedding")
def embedding(weight: Node, ids: Node, padding_idx: int, scale_grad_by_freq: bool, sparse: bool) -> Node:
    """The row at `padding_idx` is read like any other, and is not trained."""
    rows = core.take(weight, ids)
    if padding_idx == -1 and not scale_grad_by_freq:
        return rows

    def gradient(g: Node) -> list[Node]:
        if scale_grad_by_freq:
            uses = core.segment_sum(core.full(ids.shape, 1, g.dtype), ids, weight.shape[0])
            g = divided(g, _column(core.take(uses, ids)))
        return [where(_column(mapped(not_equal, ids, padding_idx)), g, 0)]

    return core.with_gradient(rows, [rows], gradient)


@rule("embedding_renorm")
def embedding_renorm(weight: Node, ids: Node, max_norm: float, order: float) -> Node:
    def limited(w: Expr, length: Expr, uses: Expr) -> Expr:
        return select((uses > 0) & (length > max_norm), w * (max_norm / (length + 1e-7)), w)

    return mapped(limited, weight, norm(weight, order, 1, True), _column(counts(ids, weight.shape[0])))


def _as_matrix(ids: Node, offsets: Node) -> Node | None:
    """The matrix of ids that `F.embedding_bag` flattened, if the offsets are those of its rows."""
    if ids.op != "reshape" or (matrix := ids.inputs[0]).ndim != 2 or matrix.shape[1] == 0:
        return None
    regular = arange(0, ids.shape[0], matrix.shape[1], dtype=offsets.dtype)
    return matrix if are_equal(offsets, as_node(regular, offsets.dtype)) else None


def _bag_of_each(offsets: Node, count: Dim) -> Node:
    """For each of `count` ids, the number of the last bag that starts at or before it."""
    at = core.iota(offsets.shape[0])
    before = core.take(offsets, shifted(at, -1), 0, "clip")
    in_order = mapped(
        lambda i, a, b, n: select(select(i > 0, a <= b, equal(b, 0)) & (b <= n), b, -1), at, before, offsets, count
    )
    starts = core.refusing(in_order, -1, "The offsets have to start at 0, never fall, and end within the ids.")
    started = core.slice_axis(counts(starts, count + 1), 0, 0, count, lookup=False)
    return shifted(sequential.prefix_sums(started), -1)


def _first_largest(rows: Node, counted: Node, bags: Node, count: Dim) -> Node:
    """Marks the element that wins each column of each bag."""
    candidates = where(counted, core.stop_gradient(rows), -math.inf)
    best = core.take(core.segment_extreme("max", candidates, bags, count), bags)
    tied = mapped(lambda a, b, c: (equal(a, b) | not_equal(a, a)) & not_equal(c, 0), candidates, best, counted)
    at = where(tied, positions(rows.shape, 0), rows.shape[0])
    return mapped(equal, positions(rows.shape, 0), core.take(core.segment_extreme("min", at, bags, count), bags))


@rule("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only", results=1)
def embedding_bag(
    weight: Node,
    ids: Node,
    offsets: Node,
    scale_grad_by_freq: bool,
    how: int,
    sparse: bool,
    per_sample_weights: Node | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> Node:
    """Ids equal to `padding_idx` are left out, and an empty bag gives zeros."""
    if scale_grad_by_freq:
        raise UnsupportedError("scale_grad_by_freq is not supported for bags")
    matrix = None if include_last_offset else _as_matrix(ids, offsets)
    ids = ids if matrix is None else matrix
    rows, padded = core.take(weight, ids), padding_idx not in (None, -1)
    if per_sample_weights is not None:
        rows = scaled(rows, core.reshape(per_sample_weights, (*ids.shape, 1)))
    counted = _column(mapped(not_equal, ids, padding_idx or 0) if padded else core.full(ids.shape, True, "bool"))
    if matrix is not None:
        lengths = total(counted, [1])
        if how == _MAX:
            return where(core.cast(lengths, "bool"), max_along(where(counted, rows, -math.inf), 1, False)[0], 0)
        sums = total(where(counted, rows, 0) if padded else rows, [1])
    else:
        bags, count = _bag_of_each(offsets, ids.shape[0]), offsets.shape[0]

        def by_bag(x: Node) -> Node:
            summed = dense(core.segment_sum(x, bags, count))
            return core.slice_axis(summed, 0, 0, count - int(include_last_offset), lookup=False)

        lengths = by_bag(core.cast(counted, "int64"))
        kept = _first_largest(rows, counted, bags, count) if how == _MAX else counted
        sums = by_bag(where(kept, rows, 0) if padded or how == _MAX else rows)
    return mapped(lambda s, n: s / maximum(n, 1), sums, lengths) if how == _MEAN else sums
