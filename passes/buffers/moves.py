"""Csr patterns whose entries are other matrices' entries, moved. Each entry's source is known, so none is searched for.

Rows and columns are those of the pattern, which a csc value has the other way round.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import Entries, piecewise
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr, as_index

Move = Callable[[Expr], Expr]


def chosen_rows(builder: Builder, x: Entries, height: Dim, row: Move, bound: Dim | None) -> tuple[Entries, Move]:
    """The rows `row(j)` of `x`, which hold at most `bound` entries, and each entry's position in `x`."""
    lengths = builder.compute((height,), "int64", lambda j: x.indptr[row(j) + 1] - x.indptr[row(j)], "lengths")
    indptr, total = builder.starts(lengths, 16 * expr.hint(height) if bound is None else expr.hint(bound), bound)
    rows = builder.expand(indptr, total)

    def source(e: Expr) -> Expr:
        j = as_index(rows[e])
        return as_index(x.indptr[row(j)]) + e - as_index(indptr[j])

    columns = builder.compute((total,), "int64", lambda e: x.columns[source(e)], "columns")
    return Entries(builder, x.width, indptr, columns, rows), source


def chosen_columns(builder: Builder, x: Entries, width: Dim, keep: Move, move: Move) -> tuple[Entries, Move]:
    """The entries whose column `keep` accepts, and their positions in `x`. `move` gives new columns, in order."""
    kept = builder.select(x.count, lambda e: keep(as_index(x.columns[e])))
    [count] = kept.shape
    indptr = builder.compute(
        x.indptr.shape, "int64", lambda i: expr.search(kept, 0, count, as_index(x.indptr[i])), "indptr"
    )
    columns = builder.compute((count,), "int64", lambda e: move(as_index(x.columns[as_index(kept[e])])), "columns")
    return Entries(builder, width, indptr, columns, None), lambda e: as_index(kept[e])


def stacked(builder: Builder, parts: Sequence[Entries], values: Sequence[Buffer]) -> tuple[Entries, Move]:
    """The parts one below the other, and the value of each entry."""
    counts, heights = [x.count for x in parts], [x.indptr.shape[0] - 1 for x in parts]
    before = [0, *itertools.accumulate(counts)]
    heights[-1] += 1  # the end of the last row

    def start(i: Expr) -> Expr:
        return piecewise(i, heights, lambda k, row: as_index(parts[k].indptr[row]) + before[k])

    def column(e: Expr) -> Expr:
        return piecewise(e, counts, lambda k, at: parts[k].columns[at])

    indptr = builder.compute((sum(heights),), "int64", start, "indptr")
    columns = builder.compute((before[-1],), "int64", column, "columns")
    pattern = Entries(builder, parts[0].width, indptr, columns, None)
    return pattern, lambda e: piecewise(e, counts, lambda k, at: values[k][at])
