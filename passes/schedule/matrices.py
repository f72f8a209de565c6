"""Schedules a product or a transposition: which axes are its rows and its stack, and its register tile."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.passes.optimize.products import MOST_ROWS, extent, factors, stride
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr
from graphc.runtime.ir.loops import Matrix, Product, RegisterTile, Stage, Transposition
from graphc.runtime.process.target import Hardware
from graphc.runtime.rounding import ceil_div

_FALSE = expr.const(False, "bool")


def _matrix(load: Expr, rows: Sequence[Expr], column: Expr) -> Matrix:
    """`rows` lie one after another, and so count as one axis."""
    row_stride, column_stride = stride(load, rows[-1]) if rows else 0, stride(load, column)
    assert row_stride is not None and column_stride is not None
    start = expr.substitute(expr.position(load), dict.fromkeys((*rows, column), expr.as_index(0)))
    return Matrix(load.value, start, row_stride, column_stride)


def _adjoining(rows: Sequence[Expr], loads: Sequence[Expr]) -> Sequence[Expr]:
    """The last of the axes that are as one in all the loads."""
    for k in reversed(range(1, len(rows))):
        steps = [(stride(e, rows[k - 1]), stride(e, rows[k])) for e in loads]
        if any(inner is None or outer != expr.product((inner, rows[k].value.extent)) for outer, inner in steps):
            return rows[k:]
    return rows


def _tile(vectors: int, registers: int) -> RegisterTile:
    """Beside the sums, the registers hold one row of the panel and the factor that it is multiplied by."""
    return RegisterTile(min(MOST_ROWS, (registers - vectors - 1) // vectors), vectors)


def register_tiles(n: Dim, lanes: int, registers: int) -> tuple[RegisterTile, RegisterTile]:
    """For the panels of n columns, and for the last of them. Wide panels load least for each multiplication."""
    widest = 4 if registers > 16 else 2
    if not isinstance(n, int):
        return _tile(widest, registers), _tile(1, registers)
    vectors = ceil_div(n, lanes)
    width = vectors if vectors <= widest + 1 else ceil_div(vectors, ceil_div(vectors, widest))
    last = vectors % width or width
    if last == 1 < width:  # a panel of one vector would wait for its loads
        last += width
    return _tile(width, registers), _tile(last, registers)


def product(stage: Stage, hardware: Hardware, adds: Expr = _FALSE) -> Product:
    """`stage` is a sum of products from 0, or a branch between one for few rows and one with a transposed copy."""
    thin, unturned, value = stage.value.args if stage.value.op == "branch" else (_FALSE, stage.value, stage.value)
    found, other = factors(stage.axes, value), factors(stage.axes, unturned)
    assert found is not None and other is not None
    left, right, rows, column, k = found
    element, cpu = stage.target[stage.index], hardware.cpu
    rows, n, terms = tuple(_adjoining(rows, [left, element])), column.value.extent, expr.as_dim(value.args[2])
    if thin is _FALSE and not isinstance(n, int) and stride(left, k) == 1 and stride(right, k) == n:
        thin = expr.equal(n, 1)
    tile, edge = register_tiles(n, cpu.lanes(value.dtype), cpu.registers)
    most = hardware.caches.first * 3 // 4 // (tile.vectors * cpu.vector_bytes)
    depth = ceil_div(terms, ceil_div(terms, most)) if isinstance(terms, int) else most
    stack = tuple(a for a in stage.axes if a not in (*rows, column))
    matrices = _matrix(left, rows, k), _matrix(right, [k], column), _matrix(element, rows, column)
    return Product(
        stack, extent(rows), n, terms, *matrices, tile, edge, depth, adds, thin, _matrix(other.right, [other.k], column)
    )


def transposition(stage: Stage) -> Transposition:
    """`stage` is a load, with a branch around it if the copy is not always needed."""
    skipped, _, load = stage.value.args if stage.value.op == "branch" else (_FALSE, None, stage.value)
    row, column = next(a for a in stage.axes[:-1] if stride(load, a) == 1), stage.axes[-1]
    m = expr.as_dim(expr.select(skipped, expr.as_index(0), expr.as_index(row.value.extent)))
    stack = tuple(a for a in stage.axes if a not in (row, column))
    matrices = _matrix(load, [row], column), _matrix(stage.target[stage.index], [row], column)
    return Transposition(stack, m, column.value.extent, *matrices)
