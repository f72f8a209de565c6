"""Splits a long sum across rows into blocks of a fixed length.

Threads then share the blocks, each row is read once and in order, and the rounding error of float32 stops growing
with the length. The blocks do not depend on the number of threads, so neither does the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphc.passes.ir.primitives import Compute, Graph, Primitive, axes_for
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer
from graphc.runtime.ir.loops import row_axis

_BLOCK = 128


def _runs_across_rows(p: Compute) -> bool:
    if p.value.op != "reduce" or p.form != "loops":
        return False
    k, start, stop, body = p.value.args
    if not expr.is_const(start, 0) or stop.free or (stop.op == "const" and stop.value <= 4 * _BLOCK):
        return False
    loads = [e for e in expr.walk(body) if e.op == "load" and k in e.free]
    return not p.axes or all(k in e.args[row_axis(e.value) or 0].free for e in loads)


def _split(p: Compute) -> Iterator[Compute]:
    k, _, stop, body = p.value.args
    op, dtype = p.value.value, p.target.dtype
    partial = Buffer(f"{p.target.name}.blocks", (expr.as_dim((stop + _BLOCK - 1) // _BLOCK), *p.target.shape), dtype)
    block, *index = axes_for(partial.shape)
    own = expr.reduce(op, k, block * _BLOCK, expr.minimum(stop, (block + 1) * _BLOCK), body)
    yield Compute(partial, (block, *index), replace(p, value=own).at(index), p.origins, stays_stored=True)
    b = expr.var(partial.shape[0], "block")
    term = expr.cast(partial[(b, *p.index)], "float64" if dtype == "float32" else dtype)
    yield replace(p, value=expr.cast(expr.reduce(op, b, 0, partial.shape[0], term), dtype))


def split_reductions(graph: Graph) -> Graph:
    done: list[Primitive] = []
    partial_sums = {p.target for p in graph.primitives if isinstance(p, Compute) and p.partitioned}
    for p in graph.primitives:
        done += (
            _split(p) if isinstance(p, Compute) and partial_sums.isdisjoint(p.reads) and _runs_across_rows(p) else [p]
        )
    return graph.with_primitives(done)
