"""Products of which a factor is sparse. Each costs what the stored values do, and an unstored zero gives zero."""

from __future__ import annotations

from graphc.onnx import _arrays as arrays
from graphc.onnx import _dense
from graphc.onnx._graph import Graph, Tensor
from graphc.onnx._values import Value, dense, flipped, has, merged, read, runs, spread, whole
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import SPARSE_AXES, Storage
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS

_BOTH = (0, 1)


def matmul(g: Graph, node: Node, storage: Storage, a: Value, b: Value) -> Value:
    if node.ndim > 2:
        at = (a, b)[storage.causes[0]].coordinates
        stack = _dense.matmul(read(a, at), read(b, at))
        return Value(node.shape, stack if (stored := has(b, at)) is None else stored.where(stack, 0), at)
    if storage.layout == "csr":
        return merged(_of_elements(a, b if b.axes == _BOTH else merged(spread(b, _BOTH))))
    if storage.layout == "dense":
        return dense(node.shape, whole(_terms(_as_dense_if_complete(a), _as_dense_if_complete(b))))
    terms = _terms(a, _as_dense_if_complete(b))
    assert terms.axes == SPARSE_AXES[storage.layout]
    return terms if terms.coordinates == a.coordinates else merged(terms)


def _as_dense_if_complete(x: Value) -> Value:
    return Value(x.shape, whole(x), {}, rows=x.rows) if x.complete else x


def _scaled_rows(a: Value, b: Value) -> Tensor:
    """Each entry of `a`, times the row of `b` that its column names."""
    at = {0: a.coordinates[1]}
    terms = arrays.column(a.values, 2) * read(b, at)
    return terms if (stored := has(b, at)) is None else stored.where(terms, 0)


def _of_elements(a: Value, b: Value) -> Value:
    left, right = runs(b, a.coordinates[1])
    at = {0: a.coordinates[0][left], 1: b.coordinates[1][right]}
    return Value((a.shape[0], b.shape[1]), a.values[left] * b.values[right], at)


def _terms(a: Value, b: Value) -> Value:
    """The product, as entries that are out of order and may repeat."""
    shape = a.shape[0], b.shape[1]
    if a.axes == _BOTH:
        return Value(shape, _scaled_rows(a, b), {0: a.coordinates[0]})
    if a.axes == (0,):  # the stored rows are a dense matrix, whose height is a size of its own
        height = expr.size("rows", 1)
        a.values.graph.sizes[height] = a.count
        return Value(shape, whole(_terms(dense((height, a.shape[1]), a.values), b)), a.coordinates)
    if b.axes in (_BOTH, (1,)) or (b.axes and not a.axes):
        return flipped(_terms(flipped(b), flipped(a)))
    if not a.axes:
        return dense(shape, _dense.matmul(a.values, b.values))
    at = {0: a.coordinates[1]}
    left = a.values if (stored := has(b, at)) is None else stored.where(a.values, 0)
    return dense(shape, _dense.matmul(arrays.transpose(left), read(b, at)))


def largest_term(g: Graph, node: Node, storage: Storage, a: Value, b: Value, largest: Value | None = None) -> Value:
    a, skipped, op = spread(a, _BOTH), node.attrs["skipped"], "max" if largest is None else "min"
    rows, columns = a.coordinates.values()
    terms, nothing = arrays.column(a.values, 2) * read(b, {0: columns}), expr.identity(op, node.dtype).value
    if largest is not None:
        is_largest = terms.equals(largest.values[rows])
        is_largest = is_largest | g.op("IsNaN", terms) if terms.dtype in FLOATS else is_largest
        terms = is_largest.where(arrays.column(columns, 2), nothing)
    if skipped is not None:
        terms = arrays.column(columns, 2).equals(arrays.scalar(g, skipped)).where(nothing, terms)
    found = arrays.scatter(op, terms, rows, node.shape)
    return dense(node.shape, found if largest is None else (found < nothing).where(found, -1))
