"""Products with a csr matrix that has many entries for each of its rows and columns, such as a graph's edges.

A search for each entry would cost more than the arithmetic, so rows are held where they are found at once.
"""

from __future__ import annotations

from dataclasses import replace

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import Entries, Pattern, RowList, RowMask
from graphc.passes.buffers.values import Value
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, as_index

_MANY = 4  # entries for each row


def _is_crowded(a: Value, height: Dim) -> bool:
    return isinstance(a.pattern, Entries) and expr.hint(a.pattern.count) >= _MANY * expr.hint(height)


def result_pattern(builder: Builder, a: Value, pattern: Pattern | None) -> Pattern | None:
    """A whole graph's transpose reaches nearly all rows. At full height, they are added to others with no sort."""
    is_whole_graph = a.layout == "csc" and a.shape[0] == a.shape[1] and isinstance(a.shape[0], int)
    if not is_whole_graph or not isinstance(a.pattern, Entries) or not _is_crowded(a, a.shape[0]):
        return pattern
    if not isinstance(pattern, RowList) or pattern is not a.pattern.used_columns:
        return pattern
    pattern.index(builder, a.shape[0])
    return RowMask(builder, a.shape[0], lambda row: pattern.locate(row).found)


def factors(builder: Builder, a: Value, b: Value) -> list[Value]:
    """Two factors with the same product, of which no row of the right one has to be searched for."""
    rows, height = b.pattern, b.shape[0]
    if b.layout != "rows" or not isinstance(rows, RowList) or not _is_crowded(a, height):
        return [a, b]
    if a.layout == "csc" and 3 * expr.hint(rows.count) < expr.hint(height):
        rows.index(builder, height)  # for their sum with the product's rows
        return [_chosen_columns(builder, a, rows), Value("dense", (rows.count, b.shape[1]), b.values)]
    b = replace(b, pattern=rows.indexed(builder, height))
    if 2 * expr.hint(rows.count) < expr.hint(height):
        return [a, b]
    values = builder.compute(b.shape, b.values.dtype, lambda *i: b.at(i), stays_stored=True)
    return [a, Value("rows", b.shape, values, RowMask(builder, height, lambda row: b.has([row, row])))]


def _chosen_columns(builder: Builder, a: Value, chosen: RowList) -> Value:
    """Those columns of a csc matrix, side by side, so that a product walks only the edges that a batch reaches."""
    entries = a.pattern
    assert isinstance(entries, Entries)
    indptr, keys, share = entries.indptr, chosen.keys, expr.hint(chosen.count) / max(1, expr.hint(a.shape[1]))
    lengths = builder.compute(keys.shape, "int64", lambda u: indptr[keys[u] + 1] - indptr[keys[u]], "lengths")
    starts, total = builder.starts(lengths, int(expr.hint(entries.count) * share), bound=entries.count)
    owners = builder.expand(starts, total)

    def source(e: Expr) -> Expr:
        return as_index(indptr[keys[owners[e]]]) + e - as_index(starts[owners[e]])

    sources = builder.compute((total,), "int64", source, "sources")
    columns = builder.compute((total,), "int64", lambda e: entries.columns[sources[e]], "columns")
    values = builder.compute((total,), a.values.dtype, lambda e: a.values[sources[e]], stays_stored=True)
    pattern = Entries(builder, entries.width, starts, columns, owners)
    if _is_crowded(a, entries.width):
        pattern.used_columns.index(builder, entries.width)
    return Value("csc", (a.shape[0], chosen.count), values, pattern)
