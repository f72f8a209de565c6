"""Hands large dense matrix products to BLAS. They are found by their form, so those of gathered rows are too."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, typical
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Buffer, Dim, Expr
from graphc.runtime.ir.loops import Routine

_THINNEST = 8  # below this a generated loop, which can be fused, is at least as fast
_SMALLEST = 1 << 15
_LONGEST = 2**31 - 1  # BLAS counts in 32 bits


class Product(NamedTuple):
    """The sum over `k` of `left`, which varies along `rows`, times `right`, which varies along `columns`."""

    left: Expr
    right: Expr
    rows: tuple[Expr, ...]
    columns: tuple[Expr, ...]
    k: Expr


def _extent(variables: Sequence[Expr]) -> Dim:
    return expr.product(v.value.extent for v in variables)


def match(p: Primitive) -> Product | None:
    if not isinstance(p, Compute) or p.value.op != "reduce" or p.value.value != "add" or p.value.dtype not in FLOATS:
        return None
    k, start, stop, body = p.value.args
    if body.op != "mul" or not expr.is_const(start, 0) or stop is not expr.as_index(k.value.extent):
        return None
    for left, right in (body.args, body.args[::-1]):
        rows, columns = (tuple(a for a in p.axes if a in side.free) for side in (left, right))
        sizes = [typical(_extent(group)) for group in (rows, columns, [k])]
        large = min(sizes) >= _THINNEST and math.prod(sizes) >= _SMALLEST and max(sizes) <= _LONGEST
        if rows + columns == p.axes and large and k in left.free & right.free:
            return Product(left, right, rows, columns, k)
    return None


def _layout(factor: Expr, rows: Sequence[Expr], columns: Sequence[Expr]) -> tuple[Dim, Dim, Dim] | None:
    """The offset and the two strides of a factor that is a matrix in memory already."""
    if factor.op != "load":
        return None
    position = expr.offset(factor.value.shape, factor.args)
    strides = [expr.stride(position, group[-1]) for group in (rows, columns)]
    if strides[0] is None or strides[1] is None or 1 not in strides:
        return None
    for group, step in zip((rows, columns), strides, strict=True):
        assert step is not None
        if expr.as_index(step).free or not 0 < typical(step) <= _LONGEST:
            return None
        position = position - expr.offset(tuple(v.value.extent for v in group), group) * step
    direct = not position.free and not any(e.op == "load" for e in expr.walk(position))
    return (expr.as_dim(position), strides[0], strides[1]) if direct else None


def _lowered(p: Compute, product: Product) -> Iterator[Primitive]:
    operands, sizes = [], [_extent(product.rows), _extent(product.columns), product.k.value.extent]
    for factor, rows, columns in (
        (product.left, product.rows, (product.k,)),
        (product.right, (product.k,), product.columns),
    ):
        if (layout := _layout(factor, rows, columns)) is not None:
            operands.append(factor.value)
        else:
            index = tuple(expr.var(v.value.extent) for v in rows + columns)
            operands.append(Buffer(f"{p.target.name}.factor", tuple(v.value.extent for v in index), factor.dtype))
            yield Compute(
                operands[-1], index, expr.substitute(factor, dict(zip(rows + columns, index, strict=True))), p.origins
            )
            layout = 0, _extent(columns), 1
        sizes += layout
    yield RoutineCall(Routine("gemm", tuple(operands), (p.target,), tuple(sizes)), p.origins)


def call_blas(graph: Graph) -> Graph:
    done: list[Primitive] = []
    for p in graph.primitives:
        product = match(p)
        done += _lowered(p, product) if product and isinstance(p, Compute) else [p]
    return graph.with_primitives(done)
