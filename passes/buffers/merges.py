"""The patterns of a sum, a product and a concatenation of csr matrices, none of which needs a sort."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import Entries, Slot, piecewise
from graphc.passes.buffers.values import Value
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr, as_index
from graphc.runtime.ir.loops import Routine
from graphc.runtime.routines import merges


def union(builder: Builder, a: Entries, b: Entries) -> Entries:
    rows, sources = a.indptr.shape[0] - 1, (a.indptr, a.columns, b.indptr, b.columns)
    lengths = builder.buffer("lengths", (rows,), "int64")
    builder.call(Routine(merges.count_union, sources, (lengths,), (rows,)))
    indptr, count = builder.starts(lengths, expr.hint(a.count + b.count), bound=a.count + b.count)
    columns, in_a, in_b = (builder.buffer(role, (count,), "int64") for role in ("columns", "left", "right"))
    builder.call(Routine(merges.union, (*sources, indptr), (columns, in_a, in_b), (rows,)))
    joined = Entries(builder, a.width, indptr, columns, None)
    for member, positions in ((a, in_a), (b, in_b)):
        member.shortcuts[joined] = _slot_in(positions)
    return joined


def _slot_in(positions: Buffer) -> Callable[[Expr], Slot]:
    return lambda e: Slot(positions[e] >= 0, as_index(expr.maximum(positions[e], 0)), in_range=True)


def product(builder: Builder, left: Value, right: Value) -> tuple[Entries, Callable[[Expr], Expr]]:
    """The pattern of a product of two csr matrices, and the value of each entry."""
    a, b, rows = left.pattern, right.pattern, left.shape[0]
    assert isinstance(a, Entries) and isinstance(b, Entries)

    def terms_of(row: Expr) -> Expr:
        e = expr.var(a.count, "e")
        return expr.reduce(
            "add", e, a.indptr[row], a.indptr[row + 1], b.indptr[a.columns[e] + 1] - b.indptr[a.columns[e]]
        )

    terms, total = builder.scan(rows, terms_of)
    sources = a.indptr, a.columns, b.indptr, b.columns, terms
    lengths, ranks = builder.buffer("lengths", (rows,), "int64"), builder.buffer("ranks", (total,), "int64")
    workspace = builder.buffer("workspace", (merges.WORKSPACE * total,), "int64")
    builder.call(Routine(merges.count_product, sources, (lengths, ranks, workspace), (rows, right.shape[1])))
    indptr, count = builder.starts(lengths, expr.hint(total), bound=total)
    columns, starts = builder.buffer("columns", (count,), "int64"), builder.buffer("starts", (count + 1,), "int64")
    in_a, in_b = (builder.buffer(role, (total,), "int64") for role in ("left", "right"))
    builder.call(Routine(merges.product, (*sources, ranks, indptr), (columns, starts, in_a, in_b), (rows,)))

    def value(e: Expr) -> Expr:
        t = expr.var(total, "t")
        return expr.reduce("add", t, starts[e], starts[e + 1], left.values[in_a[t]] * right.values[in_b[t]])

    return Entries(builder, right.shape[1], indptr, columns, None), value


def side_by_side(
    builder: Builder, parts: Sequence[Value], widths: Sequence[Dim]
) -> tuple[Entries, Callable[[Expr], Expr]]:
    """Each row is the parts' rows end to end. The parts are first stacked, and their rows then copied in that order."""
    patterns = [x.pattern for x in parts if isinstance(x.pattern, Entries)]
    n, rows, counts = len(parts), patterns[0].indptr.shape[0] - 1, [p.count for p in patterns]
    before, shifts = ([0, *itertools.accumulate(lengths)] for lengths in (counts, widths))

    def stacked(element: Callable[[int, Expr], Expr], dtype: str) -> Buffer:
        return builder.compute(
            (before[-1],), dtype, lambda e: piecewise(e, counts, element), "stacked", stays_stored=True
        )

    def start(k: Expr, row: Expr) -> Expr:
        return piecewise(k, [1] * n, lambda j, _: as_index(patterns[j].indptr[row]) + before[j])

    firsts = builder.compute((n, rows + 1), "int64", start, "firsts", stays_stored=True)
    lengths = builder.compute((rows, n), "int64", lambda row, k: firsts[k, row + 1] - firsts[k, row], "lengths")
    starts, count = builder.starts(lengths, expr.hint(before[-1]), bound=before[-1])
    runs = builder.expand(starts, count)

    def source(e: Expr) -> Expr:
        run = as_index(runs[e])
        return as_index(firsts[run % n, run // n]) + e - as_index(starts[run])

    sources = builder.compute((count,), "int64", source, "sources")
    all_columns = stacked(lambda k, e: as_index(patterns[k].columns[e]) + shifts[k], "int64")
    all_values = stacked(lambda k, e: parts[k].values[e], parts[0].values.dtype)
    indptr = builder.compute((rows + 1,), "int64", lambda row: starts[row * n], "indptr")
    columns = builder.compute((count,), "int64", lambda e: all_columns[sources[e]], "columns")
    return Entries(builder, shifts[-1], indptr, columns, None), lambda e: all_values[sources[e]]
