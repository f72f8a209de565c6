"""Splits a long sum across rows into blocks of a fixed length.

Threads then share the blocks, each row is read once and in order, and the rounding error of float32 stops growing
with the length. The blocks do not depend on the number of threads, so neither does the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphc.passes.primitives import Compute, Graph, Primitive, axes_for
from graphc.runtime import expr
from graphc.runtime.expr import Buffer, Expr
from graphc.runtime.loops import row_axis

_BLOCK = 128
_RUN = 4096


def _runs_across_rows(p: Compute) -> bool:
    if p.value.op != "reduce":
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
    yield Compute(partial, (block, *index), replace(p, value=own).at(index), p.origins, kept=True)
    b = expr.var(partial.shape[0], "block")
    term = expr.cast(partial[(b, *p.index)], "float64" if dtype == "float32" else dtype)
    yield replace(p, value=expr.cast(expr.reduce(op, b, 0, partial.shape[0], term), dtype))


def _in_runs(e: Expr) -> Expr:
    """A long float32 sum within a row, as a float64 sum of shorter ones."""
    if e.op != "reduce" or e.value != "add" or e.dtype != "float32":
        return e
    k, start, stop, body = e.args
    if not expr.is_const(start, 0) or stop.free or (stop.op == "const" and stop.value <= 2 * _RUN):
        return e
    run = expr.var((stop + _RUN - 1) // _RUN, "run")
    part = expr.reduce("add", k, run * _RUN, expr.minimum(stop, (run + 1) * _RUN), body)
    return expr.cast(expr.reduce("add", run, 0, run.value.extent, expr.cast(part, "float64")), e.dtype)


def split_reductions(graph: Graph) -> Graph:
    done: list[Primitive] = []
    for whole in graph.primitives:
        if not isinstance(whole, Compute) or whole.value.op != "reduce":
            done.append(whole)
            continue
        parts = _split(whole) if _runs_across_rows(whole) else [whole]
        done += (replace(p, value=expr.rewrite(p.value, _in_runs)) for p in parts)
    return graph.with_primitives(done)
