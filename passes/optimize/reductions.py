"""Splits a long sum across rows into blocks of a fixed length.

Threads then share the blocks, each row is read once and in order, and the rounding error of float32 stops growing
with the length. The blocks do not depend on the number of threads, so neither does the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphc.passes.ir import costs
from graphc.passes.ir.primitives import Compute, Graph, Primitive, Write, axes_for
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


def _by_row(p: Compute, table: Buffer) -> list[Compute]:
    """A sum over all of a table, as the sums of its rows and then theirs."""
    if p.axes or p.value.op != "reduce" or p.value.args[3].op != "reduce":
        return [p]
    k, start, stop, body = p.value.args
    if not expr.is_const(start, 0) or stop is not expr.as_index(table.shape[0]):
        return [p]
    rows = Buffer(f"{p.target.name}.rows", table.shape[:1], p.target.dtype)
    [row] = axes_for(rows.shape)
    first = Compute(rows, (row,), expr.substitute(body, {k: row}), p.origins, stays_stored=True)
    return [first, replace(p, value=expr.reduce(p.value.value, k, start, stop, rows[k]))]


def sum_in_sweeps(graph: Graph) -> Graph:
    """A penalty on a table that the step sweeps can then be made in the update's kernel, which reads the table once."""
    writes = (p for p in graph.primitives if isinstance(p, Write) and p.axes and p.index[0] is p.axes[0])
    tables = {p.target: p.target for p in writes if costs.spill(p.target.shape)}
    done: list[Primitive] = []
    for p in graph.primitives:
        if (
            tables
            and isinstance(p, Compute)
            and len(sources := {tables.get(b) for b in p.reads}) == 1
            and (table := sources.pop())
        ):
            tables[p.target] = table
            done += _by_row(p, table)
        else:
            done.append(p)
    return graph.with_primitives(done) if len(done) > len(graph.primitives) else graph


def split_reductions(graph: Graph) -> Graph:
    done: list[Primitive] = []
    partial_sums = {p.target for p in graph.primitives if isinstance(p, Compute) and p.partitioned}
    for p in graph.primitives:
        done += (
            _split(p) if isinstance(p, Compute) and partial_sums.isdisjoint(p.reads) and _runs_across_rows(p) else [p]
        )
    return graph.with_primitives(done)
